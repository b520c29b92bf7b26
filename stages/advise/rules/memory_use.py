"""The rules `memory_peak`, `memory_fragmentation` and `memory_growth`."""

import re

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat, PositiveFloat

from stages.advise.device_view import DeviceView
from stages.advise.rule import NothingFound, Outcome, Rule, RuleOptions
from stages.algorithms.arrays import filled, filtered, is_known, sorted_by, taken
from stages.algorithms.group_ids import first_rows
from stages.analyze.allocator_totals import IS_READING, IS_SAMPLE
from stages.model.messages.number_text import bytes_text, shortened
from stages.model.tables.device import DEVICES
from stages.model.tables.host import MEMORY, STEPS

GIB = 2**30
# No Ascend profile states the device's memory. The 910 series has one of these.
_USUAL_NPU_GIB = (32, 64)


class PeakOptions(RuleOptions):
    capacity_gib: PositiveFloat | None = Field(
        None, description="The device's memory. Default: a GPU's name, or 32 or 64 for an NPU."
    )
    min_fullness: NonNegativeFloat = Field(
        0.9, description="Fires when this share of the capacity is reserved."
    )
    min_spike_ratio: NonNegativeFloat = Field(
        1.5, description="Or when the peak is this many times what 90% of the time stays under."
    )
    min_spike_gib: NonNegativeFloat = Field(1, description="And at least this far above it.")


class FragmentationOptions(RuleOptions):
    min_share: NonNegativeFloat = Field(
        0.25, description="Fires when this share of the reserved memory is never in use."
    )
    min_gib: NonNegativeFloat = Field(1, description="And that is at least this much.")


class GrowthOptions(RuleOptions):
    min_steps: int = Field(3, ge=2, description="Steps that it takes to call it a trend.")
    min_mib_per_step: PositiveFloat = Field(
        1, description="Fires when every step ends with this much more in use than the last."
    )


def memory_peak(view: DeviceView, options: PeakOptions) -> Outcome:
    """A peak that nearly fills the device or towers over the usual level, and who holds it."""
    levels = view.once(_levels)
    peak = levels.row(levels["allocated_bytes"].arg_max() or 0, named=True)
    peak_bytes = peak["allocated_bytes"]
    reserved = max(filled(levels["reserved_bytes"], 0).max(), peak_bytes)
    peak_ns = peak["time_ns"]
    is_unreleased = pl.col("release_ns").fill_null(peak_ns + 1) > peak_ns
    held = _allocations(view, (pl.col("time_ns").fill_null(0) <= peak_ns) & is_unreleased)
    values = {"peak": peak_bytes, "reserved": reserved, "holders": _holders(view, held)}
    seen = view.say("memory.memory_peak.seen", **values)
    capacity = _capacity_bytes(view, options, reserved)
    usual = _usual_bytes(levels)
    if capacity and reserved >= options.min_fullness * capacity:
        cause, priority = "nearly_full", "medium"
    elif peak_bytes >= max(options.min_spike_ratio * usual, usual + options.min_spike_gib * GIB):
        cause, priority = "spike", "low"
    else:
        unknown = "" if capacity else " " + view.say("memory.memory_peak.no_capacity")
        return NothingFound(seen + unknown)
    values |= {"seen": seen, "capacity": capacity or 0, "usual": usual}
    instances = _largest(held).with_columns(step=pl.lit(peak["step"], pl.Int64))
    return view.finding(f"memory.memory_peak.{cause}", instances, values, priority=priority)


def memory_fragmentation(view: DeviceView, options: FragmentationOptions) -> Outcome:
    """Reserved memory that is not in use even at the peak."""
    levels = view.once(_levels)
    levels = filtered(levels, is_known(levels["reserved_bytes"]))
    if levels.is_empty():
        raise view.lacks("memory")
    reserved, peak = (
        int(levels[name].to_numpy().max()) for name in ("reserved_bytes", "allocated_bytes")
    )
    spare = reserved - peak
    if spare <= 0 or spare < max(options.min_share * reserved, options.min_gib * GIB):
        return None
    # The evidence: moments at which the allocator took more from the device, and the peak.
    grew = pl.col("reserved_bytes").diff() > 0
    instances = levels.filter(
        grew | (pl.int_range(pl.len()) == pl.col("allocated_bytes").arg_max())
    )
    instances = instances.select(
        "step",
        name=pl.lit("reserved - allocated"),
        start_ns="time_ns",
        size_bytes=pl.col("reserved_bytes") - pl.col("allocated_bytes"),
    ).sort("size_bytes", "start_ns", descending=[True, False])
    values = {"reserved": reserved, "peak": peak, "spare": spare, "share": spare / reserved}
    key = "memory.memory_fragmentation"
    expand = None if view.has_expandable_segments else "expand"
    advice = view.sentences(key, expand, "advice", variable=view.allocator_variable)
    return view.finding(key, instances, values, priority="low", advice=advice)


