"""Calls that a model wrote as text. Noticing one is generous, and making it real is strict."""
