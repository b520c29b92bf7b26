"""Writes the records of torch_npu's `FRAMEWORK` folder."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stages.algorithms.arrays import Array, Ints, run_starts
from stages.formats import framework_records
from stages.formats.framework_records import OP_MARK, OP_RANGE, TRACER_NAME, Tagged
from stages.simulate.expected_tables import shapes_text
from stages.simulate.healthy_step import Scope, Slot
from stages.simulate.job_events import STEP_MARKER_GAP_NS, JobEvents, LaunchTimes, Rows, has_task
from stages.simulate.memory_writer import allocator_ranges, memory_records
from stages.simulate.ops import Kind, Op
from stages.simulate.record_encoding import (
    AUTOGRAD_THREAD,
    LAUNCH_THREAD,
    MAIN_THREAD,
    host_ticks,
    merge_order,
    merged,
    name_hash,
    process_id,
    records,
    threads,
)

# A range lies this far outside the one inside it, which the time between two ops leaves room for.
_MARGIN_NS = 200
_OP_DEPTH, _SCOPE_DEPTH = 2, 2
_BLOCK_RECORDS = 1 << 16


class _Texts:
    """The text fields that follow the fixed part of a record, each distinct set numbered."""

    def __init__(self, kind: Tagged) -> None:
        self.kind = kind
        self.numbers: dict[bytes, int] = {}

    def number(self, **fields: str | None) -> int:
        texts = [(self.kind.fields[name], text.encode()) for name, text in fields.items() if text]
        tail = b"".join(struct.pack("<HI", tag, len(text)) + text for tag, text in texts)
        return self.numbers.setdefault(tail, len(self.numbers))

    def after(self, fixed: Rows, numbers: Ints) -> Iterator[Array]:
        """Append the texts with these `numbers` to the `fixed` parts, and yield blocks of bytes."""
        sizes = fixed.itemsize + np.array([len(tail) for tail in self.numbers])
        tails = np.array(list(self.numbers)).view("u1").reshape(len(sizes), -1)
        fixed["tag"], fixed["length"] = (
            self.kind.tag,
            sizes[numbers] - framework_records.HEADER.itemsize,
        )
        heads = fixed.view("u1").reshape(len(fixed), -1)
        used = np.arange(fixed.itemsize + tails.shape[1]) < sizes[:, None]
        for first in range(0, len(fixed), _BLOCK_RECORDS):
            block = slice(first, first + _BLOCK_RECORDS)
            yield np.hstack([heads[block], tails[numbers[block]]])[used[numbers[block]]]


def _module_name(scope: Scope) -> str:
    """A module's name as the tracer writes it, with a hash standing in for its address."""
    address = name_hash(f"{scope.name}.{scope.module}") >> 16
    return f"{scope.name}{framework_records.MODULE_SEPARATOR}{address}"


class _Scopes:
    """The scopes of one pipeline stage.

    `at` has the scope numbers, indexed by depth and slot. `thread` and `has_gradient` have one
    entry per slot, and the other arrays one per scope.
    """

    def __init__(self, slots: Sequence[Slot], texts: _Texts) -> None:
        scopes = list(dict.fromkeys(scope for slot in slots for scope in slot.scopes))
        numbers = {scope: number for number, scope in enumerate(scopes)}
        self.at = np.full((_SCOPE_DEPTH, len(slots)), -1)
        for place, slot in enumerate(slots):
            self.at[: len(slot.scopes), place] = [numbers[scope] for scope in slot.scopes]
        self.is_module = np.array([scope.module is not None for scope in scopes])
        self.forward = np.array([scope.forward for scope in scopes])
        self.text = np.array([texts.number(name=scope.name) for scope in scopes])
        self.key = np.array([name_hash(_module_name(scope)) for scope in scopes], "u8")
        self.modules = sorted({_module_name(one) for one in scopes if one.module is not None})
        self.thread = np.array([AUTOGRAD_THREAD if s.is_backward else MAIN_THREAD for s in slots])
        self.has_gradient = np.array([slot.kept_until is not None for slot in slots])

    def spans(self, events: Rows) -> Iterator[tuple[Ints, Rows, Ints, Ints]]:
        """For each depth, yield the scopes entered, and the first event, start and end of each."""
        for depth, numbers in enumerate(self.at[:, events["slot"]]):
            first = np.flatnonzero(run_starts(numbers))
            last = np.append(first[1:], len(events)) - 1
            first, last = first[numbers[first] >= 0], last[numbers[first] >= 0]
            margin = _MARGIN_NS * (_OP_DEPTH + _SCOPE_DEPTH - depth)
            start, end = events["call"][first] - margin, events["returned"][last] + margin
            yield numbers[first], events.take(first), start, end

    def sequence(self, events: Rows, slots: Ints) -> Ints:
        """Autograd's number for a slot of the forward pass, and -1 for none."""
        number = (events["step"].astype(np.int64) * 16 + events["replica"]) * len(self.thread)
        return np.where(slots >= 0, number + slots, -1)


