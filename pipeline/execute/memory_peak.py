"""Measures the memory that the work takes, so that a limit which was not kept gets a warning."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pipeline.run_cache import cached_for_run

_LIBRARY_BYTES = 128 << 20
"""Python and the libraries. What a process holds beyond this when a run starts is not the run's."""


class Peak(NamedTuple):
    size_bytes: int = 0
    passed_in: str | None = None
    """The stage and profile in which the limit was passed, in the words of the warning."""


@dataclass
class PeakWatch:
    """Keeps the highest peak of the stages of a profile, or of a whole run."""

    limit_bytes: int | None = None
    """With no limit, nothing is measured."""
    profile: str | None = None
    peak: Peak = field(default_factory=Peak)

    def __post_init__(self) -> None:
        self._meter = _meter() if self.limit_bytes else None

    def measure(self, stage: str) -> None:
        """Call when a stage has ended."""
        if self._meter is None or self.limit_bytes is None:
            return
        # Allocators keep freed memory, so the stages after the one at fault look as large.
        before, size_bytes = self._meter.latest_bytes, self._meter.read()
        place = f"the stage '{stage}'" + (f" of {self.profile}" if self.profile else "")
        self.add([Peak(size_bytes, place if before <= self.limit_bytes < size_bytes else None)])

    def add(self, peaks: Iterable[Peak]) -> None:
        for size_bytes, place in peaks:
            self.peak = Peak(max(self.peak.size_bytes, size_bytes), self.peak.passed_in or place)

    def warning(self) -> str | None:
        size_bytes, place = self.peak
        if self.limit_bytes is None or size_bytes <= self.limit_bytes:
            return None
        return (
            f"executor.memory_limit: {self.limit_bytes / 2**20:,.0f} MiB could not be kept"
            f"{f' in {place}' if place else ''}. The run took up to {size_bytes / 2**20:,.0f} MiB, "
            "so allow for that much. The results are not affected."
        )


class _Meter:
    """The resident memory of this process, less what a notebook, say, held before the run."""

    def __init__(self) -> None:
        self._highest, resident = _highest_and_resident()
        self._held_before = max(resident - _LIBRARY_BYTES, 0)
        self.latest_bytes = 0

    def read(self) -> int:
        """The peak since the last reading. Below the process's all-time peak, the present size."""
        highest, resident = _highest_and_resident()
        has_risen, self._highest = highest > self._highest, highest
        self.latest_bytes = (highest if has_risen else resident) - self._held_before
        return self.latest_bytes


@cached_for_run
def _meter() -> _Meter:
    return _Meter()


def _highest_and_resident() -> tuple[int, int]:
    with suppress(OSError):  # only Linux has this file
        status = Path("/proc/self/status").read_bytes()
        if found := re.search(rb"VmHWM:\s*(\d+) kB\s+VmRSS:\s*(\d+) kB", status):
            return int(found[1]) << 10, int(found[2]) << 10
    return 0, 0
