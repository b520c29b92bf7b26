"""`DeviceView`: what a rule is given. It holds one device's tables and its account of time."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from pipeline.table import Table, Tables
from stages.advise.instances import wasted_bounds
from stages.advise.rule import During, Finding, NotChecked
from stages.algorithms.arrays import Flags, Ints
from stages.algorithms.intervals import END, Intervals
from stages.analyze.clock_skew import marks_on_device_clock, skew_of
from stages.model.messages import messages, say
from stages.model.tables.account import CLOCK_SKEW, OWN_STEP_TIME, SEGMENTS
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

_NEED_A_TIMELINE = ("calls", "launches", "transfers")


class DeviceView(Mapping[Table, pl.DataFrame]):
    """A mapping from each table to this device's rows. The host's tables are whole, and their
    times are on the device's clock."""

    def __init__(
        self, tables: Tables, device: int | None = None, platform: str = "npu", language: str = "en"
    ) -> None:
        self.skew_ns = skew_of(tables)
        self._tables = _on_device_clock(tables, self.skew_ns)
        self.device = device
        self.platform = platform
        self.language = language
        self._by_state: dict[str, pl.DataFrame] = {}
        self._names: dict[Table, list[str]] = {}
        self._explained = pl.Series(dtype=pl.Int64)

    def __getitem__(self, table: Table) -> pl.DataFrame:
        if table not in self._tables:
            raise KeyError(f"{table!r} is not among the rule's needs")
        return self._tables[table]

    def __iter__(self) -> Iterator[Table]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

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

    def matching(self, table: Table, pattern: str) -> pl.DataFrame:
        """The rows of `table` whose `name` contains a match of the regular expression."""
        rows = self[table]
        if table not in self._names:
            self._names[table] = rows["name"].unique().drop_nulls().to_list()
        names = list(filter(re.compile(pattern).search, self._names[table]))
        return rows.filter(rows["name"].is_in(names)) if names else rows.clear()

    @cached_property
    def has_calls(self) -> bool:
        """Whether runtime calls were recorded. Launches do not count: every level has those."""
        levels = set(self[API]["level"].unique())
        return "acl" in levels if self.platform == "npu" else bool(levels)

    def calls(self, pattern: str) -> pl.DataFrame:
        if not self.has_calls:
            raise self.lacks("calls")
        return self.matching(API, pattern)

    def ops(self, pattern: str) -> pl.DataFrame:
        if not self._has_ops:
            raise self.lacks("ops")
        return self.matching(OPS, pattern)

    @cached_property
    def _has_ops(self) -> bool:
        return self[OPS]["kind"].is_in(["op", "annotation"]).any()

    @cached_property
    def has_timeline(self) -> bool:
        """Whether the profile says when the device worked, and not only for how long."""
        return "events" in self[OWN_STEP_TIME]["source"]

    def compute_kernels(self) -> pl.DataFrame:
        """The timed compute kernels, with their `kind`. Raises `NotChecked` if there are none."""
        if self._compute.is_empty():
            raise self.lacks("kernels")
        return self._compute

    @cached_property
    def _compute(self) -> pl.DataFrame:
        rows = self[KERNELS].select("role", *_KERNEL_COLUMNS)
        return rows.filter(pl.col("role") == "compute", END.is_not_null())

    def explain(self, kernel_ids: pl.Series) -> None:
        """Note that a finding names a fix for these kernels, so that no later rule lists them."""
        self._explained = pl.concat([self._explained, kernel_ids])

    def is_explained(self, kernels: pl.DataFrame) -> Flags:
        return np.isin(kernels["kernel_id"].to_numpy(), self._explained.to_numpy())

    @cached_property
    def has_launches(self) -> bool:
        return self[KERNELS]["launch_ns"].null_count() < self[KERNELS].height

    def segments(self, state: str) -> pl.DataFrame:
        if state not in self._by_state:
            self._by_state[state] = self[SEGMENTS].filter(pl.col("state") == state)
        return self._by_state[state]

    @cached_property
    def window(self) -> Intervals:
        """The time that the account covers: the device's steps."""
        return Intervals.of(self[SEGMENTS])

    @cached_property
    def computing(self) -> Intervals:
        spans = self[SEGMENTS].select("start_ns", "duration_ns")
        return Intervals.of(spans.filter(self[SEGMENTS]["state"] == "computing"))

    @cached_property
    def idle(self) -> Intervals:
        return Intervals.of(self.segments("idle"))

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
        return self.total("transfer_ns", "waiting_ns", "unsplit_ns")

    def share(self, cost_ns: int) -> float:
        return min(cost_ns / self.captured_ns, 1.0) if self.captured_ns else 0.0

    def at_most_idle(self, host_ns: int) -> int:
        """Cap a total of host time at the device's idle time: the most that it can have cost."""
        return min(host_ns, self.total("idle_ns")) if self.total("step_ns") else host_ns

    def gap_instances(self, starts: Ints, ends: Ints) -> pl.DataFrame:
        """One instance for each idle gap, with its step and the id of the kernel that ends it."""
        idle = self.segments("idle").sort("start_ns")
        last = idle["start_ns"].search_sorted(pl.Series(ends), side="left") - 1
        return idle[last].select("step", "kernel_id", start_ns=starts, duration_ns=ends - starts)

    def with_kernels(self, rows: pl.DataFrame, *columns: str, **renamed: str) -> pl.DataFrame:
        """Add these columns of `kernels` to `rows`, by `kernel_id`. Meant for a few rows."""
        kernels = self[KERNELS].select("kernel_id", *columns, **renamed)
        theirs = kernels.filter(kernels["kernel_id"].is_in(rows["kernel_id"].implode()))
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
        kernels = self[KERNELS]
        return kernels["kernel_id"].filter(kernels["launch_ns"].is_null()).implode()

    @cached_property
    def _queued(self) -> Intervals:
        """The idle time in which the next kernel is known to have been launched."""
        is_known = ~pl.col("kernel_id").is_in(self.unlaunched_ids)
        idle = self.segments("idle")
        return Intervals.of(idle.filter(pl.col("cause").ne_missing("host"), is_known))

    def lost_computing(self, kernels: pl.DataFrame) -> Intervals:
        """The time that these compute kernels waste while no other compute kernel runs."""
        wasted = self.lost(kernels, "always")
        if not wasted or self._compute["duration_ns"].sum() == self.computing.length:
            return wasted
        theirs = self._compute["kernel_id"].is_in(kernels["kernel_id"].implode())
        return wasted - Intervals.of(
            self._compute.select("start_ns", "duration_ns").filter(~theirs)
        )


def _on_device_clock(tables: Tables, skew_ns: int) -> Tables:
    if not skew_ns:
        return tables
    moved = {
        table: tables[table].with_columns(pl.col(column) - skew_ns)
        for table, column in ((API, "start_ns"), (OPS, "start_ns"), (KERNELS, "launch_ns"))
        if table in tables
    }
    return {**tables, **moved, STEPS: marks_on_device_clock(tables[STEPS], skew_ns)}
