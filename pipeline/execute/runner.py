"""A whole run: find the profiles, process each, run the run-scope stages, write the manifest."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec
import polars as pl

from pipeline.chosen import Chosen
from pipeline.config.model import Config
from pipeline.context import Notice, RunContext
from pipeline.errors import (
    ConfigError,
    ExitCode,
    NpuflowError,
    ProfileError,
    debugging,
    describe_fault,
)
from pipeline.execute.executors import execute
from pipeline.execute.feedback import digest, feedback
from pipeline.execute.memory_peak import PeakWatch
from pipeline.execute.profile_task import Outcome, ProfileJob
from pipeline.execute.resources import default_threads
from pipeline.execute.run_stages import RunSummary, run_stages
from pipeline.files import RUN, Files, table_path
from pipeline.inputs.run_inputs import RunInputs
from pipeline.plan.discovery import discover, require_in_window, require_present
from pipeline.plan.planner import Plan
from pipeline.plan.resume_keys import ResumeKeys, snapshot_of
from pipeline.plan.shard import Shard
from pipeline.private_tables import scan_private
from pipeline.problems import Problem, Problems, printable
from pipeline.profile import Finder, Profile, Summary
from pipeline.storage.store import MANIFEST, Store
from pipeline.storage.stored_tables import scan_files
from pipeline.table import Table, identify
from pipeline.timings import Timings
from pipeline.version import FORMAT_VERSION, __version__


class Watcher:
    """Receives the progress of a run. This base class shows nothing."""

    def found(self, total: int, reused: int) -> None:
        """How many profiles there are, and how many of them an earlier run has done."""

    def processed(self, outcome: Outcome) -> None:
        """Called when a profile that was not reused is done or has failed."""

    def tell(self, message: str) -> None:
        """Show a message at once, such as the reason for a wait."""

    def warn(self, message: str) -> None:
        """The same for what still matters after the run, such as a limit that was passed."""
        self.tell(message)


@dataclass(frozen=True)
class Finished:
    output: Path
    outcomes: list[Outcome]
    problems: list[Problem]
    """Of every profile, and of the run."""
    notices: list[Notice]
    timings: Timings
    """Of the work that this run did."""
    shard: Shard | None = None
    chosen: Chosen = field(default_factory=Chosen)

    @property
    def exit_code(self) -> ExitCode:
        if any(notice.fails_gate for notice in self.notices):
            return ExitCode.GATE_FAILED
        damaged = any(problem.severity == "damage" for problem in self.problems)
        return ExitCode.DAMAGED if damaged else ExitCode.DONE


def run(config: Config, find: Finder, watcher: Watcher, shard: Shard | None = None) -> Finished:
    """Run a config. With `shard`, process only that share and skip the run-wide stages."""
    if shard is not None:
        require_shardable(config)
    plan, store = Plan(config), Store(config.output_folder())
    problems, timings, earlier = Problems(), Timings(), Timings()
    memory, chosen = PeakWatch(config.executor.memory_limit), _chosen(config)
    with RunInputs(config, store, shard is not None, watcher.tell, watcher.warn) as inputs:
        with timings.span("find profiles"):
            profiles = discover(config, find, problems, inputs)
        for kind in {profile.kind for profile in profiles}:
            plan.for_kind(kind)  # any mistake shows before work starts
        if plan.keeps_nothing():
            watcher.warn(
                f"{config.origin}: stages: only `problems` and `profile_names` will be written. "
                "For other tables, list the stages that give them, and `csv` or `parquet`."
            )
        inputs.claim()
        if shard is None:
            inputs.forget_other_inputs()
            _remove_stale_profiles(store, profiles)
        mine = shard.share(profiles) if shard else profiles
        outcomes = _process_all(plan, store, inputs, mine, watcher, timings)
        memory.add(outcome.peak for outcome in outcomes)
        if shard is None and not _is_settled(plan, store, inputs, outcomes, problems):
            outcomes = _feed_back(plan, store, inputs, profiles, outcomes, watcher, timings)
            memory.add(outcome.peak for outcome in outcomes)
        for outcome in outcomes:
            (earlier if outcome.reused else timings).merge(outcome.timings)
        of_profiles = [problem for outcome in outcomes for problem in outcome.summary.problems]
        if shard is None:
            own = _run_wide_stages(
                plan, store, inputs, outcomes, problems, timings, earlier, memory
            )
            found = [*of_profiles, *own.problems]
            finished = Finished(store.root, outcomes, found, own.notices, timings, chosen=chosen)
            store.write("timings.txt", _timings_report(timings, earlier).encode())
            store.write(MANIFEST, _manifest(plan, finished, own))
        else:
            finished = Finished(store.root, outcomes, of_profiles, [], timings, shard, chosen)
    if warning := memory.warning():
        watcher.warn(warning)
    return finished


def _chosen(config: Config) -> Chosen:
    return Chosen(config.select.steps, config.select.time_ns)


def require_shardable(config: Config) -> None:
    if config.executor.kind == "address":
        raise ConfigError(
            f"{config.origin}: executor.kind: shards use no scheduler. Choose 'auto' or 'local'."
        )


def require_usable(config: Config, summaries: Sequence[Summary]) -> None:
    """Raise unless every side has a profile that was read, and all that was selected exists."""
    select, place = config.select, f"{config.origin}: select"
    for side, _ in config.inputs():
        own = [summary for summary in summaries if summary.side == side]
        starts = [time for one in own for time in one.present.get("start_ns", ())]
        if not any(summary.status == "done" for summary in own):
            if errors := [summary.error for summary in own if summary.error]:
                if starts:  # it was read, and a stage may have failed for lack of rows
                    require_in_window(place, select.time_ns, starts, side)
                where = f" of the {side} side" if side else ""
                raise ProfileError("\n".join([f"No profile{where} could be read.", *errors[:5]]))
            require_present(place, "rank", select.ranks, (one.rank for one in own))
        require_in_window(place, select.time_ns, starts, side)
    require_present(place, "rank", select.ranks, (summary.rank for summary in summaries))
    for column, chosen in (("device", select.devices), ("step", select.steps)):
        present = (value for summary in summaries for value in summary.present.get(column, ()))
        require_present(place, column, chosen, present)


def _remove_stale_profiles(store: Store, profiles: Sequence[Profile]) -> None:
    """Remove the output of profiles that are no longer in the input."""
    for owner in set(store.owners()) - {RUN, *(profile.id for profile in profiles)}:
        store.remove_manifest()
        store.forget(owner)


def _process_all(
    plan: Plan,
    store: Store,
    inputs: RunInputs,
    profiles: Sequence[Profile],
    watcher: Watcher,
    timings: Timings,
) -> list[Outcome]:
    keys, jobs = ResumeKeys(plan), []
    outcomes: dict[str, Outcome] = {}
    threads = plan.config.executor.threads or default_threads()
    with timings.span("check earlier results"), ThreadPoolExecutor(threads) as pool:
        candidates = []
        for profile in profiles:
            files = snapshot_of(profile)
            candidates.append(ProfileJob(profile, keys.of_profile(profile, files), files))
        states = pool.map(lambda job: store.current(job.profile.id, job.key, Summary), candidates)
        for job, state in zip(candidates, states, strict=True):
            if state and state.result:
                summary = replace(state.result, name=job.profile.name)
                reused = Outcome(summary, job.key, True, _timings(state.timings))
                outcomes[job.profile.id] = replace(reused, fed=state.fed)
            else:
                jobs.append(job)
    watcher.found(len(profiles), len(outcomes))
    jobs = _made_ready(jobs, inputs, timings)
    outcomes |= _process(plan, store, jobs, watcher.processed, watcher)
    return [outcomes[profile.id] for profile in profiles]


def _made_ready(jobs: list[ProfileJob], inputs: RunInputs, timings: Timings) -> list[ProfileJob]:
    if not any(job.profile.origin for job in jobs):
        return jobs
    with timings.span("copy input"):
        profiles = inputs.make_ready([job.profile for job in jobs])
    return [replace(job, profile=one) for job, one in zip(jobs, profiles, strict=True)]


def _process(
    plan: Plan,
    store: Store,
    jobs: Sequence[ProfileJob],
    on_done: Callable[[Outcome], None],
    watcher: Watcher,
) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}
    digests = {job.profile.id: digest(job.fed) for job in jobs}

    def commit(outcome: Outcome) -> None:
        summary, fed = outcome.summary, digests[outcome.summary.id]
        store.remove_manifest()
        records = _records(outcome.timings)
        files, killed = (outcome.staged, outcome.checksums), outcome.killed_its_process
        store.commit(summary.id, outcome.key, *files, summary, records, fed, killed)
        outcomes[summary.id] = replace(outcome, staged={}, checksums={}, fed=fed)
        on_done(outcome)

    failed = filter(None, (store.current(job.profile.id, None, Summary) for job in jobs))
    after_kill = store.follows_kill or any(state.killed_its_process for state in failed)
    execute(plan, store.scratch, jobs, commit, watcher.tell, watcher.warn, after_kill)
    return outcomes


def _feed_back(
    plan: Plan,
    store: Store,
    inputs: RunInputs,
    profiles: Sequence[Profile],
    outcomes: Sequence[Outcome],
    watcher: Watcher,
    timings: Timings,
) -> list[Outcome]:
    """Process again each profile for which the run has other rows than it was processed with."""
    summaries = [one.summary for one in outcomes]
    with timings.span("feed back"), _faults_explained():
        fed = feedback(plan, summaries, partial(_scan, store))
    keys, jobs = ResumeKeys(plan), []
    for profile, outcome in zip(profiles, outcomes, strict=True):
        own = fed.get(profile.id, {})
        if outcome.summary.status == "done" and digest(own) != outcome.fed:
            if not outcome.reused:
                timings.merge(outcome.timings)
            files = snapshot_of(profile)
            jobs.append(ProfileJob(profile, keys.of_profile(profile, files), files, own))
    jobs = _made_ready(jobs, inputs, timings)
    again = _process(plan, store, jobs, lambda outcome: None, watcher)
    return [again.get(one.summary.id, one) for one in outcomes]


def _scan(store: Store, summaries: Sequence[Summary], table: Table) -> pl.LazyFrame:
    done = [summary for summary in summaries if summary.status == "done"]
    paths = [store.root / table_path(table, one.id) for one in done]
    if table.public:
        return scan_files(paths)
    is_sided = any(one.side is not None for one in summaries)
    return scan_private(paths, identify(table.empty(), None, None, None, is_sided).schema)


def _run_key(plan: Plan, inputs: RunInputs, outcomes: Sequence[Outcome], problems: Problems) -> str:
    # A profile with no resume key failed or changed. Its id and problems stand in for the key.
    keys = [(one.key or (one.summary.id, one.summary.problems), one.fed) for one in outcomes]
    names = [one.summary.name for one in outcomes]
    given = [list(map(str, paths)) for paths in (inputs.paths, inputs.bare_folders)]
    return ResumeKeys(plan).of_run(keys, names, given, problems.listed())


def _is_settled(
    plan: Plan, store: Store, inputs: RunInputs, outcomes: Sequence[Outcome], problems: Problems
) -> bool:
    """Whether an earlier run ended with just these results, and so has fed back all there is."""
    return not plan.feedback_nodes or store.has_key(RUN, _run_key(plan, inputs, outcomes, problems))


def _run_wide_stages(
    plan: Plan,
    store: Store,
    inputs: RunInputs,
    outcomes: Sequence[Outcome],
    problems: Problems,
    timings: Timings,
    earlier: Timings,
    memory: PeakWatch,
) -> RunSummary:
    key = _run_key(plan, inputs, outcomes, problems)
    if (state := store.current(RUN, key, RunSummary)) and state.result:
        earlier.merge(_timings(state.timings))
        return state.result
    store.remove_manifest()
    store.forget(RUN)  # if a stage fails below, no outdated report may remain
    require_usable(plan.config, [one.summary for one in outcomes])
    summaries = [one.summary for one in outcomes if one.summary.status != "unselected"]
    files = Files(store.scratch)
    context = RunContext(
        summaries,
        plan.config.language,
        problems,
        files,
        inputs=inputs.paths,
        chosen=_chosen(plan.config),
        bare_folders=inputs.bare_folders,
    )
    spent = Timings()
    with _faults_explained():
        tables = run_stages(plan, partial(_scan, store), context, spent, memory)
    context.files.store_all({table: frame for table, frame in tables.items() if table.public})
    summary = RunSummary(problems.listed(), context.notices)
    settled = all(one.key or one.summary.error for one in outcomes)
    staged, checksums = context.files.staged, context.files.checksums
    store.commit(RUN, key if settled else None, staged, checksums, summary, _records(spent))
    timings.merge(spent)
    return summary


@contextmanager
def _faults_explained() -> Iterator[None]:
    """Turn a fault in a run-wide stage into an error that names its place."""
    try:
        yield
    except (Exception, pl.exceptions.PanicException) as failure:
        if isinstance(failure, NpuflowError) or debugging():
            raise
        raise NpuflowError(f"A run-wide stage {describe_fault(failure)}") from failure


def _records(timings: Timings) -> dict[str, list[int]]:
    return {label: list(timings.stats(label).records) for label in timings.labels()}


def _timings(records: dict[str, list[int]]) -> Timings:
    timings = Timings()
    for label, durations_ns in records.items():
        timings.add(label, *durations_ns)
    return timings


def _timings_report(timings: Timings, earlier: Timings) -> str:
    if not earlier.labels():
        return timings.report()
    return f"# This run\n{timings.report()}\n# Reused from earlier runs\n{earlier.report()}"


def _manifest(plan: Plan, finished: Finished, own: RunSummary) -> bytes:
    stages = [{name: one.model_dump(mode="json")} for name, one in plan.options().items()]
    config = plan.config.model_dump(exclude={"executor": {"window_rows"}})  # a private key
    manifest = {
        "format_version": FORMAT_VERSION,
        "npuflow_version": __version__,
        "exit_code": int(finished.exit_code),
        "config": {**config, "stages": stages},
        "profiles": [
            {**msgspec.to_builtins(one.summary), "reused": one.reused} for one in finished.outcomes
        ],
        "problems": own.problems,
    }
    return msgspec.json.format(msgspec.json.encode(manifest, enc_hook=printable)) + b"\n"
