"""Stopping early: the order in which images are scored, and when enough of them are."""
