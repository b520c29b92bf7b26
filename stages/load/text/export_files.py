"""Which files of a text export are read."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pipeline.problems import Problems
from stages.formats.text_blocks import text_blocks
from stages.sources import file_names
from stages.sources.listing import Listing
from stages.sources.profile_folders import old_outputs

# A kind, then the device, model and iteration of old releases, a slice, a stamp, and what a
# browser adds to a second download.
_NAME = re.compile(
    r"(?P<kind>l2_cache|[a-z_]+?)(?P<ids>(?:_\d{1,13})*)(?:_slice_(?P<slice>\d{1,9}))?"
    r"(?:_(?P<stamp>\d{14,17}))?(?: ?\(\d+\))?\.(?P<suffix>csv|json)(?:\.gz)?"
)
_READ = {
    *("kernel_details.csv", "op_summary.csv", "task_time.csv", "trace_view.json", "msprof.json"),
    *("api_statistic.csv", "step_trace_time.csv"),
    *("communication.json", "communication_matrix.json"),
    *("operator_memory.csv", "memory_record.csv", "npu_module_mem.csv"),
    *("npu_mem.csv", "l2_cache.csv", "msprof_tx.csv"),
}
"""The files that are read. A file's kind is this name without its suffix."""


def list_files(source: Path, problems: Problems) -> defaultdict[str, list[Path]]:
    """The newest files of each kind in a folder. A lone file is a timeline or a kernel CSV."""
    by_kind: defaultdict[str, list[Path]] = defaultdict(list)
    if not source.is_dir():
        return by_kind | {"trace_view" if _is_trace(source) else "kernel_details": [source]}
    series: dict[tuple[str, Path, str], list[_Export]] = defaultdict(list)
    for path in _export_files(source):
        name = _NAME.fullmatch(path.name.lower())
        if name and f"{name['kind']}.{name['suffix']}" in _READ:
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


def _export_files(source: Path) -> list[Path]:
    folder = Listing(source, Problems())
    folders = [folder] if folder.has_file(file_names.EVENTS) else [folder, *old_outputs(folder)]
    return [one.path / name for one in folders for name in one.file_names]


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
