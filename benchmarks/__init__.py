"""Commands that measure chatmend. All load goes to loopback, and is bounded in count and time."""
