"""Reads back from an output folder what its run ended with. It writes nothing."""

from pathlib import Path

from pipeline.chosen import Chosen
from pipeline.execute.profile_task import Outcome
from pipeline.execute.run_stages import RunSummary
from pipeline.execute.runner import Finished
from pipeline.files import RUN
from pipeline.storage.manifest import Manifest
from pipeline.storage.store import Store
from pipeline.timings import Timings


def stored_ending(output: Path, manifest: Manifest) -> tuple[Finished, bool]:
    """How the run ended, without timings, and whether the notices of its stages were found."""
    own = Store(output).recorded(RUN, RunSummary).result
    pairs = zip(manifest.profiles, manifest.reused, strict=True)
    outcomes = [Outcome(summary, None, reused) for summary, reused in pairs]
    problems = [problem for summary in manifest.profiles for problem in summary.problems]
    notices = own.notices if own else []
    chosen = Chosen(manifest.config.select.steps, manifest.config.select.time_ns)
    finished = Finished(
        output, outcomes, [*problems, *manifest.problems], notices, Timings(), chosen=chosen
    )
    return finished, own is not None


def stored_timings(output: Path, manifest: Manifest) -> Timings:
    """The time that the stages took for the stored results, in whichever run they were made."""
    store, timings = Store(output), Timings()
    for owner in [*(summary.id for summary in manifest.profiles), RUN]:
        for label, durations_ns in store.recorded(owner, object).timings.items():
            timings.add(label, *durations_ns)
    return timings
