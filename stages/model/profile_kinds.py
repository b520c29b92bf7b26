"""The kinds of profile."""

RAW = "raw"
TEXT_EXPORT = "text"
DATABASE = "database"
KINETO = "kineto"
CPU_ONLY = "cpu_only"
"""A `FRAMEWORK` folder of a capture that left out the NPU, and so has no dump."""

EXPORTED = (TEXT_EXPORT, DATABASE, KINETO)
ASCEND = (DATABASE, TEXT_EXPORT, RAW)
"""In order of preference, where a profile has several."""
