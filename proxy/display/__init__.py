"""Showing repairs and users' text in a terminal."""
