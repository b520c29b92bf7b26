"""Lists the data files of a raw dump. The collector cuts each into numbered slices."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.context import Context
from pipeline.problems import Problems
from stages.decode.done_files import stated_size
from stages.decode.read_metadata import read_metadata
from stages.decode.repeated_slices import copies, repeats_after
from stages.sources.regular_files import is_regular

_SLICE = re.compile(r"(?P<stem>.+)\.slice_(?P<number>[0-9]{1,9})(?P<done>\.done)?")
_HOST_STEM = re.compile(r"(?P<static>un)?aging\.(?P<kind>.+)")
_DEVICE_STEM = re.compile(r"(?P<kind>.+?)(?:\.data)?\.[0-9]+")
_LONGEST_RECORD = 256
_REPORTED_AGAIN = re.compile(r"_dic\b|capture_|expand_stream_spec|lpm|mc2_comm_info|graph_id_map")
"""Kinds whose records state a fact and not an event, so that a healthy dump may repeat them."""


@dataclass(frozen=True)
class Slice:
    path: Path
    number: int
    size: int
    true_size: int | None
    """What the collector wrote, by the `.done` file."""

    @property
    def is_cut(self) -> bool:
        return self.true_size is not None and self.size < self.true_size


@dataclass(frozen=True)
class SlicedFile:
    """The slices of one kind of record, in numeric order."""

    kind: str
    """Such as `compact.task_track` or `stars_soc`."""
    device: int | None
    """None on the host."""
    static: bool
    """From `unaging` files, which the collector never deletes."""
    slices: tuple[Slice, ...]

    @property
    def aged(self) -> bool:
        """The collector deleted its oldest slices to stay under a storage limit."""
        return not self.static and self.slices[0].number > 0


def files_of_kind(context: Context, *kinds: str) -> list[SlicedFile]:
    """The data files of these kinds. For each device, the static ones come first."""
    return [file for file in context.once(list_data_files) if file.kind in kinds]


def list_data_files(context: Context) -> list[SlicedFile]:
    dump = context.once(read_metadata)
    folders = {None: dump.folder / "host"} | {n: d.folder for n, d in dump.devices.items()}
    files = (
        file
        for device, folder in folders.items()
        if (folder / "data").is_dir()
        for file in _files_in(folder / "data", device, context.problems)
    )
    return sorted(files, key=lambda one: (one.device or 0, not one.static, one.kind))


def _files_in(folder: Path, device: int | None, problems: Problems) -> Iterator[SlicedFile]:
    kinds: dict[str, dict[Path, tuple[str, int]]] = {}
    for path in sorted(folder.iterdir()):
        if name := _SLICE.fullmatch(path.name):
            parts = (_HOST_STEM if device is None else _DEVICE_STEM).fullmatch(name["stem"])
            files = kinds.setdefault(parts["kind"] if parts else name["stem"], {})
            files[folder / path.name.removesuffix(".done")] = name["stem"], int(name["number"])
    for kind, files in kinds.items():
        for stem, numbered in _without_repeats(files, problems).items():
            static = stem.startswith("unaging.")
            first, last = 0 if static else min(numbered), max(numbered)
            missing = last - first + 1 - len(numbered)
            detail = f"slices are missing among {first} to {last}. Copy the dump again."
            problems.damage(folder / stem, "missing_slices", missing, detail)
            problems.note(folder / stem, "aged_out", first, "slices that the collector deleted.")
            if slices := tuple(filter(None, map(numbered.get, sorted(numbered)))):
                yield SlicedFile(kind, device, static, slices)


def _without_repeats(
    files: dict[Path, tuple[str, int]], problems: Problems
) -> dict[str, dict[int, Slice | None]]:
    """The files of one kind, by stem and number. None stands for one that cannot be read."""
    found = {path: _slice(path, number, problems) for path, (_, number) in files.items()}
    # Of equal slices the first is kept: one with a `.done` file, `aging` before `unaging`.
    slices = sorted(
        filter(None, found.values()),
        key=lambda one: (one.true_size is None, files[one.path], len(one.path.name)),
    )
    events = [one for one in slices if one.size and not _REPORTED_AGAIN.search(one.path.name)]
    originals = {
        copy: original
        for copy, original in copies([(one.path, one.size) for one in events])
        if _holds_a_time(files[original][1], original.stat().st_size)
    }
    stems: dict[str, dict[int, Slice | None]] = {}
    for one in slices:
        stem, number = files[one.path]
        if original := originals.get(one.path):
            detail = f"skipped: it is a copy of {original.name}. Remove it, or copy the dump again."
            problems.damage(one.path, "repeated_slice", 1, detail)
        elif (kept := stems.setdefault(stem, {}).setdefault(number, one)) and kept is not one:
            detail = f"skipped: {kept.path.name} has the same number. Remove one of them."
            problems.damage(one.path, "repeated_slice", 1, detail)
    for path, (stem, number) in files.items():
        if found[path] is None:
            stems.setdefault(stem, {}).setdefault(number, None)
    return stems


def _holds_a_time(number: int, size: int) -> bool:
    """Whether a slice surely holds a time. A short later one may be only padding, which repeats."""
    return number == 0 or size >= _LONGEST_RECORD


def _slice(path: Path, number: int, problems: Problems) -> Slice | None:
    true_size = stated_size(path, problems)
    if not is_regular(path, problems):
        if not path.exists():
            detail = "only its .done file is here. Copy it again."
            problems.damage(path, "missing_slices", 1, detail)
        return None
    if not os.access(path, os.R_OK):
        problems.damage(path, "unreadable_file", 1, "it may not be read. Check its permissions.")
        return None
    size = path.stat().st_size
    periods = [true_size or 0, 0 if _REPORTED_AGAIN.search(path.name) else size // 2]
    periods = [one for one in periods if _holds_a_time(number, one)]
    if period := next((one for one in periods if repeats_after(path, size, one)), None):
        detail = f"skipped: all after its first {period:,} bytes repeats them. Copy it again."
        problems.damage(path, "repeated_slice", 1, detail)
        return Slice(path, number, period, period)
    if not size:
        problems.damage(path, "empty_file", 1, "the file is empty. Copy it again.")
    elif true_size is not None:
        detail = f"it has {size:,} bytes, and its .done file says {true_size:,}. Copy it again."
        problems.damage(path, "slice_cut_off", max(true_size - size, 0), detail)
        problems.damage(path, "overlong_slice", max(size - true_size, 0), detail)
    return Slice(path, number, size, true_size) if size or true_size == 0 else None
