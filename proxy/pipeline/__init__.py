"""One request's way to its upstream, with no ASGI and no socket: prepare, negotiate, choose the reply's filters."""
