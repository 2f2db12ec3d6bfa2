"""The one model that all rules see: a request's history as a flat list of items, whatever its API."""
