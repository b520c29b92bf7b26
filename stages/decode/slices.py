"""The data files of a raw dump: streams of records, each cut into numbered slices."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.context import Context
from pipeline.problems import Problems
from stages.decode.capture import read_capture

_SLICE = re.compile(r"(?P<stem>.+)\.slice_(?P<number>[0-9]{1,9})(?P<done>\.done)?")
_HOST_STEM = re.compile(r"(?P<static>un)?aging\.(?P<kind>.+)")
_DEVICE_STEM = re.compile(r"(?P<kind>.+)\.data\.[0-9]+")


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
class Stream:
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


def streams_of(context: Context, *kinds: str) -> list[Stream]:
    """Static ones first."""
    return [stream for stream in context.once(list_streams) if stream.kind in kinds]


def list_streams(context: Context) -> list[Stream]:
    capture = context.once(read_capture)
    folders = {None: capture.folder / "host"} | {n: d.folder for n, d in capture.devices.items()}
    streams = (
        stream
        for device, folder in folders.items()
        if (folder / "data").is_dir()
        for stream in _streams_in(folder / "data", device, context.problems)
    )
    return sorted(streams, key=lambda one: (one.device or 0, not one.static, one.kind))


def _streams_in(folder: Path, device: int | None, problems: Problems) -> Iterator[Stream]:
    numbers: dict[str, dict[int, str]] = {}
    for path in folder.iterdir():
        if name := _SLICE.fullmatch(path.name):
            slice_name = path.name.removesuffix(".done")
            numbers.setdefault(name["stem"], {})[int(name["number"])] = slice_name
    for stem, names in numbers.items():
        parts = (_HOST_STEM if device is None else _DEVICE_STEM).fullmatch(stem)
        static = stem.startswith("unaging.")
        found = (_slice(folder / names[number], number, problems) for number in sorted(names))
        slices = tuple(filter(None, found))
        first = 0 if static else min(names)
        problems.damage(
            folder / stem,
            "missing_slices",
            max(names) - first + 1 - len(names),
            f"slices are missing among {first} to {max(names)}. Copy the dump again.",
        )
        problems.note(folder / stem, "aged_out", first, "slices that the collector deleted.")
        if slices:
            yield Stream(parts["kind"] if parts else stem, device, static, slices)


def _slice(path: Path, number: int, problems: Problems) -> Slice | None:
    true_size = _true_size(path, problems)
    if not path.is_file():
        problems.damage(path, "missing_slices", 1, "only its .done file is here. Copy it again.")
        return None
    if not os.access(path, os.R_OK):
        problems.damage(path, "unreadable_file", 1, "it may not be read. Check its permissions.")
        return None
    size = path.stat().st_size
    if not size:
        problems.damage(path, "empty_file", 1, "the file is empty. Copy it again.")
    elif true_size is not None:
        problems.damage(
            path,
            "slice_cut_off" if size < true_size else "overlong_slice",
            abs(true_size - size),
            f"it has {size:,} bytes, and its .done file says {true_size:,}. Copy it again.",
        )
    return Slice(path, number, size, true_size) if size or true_size == 0 else None


def _true_size(path: Path, problems: Problems) -> int | None:
    try:
        with open(f"{path}.done", "rb") as file:  # noqa: PTH123
            stated = re.search(rb"filesize\s*:\s*(\d{1,18})", file.read(256))
    except FileNotFoundError:
        return None
    except OSError as error:
        detail = f"{error.strerror}, so the size of its slice is not checked."
        problems.note(Path(f"{path}.done"), "unreadable_file", 1, detail)
        return None
    return int(stated[1]) if stated else None
