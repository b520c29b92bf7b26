"""A whole run: find the profiles, process each, run the run-scope stages, write the manifest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from pipeline.config import Config
from pipeline.context import Notice, RunContext
from pipeline.discovery import discover, require_present
from pipeline.errors import ExitCode, ProfileError
from pipeline.executors import execute
from pipeline.files import RUN, Files, table_path
from pipeline.keys import run_key
from pipeline.planner import Plan
from pipeline.problems import Problem, Problems, printable
from pipeline.profile import Finder, Profile, Summary
from pipeline.profile_task import Outcome
from pipeline.run_stages import RunSummary, run_stages
from pipeline.store import Store
from pipeline.table import Table
from pipeline.timings import Timings
from pipeline.version import FORMAT_VERSION, __version__


class Watcher:
    """Is told how a run advances, from any thread. This one shows nothing."""

    def found(self, profiles: Sequence[Profile]) -> None:
        """The profiles to process are known."""

    def processed(self, outcome: Outcome) -> None:
        """One of them is done, reused or failed."""


@dataclass(frozen=True)
class Finished:
    output: Path
    outcomes: list[Outcome]
    problems: list[Problem]
    """Of every profile, and of the run."""
    notices: list[Notice]
    timings: Timings

    @property
    def exit_code(self) -> ExitCode:
        if any(notice.fails_gate for notice in self.notices):
            return ExitCode.GATE_FAILED
        damaged = any(problem.severity == "damage" for problem in self.problems)
        return ExitCode.DAMAGED if damaged else ExitCode.DONE


def run(config: Config, find: Finder, watcher: Watcher) -> Finished:
    plan, store = Plan(config), Store(config.output_folder())
    problems, timings = Problems(), Timings()
    with timings.span("find profiles"):
        profiles = discover(config, find, problems)
    for kind in {profile.kind for profile in profiles}:
        plan.for_kind(kind)  # any mistake shows before work starts
    with store.claim():
        watcher.found(profiles)
        (store.root / "manifest.json").unlink(missing_ok=True)
        store.keep_only({RUN, *(profile.id for profile in profiles)})
        outcomes = execute(plan, store, profiles, watcher.processed)
        for outcome in outcomes:
            timings.merge(outcome.timings)
        summaries = [outcome.summary for outcome in outcomes]
        require_usable(config, summaries)
        own = _finish(plan, store, outcomes, problems, timings)
        everyone = [problem for summary in summaries for problem in summary.problems]
        finished = Finished(store.root, outcomes, [*everyone, *own.problems], own.notices, timings)
        store.write("timings.txt", timings.report().encode())
        store.write("manifest.json", _manifest(plan, finished))
    return finished


def require_usable(config: Config, summaries: Sequence[Summary]) -> None:
    """Raise unless every side has a profile that was read, and all that was selected exists."""
    for side, _ in config.inputs():
        own = [summary for summary in summaries if summary.side == side]
        if own and all(summary.status == "failed" for summary in own):
            causes = "\n".join(str(summary.error) for summary in own[:5])
            raise ProfileError(
                f"No profile{f' of the {side} side' * bool(side)} could be read.\n{causes}"
            )
    select = config.select
    require_present(config, "ranks", select.ranks, (summary.rank for summary in summaries))
    for column, chosen in (("device", select.devices), ("step", select.steps)):
        present = (value for summary in summaries for value in summary.present.get(column, ()))
        require_present(config, f"{column}s", chosen, present)


def _finish(
    plan: Plan, store: Store, outcomes: Sequence[Outcome], problems: Problems, timings: Timings
) -> RunSummary:
    key = run_key(plan, [(one.key, one.summary.error) for one in outcomes], problems.listed())
    if earlier := store.result(RUN, key, RunSummary):
        return earlier
    summaries = [one.summary for one in outcomes if one.summary.status != "unselected"]

    def scan(table: Table) -> pl.LazyFrame:
        done = (summary.id for summary in summaries if summary.status == "done")
        return pl.scan_parquet([store.root / table_path(table, one) for one in done], glob=False)

    context = RunContext(summaries, plan.config.language, problems, Files(store.scratch))
    for table, frame in run_stages(plan, scan, context, timings).items():
        if table.public:
            context.files.store(table, frame)
    summary = RunSummary(problems.listed(), context.notices)
    store.commit(RUN, key, context.files, summary)
    return summary


def _manifest(plan: Plan, finished: Finished) -> bytes:
    stages = [{name: one.model_dump(mode="json")} for name, one in plan.options().items()]
    manifest = {
        "format_version": FORMAT_VERSION,
        "npuflow_version": __version__,
        "exit_code": int(finished.exit_code),
        "config": {**plan.config.model_dump(), "stages": stages},
        "profiles": [
            {**msgspec.to_builtins(one.summary), "reused": one.reused} for one in finished.outcomes
        ],
    }
    return msgspec.json.format(msgspec.json.encode(manifest, enc_hook=printable)) + b"\n"
