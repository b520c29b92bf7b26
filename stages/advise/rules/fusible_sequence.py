"""The rule `fusible_sequence`: recurring runs of vector kernels that could be one kernel."""

from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat, PositiveInt

from stages.advise.device_view import DeviceView
from stages.advise.rule import Finding, NothingFound, Outcome, Reach, Rule, RuleOptions
from stages.algorithms.arrays import Flags, Ints
from stages.algorithms.intervals import END, bounds
from stages.model.messages.number_text import shortened
from stages.model.tables.device import COUNTERS

_COLUMNS = ("kernel_id", "step", "op_id", "name", "op_type", "start_ns", "duration_ns")
_WINDOW = 3
# Kernels further apart are not one expression: something else held the host up.
_MAX_GAP_NS = 1_000_000


class FusibleOptions(RuleOptions):
    min_repeats: PositiveInt = Field(6, description="How often three kernels must recur in a row.")
    max_length: int = Field(10, ge=_WINDOW, description="The most kernels that fuse into one.")
    max_busy_share: NonNegativeFloat = Field(
        0.4, description="A run is host bound if its kernels fill less of its wall time."
    )
    min_memory_share: NonNegativeFloat = Field(
        0.8, description="A run is memory bound if moving data takes more of its kernels' time."
    )
    min_share: NonNegativeFloat = Field(
        0.01, description="Fires when the runs cost this share of the captured time."
    )


def fusible_sequence(view: DeviceView, options: FusibleOptions) -> Outcome:
    """Recurring runs of small or memory-bound vector kernels."""
    kernels = view.compute_kernels()
    if kernels.height < _WINDOW * options.min_repeats:
        return None
    streams = kernels["stream"].fill_null(-1).to_numpy()
    order = np.argsort(streams, kind="stable")
    starts, ends = (times[order] for times in bounds(kernels))
    vector = kernels["kind"].is_in(["vector", "copy"]).fill_null(False).to_numpy()
    vector = (vector & ~view.is_explained(kernels))[order]
    linked = vector[:-1] & vector[1:] & (np.diff(streams[order]) == 0)
    linked &= starts[1:] - ends[:-1] <= _MAX_GAP_NS
    # Windows of three are enough: a longer recurring run is a chain of them.
    whole = linked[:-1] & linked[1:]
    busy_ns = _window_sums(ends - starts)
    host = whole & (busy_ns < options.max_busy_share * (ends[2:] - starts[:-2]))
    moving_ns = _moving_ns(view, kernels)[order]
    memory = whole & ~host & (_window_sums(moving_ns) > options.min_memory_share * busy_ns)
    hashes = kernels.select("name", "input_shapes", "output_shapes").hash_rows().to_numpy()
    found = [
        _finding(view, options, cause, _members(kernels, order, hashes[order], windows, options))
        for cause, windows in (("host_bound", host), ("memory_bound", memory))
        if np.count_nonzero(windows) >= options.min_repeats
    ]
    if not any(found) and not moving_ns.any():
        return NothingFound(view.say("scheduling.fusible_sequence.no_counters"))
    return list(filter(None, found))


def _moving_ns(view: DeviceView, kernels: pl.DataFrame) -> Ints:
    """How long each kernel loaded and stored data; 0 where the counters do not tell."""
    loads = pl.max_horizontal("aic_mte2_time_ns", "aiv_mte2_time_ns")
    stores = pl.max_horizontal("aic_fixpipe_time_ns", "aic_mte3_time_ns", "aiv_mte3_time_ns", 0)
    counters, ids = view[COUNTERS], kernels["kernel_id"].to_numpy()
    counted = counters["kernel_id"].to_numpy()
    by_id = np.zeros(max(ids.max(), counted.max(initial=0)) + 1, np.int64)
    by_id[counted] = counters.select((loads + stores).fill_null(0)).to_series().to_numpy()
    return by_id.take(ids)


def _window_sums(values: Ints) -> Ints:
    sums: Ints = values[:-2] + values[1:-1] + values[2:]
    return sums


def _members(
    kernels: pl.DataFrame, order: Ints, hashes: Any, windows: Flags, options: FusibleOptions
) -> pl.DataFrame:
    """The kernels in windows that recur, numbered by `run`. No kernel is in two runs.

    `order` sorts the kernels by stream. In that order, `hashes[i]` identifies kernel i's name and
    shapes, and `windows[i]` says whether kernels i to i + 2 could be fused.
    """
    first = np.flatnonzero(windows)
    keys = (hashes[first] * 1_000_003 + hashes[first + 1]) * 1_000_003 + hashes[first + 2]
    repeats = pl.DataFrame({"key": keys}).select(pl.len().over("key")).to_series().to_numpy()
    first = first[repeats >= options.min_repeats]
    member, continued = np.zeros((2, kernels.height), bool)
    member[first] = continued[first + 1] = continued[first + 2] = True
    member |= continued
    index = np.flatnonzero(member)
    chain_start = np.maximum.accumulate(np.where(continued[index], 0, index))
    begins = (index - chain_start) % options.max_length == 0
    return kernels.select(_COLUMNS)[order[index]].with_columns(run=np.cumsum(begins))


def _finding(
    view: DeviceView, options: FusibleOptions, cause: str, members: pl.DataFrame
) -> Finding | None:
    runs = members.group_by("run", maintain_order=True).agg(
        pl.col("step", "op_id", "start_ns").first(),
        duration_ns=END.max() - pl.col("start_ns").first(),
        parts=pl.coalesce("op_type", "name"),
        longest=pl.col("kernel_id").get(pl.col("duration_ns").arg_max()),
        signature=pl.col("name").hash().sum(),
    )
    if cause == "host_bound":
        lost = view.lost(runs, "idle")
    else:
        saved = members.filter(~pl.col("kernel_id").is_in(runs["longest"].implode()))
        lost = view.lost_computing(saved)
    if not lost or view.share(lost.length) < options.min_share:
        return None
    worst = runs["parts"][int(lost.covered(*bounds(runs)).argmax())]
    values = {
        "count": runs.height,
        "kernels": members.height,
        "worst": _chain_text(worst.to_list()),
    }
    return view.finding(
        f"scheduling.fusible_sequence.{cause}",
        runs.with_columns(name=pl.col("parts").list.first()),
        values,
        during="idle" if cause == "host_bound" else "always",
        lost=lost,
        note=pl.col("parts").cast(pl.List(pl.String)).list.join(" → "),
        distinct=("signature",),
    )


def _chain_text(names: list[str]) -> str:
    """The kernels in order, with a count for one that repeats."""
    counted = ((shortened(str(name), 40), len(list(same))) for name, same in groupby(names))
    return " → ".join(f"{name} ×{count}" if count > 1 else name for name, count in counted)


FUSIBLE_SEQUENCE = Rule(fusible_sequence, (COUNTERS,), FusibleOptions, reach=Reach.PATTERN)
