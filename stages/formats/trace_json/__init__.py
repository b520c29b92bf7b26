"""Reads Chrome trace JSON of any size into columns, a chunk at a time."""
