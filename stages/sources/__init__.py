"""Finds the profiles under a path, and tells their kind."""
