"""The kinds of profile."""

RAW = "raw"
TEXT_EXPORT = "text"
DATABASE = "database"
KINETO = "kineto"

EXPORTED = (TEXT_EXPORT, DATABASE, KINETO)
ASCEND = (DATABASE, TEXT_EXPORT, RAW)
"""In order of preference, where a profile has several."""
