"""Baselines, the paired test and verdicts."""
