"""Talking to upstreams: addresses, headers, credentials and the HTTP client."""
