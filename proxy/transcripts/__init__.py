"""Stored conversations and captured requests."""

CAPTURE_KEY = "chatmend_capture"
CAPTURE_VERSION = 2  # format 1 has no `api`, and is always chat
