"""The kinds of profile."""

RAW = "raw"
TEXT = "text"
DATABASE = "database"
KINETO = "kineto"

EXPORTED = (TEXT, DATABASE, KINETO)
ASCEND = (DATABASE, TEXT, RAW)
"""In order of preference, where a profile has several."""
