"""The clock of the `FRAMEWORK` records, and the stretch of time in which they can lie."""

from dataclasses import dataclass, replace

import numpy as np

from pipeline.context import Context
from pipeline.errors import ProfileError
from stages.algorithms.arrays import Array, Flags, Floats
from stages.decode.clock_checks import checked_metadata
from stages.formats.json_values import Json, section
from stages.model.clocks import HostClock
from stages.model.profile_kinds import CPU_ONLY
from stages.sources.small_json import worker_info

MARGIN_NS = 10 * 10**9
"""How far outside the capture a record may lie. The two profilers start some 0.1 s apart."""
MAX_LENGTH_NS = 30 * 86_400 * 10**9
"""The length that is allowed for a capture that states no end."""
_RATE_ERROR = 0.01
"""How far a counter's stated rate may be from its true one."""
_MAX_SLEW = 0.0005
"""The most by which Linux makes the adjusted monotonic clock run apart from the raw one."""
_NANOSECOND_MHZ = 1000


@dataclass(frozen=True)
class RecordClock:
    clocks: list[HostClock]
    """The clock that stamped the records, or both candidates if no file says which."""
    first_ns: float
    last_ns: float
    """The limits of a record's time, on the host's raw monotonic clock."""

    def clock_of(self, ticks: Array) -> HostClock:
        """The clock that puts these ticks closest to the capture."""
        if len(self.clocks) == 1:
            return self.clocks[0]
        return min(
            self.clocks,
            key=lambda clock: float(np.median(abs(_monotonic_ns(clock, ticks) - self.first_ns))),
        )

    def holds(self, clock: HostClock, ticks: Array) -> Flags:
        time_ns = _monotonic_ns(clock, ticks)
        return (self.first_ns <= time_ns) & (time_ns <= self.last_ns)


def _monotonic_ns(clock: HostClock, ticks: Array) -> Floats:
    """The time of each tick, as a float, so that a damaged tick cannot overflow."""
    readings = np.asarray(ticks, np.float64)
    if clock.mhz == _NANOSECOND_MHZ:
        return readings
    return (readings - clock.anchor_tick) * 1000 / clock.mhz + clock.anchor_ns


def read_record_clock(context: Context) -> RecordClock:
    info = context.once(worker_info)
    return (
        _of_worker(info, context) if context.profile.kind == CPU_ONLY else _of_dump(info, context)
    )


def _of_dump(info: Json, context: Context) -> RecordClock:
    """With a dump, records are put on msprof's host clock, so that a launch lies within its op."""
    dump, start = context.once(checked_metadata), section(info, "start_info")
    counter, offset_ns = dump.host_clock, dump.host_clock.epoch_offset_ns
    monotonic = replace(counter, mhz=_NANOSECOND_MHZ)
    if "start_info" not in info:  # the worker was killed before it wrote the file
        clocks = [counter, monotonic]
    elif not start.get("syscnt_enable"):
        clocks = [monotonic]
    elif counter.mhz == _NANOSECOND_MHZ:
        # msprof did not use the counter, so only torch_npu knows its rate.
        clocks = [_stated_counter(start, offset_ns) or counter]
    else:
        clocks = [counter]
    begin_ns = dump.begin_ns - offset_ns
    begin_ns = min(begin_ns, int(_reading(start, "start_monotonic")) or begin_ns)
    wall_end_ns = _reading(section(info, "end_info"), "collectionTimeEnd")
    return _between(clocks, begin_ns, wall_end_ns and wall_end_ns - offset_ns)


def _of_worker(info: Json, context: Context) -> RecordClock:
    """With no dump, torch_npu's own readings at the start and the end tie the clocks together."""
    start, end = section(info, "start_info"), section(info, "end_info")
    wall_ns, end_ns = (int(_reading(end, key)) for key in ("collectionTimeEnd", "MonotonicTimeEnd"))
    monotonic = HostClock(_NANOSECOND_MHZ, 0, 0, wall_ns - end_ns)
    clock = _stated_counter(start, wall_ns - end_ns) if start.get("syscnt_enable") else monotonic
    if clock is None or not (wall_ns and end_ns):
        raise ProfileError(
            f"{context.profile.path}: its profiler_info.json lacks the clock readings of "
            "start_info or end_info, so the records in FRAMEWORK have no time. Copy it again."
        )
    # The end is a reading of the adjusted clock, which has drifted since the host was started.
    return _between([clock], _reading(start, "start_monotonic"), end_ns * (1 + _MAX_SLEW))


def _between(clocks: list[HostClock], begin_ns: float, end_ns: float) -> RecordClock:
    """For a capture from `begin_ns` to `end_ns`. An end that is not after the begin is unknown."""
    length_ns = end_ns - begin_ns if end_ns > begin_ns else MAX_LENGTH_NS
    last_ns = begin_ns + length_ns * (1 + _RATE_ERROR) + MARGIN_NS
    return RecordClock(clocks, begin_ns - MARGIN_NS, last_ns)


def _stated_counter(start: Json, epoch_offset_ns: int) -> HostClock | None:
    mhz, tick, time_ns = (_reading(start, key) for key in ("freq", "start_cnt", "start_monotonic"))
    if not (mhz and tick and time_ns):
        return None
    return HostClock(mhz, int(tick), int(time_ns), epoch_offset_ns)


def _reading(stated: Json, key: str) -> float:
    """0 if it is absent or no reading of a clock."""
    value = stated.get(key)
    return value if isinstance(value, int | float) and 0 < value < 1 << 62 else 0
