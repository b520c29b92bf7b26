"""Grows a torch_npu text export of one step into one of many, by repeating that step."""

import csv
import json
import math
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.benchmarks.measure import report

Event = dict[str, Any]

_OUTPUT = "ASCEND_PROFILER_OUTPUT"
# Ids that tie events together, and so must differ from copy to copy.
_ID_ARGS = ("connection_id", "correlation_id", "Sequence number", "Python id", "Python parent id")
_ID_STRIDE = 10**7
_TIME_COLUMNS = re.compile(r"(Start Time|Timestamp|Allocation Time|Release Time)\(us\)$")
_COLLECTIVE = re.compile(r"(hcom_\w+?__\d+_)(\d+)")
# These hold totals, which a benchmark need not scale.
_TOTALS = ("api_statistic.csv", "op_statistic.csv")


@dataclass(frozen=True)
class _Step:
    number: int
    start_us: int
    period_us: int
    collectives: int
    copies: int

    def belongs(self, time: object, copy: int) -> bool:
        """Whether a copy has this event. Only the first and last have those outside the step."""
        offset_us = int(str(time).partition(".")[0]) - self.start_us
        if offset_us < 0:
            return copy == 0
        return offset_us < self.period_us or copy == self.copies - 1

    def later(self, time: object, copy: int) -> str:
        """Shift a time into this copy. It stays text, since a float would lose nanoseconds."""
        whole, point, rest = str(time).partition(".")
        return f"{int(whole) + copy * self.period_us}{point}{rest}"

    def renamed(self, name: str, copy: int) -> str:
        if name.startswith("ProfilerStep#"):
            return f"ProfilerStep#{self.number + copy}"
        return _COLLECTIVE.sub(lambda m: f"{m[1]}{int(m[2]) + copy * self.collectives}", name)


def repeat_step(source: Path, target: Path, trace_bytes: int) -> None:
    """Copy the `*_ascend_pt` folder `source` to `target`, with its step repeated until
    trace_view.json has at least `trace_bytes`."""
    trace = source / _OUTPUT / "trace_view.json"
    if not trace.is_file():
        raise SystemExit(f"{trace} is missing. Give one rank's folder of a torch_npu text export.")
    events = json.loads(trace.read_bytes())
    marks = [one for one in events if str(one.get("name")).startswith("ProfilerStep#")]
    if len(marks) != 1:
        raise SystemExit(f"{trace} has {len(marks)} steps. Give a profile of one step.")
    names = (str(one.get("name")) for one in events)
    facts = (
        int(marks[0]["name"].partition("#")[2]),
        int(str(marks[0]["ts"]).partition(".")[0]),
        math.ceil(marks[0]["dur"]) + 1,
        len(set(filter(_COLLECTIVE.match, names))),
    )
    middle_bytes = len(json.dumps(list(_copy_of(events, _Step(*facts, 3), 1))))
    step = _Step(*facts, max(math.ceil(trace_bytes / middle_bytes), 1))

    (target / _OUTPUT).mkdir(parents=True)
    for path in source.glob("profiler_*.json"):
        _copy_with_later_end(path, target / path.name, step)
    with (target / _OUTPUT / trace.name).open("w", encoding="utf-8") as file:
        for copy in range(step.copies):
            file.write(
                (", " if copy else "[") + json.dumps(list(_copy_of(events, step, copy)))[1:-1]
            )
        file.write("]")
    for path in sorted((source / _OUTPUT).iterdir()):
        if path.name in _TOTALS:
            shutil.copyfile(path, target / _OUTPUT / path.name)
        elif path.suffix == ".csv":
            _repeat_rows(path, target / _OUTPUT / path.name, step)
        elif path.name.startswith("communication"):
            _repeat_summary(path, target / _OUTPUT / path.name, step)
    megabytes = (target / _OUTPUT / trace.name).stat().st_size / 1e6
    report(target.name, f"{step.copies} steps, a trace of {megabytes:,.0f} MB")


def _copy_with_later_end(source: Path, target: Path, step: _Step) -> None:
    """Events past the end that a capture states would count as damage."""
    info = json.loads(source.read_bytes())
    end = info.get("end_info", {})
    for key in end.keys() & {"collectionTimeEnd", "MonotonicTimeEnd"}:
        end[key] = int(end[key]) + (step.copies - 1) * step.period_us * 1000
    target.write_text(json.dumps(info), encoding="utf-8")


def _copy_of(events: list[Event], step: _Step, copy: int) -> Iterator[Event]:
    for event in events:
        if "ts" not in event:
            yield from [event] * (copy == 0)
        elif step.belongs(event["ts"], copy):
            moved = event | {"ts": step.later(event["ts"], copy)}
            moved["name"] = step.renamed(event["name"], copy)
            if "id" in event:
                # The id of a launch's flow is its kernel's start in nanoseconds.
                stride = step.period_us * 1000 if event.get("cat") == "async_npu" else _ID_STRIDE
                moved["id"] = type(event["id"])(int(event["id"]) + copy * stride)
            if args := event.get("args"):
                ids = (key for key in _ID_ARGS if isinstance(args.get(key), int) and args[key] >= 0)
                moved["args"] = args | {key: args[key] + copy * _ID_STRIDE for key in ids}
            yield moved


def _repeat_rows(source: Path, target: Path, step: _Step) -> None:
    with source.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    times = [index for index, name in enumerate(header) if _TIME_COLUMNS.search(name)]
    steps = [index for index, name in enumerate(header) if name.lower() in ("step", "step id")]
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for copy in range(step.copies):
            for row in rows:
                known = [index for index in times if row[index][:1].isdigit()]
                if known and not step.belongs(row[known[0]], copy):
                    continue
                cells = [step.renamed(cell, copy) if cell[:5] == "hcom_" else cell for cell in row]
                for index in known:
                    cells[index] = step.later(row[index], copy)
                for index in steps:
                    cells[index] = str(step.number + copy)
                writer.writerow(cells)


def _repeat_summary(source: Path, target: Path, step: _Step) -> None:
    (summary,) = json.loads(source.read_bytes()).values()
    repeated = {}
    for copy in range(step.copies):
        own = json.loads(step.renamed(json.dumps(summary), copy))
        for entry in (entry for kind in own.values() for entry in kind.values()):
            times = entry.get("Communication Time Info", {})
            if "Start Timestamp(us)" in times:
                times["Start Timestamp(us)"] += copy * step.period_us
        repeated[f"step{step.number + copy}"] = own
    target.write_text(json.dumps(repeated), encoding="utf-8")
