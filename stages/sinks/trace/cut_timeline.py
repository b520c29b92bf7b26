"""What `npuflow timeline` does: choose ranks and steps of a finished run, and write their trace."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from pipeline.errors import ConfigError, OutputError
from pipeline.files import PRIVATE
from pipeline.problems import Problems
from pipeline.profile import Summary
from pipeline.storage.store import OUR_NAMES
from stages.advise.cluster_verdicts import RULE as CLUSTER_RULE
from stages.model.messages.number_text import ranges_text, shortened
from stages.model.profile_kinds import MSPROF_OP
from stages.model.tables.advice import ADVICE
from stages.model.tables.device import KERNELS
from stages.sinks.trace import moments
from stages.sinks.trace.findings_lane import FindingsLane, numbered_findings
from stages.sinks.trace.moments import Moment, Moments
from stages.sinks.trace.run_tables import Row, RunTables
from stages.sinks.trace.stored_run import open_run
from stages.sinks.trace.write_timeline import (
    ALWAYS_READ,
    LANE_TABLES,
    MANY_EVENTS,
    Timeline,
    in_rank_order,
    steps_of,
)

_LANES = [lane for lane in LANE_TABLES if lane != "transfers"]
_DRAWN = [*ALWAYS_READ, *(table for lane in _LANES for table in LANE_TABLES[lane])]
_INSTANCES = 3
"""How many instances of a finding of the cluster are looked up for the lane of findings."""

Numbers = Sequence[int] | None


def cut_timeline(
    output: Path, target: Path, number: int | None, ranks: Numbers, steps: Numbers
) -> list[str]:
    """Write the trace to `target`, and return the lines that say what it has."""
    run = open_run(output, [*_DRAWN, *moments.TABLES])
    if KERNELS not in run.tables:
        raise ConfigError(
            f"{output}: has no table `kernels` to draw. Give the folder of `npuflow analyze` or "
            "`npuflow export`, or of a config whose `parquet` stage writes that table."
        )
    _require_free(target, output, run)
    try:
        return _cut(run, output, target, number, ranks, steps)
    except (pl.exceptions.PolarsError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise OutputError(
            f"{output}: a table cannot be read: {cause}. Run npuflow again to rewrite it."
        ) from error


def _cut(
    run: RunTables, output: Path, target: Path, number: int | None, ranks: Numbers, steps: Numbers
) -> list[str]:
    lines: list[str] = []
    located: list[tuple[Row, Moment]] = []
    profiles, job = in_rank_order(run.profiles.values()), None
    _require_present(output, "rank", ranks, [one.rank for one in profiles])
    if number is not None:
        finding = _finding(run, output, number)
        found = Moments(run).of(finding, _INSTANCES)
        lines.append(f"Finding {number}: {finding['title']}")
        if finding["rule"] == CLUSTER_RULE:
            located = [(finding, one) for one in found]
        if found:
            shown, own_steps = (
                [one.profile for one in found[0].devices],
                [one.step for one in found[:1] if one.step is not None],
            )
        else:
            shown, own_steps = [finding["profile"]], (finding["steps"] or [])[:1]
            lines.append("It has no instance with a time, so its lane does not show it.")
        if ranks is None:
            profiles = [run.profiles[one] for one in dict.fromkeys(shown)]
        steps, job = steps or own_steps or None, finding["job"]
    if ranks is not None:
        profiles = [one for one in profiles if one.rank in ranks]
        # The jobs of a run have the same ranks, and a finding is of one job.
        profiles = [one for one in profiles if run.job_of(one.id) == job] or profiles
    if steps:
        _require_present(f"{output}, {_who(profiles)}", "step", steps, steps_of(run, profiles))

    problems = Problems()
    timeline = Timeline(run, profiles, steps, _LANES, "offsets", FindingsLane(run, located))
    events = _write(timeline, target, problems)
    lines.append(f"Wrote {target}: {events:,} events of {_described(profiles, steps)}.")
    with_path = run.steps_with_path(run.job_of(profiles[0].id)) if steps else []
    if with_path and set(with_path).isdisjoint(steps or ()):
        lines.append(f"For the critical path, choose --steps {','.join(map(str, with_path))}.")
    lines += _caveats(run, profiles, problems, events)
    return [*lines, "Open it in https://ui.perfetto.dev"]


def _write(timeline: Timeline, target: Path, problems: Problems) -> int:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            return timeline.write(file, problems)
    except OSError as error:
        if error.strerror is None:  # polars raises such errors, for a table that it cannot read
            raise
        raise OutputError(
            f"{target}: cannot be written: {error.strerror}. Choose another file."
        ) from error


def _finding(run: RunTables, output: Path, number: int) -> Row:
    if ADVICE not in run.tables:
        raise ConfigError(
            f"{output}: has no findings, since its run had no `advisor`. Run `npuflow analyze`, "
            "or choose with --ranks and --steps."
        )
    findings = {one["fix_order"]: one for one in numbered_findings(run)}
    _require_present(output, "finding", [number], list(findings))
    return findings[number]


def _require_present(
    place: object, noun: str, chosen: Numbers, present: Sequence[int | None]
) -> None:
    known = {one for one in present if one is not None}
    if unknown := sorted(set(chosen or ()) - known):
        raise ConfigError(
            f"{place}: has no {noun} {ranges_text(unknown)}. "
            f"Present: {ranges_text(sorted(known)) or 'none'}."
        )


def _require_free(target: Path, output: Path, run: RunTables) -> None:
    """Refuse to write over the run's results, or into a profile."""
    taken = [output / name for name in (*OUR_NAMES, PRIVATE)]
    taken += [Path(one.path) for one in run.profiles.values()]
    real = target.resolve()
    for path in taken:
        if real.is_relative_to(path.resolve()):
            raise ConfigError(
                f"{target}: would change {path}, which is the run's input or its result. "
                "Choose another file."
            )


