"""The rule `fusible_sequence`: recurring runs of vector kernels that could be one kernel."""

from itertools import groupby

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat, PositiveInt

from stages.advise.device_view import IS_COMPUTE, SPAN, DeviceView
from stages.advise.rule import Finding, NothingFound, Outcome, Reach, Rule, RuleOptions
from stages.algorithms.arrays import Flags, Ints, filled, is_one_of
from stages.algorithms.intervals import END, bounds
from stages.model.messages.number_text import shortened
from stages.model.tables.device import COUNTERS, KERNELS

_COLUMNS = ("kernel_id", "step", "op_id", "name", "op_type", "start_ns", "duration_ns")
_SHORTEST_RUN = 3
# Kernels further apart are not one expression: something else held the host up.
_MAX_GAP_NS = 1_000_000


class FusibleOptions(RuleOptions):
    min_repeats: PositiveInt = Field(6, description="How often three kernels must recur in a row.")
    max_length: int = Field(
        10, ge=_SHORTEST_RUN, description="The most kernels that fuse into one."
    )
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
    streams = filled(view.compute_kernels("stream")["stream"], -1)
    if len(streams) < _SHORTEST_RUN * options.min_repeats:
        return None
    order = np.argsort(streams, kind="stable")
    by_cause, has_counters = _fusible(view, options, order, np.diff(streams[order]) == 0)
    found = [
        _finding(view, options, cause, _members(view, order, triples, options))
        for cause, triples in by_cause.items()
        if np.count_nonzero(triples) >= options.min_repeats
    ]
    if not any(found) and not has_counters:
        return NothingFound(view.say("scheduling.fusible_sequence.no_counters"))
    return list(filter(None, found))


def _fusible(
    view: DeviceView, options: FusibleOptions, order: Ints, same_stream: Flags
) -> tuple[dict[str, Flags], bool]:
    """For each cause, the `triples` of `_members`; and whether any kernel has memory counters."""
    kernels = view.compute_kernels("kernel_id", "kind")
    moving_ns = _moving_ns(view, kernels)[order]
    vector = is_one_of(kernels["kind"], "vector", "copy")
    vector = (vector & ~view.is_explained(kernels))[order]
    del kernels
    starts, ends = (times[order] for times in bounds(view.compute_kernels(*SPAN)))
    linked = vector[:-1] & vector[1:] & same_stream
    linked &= starts[1:] - ends[:-1] <= _MAX_GAP_NS
    # Triples of kernels are enough: a longer recurring run is a chain of them.
    whole = linked[:-1] & linked[1:]
    busy_ns = _triple_sums(ends - starts)
    host = whole & (busy_ns < options.max_busy_share * (ends[2:] - starts[:-2]))
    memory = whole & ~host & (_triple_sums(moving_ns) > options.min_memory_share * busy_ns)
    return {"host_bound": host, "memory_bound": memory}, bool(moving_ns.any())


def _moving_ns(view: DeviceView, kernels: pl.DataFrame) -> Ints:
    """How long each kernel loaded and stored data; 0 where the counters do not tell."""
    loads = pl.max_horizontal("aic_mte2_time_ns", "aiv_mte2_time_ns")
    stores = pl.max_horizontal("aic_fixpipe_time_ns", "aic_mte3_time_ns", "aiv_mte3_time_ns", 0)
    moving, ids = (loads + stores).fill_null(0), kernels["kernel_id"].to_numpy()
    # The counters of any later kernel go to one more slot, which is not read.
    by_id = np.zeros(ids.max() + 2, np.int64)
    for counters in view.parts(COUNTERS, "kernel_id", *moving.meta.root_names()):
        slots = np.minimum(counters["kernel_id"].to_numpy(), len(by_id) - 1)
        by_id[slots] = counters.select(moving).to_series().to_numpy()
    return by_id.take(ids)


def _triple_sums(values: Ints) -> Ints:
    sums: Ints = values[:-2] + values[1:-1] + values[2:]
    return sums


def _members(
    view: DeviceView, order: Ints, triples: Flags, options: FusibleOptions
) -> pl.DataFrame:
    """The kernels in triples that recur, numbered by `run`. No kernel is in two runs.

    `order` sorts the kernels by stream. In that order, `triples[i]` says whether kernels i to
    i + 2 could be fused.
    """
    first = _recurring(view, order, np.flatnonzero(triples), options)
    member, continued = np.zeros((2, len(order)), bool)
    member[first] = continued[first + 1] = continued[first + 2] = True
    member |= continued
    index = np.flatnonzero(member)
    chain_start = np.maximum.accumulate(np.where(continued[index], 0, index))
    begins = (index - chain_start) % options.max_length == 0
    return view.compute_kernels_at(order[index], *_COLUMNS).with_columns(run=np.cumsum(begins))


def _recurring(view: DeviceView, order: Ints, first: Ints, options: FusibleOptions) -> Ints:
    """Of the triples that begin at `first`, those whose names and shapes come often enough."""
    parts = view.parts(KERNELS, "name", "input_shapes", "output_shapes", where=IS_COMPUTE)
    hashes = np.concatenate([one.hash_rows().to_numpy() for one in parts])[order]
    keys = (hashes[first] * 1_000_003 + hashes[first + 1]) * 1_000_003 + hashes[first + 2]
    repeats = pl.DataFrame({"key": keys}).select(pl.len().over("key")).to_series().to_numpy()
    return first[np.flatnonzero(repeats >= options.min_repeats)]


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
