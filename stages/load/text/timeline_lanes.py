"""The lanes of an Ascend timeline: its named rows, which the file calls processes and threads."""

import re
from dataclasses import dataclass, field

import polars as pl

DEVICE_LANES = ("Ascend Hardware", "Task Scheduler")

_LABELLED_DEVICE = re.compile(r"NPU ?(\d{1,4})")
_GROUP = re.compile(r"(?:Group (.*) )?Communication(?: Kernel)?")
_OLD_GROUP = "Communication Kernel"
"""In 2023, the one thread for the collectives of all groups. Its `tid` is above the planes'."""
_STREAM = re.compile(r"Stream ?\d+.*")
_PLANE = re.compile(r"Plane (-?\d{1,9})")


@dataclass
class Lanes:
    """Each lane's name and device by `pid`, and each thread's name by `pid` and `tid`."""

    names: dict[int, str] = field(default_factory=dict)
    devices: dict[int, int] = field(default_factory=dict)
    threads: dict[tuple[int, int], str] = field(default_factory=dict)

    def in_lanes(self, *names: str) -> pl.Expr:
        """Whether an event is in a lane of one of these names."""
        return pl.col("pid").is_in([pid for pid, name in self.names.items() if name in names])

    def on_stream(self) -> pl.Expr:
        """Whether an event's thread is a stream, and not another row such as the step trace."""
        streams = [
            f"{pid} {tid}" for (pid, tid), name in self.threads.items() if _STREAM.fullmatch(name)
        ]
        return pl.format("{} {}", "pid", "tid").is_in(streams)

    def label(self, pid: int, tid: int | None) -> str:
        """A lane's name for a note. A device's lane is partly read, so the thread is named too."""
        lane = self.names.get(pid) or "no lane"
        thread = self.threads.get((pid, tid or 0)) if lane in DEVICE_LANES else None
        return f"{lane} / {thread}" if thread else lane

    def device(self, otherwise: int) -> pl.Expr:
        found = pl.col("pid").replace_strict(self.devices, default=otherwise, return_dtype=pl.Int32)
        return found.alias("device")

    def planes(self) -> pl.DataFrame:
        """A row for each group's thread, and for each plane's, which follow their group's."""
        rows: list[tuple[int, int, int, str | None, int | None]] = []
        group = None
        in_order = sorted(self.threads, key=lambda at: (at[0], self.threads[at] != _OLD_GROUP, at))
        for pid, tid in in_order:
            name = self.threads[pid, tid]
            if found := _GROUP.fullmatch(name):
                group = pid, tid, found[1]
                rows.append((pid, tid, tid, found[1], None))
            elif (plane := _PLANE.fullmatch(name)) and group and group[0] == pid:
                rows.append((pid, tid, group[1], group[2], int(plane[1])))
        ids = dict.fromkeys(("pid", "tid", "group_tid"), pl.Int64)
        return pl.DataFrame(
            rows, {**ids, "group_label": pl.String, "plane": pl.Int32}, orient="row"
        )


def read_lanes(names: pl.DataFrame) -> Lanes:
    lanes = Lanes()
    sort_indexes: dict[int, int] = {}
    for pid, tid, key, value, labels, sort_index in names.drop_nulls("pid").unique().rows():
        if key == "process_name":
            lanes.names[pid] = value or ""
        elif key == "thread_name" and tid is not None:
            lanes.threads[pid, tid] = value or ""
        elif found := _LABELLED_DEVICE.fullmatch(labels or ""):
            lanes.devices[pid] = int(found[1])
        elif sort_index and pid >> 10:
            sort_indexes[pid] = sort_index
    lanes.devices = _devices_in_pids(sort_indexes) | lanes.devices
    return lanes


def _devices_in_pids(sort_indexes: dict[int, int]) -> dict[int, int]:
    """The device of each `pid`, in a timeline whose labels do not state it.

    There a `pid` was process << 10 | sort index << 5 | device, and the host is device 31.
    Earlier still it was process * 100 + sort index, with no device. That is ruled out first, since
    one such `pid` in 32 also fits the later form.
    """
    if len({index for pid, index in sort_indexes.items() if pid % 100 == index}) > 1:
        return {}
    return {
        pid: pid & 31
        for pid, index in sort_indexes.items()
        if (pid >> 5) & 31 == index and pid & 31 != 31
    }
