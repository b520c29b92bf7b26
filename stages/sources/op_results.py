"""The results of `msprof op`, which measures single launches of kernels on a board.

Each launch leaves an `OpBasicInfo.csv`, and a CSV for each group of counters. One launch lies in
the `OPPROF_*` folder itself. Several lie in `[deviceN/]KERNEL/NUMBER/` below it, and their files'
names end in a time.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.problems import Problems
from pipeline.profile import Profile
from stages.model.profile_kinds import MSPROF_OP
from stages.sources import file_names
from stages.sources.listing import Listing

_DEVICE_FOLDER = re.compile(r"device\d+")
_TIME = re.compile(r"[_\d]*")


def launch_profile(summary: Path, given: bool) -> Profile:
    """The profile of one launch. Its `parts` are the summary, and then its counter files."""
    folder = Listing(summary.parent, Problems())
    named = file_names.OP_SUMMARY.fullmatch(summary.name)
    is_alone = folder.files(file_names.OP_SUMMARY) == [summary]
    counters = [
        folder.path / name
        for name in folder.file_names
        if named
        and (own := file_names.OP_COUNTERS.fullmatch(name))
        and (own[1].lower() == named[1].lower() or (is_alone and _TIME.fullmatch(own[1])))
    ]
    path = folder.path if is_alone and not given else summary
    return Profile(path, MSPROF_OP, path, (summary, *counters))


def with_launches_joined(profiles: Sequence[Profile], root: Path) -> list[Profile]:
    """Make the launches of each run of `msprof op` one profile. Others stay as they are."""
    runs: dict[Path, list[Profile]] = defaultdict(list)
    for launch in profiles:
        if launch.kind == MSPROF_OP:
            runs[_folder_of_run(launch, root)].append(launch)
    joined = [one for one in profiles if one.kind != MSPROF_OP]
    for folder, launches in runs.items():
        launches.sort(key=_launch_order)
        parts = tuple(part for launch in launches for part in launch.parts)
        joined.append(replace(launches[0], path=folder, source=folder, parts=parts))
    return joined


def _folder_of_run(launch: Profile, root: Path) -> Path:
    """Users number the folders of their own repeats too, but those hold no name with a time."""
    path = launch.path
    if not (path.name.isdecimal() and file_names.TIMED_OP_SUMMARY.fullmatch(launch.parts[0].name)):
        return path
    folder = path.parent.parent
    if _DEVICE_FOLDER.fullmatch(folder.name):
        folder = folder.parent
    return folder if folder.is_relative_to(root) else root


def _launch_order(launch: Profile) -> tuple[Path, int, str]:
    """By kernel, and then by number."""
    return launch.path.parent, len(launch.path.name), launch.path.name
