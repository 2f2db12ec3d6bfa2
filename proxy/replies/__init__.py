"""Reading and, on request, mending replies as they pass."""
