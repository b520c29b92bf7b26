"""Computes tables without an output folder, for callers that want numbers and no files."""

from collections.abc import Sequence
from dataclasses import dataclass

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
from pipeline.plan.discovery import discover
from pipeline.plan.planner import Plan
from pipeline.problems import Problems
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
    profiles = discover(config, find, problems)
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
    config = plan.config
    graph = graph_of(plan, profile, config.executor.threads or default_threads(), Files(), fed)
    try:
        kept = graph.compute(Table.settled)
    except (ProfileError, OSError) as error:
        side = f"The {profile.side} side: " if profile.side else ""
        raise ProfileError(f"{side}{error}") from error
    summary = summarise(graph)
    return summary, {
        table: identify(frame, profile.id, summary.rank, profile.side, config.sided)
        for table, frame in (kept.items() if summary.status == "done" else ())
    }
