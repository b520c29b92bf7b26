"""`DeviceView`: what a rule is given. It holds one device's tables and its account of time."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl

from pipeline.errors import not_among_needs
from pipeline.table import Table
from stages.advise.instances import wasted_bounds
from stages.advise.large_table import LargeTable, parts_of
from stages.advise.rule import During, Finding, NotChecked, share_of
from stages.algorithms.arrays import Flags, Ints
from stages.algorithms.intervals import END, Intervals
from stages.analyze.clock_skew import marks_on_device_clock, skew_of
from stages.model.messages import messages, say
from stages.model.tables.account import CLOCK_SKEW, COMMUNICATION_COLUMNS, OWN_STEP_TIME, SEGMENTS
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.device import KERNELS
from stages.model.tables.host import API, OPS, SETTINGS, STEPS

SHARED_NEEDS = (KERNELS, STEPS, BREAKDOWN, OPS, SETTINGS, SEGMENTS, OWN_STEP_TIME, CLOCK_SKEW)
"""Every rule may read these: pricing a finding and showing its evidence need them."""

_KERNEL_COLUMNS = (
    *("kernel_id", "step", "stream", "op_id", "name", "op_type", "task_type", "op_state"),
    *("start_ns", "duration_ns", "block_num", "input_shapes", "input_dtypes", "output_shapes"),
    *("kind", "core"),
)

SPAN = ("start_ns", "duration_ns")
IS_COMPUTE = (
    (pl.col("role") == "compute")
    & pl.col("start_ns").is_not_null()
    & pl.col("duration_ns").is_not_null()
)

_Fact = TypeVar("_Fact")
Sources = Mapping[Table, pl.DataFrame | LargeTable]

_NEED_A_TIMELINE = ("calls", "launches", "transfers")


class DeviceView(Mapping[Table, pl.DataFrame]):
    """A mapping from each table to this device's rows. The host's tables are whole, and their
    times are on the device's clock.

    Looking up a table loads all of it. So the built-in rules read those that grow with the capture
    through `rows`, `has` and `moments`, which take a spilled table a part at a time.
    """

    def __init__(
        self,
        tables: Sources,
        device: int | None = None,
        platform: str = "npu",
        language: str = "en",
    ) -> None:
        self._tables = tables
        self.skew_ns = skew_of(self)
        if self.skew_ns:
            self._tables = _on_device_clock(tables, self[STEPS], self.skew_ns)
        self.device = device
        self.platform = platform
        self.language = language
        self._names: dict[Table, list[str]] = {}
        self._explained = pl.Series(dtype=pl.Int64)
        self._facts: dict[object, object] = {}

    def __getitem__(self, table: Table) -> pl.DataFrame:
        if table not in self._tables:
            raise KeyError(not_among_needs(table, "rule"))
        rows = self._tables[table]
        return rows if isinstance(rows, pl.DataFrame) else self.rows(table)

    def __contains__(self, table: object) -> bool:
        return table in self._tables

    def __iter__(self) -> Iterator[Table]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def parts(
        self, table: Table, *columns: str, where: pl.Expr | None = None
    ) -> Iterator[pl.DataFrame]:
        """These columns, or all, of the rows that meet a condition, in one or more frames."""
        return parts_of(self._tables[table], columns, where)

    def rows(self, table: Table, *columns: str, where: pl.Expr | None = None) -> pl.DataFrame:
        first, *rest = self.parts(table, *columns, where=where)
        if not rest:
            return first
        # A column at a time, so that the rows are not held twice.
        names, parts = first.columns, [one.to_dict() for one in (first, *rest)]
        del first, rest
        return pl.DataFrame(
            [pl.concat([one.pop(name) for one in parts], rechunk=True) for name in names]
        )

    def has(self, table: Table, condition: pl.Expr) -> bool:
        """Whether any row meets the condition."""
        rows = self._tables[table]
        parts = [rows] if isinstance(rows, pl.DataFrame) else rows.frames_for(condition)
        return any(one.select(condition).to_series().any() for one in parts)

    def moments(self, table: Table, where: pl.Expr | None = None) -> Intervals:
        """The time that the rows which meet a condition cover."""
        return Intervals.merged(map(Intervals.of, self.parts(table, *SPAN, where=where)))

    def once(self, work_out: Callable[["DeviceView"], _Fact]) -> _Fact:
        """`work_out(self)`, for a fact that several rules need."""
        if work_out not in self._facts:
            self._facts[work_out] = work_out(self)
        return cast(_Fact, self._facts[work_out])

    def say(self, key: str, /, **values: object) -> str:
        return say(key, self.language, **values)

    def finding(
        self, key: str, instances: pl.DataFrame | None, values: Mapping[str, object], **fields: Any
    ) -> Finding:
        """Make a finding whose texts are the messages under `key`, filled in with `values`. `key`
        is `area.rule` or `area.rule.cause`. A text that the cause lacks is the rule's; `fields`
        override both."""
        area, rule, *cause = key.split(".")
        known = messages(area, self.language)
        for part in ("title", "detail", "advice", "estimate"):
            names = (".".join([rule, *cause, part]), f"{rule}.{part}")
            if part not in fields and (name := next((n for n in names if n in known), None)):
                fields[part] = self.say(f"{area}.{name}", **values)
        return Finding(instances=instances, cause="".join(cause), **fields)

    def lacks(self, what: str) -> NotChecked:
        """The error to raise when `what` was not recorded. It names the profiler setting to use."""
        if what in _NEED_A_TIMELINE and self.settings.get("level") in ("1", "2"):
            # That level records it, so it is the file that is missing.
            return NotChecked(self.say("advisor.needs.timeline"))
        for_gpu = self.platform == "gpu" and f"gpu_needs.{what}" in messages("advisor", "en")
        return NotChecked(self.say(f"advisor.{'gpu_' * for_gpu}needs.{what}"))

    @cached_property
    def settings(self) -> dict[str, str | None]:
        return dict(self[SETTINGS].iter_rows())

    @property
    def allocator_variable(self) -> str:
        return "PYTORCH_NPU_ALLOC_CONF" if self.platform == "npu" else "PYTORCH_CUDA_ALLOC_CONF"

    @property
    def has_expandable_segments(self) -> bool:
        stated = self.settings.get(f"env.{self.allocator_variable}") or ""
        return "expandable_segments:True" in stated.replace(" ", "")

    def records(self, setting: str) -> bool:
        """Whether the profile states that a switch of the profiler, such as `with_stack`, is on."""
        return self.settings.get(setting) == "true"

    def sentences(self, key: str, *names: str | None, **values: object) -> str:
        """Join the messages `key.name`. A name that is None is left out."""
        return " ".join(self.say(f"{key}.{name}", **values) for name in names if name)

    def matching(self, table: Table, pattern: str, *columns: str) -> pl.DataFrame:
        """The rows of `table` whose `name` contains a match of the regular expression."""
        if not (names := self.names_matching(table, pattern)):
            return next(self.parts(table, *columns)).clear()
        return self.rows(table, *columns, where=pl.col("name").is_in(names))

    def names_matching(self, table: Table, pattern: str) -> list[str]:
        if table not in self._names:
            found = (one["name"].unique().to_list() for one in self.parts(table, "name"))
            self._names[table] = [name for name in set().union(*found) if name is not None]
        return list(filter(re.compile(pattern).search, self._names[table]))

    @cached_property
    def has_calls(self) -> bool:
        """Whether runtime calls were recorded. Launches do not count: every level has those."""
        if self.platform == "npu":
            return self.has(API, pl.col("level") == "acl")
        return any(map(len, self.parts(API, "level")))

    def calls(self, pattern: str, *columns: str) -> pl.DataFrame:
        if not self.has_calls:
            raise self.lacks("calls")
        return self.matching(API, pattern, *columns)

    def ops(self, pattern: str, *columns: str) -> pl.DataFrame:
        if not self._has_ops:
            raise self.lacks("ops")
        return self.matching(OPS, pattern, *columns)

    @cached_property
    def _has_ops(self) -> bool:
        return self.has(OPS, (pl.col("kind") == "op") | (pl.col("kind") == "annotation"))

    @cached_property
    def has_timeline(self) -> bool:
        """Whether the profile says when the device worked, and not only for how long."""
        return (self[OWN_STEP_TIME]["source"] == "events").any()

    def require_kernels(self) -> None:
        """Raises `NotChecked` if there is no timed compute kernel."""
        if not self._has_kernels:
            raise self.lacks("kernels")

    @cached_property
    def _has_kernels(self) -> bool:
        return self.has(KERNELS, IS_COMPUTE)

    def has_compute_kernel(self, condition: pl.Expr) -> bool:
        self.require_kernels()
        return self.has(KERNELS, IS_COMPUTE & condition)

    def compute_kernels(self, *columns: str, where: pl.Expr | None = None) -> pl.DataFrame:
        """These columns, or the usual ones, of the timed compute kernels that meet a condition."""
        self.require_kernels()
        condition = IS_COMPUTE if where is None else IS_COMPUTE & where
        return self.rows(KERNELS, *(columns or _KERNEL_COLUMNS), where=condition)

    def compute_kernels_at(self, places: Ints, *columns: str) -> pl.DataFrame:
        """The same as `compute_kernels(*columns)[places]`, but it loads only those rows."""
        wanted, found, first = np.sort(places), [], 0
        for part in self.parts(KERNELS, *columns, where=IS_COMPUTE):
            start, stop = np.searchsorted(wanted, [first, first + part.height])
            found.append(part[wanted[start:stop] - first])
            first += part.height
        return pl.concat(found)[np.searchsorted(wanted, places)]

    def explain(self, kernel_ids: pl.Series) -> None:
        """Note that a finding names a fix for these kernels, so that no later rule lists them."""
        self._explained = pl.concat([self._explained, kernel_ids])

    def is_explained(self, kernels: pl.DataFrame) -> Flags:
        return np.isin(kernels["kernel_id"].to_numpy(), self._explained.to_numpy())

    @cached_property
    def has_launches(self) -> bool:
        return self.has(KERNELS, pl.col("launch_ns").is_not_null())

    def segments(self, state: str, *conditions: pl.Expr) -> pl.DataFrame:
        where = pl.all_horizontal(pl.col("state") == state, *conditions)
        return self.rows(SEGMENTS, "step", *SPAN, "kernel_id", where=where)

    @cached_property
    def window(self) -> Intervals:
        """The time that the account covers: the device's steps."""
        return self.moments(SEGMENTS)

    @cached_property
    def computing(self) -> Intervals:
        return self.moments(SEGMENTS, pl.col("state") == "computing")

    @cached_property
    def idle(self) -> Intervals:
        return self.moments(SEGMENTS, pl.col("state") == "idle")

    @cached_property
    def busy(self) -> Intervals:
        return self.window - self.idle

    @cached_property
    def captured_ns(self) -> int:
        """The length of all steps, or of their marks if the device has no account. A finding's
        share is its cost over this."""
        return self.total("step_ns") or Intervals.of(self[STEPS]).length

    def total(self, *columns: str) -> int:
        """The sum of these columns of `step_time` over all steps."""
        return sum(int(self[OWN_STEP_TIME][name].sum()) for name in columns)

    @property
    def exposed_ns(self) -> int:
        """The time in which only collectives ran."""
        return self.total(*COMMUNICATION_COLUMNS)

    def share(self, cost_ns: int) -> float:
        return share_of(cost_ns, self.captured_ns)

    def at_most_idle(self, host_ns: int) -> int:
        """Cap a total of host time at the device's idle time: the most that it can have cost."""
        return min(host_ns, self.total("idle_ns")) if self.total("step_ns") else host_ns

    def gap_instances(self, starts: Ints, ends: Ints) -> pl.DataFrame:
        """One instance for each idle gap, with its step and the id of the kernel that ends it."""
        idle = self.segments("idle", END.is_in(pl.Series(ends).implode())).sort("start_ns")
        last = idle["start_ns"].search_sorted(pl.Series(ends), side="left") - 1
        return idle[last].select("step", "kernel_id", start_ns=starts, duration_ns=ends - starts)

    def with_kernels(self, rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Add these columns of `kernels` to `rows`, by `kernel_id`. Meant for a few rows."""
        is_theirs = pl.col("kernel_id").is_in(rows["kernel_id"].implode())
        theirs = self.rows(KERNELS, "kernel_id", *columns, where=is_theirs)
        return rows.join(theirs, "kernel_id", "left", maintain_order="left")

    def lost(self, instances: pl.DataFrame, during: During) -> Intervals:
        """The part of the instances' wasted time that the device lost; see `Finding.during`."""
        wasted = Intervals.union(*wasted_bounds(instances))
        if not self.has_timeline:
            # Outside the steps the profiler starts and stops, which no step pays for.
            return wasted if self[STEPS].is_empty() else wasted & Intervals.of(self[STEPS])
        if during == "idle":
            return wasted & self.idle
        wasted &= self.window
        return wasted if during == "always" else wasted - self.computing

    def lost_to_host(self, instances: pl.DataFrame) -> Intervals:
        """The idle time in these host calls or ops, less any in which a kernel was queued."""
        return self.lost(instances, "idle") - self._queued

    @cached_property
    def unlaunched_ids(self) -> pl.Series:
        """The kernels whose launch time is unknown, as one list for `is_in`."""
        kernels = self.rows(KERNELS, "kernel_id", where=pl.col("launch_ns").is_null())
        return kernels["kernel_id"].implode()

    @cached_property
    def _queued(self) -> Intervals:
        """The idle time in which the next kernel is known to have been launched."""
        is_known = ~pl.col("kernel_id").is_in(self.unlaunched_ids)
        is_queued = (pl.col("state") == "idle") & pl.col("cause").ne_missing("host") & is_known
        return self.moments(SEGMENTS, is_queued)

    def lost_computing(self, kernels: pl.DataFrame) -> Intervals:
        """The time that these compute kernels waste while no other compute kernel runs."""
        wasted = self.lost(kernels, "always")
        if not wasted or self._summed_compute_ns == self.computing.length:
            return wasted
        ids = kernels["kernel_id"].to_numpy()
        for part in self.parts(KERNELS, "kernel_id", *SPAN, where=IS_COMPUTE):
            wasted -= Intervals.of(part.filter(~np.isin(part["kernel_id"].to_numpy(), ids)))
        return wasted

    @cached_property
    def _summed_compute_ns(self) -> int:
        parts = self.parts(KERNELS, "duration_ns", where=IS_COMPUTE)
        return sum(int(one["duration_ns"].sum()) for one in parts)


def _on_device_clock(tables: Sources, steps: pl.DataFrame, skew_ns: int) -> Sources:
    moved = {
        table: tables[table].with_columns(pl.col(column) - skew_ns)
        for table, column in ((API, "start_ns"), (OPS, "start_ns"), (KERNELS, "launch_ns"))
        if table in tables
    }
    return {**tables, **moved, STEPS: marks_on_device_clock(steps, skew_ns)}
