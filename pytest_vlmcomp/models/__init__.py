"""Naming, identifying and loading models."""
