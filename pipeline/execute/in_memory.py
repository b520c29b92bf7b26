"""Computes tables without an output folder, for callers that want numbers and no files."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pipeline.config.model import Config
from pipeline.context import RunContext
from pipeline.errors import ProfileError
from pipeline.execute.profile_task import graph_of, summarise
from pipeline.execute.resources import default_threads
from pipeline.execute.run_stages import run_stages
from pipeline.execute.runner import require_usable
from pipeline.files import Files
from pipeline.plan.discovery import discover
from pipeline.plan.planner import Plan
from pipeline.problems import Problems
from pipeline.profile import Finder
from pipeline.table import Table, identify
from pipeline.timings import Timings


@dataclass(frozen=True)
class Computed:
    tables: dict[Table, pl.DataFrame]
    """Each has the `profile` and `rank` columns. `problems` is always included."""
    context: RunContext


def compute(config: Config, find: Finder, tables: Sequence[Table]) -> Computed:
    """Run a config that lists no sink. Unlike in a stored run, a profile's failure is raised."""
    plan, problems = Plan(config, tables), Problems()
    parts: dict[Table, list[pl.DataFrame]] = {}
    summaries = []
    for profile in discover(config, find, problems):
        graph = graph_of(plan, profile, config.executor.threads or default_threads(), Files())
        try:
            kept = graph.compute(Table.settled)
        except (ProfileError, OSError) as error:
            side = f"The {profile.side} side: " if profile.side else ""
            raise ProfileError(f"{side}{error}") from error
        summaries.append(summary := summarise(graph))
        for table, frame in kept.items() if summary.status == "done" else ():
            rows = identify(frame, profile.id, summary.rank, profile.side, config.sided)
            parts.setdefault(table, []).append(rows)
    require_usable(config, summaries)
    context = RunContext([s for s in summaries if s.status == "done"], config.language, problems)
    added = run_stages(plan, lambda table: pl.concat(parts[table]).lazy(), context, Timings())
    for table, frame in added.items():
        parts.setdefault(table, []).append(frame)
    return Computed({table: pl.concat(frames) for table, frames in parts.items()}, context)
