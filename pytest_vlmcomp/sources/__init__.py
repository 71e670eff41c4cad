"""Verified downloads, archives and data sets on the Hub."""