def memory_growth(view: DeviceView, options: GrowthOptions) -> Outcome:
    """Memory in use that rises with every step."""
    levels = view.once(_levels)
    latest_first = np.flatnonzero(is_known(levels["step"]))[::-1]
    ends = taken(levels, latest_first[first_rows(filled(levels["step"], 0)[latest_first])])
    if ends.height < options.min_steps:
        raise view.lacks("three_steps")
    rises = np.diff(ends["allocated_bytes"].to_numpy())
    if rises.min() < options.min_mib_per_step * 2**20:
        return None
    # What the last step allocates may be freed in the next, which the capture does not see.
    earlier = view[STEPS].filter(pl.col("step") < ends["step"][-1])["step"]
    is_earlier = pl.col("step").is_in(earlier.implode())
    kept = _allocations(view, pl.col("release_ns").is_null() & is_earlier)
    values = {
        "growth": rises.mean(),
        "first": ends["allocated_bytes"][0],
        "last": ends["allocated_bytes"][-1],
        "steps": ends.height,
        "holders": _holders(view, kept),
    }
    instances = None if kept.is_empty() else _largest(kept)
    return view.finding("memory.memory_growth", instances, values, priority="medium")


def _levels(view: DeviceView) -> pl.DataFrame:
    """The allocator's totals in time order."""
    columns = ["step", "time_ns", "allocated_bytes", "reserved_bytes"]
    is_known_level = IS_READING & pl.col("allocated_bytes").is_not_null()
    levels = view.rows(MEMORY, *columns, where=is_known_level & IS_SAMPLE)
    if levels.is_empty():
        levels = view.rows(MEMORY, *columns, where=is_known_level)
    if levels.is_empty():
        raise view.lacks("memory")
    return sorted_by(levels, "time_ns")


def _allocations(view: DeviceView, condition: pl.Expr) -> pl.DataFrame:
    is_allocation = (pl.col("kind") == "allocation") & (pl.col("component") == "framework")
    columns = ("name", "step", "op_id", "size_bytes", "time_ns", "release_ns")
    return view.rows(MEMORY, *columns, where=is_allocation & condition)


def _largest(allocations: pl.DataFrame) -> pl.DataFrame:
    return allocations.select(
        "name",
        "step",
        "op_id",
        "size_bytes",
        start_ns="time_ns",
        duration_ns=pl.col("release_ns") - pl.col("time_ns"),
    ).sort("size_bytes", descending=True, nulls_last=True, maintain_order=True)


def _holders(view: DeviceView, allocations: pl.DataFrame) -> str:
    sizes = allocations.group_by("name").agg(pl.col("size_bytes").sum()).rows()
    sizes = sorted((row for row in sizes if row[0] is not None), key=lambda row: (-row[1], row[0]))
    listed = ", ".join(f"{shortened(name)} {bytes_text(size)}" for name, size in sizes[:5] if name)
    return listed or view.say("memory.holders.unknown")


def _usual_bytes(levels: pl.DataFrame) -> int:
    """The allocated memory that is not exceeded for 90% of the time."""
    sizes, lasted = levels["allocated_bytes"].to_numpy(), np.diff(levels["time_ns"].to_numpy())
    if not lasted.any():
        return int(sizes.max())
    return int(np.quantile(sizes[:-1], 0.9, weights=lasted, method="inverted_cdf"))


def _capacity_bytes(view: DeviceView, options: PeakOptions, reserved: int) -> float | None:
    if options.capacity_gib:
        return options.capacity_gib * GIB
    if view.platform == "npu":
        return next((size * GIB for size in _USUAL_NPU_GIB if size * GIB >= reserved), None)
    named = re.search(r"(\d+) ?GB", " ".join(view[DEVICES]["chip"].drop_nulls()))
    return int(named[1]) * GIB if named else None


MEMORY_PEAK = Rule(memory_peak, (MEMORY, DEVICES), PeakOptions)
MEMORY_FRAGMENTATION = Rule(memory_fragmentation, (MEMORY,), FragmentationOptions)
MEMORY_GROWTH = Rule(memory_growth, (MEMORY,), GrowthOptions)
