"""Metrics, logs and the status page: views of what happened to each request."""
