"""The task of one profile: the unit of placement, failure, resume and memory."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import polars as pl

from pipeline.context import Context, Tally
from pipeline.errors import (
    ConfigError,
    OutputError,
    ProfileError,
    debugging,
    describe_fault,
    is_users_fault,
)
from pipeline.execute.feedback import Fed, fed_tables
from pipeline.execute.memory_peak import Peak, PeakWatch
from pipeline.execute.profile_graph import ProfileGraph
from pipeline.execute.spilled_graph import SpilledGraph
from pipeline.execute.window_size import window_size
from pipeline.files import Files
from pipeline.inputs.local_copy import local_copy
from pipeline.plan.planner import Plan
from pipeline.plan.resume_keys import Snapshot, snapshot
from pipeline.problems import Problem, printable
from pipeline.profile import Profile, Summary
from pipeline.spilled import Spilled
from pipeline.storage.scratch_space import spill_folder
from pipeline.table import Table, identify
from pipeline.timings import Timings

MEMORY_PER_INPUT_BYTE = 3
"""A guess on the safe side, from raw dumps and traces."""

SCRATCH_PER_INPUT_BYTE, SCRATCH_PER_DATABASE_BYTE = 1, 2
"""Also on the safe side. A raw dump has taken 0.8, and a database 1.5."""

SMALL_BYTES = 4 << 20
"""Below this, handing a profile's stages between threads costs more than it gains."""


@dataclass(frozen=True)
class ProfileJob:
    """A profile that has to be processed."""

    profile: Profile
    key: str
    files: Snapshot
    fed: Fed = field(default_factory=dict)

    @property
    def memory_bytes(self) -> int:
        return self.files.size_bytes * MEMORY_PER_INPUT_BYTE

    @property
    def scratch_bytes(self) -> int:
        """What it needs if it is spilled."""
        is_database = self.profile.kind == "database"
        per_byte = SCRATCH_PER_DATABASE_BYTE if is_database else SCRATCH_PER_INPUT_BYTE
        return self.files.size_bytes * per_byte


@dataclass(frozen=True)
class Outcome:
    summary: Summary
    key: str | None
    """None where the next run should try again."""
    reused: bool = False
    timings: Timings = field(default_factory=Timings)
    staged: dict[PurePosixPath, Path] = field(default_factory=dict)
    """Its files, still under their temporary names."""
    checksums: dict[str, int] = field(default_factory=dict)
    peak: Peak = field(default_factory=Peak)
    """Measured only under a memory limit. It is about this run, so it is not stored."""
    fed: str = ""
    """The digest of what the run had fed back to it."""
    killed_its_process: bool = False


def process(
    plan: Plan,
    scratch: Path,
    job: ProfileJob,
    threads: int,
    limit_bytes: int,
    spread: Callable[[ProfileGraph], SpilledGraph] | None = None,
) -> Outcome:
    """Compute one profile and write its files aside. Its failure is part of the outcome.

    `spread` makes the graph of a profile whose windows go to other workers.
    """
    if job.profile.origin is None:
        return _process_files(plan, scratch, job, threads, limit_bytes, spread)
    copying = Timings()
    with ExitStack() as stack:
        try:
            with copying.span("copy input"):
                folder = plan.config.executor.scratch or scratch
                copy, back = stack.enter_context(local_copy(job.profile, folder))
        except ProfileError as error:
            if debugging():
                raise
            return _failed(job, printable(str(error)))
        on_copy = replace(job, profile=copy)
        outcome = _process_files(plan, scratch, on_copy, threads, limit_bytes, spread)
    outcome.timings.merge(copying)
    return replace(outcome, summary=back.summary(outcome.summary))


