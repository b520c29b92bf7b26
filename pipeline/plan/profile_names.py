"""Names profiles as the user knows them: by the folders that they chose, not the profiler's."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pipeline.problems import printable

_Parts = tuple[str, ...]


def profile_names(found: Sequence[tuple[Path, Path]]) -> list[str]:
    """A name for each pair of a profile's path and the input that it was found under.

    It leads from the input down to the first folder that holds no other profile. Where two names
    would be equal, the folders above the inputs tell them apart.
    """
    paths = [_parts(path) for path, _ in found]
    roots = [_parts(root) for _, root in found]
    profiles_under = Counter(path[:depth] for path in paths for depth in range(1, len(path) + 1))
    has_one_root = len(set(roots)) == 1
    starts, ends = [], []
    for path, root in zip(paths, roots, strict=True):
        depth = min(len(root), len(path))  # an input may be a part of its profile
        end = next((n for n in range(depth, len(path)) if profiles_under[path[:n]] == 1), len(path))
        start = depth - 1
        if has_one_root and end > depth:
            start += 1  # the input's name would be in every name
        elif depth == len(path) and profiles_under[path[:-1]] < len(paths):
            start -= 1  # as in `a/PROF_1 b/PROF_2`, where the folders say more than the names
        starts.append(max(start, 0))
        ends.append(end)
    while True:
        names = [path[start:end] for path, start, end in zip(paths, starts, ends, strict=True)]
        uses = Counter(names)
        longer = [max(at - (uses[name] > 1), 0) for at, name in zip(starts, names, strict=True)]
        if longer == starts:
            return [printable(Path(*name)) for name in names]
        starts = longer


def _parts(path: Path) -> _Parts:
    """Links are not followed, since a link's name is the user's choice."""
    return Path(os.path.abspath(path)).parts  # noqa: PTH100
