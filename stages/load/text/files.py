"""Which files of a text export are read."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pipeline.problems import Problems
from stages.formats.text_blocks import text_blocks
from stages.sources import file_names
from stages.sources.folders import old_outputs
from stages.sources.listing import Listing

# A kind, then the device, model and iteration of old releases, a slice, a stamp, and what a
# browser adds to a second download.
_NAME = re.compile(
    r"(?P<kind>[a-z_]+?)(?P<ids>(?:_\d{1,13})*)(?:_slice_(?P<slice>\d{1,9}))?"
    r"(?:_(?P<stamp>\d{14,17}))?(?: ?\(\d+\))?\.(?P<suffix>csv|json)(?:\.gz)?"
)
_KINDS = {
    "kernel_details.csv": "kernel_details",
    "op_summary.csv": "op_summary",
    "trace_view.json": "trace_view",
    "msprof.json": "msprof",
    **{
        name: name.partition(".")[0]
        for name in (
            *("task_time.csv", "api_statistic.csv", "step_trace_time.csv"),
            *("communication.json", "communication_matrix.json"),
            *("operator_memory.csv", "memory_record.csv", "npu_module_mem.csv"),
        )
    },
}


@dataclass(frozen=True)
class TextFiles:
    by_kind: dict[str, list[Path]]

    def __getitem__(self, kind: str) -> list[Path]:
        return self.by_kind.get(kind, [])

    @property
    def kernels(self) -> list[Path]:
        return self["kernel_details"] or self["op_summary"]

    @property
    def traces(self) -> list[Path]:
        return self["trace_view"] or self["msprof"]


def list_files(source: Path, problems: Problems) -> TextFiles:
    """Each kind's newest export in a folder. A lone file is a trace or a table of kernels."""
    if not source.is_dir():
        return TextFiles({"trace_view" if _is_trace(source) else "kernel_details": [source]})
    series: dict[tuple[str, Path, str], list[_Export]] = defaultdict(list)
    for path in _export_files(source):
        name = _NAME.fullmatch(path.name.lower())
        if name and (kind := _KINDS.get(f"{name['kind']}.{name['suffix']}")):
            number = None if name["slice"] is None else int(name["slice"])
            series[kind, path.parent, name["ids"]].append(
                _Export(name["stamp"] or "", number, path)
            )
    by_kind: dict[str, list[Path]] = defaultdict(list)
    for (kind, *_), exports in sorted(series.items()):
        newest = _newest(exports)
        by_kind[kind] += [one.path for one in newest]
        detail = "Files that a later export, or another copy, replaces. They are not read."
        problems.note(source, "older_exports", len(exports) - len(newest), detail)
        if numbers := [one.slice for one in newest if one.slice is not None]:
            detail = "Slices of an export that are not in the folder. Copy it again."
            problems.damage(source, "missing_slices", max(numbers) + 1 - len(numbers), detail)
    return TextFiles(dict(by_kind))


def _export_files(source: Path) -> list[Path]:
    folder = Listing(source, Problems())
    has_events = folder.has_file(file_names.DUMP_EVENTS) or folder.has_file(
        file_names.WORKER_EVENTS
    )
    folders = [folder] if has_events else [folder, *old_outputs(folder)]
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
    """The slices of one export may have different stamps, but none is before that of slice 0."""
    exports = sorted(exports, key=lambda one: one.stamp)
    if exports[-1].slice is None:
        return exports[-1:]
    firsts = [one.stamp for one in exports if one.slice == 0]
    since = firsts[-1] if len(firsts) > 1 else ""
    latest = {one.slice: one for one in exports if one.slice is not None and one.stamp >= since}
    return [latest[number] for number in sorted(latest)]
