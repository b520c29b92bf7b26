"""Works out when each op of a program runs, on one clock for the whole job.

The host runs ahead, and a task starts once it is launched and its stream is free. Between two
synchronizations that is a running maximum, which is computed for a whole pipeline stage at once. A
stage's devices are ordered by replica, then data-parallel rank, then tensor-parallel rank.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stages.algorithms.arrays import Ints
from stages.simulate.ops import US, Kind, Op, Stream
from stages.simulate.program import Program
from stages.simulate.topology import spacing, uses_rdma

TICK_NS = 20
"""The device counts at 50 MHz. Every time is a whole tick, so that a decoder can be exact."""
TASK_GAP_NS = 1 * US
LAUNCH_LATENCY_NS = 4 * US
HANDSHAKE_NS = 6 * US
STEP_TAIL_NS = 4 * US
_TRANSFER_START_NS = 10 * US
_HCCS_BYTES_PER_NS, _ROCE_BYTES_PER_NS = 48, 23
_NEVER = -(1 << 60)

# A collective's ranks have all come at `met`, and this rank's data has gone at `moved`.
TIMES = np.dtype([(name, "i8") for name in ("call", "returned", "start", "met", "moved", "end")])


class StageTimes(NamedTuple):
    times: NDArray[np.void]
    """Indexed by device, step and position."""
    bounds: Ints
    """By rank within the stage: each step's start on the host, then the end of the last."""


class _Send(NamedTuple):
    times: NDArray[np.void]
    transfer_ns: Ints


@dataclass
class _Channel:
    """The sends from one stage to a neighbour. The receiver sets the times of both ends."""

    posted: deque[_Send] = field(default_factory=deque)
    free: Ints | int = 0


def whole_ticks(nanoseconds: NDArray[Any]) -> Ints:
    return nanoseconds.astype(np.int64) // TICK_NS * TICK_NS


def sent_bytes(op: Op, group_size: int) -> int:
    """In a ring all-reduce, each rank sends 2 (n - 1) / n of the data, in whole pages."""
    if op.peer:
        return op.size_bytes
    pages, rest = divmod(op.size_bytes, 512)
    return pages * 2 * (group_size - 1) // group_size * 512 + rest


def run(program: Program) -> list[StageTimes]:
    channels: dict[tuple[int, int], _Channel] = defaultdict(_Channel)
    runners = [_Runner(program, stage, channels) for stage in range(len(program.stages))]
    running = [runner.run() for runner in runners]
    while running:
        running = [one for one in running if next(one, False)]
    return [StageTimes(runner.times, runner.bounds) for runner in runners]


