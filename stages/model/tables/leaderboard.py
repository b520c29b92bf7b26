"""The tables of a leaderboard, and the private ones that it shares with the gate on kernel time."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.counter_columns import COUNTER_COLUMNS
from stages.model.tables.columns import DEVICE

SHARE_COUNTERS = tuple(one.name for one in COUNTER_COLUMNS if one.name.endswith("_ratio"))
"""The counters that are shares of a kernel's cycles, and so compare between unlike kernels."""

_VARIANT = Column("variant", pl.String, "The path or subfolder, named as a profile is.")
_KERNEL = (
    Column("name", TEXT, "The kernel's name."),
    Column("input_shapes", TEXT, "As in `kernels`. Calls on other shapes have a row of their own."),
    Column("input_dtypes", TEXT, "As in `kernels`. Calls on other types have a row of their own."),
    Column("phase", TEXT, "As in `steps`. Calls in another phase have a row of their own."),
)
KERNEL_KEY = tuple(one.name for one in _KERNEL)
"""Calls that agree in these columns are samples of one kernel."""

_CALLS = (
    Column("calls", pl.Int64, "All calls, with those of the warm-up."),
    Column("warmup_calls", pl.Int64, "How many of them are left out of the other figures."),
)
_INTERVAL = (
    Column("ratio_low", pl.Float64, "The lower end of its confidence interval; null if unknown."),
    Column("ratio_high", pl.Float64, "The upper end."),
    Column(
        "verdict",
        TEXT,
        "`base`; `faster` or `slower` if the interval does not hold 1, and `noise` if it does; "
        "`untested` if it is unknown. Null where there is no ratio.",
    ),
)


def _table(name: str, doc: str, *columns: Column, public: bool = True) -> Table:
    return Table(name, doc, columns, ("leaderboard",), public=public, run_wide=True, summary=True)


LEADERBOARD = _table(
    "leaderboard",
    "A compute kernel of a variant. The best variant comes first, and in it the kernel that takes "
    "the most time.",
    _VARIANT,
    *_KERNEL,
    *_CALLS,
    Column("median_ns", pl.Int64, "The median call."),
    Column("p99_ns", pl.Int64, "The shortest call that 99% of the calls do not exceed."),
    Column("iqr_ns", pl.Int64, "The spread: the upper quartile less the lower. Null for one call."),
    Column("min_ns", pl.Int64, "The shortest call."),
    Column("mean_ns", pl.Int64, "The mean call."),
    Column("max_ns", pl.Int64, "The longest call."),
    Column("share", pl.Float64, "Its part of the variant's kernel time."),
    Column("base_name", TEXT, "The base's kernel that it is compared with; null if there is none."),
    Column("base_median_ns", pl.Int64, "That kernel's median."),
    Column(
        "inputs_differ",
        pl.Boolean,
        "Whether that has other shapes or types. In a model with no shapes, true if it has "
        "another number of calls in a step. Null if unknown.",
    ),
    Column("ratio", pl.Float64, "The median over the base's. Below 1 is faster."),
    *_INTERVAL,
    Column(
        "moved_counters",
        pl.List(pl.String),
        "The counters that moved against the base, the largest change first. Null if the two "
        "kernels have none in common.",
    ),
)

LEADERBOARD_VARIANTS = _table(
    "leaderboard_variants",
    "A variant as a whole. The best comes first, and those that have no figures come last.",
    Column("place", pl.Int64, "Its place by `ratio`, from 1."),
    _VARIANT,
    Column("path", pl.String, "Its file or folder."),
    Column("status", TEXT, "`ranked`, `failed`, `no_kernels` or `no_profile`."),
    Column("profile_count", pl.Int64, "Its profiles that were read."),
    Column("kernel_count", pl.Int64, "Its rows in `leaderboard`."),
    *_CALLS,
    Column("basis", TEXT, "What the two times are of: one `call`, one `step` or the `capture`."),
    Column("time_ns", pl.Int64, "Its kernel time on one device."),
    Column("base_time_ns", pl.Int64, "The base's, on the same basis."),
    Column("ratio", pl.Float64, "Its kernel time over the base's. Below 1 is faster."),
    *_INTERVAL,
    Column("missing_kernels", pl.List(pl.String), "Names of the base's kernels that have no pair."),
)

LEADERBOARD_COUNTERS = _table(
    "leaderboard_counters",
    "A counter of a row of `leaderboard`. One that is 0 for all kernels has no rows.",
    _VARIANT,
    *_KERNEL,
    Column("counter", TEXT, "A column of `counters` that is a share of the cycles."),
    Column("value", pl.Float64, "Its mean over the calls after warm-up."),
    Column("base_value", pl.Float64, "The same for the base's kernel."),
    Column("moved", pl.Boolean, "Whether the two differ by 0.05 or more."),
)

LEADERBOARD_NOTES = _table(
    "leaderboard_notes",
    "Something that limits the ranking, or a rule by which its figures were made.",
    Column("kind", TEXT, "A stable name for it."),
    Column("variants", pl.List(pl.String), "The variants that it applies to; null for a rule."),
    Column("text", pl.String, "What it means, in the run's language."),
)

LEADERBOARD_BINS = _table(
    "leaderboard_bins",
    "A bar in the histogram of a kernel's calls. `row` is the kernel's row in `leaderboard`, and "
    "kernels that are compared share a `group`.",
    *(Column(name, pl.Int64) for name in ("group", "row", "from_ns", "width_ns", "calls")),
    public=False,
)

LEADERBOARD_TABLES = (
    LEADERBOARD,
    LEADERBOARD_VARIANTS,
    LEADERBOARD_COUNTERS,
    LEADERBOARD_NOTES,
    LEADERBOARD_BINS,
)


class CallTables(NamedTuple):
    """What is kept of a device's calls. Each stage has its own, made with its own options."""

    series: Table
    durations: Table


_SERIES = Table(
    "series",
    "The calls of one kernel on one device, which `series` numbers. A margin is half the width of "
    "a confidence interval. `steps` counts the device's whole steps of this phase, and "
    "`step_calls` the calls in them. Durations are multiples of `tick_ns`.",
    [
        DEVICE,
        Column("series", pl.Int64),
        *_KERNEL,
        Column("op_type", TEXT),
        *_CALLS,
        *(Column(name, pl.Int64) for name in ("steps", "step_calls", "tick_ns")),
        *(Column(name, pl.Boolean) for name in ("steps_are_marked", "same_work", "mixes_cores")),
        *(Column(f"{one}_ns", pl.Float64) for one in ("median", "mean")),
        *(Column(f"{one}_margin_ns", pl.Float64) for one in ("median", "mean")),
        *(Column(name, pl.Float64) for name in SHARE_COUNTERS),
    ],
    public=False,
)
_DURATIONS = Table(
    "durations",
    "How many calls of a series, after its warm-up, took just this long.",
    [DEVICE, *(Column(name, pl.Int64) for name in ("series", "duration_ns", "calls"))],
    public=False,
)


def _call_tables(stage: str) -> CallTables:
    own = (_SERIES, _DURATIONS)
    return CallTables(*(replace(t, name=f"{stage}_call_{t.name}", made_by=(stage,)) for t in own))


LEADERBOARD_CALLS = _call_tables("leaderboard")
COMPARED_CALLS = _call_tables("compare")
