"""Bytes of a raw dump to columns: one module for each family of records."""
