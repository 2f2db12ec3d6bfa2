"""Keeping what was learned outside the process: in a file, or in Valkey. docs/store.md has the format."""