class _Runner:
    """Times the ops of one pipeline stage, for all its devices together."""

    def __init__(
        self, program: Program, number: int, channels: dict[tuple[int, int], _Channel]
    ) -> None:
        self.job = job = program.job
        self.program, self.number, self.channels = program, number, channels
        self.stage = program.stages[number]
        self.stage_ranks = np.tile(np.arange(job.ranks_per_stage), job.devices)
        devices, positions = len(self.stage_ranks), len(self.stage.slot_at)
        self.times = np.zeros((devices, job.steps + 1, positions), TIMES)
        self.bounds = np.zeros((job.ranks_per_stage, job.steps + 2), np.int64)
        self.free = {stream: np.zeros(devices, np.int64) for stream in Stream}
        self.kinds = program.column(lambda op: op.kind)
        self.python_ns = program.column(lambda op: op.python_ns)
        self.call_ns = whole_ticks(program.column(lambda op: op.call_ns))
        self.device_ns = program.column(lambda op: op.device_ns)
        self.transfer_ns = np.array([self._transfer_ns(op) for op in program.ops])
        kinds = self.kinds[self.stage.variants]
        synchronizes = np.isin(kinds, [Kind.SYNC, Kind.WAIT, Kind.COLLECTIVE])
        synchronizes |= program.column(lambda op: op.exchanges, bool)[self.stage.variants]
        self.sync_points = [
            (
                position,
                program.ops[self.stage.variants[synchronizes[:, position].argmax(), position]],
            )
            for position in np.flatnonzero(synchronizes.any(axis=0)).tolist()
        ]

    def _transfer_ns(self, op: Op) -> Ints:
        """The op's transfer time on each device of the stage."""
        if op.role is None:
            return np.zeros_like(self.stage_ranks)
        ranks = self.stage_ranks + self.number * self.job.ranks_per_stage
        far = uses_rdma(self.job, ranks, op)
        speed = np.where(far, _ROCE_BYTES_PER_NS, _HCCS_BYTES_PER_NS) * op.link_speed
        size_bytes = sent_bytes(op, spacing(self.job, op.role)[1])
        return whole_ticks(_TRANSFER_START_NS + op.stall_ns + size_bytes / speed)

    def _jitter(self, step: int) -> NDArray[np.float64]:
        """Random factors on durations, indexed by host or device side, device and position.

        They are drawn per slot, so a fault that adds ops does not change those of other ops.
        """
        random = np.random.default_rng([self.job.seed, 2, self.number, step])
        noise = random.standard_normal((2, len(self.stage_ranks), len(self.stage.slots) + 1))
        # The last draw is shared by a device's whole step: noise per op alone averages out.
        factors = np.exp(self.job.jitter * (noise[..., :-1] + noise[..., -1:] / 2).clip(-3, 3))
        return np.asarray(factors[..., self.stage.slot_at])

    def run(self) -> Iterator[bool]:
        """Time all steps. Yields whenever it must wait for a send from another stage."""
        for step in range(self.job.steps + 1):
            yield from self._step(step)
            ends = self.times["returned"][:, step, -1].reshape(self.job.devices, -1)
            self.bounds[:, step + 1] = ends.max(axis=0) + STEP_TAIL_NS

    def _step(self, step: int) -> Iterator[bool]:
        ops = self.stage.variants[self.stage.variant_of[self.stage_ranks, step]]
        devices, times, kinds = np.arange(len(ops)), self.times[:, step], self.kinds[ops]
        host_factor, device_factor = self._jitter(step)
        call_ns = self.call_ns[ops]
        device_ns = np.maximum(whole_ticks(self.device_ns[ops] * device_factor), TICK_NS)
        returned = np.cumsum(whole_ticks(self.python_ns[ops] * host_factor) + call_ns, axis=1)
        queued = (kinds >= Kind.KERNEL) & (kinds != Kind.COLLECTIVE)
        busy = np.cumsum(np.where(queued, device_ns + TASK_GAP_NS, 0), axis=1)
        # The compute stream is free at `busy + lag`, and a late launch raises the lag for good.
        needed = np.where(queued, returned + LAUNCH_LATENCY_NS + device_ns - busy, _NEVER)
        origin, lag = self.bounds[self.stage_ranks, step], self.free[Stream.COMPUTE]
        start, end, first = times["start"], times["end"], 0
        for at, op in self.sync_points:
            part, first = slice(first, at + 1), at + 1
            lags = np.maximum.accumulate(needed[:, part], axis=1) + origin[:, None]
            end[:, part] = busy[:, part] + np.maximum(lags, lag[:, None])
            start[:, part] = end[:, part] - device_ns[:, part]
            times["returned"][:, part] = returned[:, part] + origin[:, None]
            times["call"][:, part] = times["returned"][:, part] - call_ns[:, part]
            lag, here = end[:, at] - busy[:, at], times[:, at]
            if op.kind == Kind.SYNC:
                blocked = np.maximum(here["end"] - here["returned"], 0) * (kinds[:, at] == op.kind)
                here["returned"] += blocked
                origin = origin + blocked
            elif op.kind == Kind.WAIT:
                here["end"] = np.maximum(here["end"], self.free[op.awaits])
                lag = here["end"] - busy[:, at]
            elif op.exchanges:
                here["end"] = self._latest(op, here["end"])
                lag = here["end"] - busy[:, at]
            else:
                launched = here["returned"] + LAUNCH_LATENCY_NS
                # Each stream wakes at another tick: rows that start at once have no defined order.
                woken = here["end"] + TASK_GAP_NS + op.stream * TICK_NS
                here["start"] = np.maximum(woken, launched)
                transfer_ns = self.transfer_ns[ops[:, at], devices] * device_factor[:, at]
                yield from self._communicate(op, here, whole_ticks(transfer_ns))
        self.free[Stream.COMPUTE] = busy[:, -1] + lag

    def _communicate(self, op: Op, times: NDArray[np.void], transfer_ns: Ints) -> Iterator[bool]:
        if op.stream in (Stream.SEND_FORWARD, Stream.SEND_BACKWARD):
            self.channels[self.number, self.number + op.peer].posted.append(
                _Send(times, transfer_ns)
            )
            return
        times["start"] = np.maximum(times["start"], self.free[op.stream] + TASK_GAP_NS)
        if op.stream == Stream.RECEIVE:
            channel = self.channels[self.number + op.peer, self.number]
            while not channel.posted:
                yield True
            sender, transfer_ns = channel.posted.popleft()
            sender["start"] = np.maximum(sender["start"], channel.free + TASK_GAP_NS)
            met = np.maximum(sender["start"], times["start"]) + HANDSHAKE_NS
            channel.free = met + transfer_ns + TASK_GAP_NS
            for side in (sender, times):
                side["met"], side["moved"], side["end"] = met, met + transfer_ns, channel.free
        else:
            times["met"] = self._latest(op, times["start"]) + HANDSHAKE_NS
            times["moved"] = times["met"] + transfer_ns
            times["end"] = self._latest(op, times["moved"]) + TASK_GAP_NS
        self.free[op.stream] = times["end"]

    def _latest(self, op: Op, moments: Ints) -> Ints:
        """For each device, the latest of `moments` in its group for `op`."""
        copies = self.job.expert_parallel if op.exchanges else self.job.data_parallel
        grid = moments.reshape(-1, copies, self.job.tensor_parallel)
        axis = 2 if op.role == "tp" else 1
        latest: Ints = grid.max(axis, keepdims=True).repeat(grid.shape[axis], axis).ravel()
        return latest
