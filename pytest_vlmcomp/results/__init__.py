"""Outcomes, metrics, and reading, writing and merging a run."""
