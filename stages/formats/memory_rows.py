"""Finishes a reader's rows of `memory`, a window at a time."""

from collections.abc import Collection, Iterable

import polars as pl

from pipeline.context import Context
from pipeline.spilled import Spilled
from stages.formats.row_storage import Storage
from stages.model.memory_devices import on_profile_devices
from stages.model.row_ids_and_steps import with_host_steps


def memory_in_order(parts: Iterable[Spilled], steps: pl.DataFrame, storage: Storage) -> Spilled:
    """The rows of all parts in order of time, each with its `step`."""
    return storage.by_key(
        lambda rows: with_host_steps(rows.sort("time_ns", maintain_order=True), steps, "time_ns"),
        (Spilled.concat(parts), pl.col("time_ns")),
    )


def memory_on_devices(
    memory: Spilled, devices: Collection[int], context: Context, storage: Storage
) -> Spilled:
    """`on_profile_devices`, which has to see the devices of all rows at once."""
    placed = on_profile_devices(memory.read("device", "component"), devices, context)
    return memory.with_columns(storage.keep(placed[["device"]]))
