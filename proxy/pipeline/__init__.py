"""One request's way to its upstream, with no ASGI and no socket: prepare it, search, and pass the reply on."""
