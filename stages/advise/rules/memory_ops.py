"""The rule `memory_ops`: slow calls that allocate and free device memory."""

import polars as pl
from pydantic import Field, NonNegativeFloat

from stages.advise.device_view import DeviceView
from stages.advise.rule import Outcome, Rule, RuleOptions, priority_of
from stages.algorithms.intervals import bounds
from stages.model.messages.number_text import time_text
from stages.model.tables.host import API, STEPS
from stages.model.tables.statistics import REPORTED_API

ALLOCATIONS = ("aclMallocMemInner", "aclrtMalloc", "aclrtMallocPhysical", "cudaMalloc", "hipMalloc")
FREES = ("aclrtFreePhysical", "aclrtFree", "cudaFree", "hipFree")
_NAMES = (*ALLOCATIONS, *FREES)


class MemoryOpsOptions(RuleOptions):
    min_total_us: NonNegativeFloat = Field(
        10_000, description="Fires when the calls of one name take this long together."
    )


def memory_ops(view: DeviceView, options: MemoryOpsOptions) -> Outcome:
    """Host time in calls that allocate or free device memory."""
    steps = view[STEPS]
    calls = None
    if view.has_calls or "acl" not in view[REPORTED_API]["level"]:
        calls = view.calls(f"^({'|'.join(_NAMES)})$")
        if calls.is_empty():
            return None
        if not steps.is_empty():
            calls = calls.filter(pl.col("step").is_in(steps["step"].implode()))
        elif view.has_timeline:
            # With no steps, a call before the first kernel or after the last is set-up or clean-up.
            calls = calls.filter(view.window.covered(*bounds(calls)) > 0)
        totals = calls.group_by("name").agg(count=pl.len(), total_ns=pl.col("duration_ns").sum())
    else:
        reported = view[REPORTED_API].filter(pl.col("name").is_in(_NAMES))
        totals = reported.group_by("name").agg(pl.col("count", "total_ns").sum())
    fired = [row for row in totals.rows() if row[2] >= options.min_total_us * 1e3]
    if not fired:
        return None
    fired.sort(key=lambda row: (-row[2], row[0]))
    names = {name for name, _, _ in fired}
    steps_ns = int(steps["duration_ns"].sum())
    listed = ", ".join(f"{name} ×{count:,}: {time_text(ns)}" for name, count, ns in fired)
    remedies: list[str] = []
    if names.intersection(ALLOCATIONS):
        remedies.append("still_growing" if view.has_expandable_segments else "allocations")
    if names.intersection(FREES):
        remedies += ["frees", "see_caller" if view.records("with_stack") else "record_caller"]
    share = fired[0][2] / steps_ns if steps_ns else 1.0
    fields = {
        "detail": view.say(
            f"memory.memory_ops.{'in_steps' if steps_ns else 'no_steps'}", calls=listed, share=share
        ),
        "advice": view.sentences("memory.memory_ops", *remedies, variable=view.allocator_variable),
        "priority": priority_of(share),
        "during": "idle",
    }
    if calls is not None:
        calls = calls.filter(pl.col("name").is_in(names))
        return view.finding("memory.memory_ops", calls, {}, lost=view.lost_to_host(calls), **fields)
    return view.finding(
        "memory.memory_ops",
        pl.DataFrame(fired, ["name", "count", "duration_ns"], orient="row"),
        {},
        cost_ns=view.at_most_idle(fired[0][2]),
        count=sum(count for _, count, _ in fired),
        estimate=view.say("advisor.estimate.totals"),
        **fields,
    )


MEMORY_OPS = Rule(memory_ops, (API, REPORTED_API), MemoryOpsOptions, on_host=True)
