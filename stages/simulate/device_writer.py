"""Writes the records of a dump's `device_<d>/data` folder."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stages.algorithms.arrays import Array, Ints, places, run_starts
from stages.formats import cann_records
from stages.formats.cann_records import Layout
from stages.model import cann_enums
from stages.simulate.job_events import Rows, firsts_after_flips, has_task
from stages.simulate.ops import CUBE_CORES, VECTOR_CORES, Kind, Op, Pipes
from stages.simulate.program import Program
from stages.simulate.record_encoding import device_ticks, merged, number_of, records, repeated
from stages.simulate.subtasks import subtasks_of

CUBE_EVENTS = "0x416,0x417,0x9,0x302,0xc,0x303,0x54,0x55"
VECTOR_EVENTS = "0x8,0xa,0x9,0xb,0xc,0xd,0x54,0x55"
_ICACHE_REQUESTS, _ICACHE_MISSES = 0.02, 0.0002
BUSY_SHARE = 0.98
"""Of a kernel's duration, what its cores run. The rest is scheduling."""

_TASK_START, _SUBTASK_START, _TASK_PMU, _BLOCK_PMU = 0, 34, 40, 41
_FFTS_CUBE, _FFTS_VECTOR, _FFTS_PLUS = 0 << 13, 1 << 13, 4 << 13
_FLIP_TAG = 14
_MIX = number_of(cann_enums.SUBTASK_TYPES, "MIX_AIC")
_SQE_TYPES: dict[str | Kind, str] = {
    "AI_CPU": "AI_CPU",
    Kind.COPY: "SDMA_SQE",
    Kind.WAIT: "EVENT_WAIT_SQE",
}
_SUBTASK_TYPES = {
    "Notify_Wait": "Notify Wait",
    "Notify_Record": "Notify Record",
    "RDMASend": "Write Value",
}


def _ratios(op: Op, on_cube: bool) -> list[float]:
    """Each PMU counter as a share of the cycles, in the order of the core's `*_EVENTS`."""
    pipes, icache = op.pipes or Pipes(), [_ICACHE_REQUESTS, _ICACHE_MISSES]
    if on_cube:
        return [pipes.mac, 0, pipes.scalar, pipes.mte1, pipes.mte2, pipes.fixpipe, *icache]
    return [pipes.vec, 0, pipes.scalar, 0, pipes.mte2, pipes.mte3, *icache]


