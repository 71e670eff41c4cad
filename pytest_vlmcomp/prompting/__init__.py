"""Prompt templates, demonstration sets and reading replies."""
