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

# In the worker's output.
WORKER_DATABASE = _name(r"ascend_[a-z]+_profiler(?:_(\d{1,9}))?\.db")
ANALYSIS_DATABASE = _name(r"analysis\.db")

# In and of a dump.
DUMP = _name(r"PROF_.*")
HOST = _name(r"host")
DEVICE = _name(r"device_\d+")
DEVICE_INFO = _name(r"info\.json(?:\.\d+)?")
SLICE = _name(r".*\.slice_\d+")
DUMP_OUTPUT = _name(r"mindstudio_profiler_output")
DUMP_DATABASE = _name(r"msprof_\d+\.db")


def part_named(profile: Profile, name: Name) -> Path | None:
    """A file or folder that belongs to a profile, whichever of its folders the user gave."""
    if profile.parts and profile.parts != (profile.path,):
        return next((part for part in profile.parts if name.fullmatch(part.name)), None)
    inside = sorted(os.listdir(profile.path)) if profile.path.is_dir() else []  # noqa: PTH208
    return next((profile.path / one for one in inside if name.fullmatch(one)), None)
