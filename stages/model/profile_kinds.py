"""The kinds of profile."""

RAW = "raw"
TEXT_EXPORT = "text"
DATABASE = "database"
KINETO = "kineto"
CPU_ONLY = "cpu_only"
"""A `FRAMEWORK` folder of a capture that left out the NPU, and so has no dump."""
MSPROF_OP = "msprof_op"
"""The CSVs of `msprof op`: durations and counters of single launches, with no start times."""

EXPORTED = (TEXT_EXPORT, DATABASE, KINETO, MSPROF_OP)
ASCEND = (DATABASE, TEXT_EXPORT, RAW)
"""In order of preference, where a profile has several."""
