"""Walks a path for profiles."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from pipeline.files import PRIVATE
from pipeline.problems import Problems
from pipeline.profile import Profile
from stages.kinds import ASCEND, DATABASE, KINETO, RAW, TEXT


def find_profiles(root: Path, prefer: str | None, problems: Problems) -> list[Profile]:
    return list(_walk(root, prefer))


def _walk(path: Path, prefer: str | None) -> Iterator[Profile]:
    if path.is_file():
        if kind := _kind_of_file(path):
            yield Profile(path, kind, path, (path,))
    elif forms := _forms(path):
        kind = next(one for one in (prefer, *ASCEND) if one in forms)
        others = tuple(one for one in forms if one != kind)
        yield Profile(path, kind, forms[kind], (path,), _rank(path), others)
    elif not (path / PRIVATE).exists():
        for child in sorted(path.iterdir()):
            yield from _walk(child, prefer)


def _forms(folder: Path) -> dict[str, Path]:
    output = folder / "ASCEND_PROFILER_OUTPUT"
    wrapped = output.is_dir() or any(folder.glob("profiler_info*.json"))
    dump = next(folder.glob("PROF_*"), folder) if wrapped else folder
    candidates = {
        DATABASE: [*output.glob("ascend_*_profiler*.db"), *dump.glob("msprof_*.db")],
        TEXT: [p.parent for p in [*output.glob("*.csv"), *dump.glob("mindstudio*output/*.csv")]],
        RAW: [dump for _ in dump.glob("host/data/*.slice_*")],
    }
    if not wrapped and not (dump / "host").is_dir():
        return {}
    return {kind: found[0] for kind, found in candidates.items() if found}


def _kind_of_file(path: Path) -> str | None:
    if path.name == "trace_view.json" or path.suffix == ".csv":
        return TEXT
    return {".db": DATABASE, ".json": KINETO, ".gz": KINETO}.get(path.suffix)


def _rank(folder: Path) -> int | None:
    for path in folder.iterdir():
        if match := re.fullmatch(r"profiler_info_(\d+)\.json", path.name):
            return int(match[1])
    for path in folder.glob("device_*/info.json.*[0-9]"):
        rank = int(msgspec.json.decode(path.read_bytes()).get("rank_id", -1))
        return rank if rank >= 0 else None
    return None
