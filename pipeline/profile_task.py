"""The task of one profile: the unit of placement, failure, resume and memory."""

import traceback
from dataclasses import dataclass, field

import polars as pl

from pipeline.context import Context, Tally
from pipeline.errors import ConfigError, OutputError, ProfileError
from pipeline.files import Files
from pipeline.keys import profile_key
from pipeline.planner import Plan
from pipeline.problems import printable
from pipeline.profile import Profile, Summary
from pipeline.profile_graph import ProfileGraph
from pipeline.store import Store
from pipeline.table import Table, identify
from pipeline.timings import Timings


@dataclass(frozen=True)
class Outcome:
    summary: Summary
    key: str
    reused: bool = False
    timings: Timings = field(default_factory=Timings)


def process(plan: Plan, store: Store, profile: Profile, threads: int) -> Outcome:
    """Compute and store one profile, unless that is done. Its failure is part of the outcome."""
    key = profile_key(plan, profile)
    if summary := store.result(profile.id, key, Summary):
        return Outcome(summary, key, reused=True)

    def identified(frame: pl.DataFrame) -> pl.DataFrame:
        return identify(frame, profile.id, graph.context.rank, profile.side, plan.config.sided)

    files = Files(store.scratch, profile.id, identified)
    graph = graph_of(plan, profile, threads, files)
    stored = {t for step in graph.plan.steps if step.name == "parquet" for t in step.needs}

    def keep(table: Table, frame: pl.DataFrame) -> None:
        if table not in stored:
            files.store(table, frame)

    error = None
    try:
        graph.compute(keep)
    except (ConfigError, OutputError):
        raise
    except (Exception, pl.exceptions.PanicException) as failure:  # noqa: BLE001
        # The boundary between profiles: the failure goes into the problems and the exit code.
        error = _explain(profile, failure)
        graph.context.problems.damage(profile.path, "failed_profile", 1, error)
    summary = summarise(graph, error)
    if summary.status != "done":
        files = Files()
    store.commit(profile.id, None if error else key, files, summary)
    return Outcome(summary, key, timings=graph.timings)


def graph_of(plan: Plan, profile: Profile, threads: int, files: Files) -> ProfileGraph:
    own, config = plan.for_kind(profile.kind), plan.config
    context = Context(profile, None, config.language, own.wanted, files=files, tally=Tally())
    return ProfileGraph(own, context, config.select, threads)


def summarise(graph: ProfileGraph, error: str | None = None) -> Summary:
    context, ranks = graph.context, graph.select.ranks
    selected = ranks is None or context.rank in ranks
    return Summary(
        context.profile.id,
        printable(context.profile.path),
        context.profile.kind,
        context.rank,
        context.profile.side,
        "failed" if error else "done" if selected else "unselected",
        error,
        {} if error else dict(sorted(graph.rows.items())),
        {} if error else dict(sorted(context.tally.counts.items())),
        {column: sorted(values) for column, values in graph.present.items()},
        context.problems.listed() if selected or error else [],
    )


def _explain(profile: Profile, failure: BaseException) -> str:
    if isinstance(failure, ProfileError):
        return printable(str(failure))
    if isinstance(failure, OSError):
        place = failure.filename or profile.path
        return printable(f"{place}: cannot be read: {failure.strerror or failure}.")
    calls = traceback.extract_tb(failure.__traceback__)
    own = [call for call in calls if "/polars/" not in call.filename][-1]
    return printable(
        f"{profile.path}: a stage failed with {type(failure).__name__}: {failure} "
        f"({own.filename}, line {own.lineno}). That is a fault in the stage: please report it."
    )