def _process_files(
    plan: Plan,
    scratch: Path,
    job: ProfileJob,
    threads: int,
    limit_bytes: int,
    spread: Callable[[ProfileGraph], SpilledGraph] | None,
) -> Outcome:
    profile, graph = job.profile, writing_graph(plan, scratch, job, threads)
    files = graph.context.files
    stored = {t for node in graph.plan.nodes if node.stage.stores_needs for t in node.needs}

    def keep(table: Table, frame: pl.DataFrame | Spilled) -> None:
        if table not in stored:
            with graph.timings.span("keep tables"):
                files.store(table, frame)
            graph.memory.measure("keep tables")

    executor = plan.config.executor
    size = window_size(executor, limit_bytes, job.memory_bytes, graph.threads)
    spilled = spread(graph) if spread else SpilledGraph(graph, size) if size else None
    error = None
    try:
        if spilled is None and job.files.size_bytes <= SMALL_BYTES:
            graph.compute_in_turn(keep)
        elif spilled is None:
            graph.compute(keep)
        else:
            with spill_folder(executor.scratch or scratch, job.scratch_bytes) as folder:
                spilled.compute(folder, keep)
    except (ConfigError, OutputError):
        raise
    except (Exception, pl.exceptions.PanicException) as failure:
        if debugging():
            raise
        # The boundary between profiles: the failure goes into the problems and the exit code.
        error = explain(profile, failure)
        graph.context.problems.damage(profile.path, "failed_profile", 1, error)
    changed = profile.origin is None and snapshot(profile.parts) != job.files
    if changed:
        detail = "Its files changed while they were read. Run again when the copy has ended."
        graph.context.problems.damage(profile.path, "input_changed", 1, detail)
    summary = summarise(graph, error)
    # The graph and its files refer to each other, so its frames would wait for the collector.
    graph.context.tally.memo.clear()
    if summary.status != "done":
        files.discard()
    key = None if error or changed else job.key
    peak = graph.memory.peak
    return Outcome(summary, key, False, graph.timings, files.staged, files.checksums, peak)


def lost(job: ProfileJob, error: str) -> Outcome:
    """The outcome of a profile whose task never returned."""
    return replace(_failed(job, f"{printable(job.profile.path)}: {error}"), killed_its_process=True)


def _failed(job: ProfileJob, error: str) -> Outcome:
    one, path = job.profile, printable(job.profile.path)
    problems = [Problem(path, "failed_profile", 1, "damage", error)]
    summary = Summary(
        one.id,
        path,
        one.kind,
        one.rank,
        one.side,
        "failed",
        error,
        problems=problems,
        name=one.name,
    )
    return Outcome(summary, None)


def writing_graph(plan: Plan, scratch: Path, job: ProfileJob, threads: int) -> ProfileGraph:
    """The graph of a job, whose stages write their files to `scratch`."""
    profile = job.profile

    def identified(frame: pl.DataFrame) -> pl.DataFrame:
        return identify(frame, profile.id, graph.context.rank, profile.side, plan.config.sided)

    files = Files(scratch, profile.id, identified)
    graph = graph_of(
        plan, profile, threads if job.files.size_bytes > SMALL_BYTES else 1, files, job.fed
    )
    return graph


def graph_of(plan: Plan, profile: Profile, threads: int, files: Files, fed: Fed) -> ProfileGraph:
    own, config = plan.for_kind(profile.kind), plan.config
    context = Context(profile, None, config.language, own.wanted, files=files, tally=Tally())
    memory = PeakWatch(config.executor.memory_limit, profile.id)
    return ProfileGraph(own, context, config.select, threads, fed_tables(fed, own), memory)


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
        {column: sorted(values) if selected else [] for column, values in graph.present.items()},
        context.problems.listed() if selected or error else [],
        context.profile.name,
    )


def explain(profile: Profile, failure: BaseException) -> str:
    if isinstance(failure, ProfileError):
        return printable(str(failure))
    if isinstance(failure, OSError) and not is_users_fault(failure):
        place = failure.filename or profile.path
        return printable(f"{place}: cannot be read: {failure.strerror or failure}.")
    if isinstance(failure, MemoryError):
        advice = "Give the run more memory, or lower executor.profiles_in_flight."
        return printable(f"{profile.path}: there is not enough memory for it. {advice}")
    return printable(f"{profile.path}: a stage {describe_fault(failure)}")
