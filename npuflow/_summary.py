"""The closing summary of a run: the figures and words that the terminal and a notebook show."""

from collections import Counter
from collections.abc import Iterator, Mapping

from pipeline.context import Notice
from pipeline.execute.runner import Finished
from pipeline.execute.shell_quoting import command_line
from pipeline.files import RUN
from pipeline.storage.stored_tables import scan_files
from stages.model.messages import messages, say
from stages.model.messages.problem_details import problem_detail, problem_title
from stages.model.profile_kinds import MSPROF_OP
from stages.model.selection_text import selection_sentences

MAX_PROBLEM_LINES = 12
_MAIN_TABLES = ("kernels", "collectives", "tasks", "api", "ops")
_COVERAGE = ("device_tasks", "with_host_task", "with_op", "with_shapes", "with_counters")

Block = Notice | list[str]
"""A stage's notice, or lines with no title."""


def closing_summary(finished: Finished, language: str) -> list[Block]:
    return [
        *(notice for notice in finished.notices if notice.opens),
        [*_count_lines(finished, language), *_problem_lines(finished, language)],
        *(notice for notice in finished.notices if not notice.opens),
        list(_output_lines(finished, language)),
    ]


def _output_lines(finished: Finished, language: str) -> Iterator[str]:
    if finished.shard is not None:
        yield say("terminal.shard", language, shard=finished.shard, path=finished.output)
        return
    yield say("terminal.results", language, path=finished.output)
    if (report := finished.output / "report.html").is_file():
        yield say("terminal.open", language, path=report)
    if command := _timeline_command(finished):
        yield say("clips.terminal", language, command=command)


def _counted(counts: Mapping[str, int], language: str) -> str:
    known = messages("terminal", language)
    return known["separator"].join(
        say("terminal.counted", language, count=count, name=known.get(f"name.{name}", name))
        for name, count in counts.items()
        if count
    )


def _timeline_command(finished: Finished) -> str | None:
    """After an analysis that kept its kernels: the command for the first finding, or one rank."""
    tables = finished.output / "tables"
    advice = tables / "advice" / f"{RUN}.parquet"
    profiles = (one.summary for one in finished.outcomes)
    timed = [one for one in profiles if one.rows.get("kernels") and one.kind != MSPROF_OP]
    if not (timed and advice.is_file() and (tables / "kernels").is_dir()):
        return None
    if scan_files([advice]).head(1).collect().height:
        choice = ["--finding", "1"]
    else:
        choice = [] if timed[0].rank is None else ["--ranks", str(timed[0].rank)]
    return command_line(["npuflow", "timeline", finished.output, "-o", "timeline.json", *choice])


def _count_lines(finished: Finished, language: str) -> Iterator[str]:
    outcomes = [one for one in finished.outcomes if one.summary.status != "unselected"]
    kinds = Counter(one.summary.kind for one in outcomes)
    states = {
        "reused": sum(one.reused for one in outcomes),
        "failed": sum(one.summary.status == "failed" for one in outcomes),
    }
    parts = _counted({**kinds, **states}, language)
    key = "terminal.profiles" if outcomes else "terminal.no_profiles"
    yield say(key, language, count=len(outcomes), parts=parts)
    if sentences := selection_sentences(finished.chosen, language):
        yield " ".join(sentences)
    rows = sum((Counter(one.summary.rows) for one in outcomes), Counter[str]())
    if parts := _counted({name: rows[name] for name in _MAIN_TABLES}, language):
        yield say("terminal.rows", language, parts=parts)
    counts = sum((Counter(one.summary.counts) for one in outcomes), Counter[str]())
    if counts["device_tasks"]:
        yield say("terminal.coverage", language, **{name: counts[name] for name in _COVERAGE})


def _problem_lines(finished: Finished, language: str) -> Iterator[str]:
    def named(kind: str) -> str:
        """A kind is made of English words, so in English it needs no title."""
        return kind if language == "en" else f"{problem_title(kind, language)} ({kind})"

    damage = [one for one in finished.problems if one.severity == "damage"]
    if damage:
        yield say("terminal.damage", language)
    for one in damage[:MAX_PROBLEM_LINES]:
        detail = problem_detail(one.kind, one.severity, one.detail, language)
        place = "" if detail.startswith(one.path) else f"{one.path}: "
        yield f"  {named(one.kind)} x {one.count:,}: {place}{detail}"
    if len(damage) > MAX_PROBLEM_LINES:
        yield "  " + say("terminal.more_damage", language, count=len(damage) - MAX_PROBLEM_LINES)
    notes = Counter[str]()
    for one in finished.problems:
        notes[one.kind] += one.count * (one.severity == "note")
    if notes := +notes:
        listed = (f"{named(kind)} x {count:,}" for kind, count in sorted(notes.items()))
        yield say(
            "terminal.notes", language, parts=say("terminal.separator", language).join(listed)
        )
