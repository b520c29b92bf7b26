"""What a run shows: progress while it works, and a summary at its end."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from npuflow._cli.streams import plain

if TYPE_CHECKING:
    from pipeline.context import Notice
    from pipeline.execute.runner import Finished, Watcher

MAX_PROBLEM_LINES = 12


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


def show_summary(finished: "Finished") -> None:
    for notice in finished.notices:
        if notice.opens:
            show_notice(notice)
            print()
    print("\n".join(map(plain, [*_count_lines(finished), *_problem_lines(finished)])))
    for notice in finished.notices:
        if not notice.opens:
            print()
            show_notice(notice)
    output = plain(str(finished.output))
    if finished.shard is None:
        print(f"\nResults are in {output}")
        if (report := finished.output / "report.html").is_file():
            print(f"Open {plain(str(report))}")
    else:
        print(f"\nShard {finished.shard} is in {output}. After the last, run without --shard.")


def _count_lines(finished: "Finished") -> Iterator[str]:
    outcomes = [one for one in finished.outcomes if one.summary.status != "unselected"]
    kinds = Counter(one.summary.kind for one in outcomes)
    states = {
        "already done": sum(one.reused for one in outcomes),
        "failed": sum(one.summary.status == "failed" for one in outcomes),
    }
    parts = ", ".join(f"{count:,} {name}" for name, count in (kinds | Counter(states)).items())
    yield f"Profiles: {len(outcomes):,}" + (f" ({parts})" if parts else "")
    rows = sum((Counter(one.summary.rows) for one in outcomes), Counter[str]())
    main = [name for name in ("kernels", "collectives", "tasks", "api", "ops") if rows[name]]
    if main:
        yield "Rows: " + ", ".join(f"{rows[name]:,} {name}" for name in main)
    counts = sum((Counter(one.summary.counts) for one in outcomes), Counter[str]())
    if counts["device_tasks"]:
        yield (
            f"Coverage: of {counts['device_tasks']:,} device tasks, {counts['with_host_task']:,} "
            f"found their host task, {counts['with_op']:,} their op, "
            f"{counts['with_shapes']:,} shapes and {counts['with_counters']:,} counters"
        )


def _problem_lines(finished: "Finished") -> Iterator[str]:
    damage = [one for one in finished.problems if one.severity == "damage"]
    if damage:
        yield "Damage (the rest was read):"
    for one in damage[:MAX_PROBLEM_LINES]:
        place = "" if one.detail.startswith(one.path) else f"{one.path}: "
        yield f"  {one.kind} x {one.count:,}: {place}{one.detail}"
    if len(damage) > MAX_PROBLEM_LINES:
        yield f"  and {len(damage) - MAX_PROBLEM_LINES:,} more in the table `problems`"
    notes = Counter[str]()
    for one in finished.problems:
        notes[one.kind] += one.count * (one.severity == "note")
    if notes := +notes:
        listed = ", ".join(f"{kind} x {count:,}" for kind, count in sorted(notes.items()))
        yield f"Notes (see the table `problems`): {listed}"
