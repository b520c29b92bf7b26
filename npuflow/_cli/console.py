"""What a run shows: progress while it works, and a summary at its end."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from npuflow._cli.streams import plain
from stages.model.messages import messages, say
from stages.model.messages.problem_details import problem_detail, problem_title

if TYPE_CHECKING:
    from pipeline.context import Notice
    from pipeline.execute.runner import Finished, Watcher

MAX_PROBLEM_LINES = 12
_MAIN_TABLES = ("kernels", "collectives", "tasks", "api", "ops")
_COVERAGE = ("device_tasks", "with_host_task", "with_op", "with_shapes", "with_counters")


@contextmanager
def watching() -> Iterator["Watcher"]:
    """A progress bar on a terminal, and timestamped lines in a log."""
    from npuflow._cli.progress import ProgressBar, ProgressLog

    if sys.stderr.isatty():
        with ProgressBar() as bar:
            yield bar
    else:
        yield ProgressLog()


def show_notice(notice: "Notice") -> None:
    print(plain(notice.title))
    if notice.rows:
        show_table(notice.columns, notice.rows)
    for line in notice.lines:
        print(f"  {plain(line)}")


def show_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 2))
    for column in columns:
        table.add_column(Text(plain(column)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 160)
    with console.capture() as drawn:
        console.print(table)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def show_summary(finished: "Finished", language: str = "en") -> None:
    for notice in finished.notices:
        if notice.opens:
            show_notice(notice)
            print()
    lines = [*_count_lines(finished, language), *_problem_lines(finished, language)]
    print("\n".join(map(plain, lines)))
    for notice in finished.notices:
        if not notice.opens:
            print()
            show_notice(notice)
    print()
    if finished.shard is None:
        print(plain(say("terminal.results", language, path=finished.output)))
        if (report := finished.output / "report.html").is_file():
            print(plain(say("terminal.open", language, path=report)))
        if command := _timeline_command(finished):
            print(plain(say("clips.terminal", language, command=command)))
    else:
        print(plain(say("terminal.shard", language, shard=finished.shard, path=finished.output)))


def _counted(counts: Mapping[str, int], language: str) -> str:
    known = messages("terminal", language)
    return known["separator"].join(
        say("terminal.counted", language, count=count, name=known.get(f"name.{name}", name))
        for name, count in counts.items()
        if count
    )


def _timeline_command(finished: "Finished") -> str | None:
    """After an analysis that kept its kernels: the command for the first finding, or one rank."""
    from pipeline.execute.shell_quoting import command_line
    from pipeline.files import RUN
    from pipeline.storage.stored_tables import scan_files

    tables = finished.output / "tables"
    advice = tables / "advice" / f"{RUN}.parquet"
    timed = [one.summary for one in finished.outcomes if one.summary.rows.get("kernels")]
    if not (timed and advice.is_file() and (tables / "kernels").is_dir()):
        return None
    if scan_files([advice]).head(1).collect().height:
        choice = ["--finding", "1"]
    else:
        choice = [] if timed[0].rank is None else ["--ranks", str(timed[0].rank)]
    return command_line(["npuflow", "timeline", finished.output, "-o", "timeline.json", *choice])


def _count_lines(finished: "Finished", language: str) -> Iterator[str]:
    outcomes = [one for one in finished.outcomes if one.summary.status != "unselected"]
    kinds = Counter(one.summary.kind for one in outcomes)
    states = {
        "reused": sum(one.reused for one in outcomes),
        "failed": sum(one.summary.status == "failed" for one in outcomes),
    }
    parts = _counted({**kinds, **states}, language)
    key = "terminal.profiles" if outcomes else "terminal.no_profiles"
    yield say(key, language, count=len(outcomes), parts=parts)
    rows = sum((Counter(one.summary.rows) for one in outcomes), Counter[str]())
    if parts := _counted({name: rows[name] for name in _MAIN_TABLES}, language):
        yield say("terminal.rows", language, parts=parts)
    counts = sum((Counter(one.summary.counts) for one in outcomes), Counter[str]())
    if counts["device_tasks"]:
        yield say("terminal.coverage", language, **{name: counts[name] for name in _COVERAGE})


def _problem_lines(finished: "Finished", language: str) -> Iterator[str]:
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
