"""The worst instances of a finding, each with the call stack of the op behind it."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from stages.advise.device_view import DeviceView
from stages.advise.instances import wasted_bounds
from stages.advise.pricing import PricedFinding
from stages.algorithms.arrays import Ints, filled, taken, with_values
from stages.algorithms.intervals import END
from stages.model.tables.advice import EVIDENCE
from stages.model.tables.host import OPS

Row = dict[str, Any]

# Limits two searches: the worst instances for distinct ones, and earlier ops for a call stack.
_SHORTLIST = 2_000


class EvidencePicker:
    def __init__(self, view: DeviceView, limit: int) -> None:
        self._view = view
        self._limit = limit

    def of(self, priced: PricedFinding) -> list[Row]:
        """The finding's rows of `evidence`, worst first."""
        finding = priced.finding
        rows = finding.instances
        if rows is None or rows.is_empty():
            return []
        if priced.lost is not None:
            own = "cost_ns" in rows
            costs = rows["cost_ns"].to_numpy() if own else priced.lost.covered(*wasted_bounds(rows))
            order = _worst_first(costs, rows, _SHORTLIST if finding.distinct else self._limit)
            rows = with_values(taken(rows, order), cost_ns=costs[order])
        if finding.distinct:
            rows = rows.unique(finding.distinct, keep="first", maintain_order=True)
        rows = rows.head(self._limit)
        if "name" not in rows and "kernel_id" in rows:
            rows = self._view.with_kernels(rows, "name", "op_id")
        if finding.note is not None:
            rows = rows.with_columns(note=finding.note)
        key = {"device": self._view.device, "rule": priced.rule, "cause": finding.cause}
        return [
            {name: row.get(name) for name in EVIDENCE.schema}
            | key
            | {"place": place, "call_stack": self._call_stack(row)}
            | {"start_ns": self._recorded_start(row)}
            for place, row in enumerate(rows.to_dicts(), 1)
        ]

    def _recorded_start(self, row: Row) -> int | None:
        """An instance on a thread goes back to the host's clock, as in `api` and `ops`."""
        start_ns: int | None = row.get("start_ns")
        if start_ns is None or row.get("thread") is None:
            return start_ns
        return start_ns + self._view.skew_ns

    @cached_property
    def _stacks(self) -> pl.DataFrame:
        columns = ("thread", "start_ns", "duration_ns", "call_stack")
        ops = self._view.rows(OPS, *columns, where=pl.col("call_stack") != "")
        return ops.with_columns(end_ns=END).drop_nulls() if len(ops) else ops

    @cached_property
    def _ops(self) -> pl.DataFrame:
        return self._view.rows(OPS, "op_id", "thread", "start_ns", "call_stack")

    def _call_stack(self, row: Row) -> str | None:
        """The stack of the instance's op, or of the innermost op around it that has one."""
        if self._stacks.is_empty():
            return None
        thread, time_ns = row.get("thread"), row.get("start_ns")
        if (op_id := row.get("op_id")) is not None:
            ops = self._ops
            index = ops["op_id"].search_sorted(op_id, side="left")
            if index < ops.height and ops["op_id"][index] == op_id:
                if stack := ops["call_stack"][index]:
                    return str(stack)
                thread, time_ns = ops["thread"][index], ops["start_ns"][index]
        if thread is None or time_ns is None:
            return None
        begun = self._stacks["start_ns"].search_sorted(time_ns, side="right")
        recent = self._stacks[max(begun - _SHORTLIST, 0) : begun]
        around = (recent["thread"].to_numpy() == thread) & (recent["end_ns"].to_numpy() > time_ns)
        return recent["call_stack"][int(np.flatnonzero(around)[-1])] if around.any() else None


def _worst_first(costs: Ints, rows: pl.DataFrame, limit: int) -> Ints:
    """The numbers of the `limit` costliest rows. Ties go to the longer row, then the earlier."""
    near = np.arange(len(costs))
    if len(costs) > limit:
        near = np.flatnonzero(costs >= np.partition(costs, -limit)[-limit])
    durations = filled(rows["duration_ns"], 0)
    return near[np.lexsort((-durations[near], -costs[near]))][:limit]