class FrameworkRecords:
    """Encodes any rank's events. The texts of ops and scopes are prepared once for all ranks."""

    def __init__(self, job_events: JobEvents) -> None:
        self.job_events, program = job_events, job_events.program
        self.ranges, self.marks = _Texts(OP_RANGE), _Texts(OP_MARK)
        self.op_texts = program.column(self._op_texts)
        self.job_texts = program.column(lambda op: self.marks.number(name=op.api))
        steps = range(1, program.job.steps + 1)
        self.step_texts = np.array([self.ranges.number(name=f"ProfilerStep#{n}") for n in steps])
        self.scopes = [_Scopes(stage.slots, self.ranges) for stage in program.stages]

    def _op_texts(self, op: Op) -> list[int]:
        """The text number of each framework op around `op`, outermost first, padded with -1."""
        shapes, dtypes = shapes_text(op.inputs), ";".join(["c10::BFloat16"] * len(op.inputs))
        texts = [self.ranges.number(name=n, dtypes=dtypes, shapes=shapes) for n in op.framework]
        return texts + [-1] * (_OP_DEPTH - len(texts))

    def files(self, rank: int) -> Iterator[tuple[str, Iterator[Array] | list[Array]]]:
        """Each file's name and its bytes, in blocks."""
        events, stage = self.job_events.of_rank(rank), rank // self.job_events.job.ranks_per_stage
        scopes = self.scopes[stage]
        callers = threads(events, scopes.thread[events["slot"]])
        yield framework_records.OP_RANGE_FILE, self._ranges(rank, events, callers, scopes)
        yield framework_records.OP_MARK_FILE, self._marks(rank, events, callers)
        yield (
            framework_records.MEMORY_FILE,
            [memory_records(self.job_events.program, stage, events, callers)],
        )
        yield framework_records.TRACER_EVENT_FILE, [self._module_calls(rank, events, scopes)]
        names, keys = _Texts(TRACER_NAME), [name_hash(name) for name in scopes.modules]
        numbers = np.array([names.number(name=name) for name in scopes.modules])
        fixed = records(TRACER_NAME.fixed, len(keys), key=np.array(keys, "u8"))
        yield framework_records.TRACER_NAME_FILE, names.after(fixed, numbers)
        collections = events[events["kind"] == Kind.GC]
        if len(collections):
            start, end = host_ticks(collections["call"]), host_ticks(collections["returned"])
            thread = process_id(rank)
            rows = records(
                framework_records.GC_RECORD, len(start), thread=thread, start=start, end=end
            )
            yield framework_records.GC_FILE, [rows]

    def _ranges(self, rank: int, events: Rows, callers: Ints, scopes: _Scopes) -> Iterator[Array]:
        parts: list[Rows] = []
        texts: list[Ints] = []

        def add(text: Ints, start: Ints, end: Ints, thread: Any, **fields: Any) -> None:
            times = {"start": host_ticks(start), "end": host_ticks(end)}
            ids = {"pid": process_id(rank), "thread": thread, "end_thread": thread}
            parts.append(records(OP_RANGE.fixed, len(text), **times, **ids, **fields))
            texts.append(text)

        bounds = self.job_events.bounds[rank]
        ends = bounds[1:] - STEP_MARKER_GAP_NS
        add(self.step_texts, bounds[:-1], ends, process_id(rank), sequence=-1)
        for depth, text in enumerate(self.op_texts[events["op"]].T):
            rows, margin = events.compress(text >= 0), _MARGIN_NS * (_OP_DEPTH - depth)
            slots = rows["slot"]
            add(
                text[text >= 0],
                rows["call"] - margin,
                rows["returned"] + margin,
                threads(rows, scopes.thread[slots]),
                sequence=scopes.sequence(rows, np.where(scopes.has_gradient[slots], slots, -1)),
            )
        for numbers, rows, start, end in scopes.spans(events):
            kept = ~scopes.is_module[numbers]
            numbers, rows = numbers[kept], rows.compress(kept)
            add(
                scopes.text[numbers],
                start[kept],
                end[kept],
                threads(rows, scopes.thread[rows["slot"]]),
                sequence=scopes.sequence(rows, scopes.forward[numbers]),
                forward_thread=scopes.forward[numbers] >= 0,
            )
        for name, start, end, thread in allocator_ranges(self.job_events.program, events, callers):
            add(np.full(len(start), self.ranges.number(name=name)), start, end, thread, sequence=-1)
        # A range is written when it ends.
        return _in_order(self.ranges, parts, texts, "end")

    def _marks(self, rank: int, events: Rows, callers: Ints) -> Iterator[Array]:
        queued = has_task(events)
        tasks, callers = events.compress(queued), callers[queued]
        ids = np.argsort(np.argsort(tasks["call"], kind="stable")) + 1
        launchers, moments = threads(tasks, LAUNCH_THREAD), LaunchTimes(tasks)
        parts = [
            records(
                OP_MARK.fixed,
                len(tasks),
                time=host_ticks(time_ns),
                kind=kind,
                correlation=0 if kind == framework_records.ENQUEUE_START else ids,
                thread=callers if kind <= framework_records.ENQUEUE_END else launchers,
                pid=process_id(rank),
            )
            for kind, time_ns in enumerate((*moments.enqueue(), *moments.dequeue()))
        ]
        return _in_order(self.marks, parts, [self.job_texts[tasks["op"]]] * len(parts), "time")

    def _module_calls(self, rank: int, events: Rows, scopes: _Scopes) -> Rows:
        parts = []
        for numbers, rows, start, end in scopes.spans(events):
            kept = scopes.is_module[numbers]
            for kind, time_ns in (
                (framework_records.PYTHON_CALL, start),
                (framework_records.PYTHON_RETURN, end),
            ):
                calls = records(
                    framework_records.TRACER_EVENT, kept.sum(), pid=process_id(rank), kind=kind
                )
                calls["time"], calls["key"] = host_ticks(time_ns[kept]), scopes.key[numbers[kept]]
                calls["thread"] = threads(rows.compress(kept), MAIN_THREAD)
                parts.append(calls)
        return merged(parts, "time")


def _in_order(texts: _Texts, parts: list[Rows], numbers: list[Ints], field: str) -> Iterator[Array]:
    return texts.after(merged(parts, field), np.concatenate(numbers)[merge_order(parts, field)])
