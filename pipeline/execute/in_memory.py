"""Computes tables without an output folder, for callers that want numbers and no files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir

import polars as pl

from pipeline.config.model import Config
from pipeline.context import RunContext
from pipeline.errors import ProfileError
from pipeline.execute.feedback import Fed, feedback
from pipeline.execute.memory_peak import PeakWatch
from pipeline.execute.profile_task import graph_of, summarise
from pipeline.execute.resources import default_threads
from pipeline.execute.run_stages import run_stages
from pipeline.execute.runner import require_usable
from pipeline.files import Files
from pipeline.inputs.local_copy import local_copy
from pipeline.inputs.run_inputs import RunInputs
from pipeline.plan.discovery import discover
from pipeline.plan.planner import Plan
from pipeline.problems import Problems, printable
from pipeline.profile import Finder, Profile, Summary
from pipeline.table import Table, Tables, identify
from pipeline.timings import Timings


@dataclass(frozen=True)
class Computed:
    tables: dict[Table, pl.DataFrame]
    """Each has the `profile` and `rank` columns. `problems` is always included."""
    context: RunContext


def compute(config: Config, find: Finder, tables: Sequence[Table]) -> Computed:
    """Run a config that lists no sink. Unlike in a stored run, a profile's failure is raised."""
    plan, problems = Plan(config, tables), Problems()
    with RunInputs(config) as inputs:
        return _compute(plan, inputs.make_ready(discover(config, find, problems, inputs)), problems)


def _compute(plan: Plan, profiles: Sequence[Profile], problems: Problems) -> Computed:
    config = plan.config
    results = {profile.id: _compute_profile(plan, profile, {}) for profile in profiles}

    def scan(chosen: Sequence[Summary], table: Table) -> pl.LazyFrame:
        return pl.concat(results[one.id][1][table] for one in chosen).lazy()

    fed = feedback(plan, [summary for summary, _ in results.values()], scan)
    for profile in (one for one in profiles if one.id in fed):
        results[profile.id] = _compute_profile(plan, profile, fed[profile.id])
    summaries = [summary for summary, _ in results.values()]
    require_usable(config, summaries)
    context = RunContext([s for s in summaries if s.status == "done"], config.language, problems)
    added = run_stages(plan, scan, context, Timings(), PeakWatch())
    parts: dict[Table, list[pl.DataFrame]] = {}
    for given in (*(kept for _, kept in results.values()), added):
        for table, frame in given.items():
            parts.setdefault(table, []).append(frame)
    return Computed({table: pl.concat(frames) for table, frames in parts.items()}, context)


def _compute_profile(plan: Plan, profile: Profile, fed: Fed) -> tuple[Summary, Tables]:
    """The profile's summary, and its kept tables unless it is not selected."""
    try:
        if profile.origin is None:
            return _compute_files(plan, profile, fed)
        return _compute_copy(plan, profile, fed)
    except (ProfileError, OSError) as error:
        side = f"The {profile.side} side: " if profile.side else ""
        raise ProfileError(f"{side}{error}") from error


def _compute_copy(plan: Plan, profile: Profile, fed: Fed) -> tuple[Summary, Tables]:
    with local_copy(profile, plan.config.executor.scratch or Path(gettempdir())) as (copy, back):
        try:
            summary, tables = _compute_files(plan, copy, fed)
        except (ProfileError, OSError) as error:
            raise ProfileError(back.text(printable(str(error)))) from None
    return back.summary(summary), tables


def _compute_files(plan: Plan, profile: Profile, fed: Fed) -> tuple[Summary, Tables]:
    config = plan.config
    graph = graph_of(plan, profile, config.executor.threads or default_threads(), Files(), fed)
    kept = graph.compute(Table.settled)
    summary = summarise(graph)
    return summary, {
        table: identify(frame, profile.id, summary.rank, profile.side, config.sided)
        for table, frame in (kept.items() if summary.status == "done" else ())
    }
