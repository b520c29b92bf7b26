"""The run-scope stages, which see the tables of all profiles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass

import polars as pl

from pipeline.context import Notice, RunContext
from pipeline.execute.freed_memory import release_freed_memory
from pipeline.execute.memory_peak import PeakWatch
from pipeline.plan.planner import ENGINE_TABLES, Plan
from pipeline.problems import PROBLEMS, Problem
from pipeline.profile import PROFILE_NAMES, Summary
from pipeline.table import TEXT, RunScans, Table, identify
from pipeline.timings import Timings

_MANY_PROFILES = 256
"""From here on, what earlier stages have freed adds much to the peak. Giving it back takes time."""


@dataclass(frozen=True)
class RunSummary:
    problems: list[Problem]
    notices: list[Notice]


def run_stages(
    plan: Plan,
    scan: Callable[[Sequence[Summary], Table], pl.LazyFrame],
    context: RunContext,
    timings: Timings,
    memory: PeakWatch,
) -> dict[Table, pl.DataFrame]:
    """Return the rows that the run adds, which may extend a table that profiles have too."""
    sided = plan.config.sided
    added: dict[Table, pl.DataFrame] = {}

    def whole(table: Table) -> pl.LazyFrame:
        if table is PROBLEMS:
            return _problems(context.profiles, context.problems.listed(), sided).lazy()
        if table is PROFILE_NAMES:
            return _profile_names(context.profiles, sided).lazy()
        own = [added[table].lazy()] if table in added else []
        return pl.concat(own if table.run_wide else [scan(context.profiles, table), *own])

    def of_profile(table: Table, profile: str) -> pl.LazyFrame:
        own = [added[table].lazy().filter(profile=profile)] if table in added else []
        summaries = [one for one in context.profiles if one.id == profile]
        return pl.concat(own if table.run_wide else [scan(summaries, table), *own])

    for node in plan.run_nodes:
        if len(context.profiles) >= _MANY_PROFILES:
            release_freed_memory()
        with timings.span(node.name):
            scans = RunScans({table: whole(table) for table in node.needs}, of_profile)
            given = node.call(scans, context)
        memory.measure(node.name)
        # Rows added to a per-profile table may say whose they are. A sink may return anything.
        tables, identity = node.stage.gives, ("profile", "rank", "side")
        for table, rows in node.checked(given if tables else None, tables, identity).items():
            rows = identify(rows, None, None, None, sided)
            added[table] = pl.concat([added[table], rows]) if table in added else rows
    return added | {table: whole(table).collect() for table in ENGINE_TABLES}


def _problems(profiles: Sequence[Summary], own: Sequence[Problem], sided: bool) -> pl.DataFrame:
    rows = [
        {"profile": one.id, "rank": one.rank, "side": one.side, **asdict(problem)}
        for one in profiles
        for problem in one.problems
    ]
    return _frame(PROBLEMS, [*rows, *map(asdict, own)], sided)


def _profile_names(profiles: Sequence[Summary], sided: bool) -> pl.DataFrame:
    rows = [
        {"profile": one.id, "rank": one.rank, "side": one.side, "name": one.name, "path": one.path}
        for one in profiles
    ]
    return _frame(PROFILE_NAMES, rows, sided)


def _frame(table: Table, rows: Sequence[Mapping[str, object]], sided: bool) -> pl.DataFrame:
    schema = {**table.schema, "side": TEXT} if sided else table.schema
    return identify(pl.DataFrame(rows, schema=schema), None, None, None, sided)
