"""Which files of a text export are read."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pipeline.problems import Problems
from stages.formats.text_blocks import text_blocks
from stages.sources import file_names
from stages.sources.profile_folders import export_files


def list_files(source: Path, problems: Problems) -> defaultdict[str, list[Path]]:
    """The newest files of each kind in a folder. A lone file is a timeline or a kernel CSV."""
    by_kind: defaultdict[str, list[Path]] = defaultdict(list)
    if not source.is_dir():
        return by_kind | {"trace_view" if _is_trace(source) else "kernel_details": [source]}
    series: dict[tuple[str, Path, str], list[_Export]] = defaultdict(list)
    for path in export_files(source):
        if name := file_names.export_name(path):
            number = None if name["slice"] is None else int(name["slice"])
            export = _Export(name["stamp"] or "", number, path)
            series[name["kind"], path.parent, name["ids"]].append(export)
    for (kind, *_), exports in sorted(series.items()):
        newest = _newest(exports)
        by_kind[kind] += [one.path for one in newest]
        detail = "Files that a later export, or another copy, replaces. They are not read."
        problems.note(source, "older_exports", len(exports) - len(newest), detail)
        if numbers := [one.slice for one in newest if one.slice is not None]:
            detail = "Slices of an export that are not in the folder. Copy it again."
            problems.damage(source, "missing_slices", max(numbers) + 1 - len(numbers), detail)
    return by_kind


def _is_trace(path: Path) -> bool:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".json", ".csv"):
        return suffix == ".json"
    return next(text_blocks(path, Problems()), b"").lstrip().startswith((b"[", b"{"))


@dataclass(frozen=True)
class _Export:
    stamp: str
    slice: int | None
    path: Path


def _newest(exports: list[_Export]) -> list[_Export]:
    """The latest file, or all slices of the latest export. No slice is stamped before slice 0."""
    exports = sorted(exports, key=lambda one: one.stamp)
    if exports[-1].slice is None:
        return exports[-1:]
    firsts = [one.stamp for one in exports if one.slice == 0]
    since = firsts[-1] if len(firsts) > 1 else ""
    latest = {one.slice: one for one in exports if one.slice is not None and one.stamp >= since}
    return [latest[number] for number in sorted(latest)]
