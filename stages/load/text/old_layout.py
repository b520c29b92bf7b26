"""Exports from before CANN 7, which have a file for each device, model and iteration."""

import re
from pathlib import Path

import polars as pl

from stages.formats.row_storage import Storage
from stages.formats.trace_json.events import Families
from stages.sources import file_names

_DEVICE_IN_NAME = re.compile(r"(?:msprof|op_summary|task_time)_(\d{1,2})_\d{1,10}[_.]")
_HOST_EVENTS = ("ops", "calls", "flow_starts", "op_flow_starts")
_PIDS_PER_DEVICE = 1 << 40


def device_of_file(path: Path) -> int | None:
    """The device of an old export's file, from its folder or its name. None for a newer file."""
    side = path.parent.parent.name
    if file_names.OLD_OUTPUT.fullmatch(path.parent.name) and file_names.DEVICE.fullmatch(side):
        return int(side.partition("_")[2][:4])
    named = _DEVICE_IN_NAME.match(path.name.lower())
    return int(named[1]) if named else None


def with_own_pids(events: Families, device: int, storage: Storage) -> Families:
    """Add an offset for the device to each `pid`, since all devices' files use the same pids."""
    moved = pl.col("pid") + (device + 1) * _PIDS_PER_DEVICE
    return {
        key: rows.with_columns(storage.map(lambda run: run.select(moved), rows.select("pid")))
        for key, rows in events.items()
    }


def devices_of_pids(events: Families) -> dict[int, int]:
    """The device of each `pid` that `with_own_pids` made."""
    pids = {pid for rows in events.values() for pid in rows.distinct("pid").drop_nulls()}
    return {pid: pid // _PIDS_PER_DEVICE - 1 for pid in pids if pid >= _PIDS_PER_DEVICE}


def without_shared_events(events: Families, storage: Storage) -> Families:
    """Keep each event once. Every file has the host's, and a dump's file repeats the devices'."""
    kept = {}
    for key, rows in events.items():
        ordered = rows.read().sort("pid", descending=True, maintain_order=True)  # devices first
        is_first = pl.struct(pl.exclude("pid")).is_first_distinct()
        if key not in _HOST_EVENTS:
            is_of_device = pl.col("pid") >= _PIDS_PER_DEVICE
            is_first |= is_of_device & pl.struct(pl.all()).is_first_distinct()
        kept[key] = storage.keep(ordered.filter(is_first))
    return kept
