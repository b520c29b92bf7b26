"""`DeviceView`: what a rule is given. It holds one device's tables and busy time."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import polars as pl

from pipeline.table import Table, Tables
from stages.advise.instances import wasted_bounds
from stages.advise.rule import During, Finding, NotChecked
from stages.algorithms.arrays import Ints
from stages.algorithms.intervals import END, Intervals
from stages.model.messages import messages, say
from stages.model.steps import step_at
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.device import KERNELS
from stages.model.tables.host import API, OPS, SETTINGS, STEPS

SHARED_NEEDS = (KERNELS, STEPS, BREAKDOWN, OPS, SETTINGS)
"""Every rule may read these: pricing a finding and showing its evidence need them."""

_KERNEL_COLUMNS = (
    *("kernel_id", "step", "stream", "op_id", "name", "op_type", "task_type", "op_state"),
    *("start_ns", "duration_ns", "block_num", "input_shapes", "input_dtypes", "output_shapes"),
    *("kind", "core"),
)


class DeviceView(Mapping[Table, pl.DataFrame]):
    """A mapping from each table to this device's rows. The host's tables are whole."""

    def __init__(
        self, tables: Tables, device: int | None = None, platform: str = "npu", language: str = "en"
    ) -> None:
        self._tables = tables
        self.device = device
        self.platform = platform
        self.language = language
        self._names: dict[Table, list[str]] = {}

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
        for_gpu = self.platform == "gpu" and f"gpu_needs.{what}" in messages("advisor", "en")
        return NotChecked(self.say(f"advisor.{'gpu_' * for_gpu}needs.{what}"))

    @cached_property
    def settings(self) -> dict[str, str | None]:
        return dict(self[SETTINGS].iter_rows())

    @property
    def allocator_variable(self) -> str:
        return "PYTORCH_NPU_ALLOC_CONF" if self.platform == "npu" else "PYTORCH_CUDA_ALLOC_CONF"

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
        return bool(levels - {"node", "model", "communication"})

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
        return not self[KERNELS].is_empty() and "reported" not in self[BREAKDOWN]["source"]

    def compute_kernels(self) -> pl.DataFrame:
        """The timed compute kernels, with their `kind`. Raises `NotChecked` if there are none."""
        if self._compute.is_empty():
            raise self.lacks("kernels")
        return self._compute

    @cached_property
    def _compute(self) -> pl.DataFrame:
        rows = self[KERNELS].select("role", *_KERNEL_COLUMNS)
        return rows.filter(pl.col("role") == "compute", END.is_not_null())

    @cached_property
    def has_launches(self) -> bool:
        return self[KERNELS]["launch_ns"].null_count() < self[KERNELS].height

    @cached_property
    def computing(self) -> Intervals:
        return Intervals.of(self._compute)

    @cached_property
    def busy(self) -> Intervals:
        spans = self[KERNELS].select("role", "start_ns", "duration_ns")
        return self.computing | Intervals.of(spans.filter(pl.col("role") == "collective"))

    @cached_property
    def spans(self) -> Intervals:
        """From the first kernel to the last, less any steps that were left out."""
        spans = Intervals.of(self[BREAKDOWN].select("start_ns", duration_ns="span_ns"))
        # Steps that overlap on the device share out their time, so a span can end too soon.
        return (spans | self.busy if self[BREAKDOWN].height > 1 else spans) - self.unselected

    @cached_property
    def unselected(self) -> Intervals:
        """The idle time at the end of a step's span that belongs to a next step outside `select`. A
        span lasts until the next step's first kernel, but the host enters that step earlier."""
        step, tail = pl.col("step"), pl.col("between_steps_ns")
        cut = self[BREAKDOWN].filter(tail > 0, ~(step + 1).is_in(step.implode()))
        if cut.is_empty() or "host" not in self[STEPS]["marked_on"]:
            return Intervals.empty()
        tails = cut.select(start_ns=pl.col("start_ns") + pl.col("span_ns") - tail, duration_ns=tail)
        return Intervals.of(tails) - Intervals.of(self[STEPS]) - self.busy

    @cached_property
    def window(self) -> Intervals:
        """The time that some step covers, on the host or on the device."""
        return Intervals.of(self[STEPS]) | (self.spans or self.busy)

    @cached_property
    def captured_ns(self) -> int:
        """How long the device was observed. A finding's share is its cost over this."""
        if self.has_timeline or self[BREAKDOWN].is_empty():
            return self.window.length
        return self.total("span_ns") + self.total("preparing_ns")

    def total(self, column: str) -> int:
        """The sum of a column of `breakdown` over all steps."""
        return int(self[BREAKDOWN][column].sum())

    def share(self, cost_ns: int) -> float:
        return min(cost_ns / self.captured_ns, 1.0) if self.captured_ns else 0.0

    def at_most_idle(self, host_ns: int) -> int:
        """Cap a total of host time at the device's idle time: the most that it can have cost."""
        if not self.total("span_ns"):
            return host_ns
        working_ns = self.total("span_ns") - self.total("free_ns")
        return min(host_ns, max(self.captured_ns - working_ns, 0))

    def gap_instances(self, starts: Ints, ends: Ints) -> pl.DataFrame:
        """One instance for each idle gap, with its step and the id of the kernel that ends it."""
        kernels = self[KERNELS]
        following = kernels["start_ns"].search_sorted(pl.Series(ends), side="left")
        return pl.DataFrame({"start_ns": starts, "duration_ns": ends - starts}).with_columns(
            step_at(pl.Series(ends - 1), self[STEPS]),
            kernel_id=kernels["kernel_id"].extend_constant(None, 1).gather(following),
        )

    def with_kernels(self, rows: pl.DataFrame, *columns: str, **renamed: str) -> pl.DataFrame:
        """Add these columns of `kernels` to `rows`, by `kernel_id`. Meant for a few rows."""
        kernels = self[KERNELS].select("kernel_id", *columns, **renamed)
        theirs = kernels.filter(kernels["kernel_id"].is_in(rows["kernel_id"].implode()))
        return rows.join(theirs, "kernel_id", "left", maintain_order="left")

    def lost(self, instances: pl.DataFrame, during: During) -> Intervals:
        """The part of the instances' wasted time that the device lost; see `Finding.during`."""
        wasted = Intervals.union(*wasted_bounds(instances))
        if during == "always":
            return wasted
        if not self[STEPS].is_empty():
            # Outside the steps the profiler starts and stops, which no step pays for.
            wasted &= self.window
        return wasted - (self.busy if during == "idle" else self.computing)

    def lost_computing(self, kernels: pl.DataFrame) -> Intervals:
        """The time that these compute kernels waste while no other compute kernel runs."""
        wasted = Intervals.union(*wasted_bounds(kernels))
        if not wasted or self._compute["duration_ns"].sum() == self.computing.length:
            return wasted
        theirs = self._compute["kernel_id"].is_in(kernels["kernel_id"].implode())
        return wasted - Intervals.of(
            self._compute.select("start_ns", "duration_ns").filter(~theirs)
        )
