"""The names that profilers give their files and folders, in any letter case."""

import os
import re
from pathlib import Path

from pipeline.profile import Profile

Name = re.Pattern[str]


def _name(pattern: str) -> Name:
    return re.compile(pattern, re.IGNORECASE)


# In the folder of a torch_npu or MindSpore worker.
WORKER_INFO = _name(r"profiler_info(?:_(\d{1,9}))?\.json")
WORKER_METADATA = _name(r"profiler_metadata\.json")
WORKER_OUTPUT = _name(r"ASCEND_PROFILER_OUTPUT")
FRAMEWORK_FOLDER = _name(r"FRAMEWORK")
FRAMEWORK_FILE = _name(r"torch\..*")
FRAMEWORK_OPS = _name(r"torch\.op_range")

# In the worker's output.
WORKER_DATABASE = _name(r"ascend_[a-z]+_profiler(?:_(\d{1,9}))?\.db")
TORCH_DATABASE = _name(r"ascend_pytorch_profiler(?:_\d+)?\.db")
ANALYSIS_DATABASE = _name(r"(?:analysis|communication_analyzer)\.db")
WORKER_EVENTS = _name(r"(?:kernel_details\.csv|trace_view\.json)(?:\.gz)?")
WORKER_SUMMARIES = _name(
    r"(?:step_trace_time|operator_memory|memory_record|npu_module_mem|api_statistic)\.csv"
    r"|communication(?:_matrix)?\.json"
)

# In and of a dump.
DUMP = _name(r"PROF_\d+_.*")
HOST = _name(r"host")
DEVICE = _name(r"device_\d+")
DEVICE_INFO = _name(r"info\.json(?:\.\d+)?")
DATA = _name(r"data")
SLICE = _name(r".*\.slice_\d+")
LAUNCH_SLICE = _name(r".*\.task_track\.slice_\d+")
TASK_SLICE = _name(r"(?:stars_soc|hwts)\.data\..*slice_\d+")
DUMP_OUTPUT = _name(r"mindstudio_profiler_output")
OLD_OUTPUT = _name(r"timeline|summary")
"""Until CANN 7, msprof exported into these folders, in the dump, `host` and each `device_N`."""
DUMP_DATABASE = _name(r"msprof(?:_\d+)?\.db")
_STAMPS = r"(?:_slice|_\d+)*"
DUMP_EVENTS = _name(rf"(?:op_summary{_STAMPS}\.csv|msprof{_STAMPS}\.json)(?:\.gz)?")
DUMP_SUMMARIES = _name(rf"(?:task_time|api_statistic|op_statistic){_STAMPS}\.csv")

EVENTS = _name(f"{WORKER_EVENTS.pattern}|{DUMP_EVENTS.pattern}")
"""A kernel CSV or a timeline, of either kind of export."""

# In a result of `msprof op`. The group is what follows the name, such as a time.
OP_SUMMARY = _name(r"OpBasicInfo(.*)\.csv(?:\.gz)?")
TIMED_OP_SUMMARY = _name(r"OpBasicInfo_\d+.*")
OP_COUNTERS = _name(
    r"(?:PipeUtilization|ArithmeticUtilization|L2Cache|Memory(?:L0|UB)?|ResourceConflictRatio)"
    r"((?:[\W_].*)?)\.csv(?:\.gz)?"
)

# Files that are a profile on their own.
MONITOR_DATABASE = _name(r"msmonitor_\d+_\d+_(-?\d{1,9})\.db")
KINETO_TRACE = _name(r".*\.pt\.trace\.json(?:\.gz)?")


# A kind, then the device, model and iteration of old releases, a slice, a stamp, and what a
# browser adds to a second download.
_EXPORT_NAME = re.compile(
    r"(?P<kind>l2_cache|[a-z_]+?)(?P<ids>(?:_\d{1,13})*)(?:_slice_(?P<slice>\d{1,9}))?"
    r"(?:_(?P<stamp>\d{14,17}))?(?: ?\(\d+\))?\.(?P<suffix>csv|json)(?:\.gz)?"
)
_READ_EXPORTS = {
    *("kernel_details.csv", "op_summary.csv", "task_time.csv", "trace_view.json", "msprof.json"),
    *("api_statistic.csv", "step_trace_time.csv"),
    *("communication.json", "communication_matrix.json"),
    *("operator_memory.csv", "memory_record.csv", "npu_module_mem.csv"),
    *("npu_mem.csv", "l2_cache.csv", "msprof_tx.csv"),
}
"""The files that are read. A file's kind is this name without its suffix."""


def export_name(path: Path) -> re.Match[str] | None:
    """The parts of a file's name, if it is a file of a text export that is read."""
    name = _EXPORT_NAME.fullmatch(path.name.lower())
    return name if name and f"{name['kind']}.{name['suffix']}" in _READ_EXPORTS else None


def part_named(profile: Profile, name: Name) -> Path | None:
    """A file or folder that belongs to a profile, whichever of its folders the user gave."""
    if profile.parts and profile.parts != (profile.path,):
        return next((part for part in profile.parts if name.fullmatch(part.name)), None)
    inside = sorted(os.listdir(profile.path)) if profile.path.is_dir() else []  # noqa: PTH208
    return next((profile.path / one for one in inside if name.fullmatch(one)), None)
