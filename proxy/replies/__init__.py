"""Reading and, on request, editing replies as they pass."""
