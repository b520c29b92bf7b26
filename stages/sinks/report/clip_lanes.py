"""Cuts the lanes of clips from a run's tables, with a bounded number of slices in each."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from pipeline.table import STREAMING, Table
from stages.algorithms.intervals import END, IS_TIMED, Intervals
from stages.model.tables.account import SEGMENTS
from stages.model.tables.critical_path import CRITICAL_PATH
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import API, OPS
from stages.sinks.trace.run_tables import Device, RunTables
from stages.sinks.trace.timeline_slices import HOST, slices_of

DEVICE_TABLES = (KERNELS, SEGMENTS, CRITICAL_PATH)
ALL_TABLES = (OPS, API, TASKS, *DEVICE_TABLES)

MOST_ROWS = 500_000
"""A view is cut short if it would have to read about this many rows."""

LANE = ("category", "lane")
STATE = pl.col("name").str.split(":").list.first()
"""The state of a slice of the account of time."""

_CATEGORIES = {
    OPS: ["op"],
    API: ["api"],
    KERNELS: ["kernel", "collective"],
    TASKS: ["task"],
    SEGMENTS: ["segment"],
    CRITICAL_PATH: ["path"],
}
_ORDER = pl.Enum([name for names in _CATEGORIES.values() for name in names])
_LANES_SHOWN = 6
"""Of one category: threads, or streams."""
_MARKS_SHOWN = 100


@dataclass(frozen=True)
class Lost:
    """The time to mark: a stretch, or only those parts of it that are in some states."""

    start_ns: int
    end_ns: int
    states: tuple[str, ...] = ()


@dataclass(frozen=True)
class View:
    """One device and its host during a stretch of the common clock."""

    device: Device
    start_ns: int
    end_ns: int
    tables: tuple[Table, ...]
    detail: int
    """How many slices of each category are drawn one by one: the longest. The rest are merged into
    blocks, of which a lane has at most half as many."""
    kernel_id: int | None = None
    """A kernel that is always drawn, and stands out."""
    lost: Lost | None = None


@dataclass(frozen=True)
class Lanes:
    slices: pl.DataFrame
    """In order of lane and start. `count` says how many events a row stands for."""
    marks: list[tuple[int, int]]
    """The start and the end of the longest stretches of the lost time."""
    lost_ns: int
    left_out: int
    """How many lanes are not in `slices`."""


def cut_lanes(run: RunTables, views: Collection[View]) -> dict[View, Lanes]:
    """Only the rows that the views show are read, for as many views at once as memory allows."""
    lanes: dict[View, Lanes] = {}
    for profile in dict.fromkeys(view.device.profile for view in views):
        own = [view for view in dict.fromkeys(views) if view.device.profile == profile]
        for batch in _batches(run, own):
            slices = _read(run, profile, batch)
            lanes |= {view: _lanes(slices, view) for view in batch}
    return lanes


def rows_per_ns(run: RunTables, device: Device, tables: Sequence[Table]) -> float:
    """How dense a profile's rows are, on average over the device's steps; 0 if it has none."""
    counts = run.profiles[device.profile].rows
    captured_ns = int(run.steps_of(device)["step_ns"].sum())
    return sum(counts.get(one.name, 0) for one in tables) / captured_ns if captured_ns else 0


def _batches(run: RunTables, views: Sequence[View]) -> Iterator[list[View]]:
    batch: list[View] = []
    held = 0.0
    for view in views:
        rows = rows_per_ns(run, view.device, view.tables) * (view.end_ns - view.start_ns)
        if batch and held + rows > 2 * MOST_ROWS:
            yield batch
            batch, held = [], 0
        batch.append(view)
        held += rows
    yield batch


def _read(run: RunTables, profile: str, views: Sequence[View]) -> pl.DataFrame:
    """The slices that touch any of the views, on the common clock."""
    skews_ns, ahead_ns = run.skews_ns(profile), run.ahead_ns(profile) or 0
    # A device records its times up to this much earlier than its host would.
    slack_ns = max(skews_ns.values(), default=0)
    scans = {}
    for table in ALL_TABLES:
        if shown := [view for view in views if table in view.tables]:
            during = pl.any_horizontal(
                _touches(view.start_ns + ahead_ns - slack_ns, view.end_ns + ahead_ns)
                for view in shown
            )
            scans[table] = run.of_profile(table, profile).filter(during)
    is_apart = pl.col("category").is_in(["op", "kernel"])
    return (
        slices_of(scans, skews_ns)
        .filter(IS_TIMED)
        .select(
            *("device", "duration_ns", "kernel_id"),
            pl.col("name", "op_type", "input_shapes").cast(pl.String),
            pl.col("category").cast(pl.String).cast(_ORDER),
            pl.col("start_ns") - ahead_ns,
            lane=pl.when(is_apart).then("lane"),
        )
        .collect(engine=STREAMING)
    )


def _touches(start_ns: int, end_ns: int) -> pl.Expr:
    return (pl.col("start_ns") < end_ns) & (start_ns < END)


def _lanes(slices: pl.DataFrame, view: View) -> Lanes:
    rows = slices.filter(
        _touches(view.start_ns, view.end_ns),
        pl.col("device").is_in([HOST, view.device.number]),
        pl.col("category").is_in([name for table in view.tables for name in _CATEGORIES[table]]),
    ).with_columns(
        is_chosen=pl.col("category").is_in(_CATEGORIES[KERNELS])
        & (pl.col("kernel_id") == pl.lit(view.kernel_id)).fill_null(False)
    )
    lanes = (
        rows.group_by(LANE)
        .agg(pl.col("is_chosen").any(), pl.col("duration_ns").sum())
        .sort("is_chosen", "duration_ns", "lane", descending=True)
    )
    busiest = lanes.group_by("category").head(_LANES_SHOWN)
    shown = rows.join(busiest, LANE, "semi", nulls_equal=True, maintain_order="left")
    lost = _lost(rows, view.lost)
    stretches = sorted(zip(lost.starts.tolist(), lost.ends.tolist(), strict=True), key=_shortness)
    marks = stretches[:_MARKS_SHOWN]
    return Lanes(_thinned(shown, view), marks, lost.length, lanes.height - busiest.height)


def _shortness(stretch: tuple[int, int]) -> int:
    return stretch[0] - stretch[1]


def _lost(rows: pl.DataFrame, lost: Lost | None) -> Intervals:
    if lost is None:
        return Intervals.empty()
    whole = Intervals.union([lost.start_ns], [max(lost.end_ns, lost.start_ns + 1)])
    if not lost.states:
        return whole
    return whole & Intervals.of(rows.filter(STATE.is_in(lost.states), category="segment"))


def _thinned(rows: pl.DataFrame, view: View) -> pl.DataFrame:
    """Keep the longest slices, and merge the others that start close together. A block has the
    name that most of its time has."""
    place = pl.col("duration_ns").rank("ordinal", descending=True).over("category")
    rows = rows.with_columns(is_kept=(place <= view.detail) | pl.col("is_chosen"))
    block_ns = (view.end_ns - view.start_ns) // (view.detail // 2) + 1
    blocks = (
        rows.lazy()
        .filter(~pl.col("is_kept"))
        .with_columns(block=(pl.col("start_ns") - view.start_ns).clip(0) // block_ns)
        .with_columns(name_ns=pl.col("duration_ns").sum().over(*LANE, "block", "name"))
        .group_by(*LANE, "block")
        .agg(
            pl.col("start_ns").min(),
            pl.col("name", "op_type", "input_shapes").get(pl.col("name_ns").arg_max()),
            duration_ns=END.max() - pl.col("start_ns").min(),
            count=pl.len().cast(pl.Int64),
            is_chosen=False,
        )
        .drop("block")
        .collect()
    )
    kept = rows.filter("is_kept").with_columns(count=pl.lit(1, pl.Int64)).select(blocks.columns)
    return pl.concat([kept, blocks]).sort(
        *LANE, "start_ns", -pl.col("duration_ns"), maintain_order=True
    )
