"""The rules `small_packets`, `byte_alignment`, `low_bandwidth` and `bandwidth_contention`."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from stages.advise.device_view import SPAN, DeviceView
from stages.advise.instances import with_waste
from stages.advise.rule import NPU, Finding, NotApplicable, Outcome, Reach, Rule, RuleOptions
from stages.algorithms.arrays import Flags, filled, filtered, with_values
from stages.algorithms.intervals import Intervals, bounds
from stages.model.tables.account import MOVES
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.communication import COLLECTIVE_TIMES, COLLECTIVES, COPY_TASKS, TRANSFERS

NEEDS = (COLLECTIVES, COLLECTIVE_TIMES, MOVES)
_USUAL_GB_S = {"sdma": 18, "rdma": 12.5}


class PacketOptions(RuleOptions):
    min_sdma_mb: NonNegativeFloat = Field(16, description="Less is small within a host.")
    min_rdma_mb: NonNegativeFloat = Field(1, description="Less is small between hosts.")
    min_small_share: NonNegativeFloat = Field(
        0.2, description="Fires when more than this share of the collectives is small."
    )
    min_count: PositiveInt = Field(3, description="Fewer small collectives are never reported.")


class ByteAlignmentOptions(RuleOptions):
    multiple_bytes: PositiveInt = Field(512, description="Fires on a size that is no multiple.")


class ContentionOptions(RuleOptions):
    sdma_gb_s: PositiveFloat = Field(
        _USUAL_GB_S["sdma"], description="What a link within a host should reach."
    )
    min_sdma_mb: NonNegativeFloat = Field(16, description="Smaller collectives cannot reach it.")
    min_ratio: NonNegativeFloat = Field(0.8, description="Fires under this share of that.")


class BandwidthOptions(ContentionOptions):
    rdma_gb_s: PositiveFloat = Field(
        _USUAL_GB_S["rdma"], description="What a link between hosts should reach."
    )
    min_rdma_mb: NonNegativeFloat = Field(1, description="Smaller collectives cannot reach it.")


def collectives_of(view: DeviceView) -> pl.DataFrame:
    collectives = view[COLLECTIVES]
    if collectives.is_empty():
        if view.total("step_ns") and not view[BREAKDOWN]["communication_ns"].sum():
            raise NotApplicable(view.say("communication.collectives.none"))
        raise view.lacks("links")
    return collectives


def with_traffic(view: DeviceView) -> pl.DataFrame:
    """The collectives with their row of `collective_times`. Raises `NotChecked` if none of them
    is known to have moved anything."""
    rows = view.once(_with_times)
    if not (rows["sdma_bytes"] + rows["rdma_bytes"]).sum():
        raise view.lacks("links")
    return rows


def _with_times(view: DeviceView) -> pl.DataFrame:
    times = view[COLLECTIVE_TIMES].drop("device", "step")
    rows = collectives_of(view).join(times, on="collective_id", maintain_order="left")
    traffic = ("sdma_bytes", "sdma_ns", "rdma_bytes", "rdma_ns")
    return with_values(rows, **{name: filled(rows[name], 0) for name in traffic})


def _transfer_finding(
    view: DeviceView,
    key: str,
    collectives: pl.DataFrame,
    values: Mapping[str, object],
    note: pl.Expr | None = None,
) -> Finding:
    """A finding of collectives that each waste the share `wasted` of their transfer."""
    if view.has_timeline:
        moves = view[MOVES].join(collectives.select("kernel_id", "wasted"), "kernel_id")
        lost = view.lost(with_waste(moves, pl.col("duration_ns") * pl.col("wasted")), "uncovered")
        return view.finding(key, collectives, values, during="uncovered", lost=lost, note=note)
    wasted_ns = round((collectives["transfer_ns"] * collectives["wasted"]).sum())
    return view.finding(
        key,
        collectives.sort("transfer_ns", descending=True, nulls_last=True, maintain_order=True),
        values,
        during="uncovered",
        cost_ns=min(wasted_ns, view.total("transfer_ns")) if view.captured_ns else wasted_ns,
        estimate=view.say("advisor.estimate.transfer_totals"),
        note=note,
    )


def _wasted(sound: pl.DataFrame, rate: pl.Expr, link: str, assumed: float) -> pl.Expr:
    """The share of each row's time that it would save at a better rate.

    That rate is the best of the `sound` rows, or the link's usual rate if that is higher. If
    `sound` is empty, the share is at least `assumed`.
    """
    best = sound.select(rate.max()).item()
    return (1 - rate / max(best or 0, _USUAL_GB_S[link])).clip(0 if best else assumed)


def small_packets(view: DeviceView, options: PacketOptions) -> Outcome:
    """Many collectives too small to fill a link."""
    collectives = with_traffic(view)
    found = []
    for link, limit_mb in (("sdma", options.min_sdma_mb), ("rdma", options.min_rdma_mb)):
        size = pl.col(f"{link}_bytes")
        using = filtered(collectives, collectives[f"{link}_bytes"] > 0)
        small = filtered(using, using[f"{link}_bytes"] < limit_mb * 1e6)
        if (
            small.height >= options.min_count
            and small.height > options.min_small_share * using.height
        ):
            values = {"count": small.height, "all": using.height, "limit": limit_mb}
            rate = size / pl.col(f"{link}_ns").clip(1)
            wasted = _wasted(using.filter(size >= limit_mb * 1e6), rate, link, assumed=1)
            instances = small.with_columns(size_bytes=size, wasted=wasted)
            key = f"communication.small_packets.{link}"
            found.append(_transfer_finding(view, key, instances, values))
    return found


def byte_alignment(view: DeviceView, options: ByteAlignmentOptions) -> Outcome:
    """Transfers within a host whose size is no multiple of 512 bytes."""
    collectives = collectives_of(view)
    size = pl.col("size_bytes")
    if not view.has(TRANSFERS, size.is_not_null()):
        raise view.lacks("transfers")
    is_copy = pl.all_horizontal(
        size > options.multiple_bytes,
        pl.col("name").is_in(COPY_TASKS),
        pl.col("transport") == "SDMA",
        pl.col("link").ne_missing("ON_CHIP"),
    )
    is_aligned = size % options.multiple_bytes == 0
    unaligned = view.rows(TRANSFERS, where=is_copy & ~is_aligned)
    if unaligned.is_empty():
        return None
    duration = pl.col("duration_ns")
    aligned = view.rows(TRANSFERS, "size_bytes", "duration_ns", where=is_copy & is_aligned)
    wasted = _wasted(aligned, size / duration.clip(1), "sdma", assumed=0.5)
    unaligned = with_waste(unaligned, duration * wasted)
    owners = collectives.select("collective_id", "kernel_id", "name", "op_id")
    rows = unaligned.rename({"name": "task"}).join(
        owners, on="collective_id", how="left", maintain_order="left"
    )
    values = {
        "count": rows.height,
        "collectives": rows["collective_id"].n_unique(),
        "total": rows["duration_ns"].sum(),
        "multiple": options.multiple_bytes,
    }
    return view.finding(
        "communication.byte_alignment",
        rows,
        values,
        during="uncovered",
        note=pl.format("{}, {}", "task", _speed(size / pl.col("duration_ns"))),
        distinct=("collective_id",),
    )


def low_bandwidth(view: DeviceView, options: BandwidthOptions) -> Outcome:
    """Large collectives that moved their data slowly, with no matmul to blame."""
    collectives = with_traffic(view)
    _require_large(view, collectives, sdma=options.min_sdma_mb, rdma=options.min_rdma_mb)
    within = _slow(collectives, "sdma", options.sdma_gb_s, options.min_sdma_mb, options.min_ratio)
    between = _slow(collectives, "rdma", options.rdma_gb_s, options.min_rdma_mb, options.min_ratio)
    links = (
        ("sdma", filtered(within, ~_beside_matmul(view, within)), options.sdma_gb_s),
        ("rdma", between, options.rdma_gb_s),
    )
    return [
        _slow_finding(view, f"communication.low_bandwidth.{link}", slow, expected)
        for link, slow, expected in links
        if not slow.is_empty()
    ]


def bandwidth_contention(view: DeviceView, options: ContentionOptions) -> Outcome:
    """Collectives that moved their data slowly while a matmul used the same memory."""
    collectives = with_traffic(view)
    view.require_kernels()
    _require_large(view, collectives, sdma=options.min_sdma_mb)
    slow = _slow(collectives, "sdma", options.sdma_gb_s, options.min_sdma_mb, options.min_ratio)
    slow = filtered(slow, _beside_matmul(view, slow))
    if slow.is_empty():
        return None
    return _slow_finding(view, "communication.bandwidth_contention", slow, options.sdma_gb_s)


def _require_large(view: DeviceView, collectives: pl.DataFrame, **min_mb: float) -> None:
    """Only a large collective shows what a link can do."""
    sizes = ((collectives[f"{link}_bytes"], mb) for link, mb in min_mb.items())
    if not any(((size > 0) & (size >= mb * 1e6)).any() for size, mb in sizes):
        raise view.lacks("large_collectives")


def _slow(rows: pl.DataFrame, link: str, gb_s: float, min_mb: float, ratio: float) -> pl.DataFrame:
    """The collectives of at least `min_mb` on this link that reach under `ratio` of `gb_s`."""
    sizes, times = rows[f"{link}_bytes"].to_numpy(), rows[f"{link}_ns"].to_numpy()
    # Bytes per nanosecond are GB/s.
    is_slow = (sizes > 0) & (sizes >= min_mb * 1e6) & (sizes < ratio * gb_s * times)
    rates = pl.Series(sizes[is_slow] / times[is_slow])
    slow = filtered(rows, is_slow)
    return with_values(slow, size_bytes=sizes[is_slow], gb_s=rates, wasted=1 - rates / gb_s)


def _beside_matmul(view: DeviceView, collectives: pl.DataFrame) -> Flags:
    if collectives.is_empty() or not view.computing:
        return np.zeros(collectives.height, bool)
    matmuls = Intervals.of(view.compute_kernels(*SPAN, where=pl.col("kind") == "matmul"))
    return matmuls.covered(*bounds(collectives)) > 0


def _slow_finding(view: DeviceView, key: str, slow: pl.DataFrame, expected: float) -> Finding:
    values = {"count": slow.height, "lowest": slow["gb_s"].min(), "expected": expected}
    return _transfer_finding(view, key, slow, values, _speed(pl.col("gb_s")))


def _speed(gb_s: pl.Expr) -> pl.Expr:
    return pl.format("{} GB/s", gb_s.round(2))


SMALL_PACKETS = Rule(small_packets, NEEDS, PacketOptions, platforms=NPU)
BYTE_ALIGNMENT = Rule(byte_alignment, (COLLECTIVES, TRANSFERS), ByteAlignmentOptions, platforms=NPU)
LOW_BANDWIDTH = Rule(low_bandwidth, NEEDS, BandwidthOptions, platforms=NPU, reach=Reach.PATTERN)
BANDWIDTH_CONTENTION = Rule(bandwidth_contention, NEEDS, ContentionOptions, platforms=NPU)
