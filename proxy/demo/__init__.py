"""The demo: a strict mock upstream, and three conversations that it refuses."""
