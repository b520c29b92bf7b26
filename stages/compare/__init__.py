"""Compares two runs: each profile is summed by step, and the two sides' sums are then joined."""
