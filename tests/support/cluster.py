"""Small jobs written by hand, in milliseconds, and changes to simulated ones."""

import polars as pl

from pipeline.context import RunContext
from scripts.benchmarks.blame import analyse_tables
from stages.model.tables.communication import COLLECTIVES
from stages.model.tables.device import KERNELS
from stages.model.tables.host import SETTINGS

MS = 1_000_000
EPOCH = 1_700_000_000 * 10**9


def compute(start, end, step=1):
    return {"role": "compute", "name": "MatMul", "step": step, **_span(start, end)}


def collective(start, end, group="world", kind="all_reduce", step=1, **more):
    return (
        {"role": "collective", "group": group, "kind": kind, "step": step}
        | more
        | _span(start, end)
    )


def kernel(name, start, end, step=1, **more):
    return compute(start, end, step) | {"name": name, "kind": "matmul", "stream": 0} | more


def _span(start, end):
    return {"start_ns": EPOCH + round(start * MS), "duration_ns": round((end - start) * MS)}


def rank_tables(*events, ahead_ms=0, world_size=None):
    rows = pl.DataFrame(list(events), infer_schema_length=None).sort("start_ns")
    rows = rows.with_columns(
        pl.col("start_ns") + ahead_ms * MS, device=0, collective_id=pl.int_range(pl.len())
    )
    stated = [("world_size", str(world_size))] if world_size else []
    return {
        SETTINGS: pl.DataFrame(stated, SETTINGS.schema, orient="row"),
        KERNELS: KERNELS.conform(rows),
        COLLECTIVES: COLLECTIVES.conform(rows.filter(role="collective")),
    }


def numbered(*events, **options):
    """`rank_tables`, with the ids that tie a collective to its kernel."""
    ordered = sorted(events, key=lambda one: one["start_ns"])
    return rank_tables(*(one | {"kernel_id": n} for n, one in enumerate(ordered)), **options)


def data_parallel(*computing_ms, transit_ms=2, world_size=None):
    """Each argument has every rank's computing in one step, which ends in an all-reduce."""
    events, now = [[] for _ in computing_ms[0]], 0
    for step, times in enumerate(computing_ms, 1):
        end = now + max(times) + transit_ms
        for own, time in zip(events, times, strict=True):
            own += [compute(now, now + time, step), collective(now + time, end, step=step)]
        now = end
    return {
        rank: rank_tables(*own, ahead_ms=rank * 7000, world_size=world_size)
        for rank, own in enumerate(events)
    }


def analysed(ranks, language="en", profiles=()):
    """The tables by name, with the notices' `lines` and the `problems`."""
    context = RunContext(profiles, language=language)
    found = {table.name: rows for table, rows in analyse_tables(ranks, context).items()}
    lines = [line for notice in context.notices for line in notice.lines]
    return {**found, "lines": lines, "problems": {p.kind: p for p in context.problems.listed()}}


def by_rank(found, name):
    return found["stragglers"].sort("rank")[name].to_list()


def flagged(found):
    return dict(found["stragglers"].filter("is_straggler").select("rank", "cause").rows())