def _cycles_per_ns(op: Op, blocks: int, cores: int) -> float:
    """Cycles per ns of a kernel, summed over its blocks. Each core runs one block at a time."""
    return BUSY_SHARE * op.mhz / 1000 * blocks / max(-(-blocks // cores), 1)


def _in_log_order(parts: list[Rows], field: str) -> Rows:
    """Merge records by the time in `field`, and add the rolling count that shows lost records."""
    rows = merged(parts, field)
    rows["head"] |= (np.arange(len(rows)) % 16 << 6).astype("u2")
    return rows


class DeviceRecords:
    """Encodes any device's events. The arrays have one entry per op of the program."""

    def __init__(self, program: Program) -> None:
        self.program, column = program, program.column
        self.sqe_type = column(
            lambda op: number_of(
                cann_enums.SQE_TYPES, _SQE_TYPES.get(op.core or op.kind, "AI_CORE")
            )
        )
        self.mhz = column(lambda op: op.mhz)
        self.has_counters = column(lambda op: op.pipes is not None, bool)
        self.is_vector = column(lambda op: op.core == "AI_VECTOR_CORE", bool)
        self.mix_blocks = column(lambda op: op.mix_blocks)
        self.ratios = column(lambda op: _ratios(op, op.core != "AI_VECTOR_CORE"), float)
        self.block_ratios = column(lambda op: _ratios(op, on_cube=False), float)
        self.block_rate = column(lambda op: _cycles_per_ns(op, 1, VECTOR_CORES), float)
        self.rate = column(
            lambda op: _cycles_per_ns(
                op, op.blocks, VECTOR_CORES if op.core == "AI_VECTOR_CORE" else CUBE_CORES
            ),
            float,
        )

    def files(self, events: Rows) -> Iterator[tuple[str, Rows]]:
        """Each file's kind and its records, from the events of one device."""
        tasks = events.compress(has_task(events))
        kernels = tasks.compress(self.has_counters[tasks["op"]])
        yield "stars_soc", self._log(tasks)
        yield "ts_track", self._flips(tasks)
        yield "lpmFreqConv", self._frequencies(kernels)
        if self.program.job.level > 0:
            yield "ffts_profile", self._counters(kernels)

    def _records(self, layout: Layout, tasks: Rows, /, **fields: Any) -> Rows:
        stream, task, is_mix = tasks["stream"], tasks["task"], self.mix_blocks[tasks["op"]] > 0
        # The hardware swaps the two ids of a mix kernel, and says so in the top bit.
        return records(
            layout,
            len(tasks),
            magic=cann_records.DEVICE_MAGIC,
            stream=np.where(is_mix, 0x8000 | task, stream),
            task=np.where(is_mix, task & 0x8000 | stream, task),
            **fields,
        )

    def _log(self, tasks: Rows) -> Rows:
        def pairs(rows: Rows, head: Any, start: Ints, end: Ints, **fields: Any) -> list[Rows]:
            return [
                self._records(
                    cann_records.STARS_LOG, rows, head=head + is_end, tick=ticks, **fields
                )
                for is_end, ticks in enumerate((device_ticks(start), device_ticks(end)))
            ]

        mixed = tasks[self.mix_blocks[tasks["op"]] > 0]
        collectives = tasks[tasks["kind"] == Kind.COLLECTIVE]
        subtasks = subtasks_of(self.program, collectives)
        types = subtasks.column(
            lambda part: number_of(cann_enums.SUBTASK_TYPES, _SUBTASK_TYPES.get(part.name, "SDMA"))
        )
        heads = _TASK_START | self.sqe_type[tasks["op"]] << 10
        parts = [
            *pairs(tasks, heads, tasks["start"], tasks["end"]),
            *pairs(
                mixed,
                _SUBTASK_START,
                mixed["start"],
                mixed["end"],
                subtask_type=_MIX,
                ffts=_FFTS_PLUS,
            ),
            *pairs(
                collectives[subtasks.owner],
                _SUBTASK_START,
                subtasks.start,
                subtasks.end,
                subtask_type=types,
                context=subtasks.context,
                ffts=_FFTS_PLUS,
            ),
        ]
        return _in_log_order(parts, "tick")

    def _flips(self, tasks: Rows) -> Rows:
        wrapped = firsts_after_flips(tasks)
        return records(
            cann_records.TS_TRACK,
            len(wrapped),
            mode=1,
            tag=_FLIP_TAG,
            length=cann_records.TS_TRACK.itemsize,
            tick=device_ticks(wrapped["start"]) - 1,
            stream=wrapped["stream"],
            flip_number=wrapped["batch"],
        )

    def _frequencies(self, kernels: Rows) -> Rows:
        changes = kernels[run_starts(self.mhz[kernels["op"]])]
        rows = records(cann_records.LPM, len(changes), count=1)
        rows["slots"]["tick"][:, 0] = device_ticks(changes["start"]) - 1
        rows["slots"]["value"][:, 0] = self.mhz[changes["op"]]
        return rows

    def _counters(self, kernels: Rows) -> Rows:
        def counted(rows: Rows, rates: Array, ratios: Array, **fields: Any) -> Rows:
            cycles = np.rint((rows["end"] - rows["start"]) * rates[rows["op"]])
            return self._records(
                cann_records.FFTS_PMU,
                rows,
                cycles=cycles,
                counters=np.rint(cycles[:, None] * ratios[rows["op"]]),
                start=device_ticks(rows["start"]),
                end=device_ticks(rows["end"]),
                **fields,
            )

        blocks, is_vector = self.mix_blocks[kernels["op"]], self.is_vector[kernels["op"]]
        ffts = np.select([blocks > 0, is_vector], [_FFTS_PLUS, _FFTS_VECTOR], _FFTS_CUBE)
        types = np.where(blocks > 0, _MIX, 0)
        main = counted(
            kernels, self.rate, self.ratios, head=_TASK_PMU, ffts=ffts, subtask_type=types
        )
        # The vector side of a mix kernel has a record for each block: bit 0, then the core.
        mixed, blocks = kernels[blocks > 0], blocks[blocks > 0]
        side = counted(
            mixed, self.block_rate, self.block_ratios, head=_BLOCK_PMU, subtask_type=_MIX
        )
        side = repeated(side, blocks)
        side["ffts"] = _FFTS_PLUS | places(blocks) << 1 | 1
        return _in_log_order([main, side], "end")
