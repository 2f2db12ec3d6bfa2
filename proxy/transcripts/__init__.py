"""Stored conversations and captured requests."""

CAPTURE_KEY = "chatmend_capture"
CAPTURE_VERSION = 1
