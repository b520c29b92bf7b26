"""Analyses of the profile tables."""
