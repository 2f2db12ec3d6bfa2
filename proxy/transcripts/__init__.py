"""Stored conversations and captured requests."""

CAPTURE_KEY = "chatmend_capture"
# Format 2 adds `api`. Chat keeps format 1, which older releases can read.
CHAT_CAPTURE_VERSION, CAPTURE_VERSION = 1, 2
