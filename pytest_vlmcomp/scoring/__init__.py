"""Scorers, which turn examples into score matrices, and the score cache."""
