"""The rule `frequency_drop`: cores that ran under their rated clock."""

from typing import Any

import numpy as np
import polars as pl
from pydantic import Field, PositiveFloat

from stages.advise.device_view import SPAN, DeviceView
from stages.advise.instances import with_waste
from stages.advise.rule import NPU, NothingFound, Outcome, Rule, RuleOptions
from stages.advise.rules.core_use import ON_CORES, device_fact
from stages.algorithms.arrays import sorted_by
from stages.algorithms.intervals import bounds
from stages.model.tables.device import DEVICES, FREQUENCY

_DURATION = pl.col("duration_ns")


class FrequencyOptions(RuleOptions):
    min_shortfall: PositiveFloat = Field(
        0.05, description="Fires when a kernel's calls run this far under the rated clock."
    )
    rated_mhz: PositiveFloat | None = Field(
        None, description="Default: what the profile states, else its highest reading."
    )


def frequency_drop(view: DeviceView, options: FrequencyOptions) -> Outcome:
    """The cores ran under their rated clock while they had work."""
    view.require_kernels()
    readings = view.rows(FREQUENCY, where=(pl.col("mhz") > 0) & pl.col("time_ns").is_not_null())
    if readings.is_empty():
        raise view.lacks("frequency")
    readings = _mean_of_dies(sorted_by(readings, "time_ns"))
    times, mhz = readings["time_ns"].to_numpy(), readings["mhz"].to_numpy()
    stated = options.rated_mhz or device_fact(view, "rated_mhz")
    rated = stated or readings["highest_mhz"].to_numpy().max()
    key = "computation.frequency_drop"
    quiet = None if stated else NothingFound(view.say(f"{key}.assumed", rated=rated))
    shortfall = np.maximum(1 - mhz / rated, 0)
    if shortfall.max() < options.min_shortfall:
        return quiet
    missed = np.append(0, np.cumsum(np.diff(times) * shortfall[:-1]))

    def missed_until(moments: Any) -> Any:
        """The time lost to a low clock from the first reading up to each moment."""
        latest = np.searchsorted(times, moments, side="right") - 1
        return np.where(
            latest < 0, 0, missed[latest] + (moments - times[latest]) * shortfall[latest]
        )

    columns = ("kernel_id", "step", "op_id", "name", *SPAN)
    kernels = view.compute_kernels(*columns, where=ON_CORES & (_DURATION > 0))
    starts, ends = bounds(kernels)
    slow = pl.col("missed_ns") / _DURATION
    slowed = kernels.with_columns(missed_ns=missed_until(ends) - missed_until(starts)).filter(
        slow.mean().over("name").round(9) >= options.min_shortfall, slow > 0
    )
    if slowed.is_empty():
        return quiet
    slowed = with_waste(slowed.with_columns(mhz=rated * (1 - slow)), pl.col("missed_ns"))
    return view.finding(
        key,
        slowed,
        {"count": slowed.height, "rated": rated, "lowest": slowed["mhz"].min()},
        during="always",
        lost=view.lost_computing(slowed),
        note=pl.format("{} MHz", pl.col("mhz").round().cast(pl.Int64)),
        distinct=("name",),
    )


def _mean_of_dies(readings: pl.DataFrame) -> pl.DataFrame:
    """The mean clock of the dies at each reading. A die keeps its clock until its next reading."""
    clocks = [
        pl.when(pl.col("die").eq_missing(die)).then("mhz").forward_fill()
        for die in readings["die"].unique().sort()
    ]
    return readings.select("time_ns", mhz=pl.mean_horizontal(clocks), highest_mhz="mhz")


FREQUENCY_DROP = Rule(frequency_drop, (FREQUENCY, DEVICES), FrequencyOptions, platforms=NPU)