def _who(profiles: Sequence[Summary]) -> str:
    ranks = sorted({one.rank for one in profiles if one.rank is not None})
    if len(ranks) < len(profiles):
        return shortened(", ".join(one.name for one in profiles))
    return f"rank{'s' * (len(ranks) > 1)} {ranges_text(ranks)}"


def _described(profiles: Sequence[Summary], steps: Numbers) -> str:
    who = _who(profiles)
    if not steps:
        return f"{who}, all that the run holds"
    return f"{who}, step{'s' * (len(steps) > 1)} {ranges_text(sorted(steps))}"


def _caveats(
    run: RunTables, profiles: Sequence[Summary], problems: Problems, events: int
) -> Iterator[str]:
    if lacking := sorted({table.name for table in _DRAWN if table not in run.tables}):
        yield (
            f"Drawn without the tables that the folder lacks: {', '.join(lacking)}. "
            "`npuflow analyze` of this release writes them."
        )
    if bare := [one for one in profiles if not one.rows.get(KERNELS.name)]:
        yield f"No kernels were recorded for {_who(bare)}."
    if untimed := [one for one in profiles if one.kind == MSPROF_OP]:
        yield f"`msprof op` records no start times, so nothing is drawn for {_who(untimed)}."
    unaligned = [one for one in profiles if run.ahead_ns(one.id) is None]
    if unaligned and len(profiles) > 1:
        yield f"Not aligned, since no clock offset is known: {_who(unaligned)}."
    for problem, what in (
        ("undrawn_rows", "Rows left out, since they have no start or no duration"),
        ("undrawn_arrows", "Arrows left out, since they would lead back in time"),
    ):
        if count := sum(one.count for one in problems.listed() if one.kind == problem):
            yield f"{what}: {count:,}"
    if events > MANY_EVENTS:
        yield "If a browser cannot open it, choose fewer --ranks or --steps."
