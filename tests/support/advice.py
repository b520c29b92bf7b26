"""Runs the advisor on a few hand-made rows. Times are in microseconds, to keep them readable."""

from dataclasses import dataclass

import polars as pl

from pipeline.context import Context, RunContext
from pipeline.table import identify
from stages.advise.advisor_options import AdvisorOptions
from stages.advise.advisor_stage import ADVISOR
from stages.analyze.breakdown import BREAKDOWN_STAGE
from stages.analyze.clock_skew import CLOCK_SKEW_STAGE
from stages.analyze.segments import OWN_ACCOUNT
from stages.model.tables.account import MOVES, OWN_STEP_TIME, SEGMENTS, STEP_TIME
from stages.model.tables.advice import CHECKS, EVIDENCE, FINDINGS
from stages.model.tables.communication import COLLECTIVE_TIMES, COLLECTIVES
from stages.model.tables.device import KERNELS
from stages.model.tables.host import API, OPS, SETTINGS, STEPS
from stages.model.tables.platform import PLATFORM
from tests.support import context_of, through, with_kinds

US = 1_000


def at(name, start_us, duration_us, **columns):
    times = {"start_ns": round(start_us * US), "duration_ns": round(duration_us * US)}
    return {"name": name, **times, **columns}


def rows(table, *given, number=None, **shared):
    """`shared` are defaults for every row, and the column `number` counts rows in start order."""
    listed = sorted((shared | row for row in given), key=lambda row: row.get("start_ns") or 0)
    frame = pl.DataFrame(listed, infer_schema_length=None)
    return {table: table.conform(frame.with_row_index(number) if number and listed else frame)}


def kernels(*given, **shared):
    defaults = {"device": 0, "stream": 1, "role": "compute", "task_type": "AI_VECTOR_CORE"}
    [listed] = rows(KERNELS, *given, number="kernel_id", **defaults | shared).values()
    return {KERNELS: with_kinds(listed)}


def calls(*given, **shared):
    return rows(API, *given, **{"level": "acl", "thread": 1} | shared)


def ops(*given, **shared):
    return rows(OPS, *given, number="op_id", **{"kind": "op", "thread": 1} | shared)


def steps(*durations_us):
    """Steps 1, 2, ... end to end from time 0."""
    starts = [sum(durations_us[:index]) for index in range(len(durations_us))]
    marks = enumerate(zip(starts, durations_us, strict=True), 1)
    return rows(STEPS, *(at("", *times, step=step) for step, times in marks), marked_on="host")


def settings(**values):
    return rows(SETTINGS, *({"key": key, "value": value} for key, value in values.items()))


def collectives(*given, beside=()):
    """Rows with the columns of `collectives` and `collective_times`, and the kernels `beside`."""
    tables = kernels(*({**one, "role": "collective", "stream": 2} for one in given), *beside)
    ids = tables[KERNELS].filter(role="collective")["kernel_id"]
    given = [
        one | {"kernel_id": kernel_id, "transfer_ns": one.get("transit_ns")}
        for one, kernel_id in zip(sorted(given, key=lambda one: one["start_ns"]), ids, strict=True)
    ]
    moves = [
        one | {"start_ns": one["start_ns"] + one["duration_ns"] - time_ns, "duration_ns": time_ns}
        for one in given
        if (time_ns := one["transfer_ns"]) is not None
    ]
    return (
        rows(COLLECTIVES, *given, number="collective_id", device=0)
        | rows(COLLECTIVE_TIMES, *given, number="collective_id", device=0)
        | rows(MOVES, *moves, device=0)
        | tables
    )


@dataclass
class Advised:
    tables: dict
    context: Context

    def findings(self, rule):
        return self.tables[FINDINGS].filter(rule=rule).to_dicts()

    def finding(self, rule):
        (only,) = self.findings(rule)
        return only

    def costs_us(self, rule, column="cost_ns"):
        return {one["cause"]: one[column] / US for one in self.findings(rule)}

    def evidence(self, rule, *columns):
        return self.tables[EVIDENCE].filter(rule=rule).select(columns).rows()

    def check(self, rule):
        return self.tables[CHECKS].filter(rule=rule).row(0, named=True)

    def status(self, rule):
        return self.check(rule)["status"]


def advised(*parts, platform="npu", language="en", may_fail=False, **rules):
    options = AdvisorOptions.model_validate({"rules": rules})
    context = Context(context_of().profile, language=language)
    given = {table: frame for part in parts for table, frame in part.items()}
    given |= rows(PLATFORM, {"platform": platform})

    def only(needs):
        return {table: given.get(table, table.empty()) for table in needs}

    given = through([CLOCK_SKEW_STAGE, *BREAKDOWN_STAGE, *OWN_ACCOUNT], given, context) | given
    given |= ADVISOR[-1].function(given, options, context)
    tables = ADVISOR[0].function(only(ADVISOR[0].needs(options, list(given))), options, context)
    assert may_fail or not tables[CHECKS].filter(status="failed")["detail"].to_list()
    step_time = STEP_TIME.conform(given[OWN_STEP_TIME].with_columns(job=0))
    tables |= only([SEGMENTS, COLLECTIVES]) | {STEP_TIME: step_time}
    settled = ADVISOR[2].function(scans_of([tables], ADVISOR[2].needs), options, RunContext())
    for table, frame in settled.items():
        tables[table] = pl.concat([tables[table], table.conform(frame)])
    return Advised(tables, context)


def scans_of(ranks, needs):
    """What a run-scope stage is given, from the tables of ranks 0, 1, ..."""
    return {
        table: pl.concat(
            identify(tables[table], f"r{rank}", rank, None, False)
            for rank, tables in enumerate(ranks)
        ).lazy()
        for table in needs
    }
