"""The processes and threads of an Ascend timeline."""

import re
from dataclasses import dataclass, field

import polars as pl

_LABELLED_DEVICE = re.compile(r"NPU ?(\d{1,4})")
_GROUP = re.compile(r"(?:Group (.*) )?Communication")
_PLANE = re.compile(r"Plane (-?\d{1,9})")


@dataclass
class Lanes:
    names: dict[int, str] = field(default_factory=dict)
    devices: dict[int, int] = field(default_factory=dict)
    """Both by `pid`."""
    threads: dict[tuple[int, int], str] = field(default_factory=dict)

    def holding(self, *names: str) -> pl.Expr:
        """Whether an event is in a lane of one of these names."""
        return pl.col("pid").is_in([pid for pid, name in self.names.items() if name in names])

    def device(self, otherwise: int) -> pl.Expr:
        found = pl.col("pid").replace_strict(self.devices, default=otherwise, return_dtype=pl.Int32)
        return found.alias("device")

    def planes(self) -> pl.DataFrame:
        """The threads of the communication lanes. A group's own comes first, then its planes."""
        rows: list[tuple[int, int, int, str | None, int | None]] = []
        group = None
        for (pid, tid), name in sorted(self.threads.items()):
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
    for pid, tid, key, value, labels, sort_index in names.drop_nulls("pid").unique().rows():
        if key == "process_name":
            lanes.names[pid] = value or ""
        elif key == "thread_name" and tid is not None:
            lanes.threads[pid, tid] = value or ""
        elif found := _LABELLED_DEVICE.fullmatch(labels or ""):
            lanes.devices[pid] = int(found[1])
        # Before labels had the device, it was in the id: process << 10 | sort index << 5 | device,
        # with 31 for the host.
        elif sort_index and pid >> 10 and (pid >> 5) & 31 == sort_index and pid & 31 != 31:
            lanes.devices.setdefault(pid, pid & 31)
    return lanes
