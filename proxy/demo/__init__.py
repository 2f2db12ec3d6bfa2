"""The demo: a strict mock upstream, and conversations that it refuses."""
