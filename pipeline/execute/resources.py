"""The cores and the memory that this process may use, and a gate that limits memory in use."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from threading import Condition

MAX_THREADS = 32
"""Ascend hosts have up to 192 cores. A pool that wide costs small queries more than it gains."""

PROCESS_BYTES = 256 << 20
"""About what a process holds beside its tables: Python, the libraries and their allocators."""


def usable_cores(environ: Mapping[str, str] = os.environ, root: Path = Path("/")) -> int:
    """The least of the affinity mask, the cgroup's quota and the Slurm job's CPUs."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1, _slurm_cpus(environ)]
    for folder in _cgroups("cpu", root):
        quota = _numbers(folder / "cpu.max")
        quota = quota or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        if len(quota) == 2:
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(filter(None, limits))


def default_threads() -> int:
    return min(usable_cores(), MAX_THREADS)


def memory_limit_bytes(environ: Mapping[str, str] = os.environ, root: Path = Path("/")) -> int:
    """The least of the machine's memory, the cgroup's and the Slurm job's.

    Dask reads only the root cgroup, and a batch job's limit is further down or in no cgroup.
    """
    per_cpu_mib = _int_or_zero(environ.get("SLURM_MEM_PER_CPU")) * max(_slurm_cpus(environ), 1)
    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        (_int_or_zero(environ.get("SLURM_MEM_PER_NODE")) or per_cpu_mib) << 20,
    ]
    for folder in _cgroups("memory", root):
        limits += _numbers(folder / "memory.max", folder / "memory.limit_in_bytes")
    return min(filter(None, limits))


class MemoryGate:
    """Lets jobs start while their estimated memory fits a budget. A lone job always starts."""

    def __init__(self, budget_bytes: float) -> None:
        self.budget_bytes = budget_bytes
        self._held: list[int] = []
        self._changed = Condition()
        self._turn = Condition()

    def fits(self, size_bytes: int) -> bool:
        return not self._held or sum(self._held) + size_bytes <= self.budget_bytes

    def take(self, size_bytes: int) -> None:
        # Only the first in line waits for room, so small pieces cannot starve a large one.
        with self._turn, self._changed:
            self._changed.wait_for(lambda: self.fits(size_bytes))
            self._held.append(size_bytes)

    def give_back(self, size_bytes: int) -> None:
        with self._changed:
            self._held.remove(size_bytes)
            self._changed.notify_all()

    @contextmanager
    def holding(self, size_bytes: int) -> Iterator[None]:
        self.take(size_bytes)
        try:
            yield
        finally:
            self.give_back(size_bytes)


def _slurm_cpus(environ: Mapping[str, str]) -> int:
    return _int_or_zero(environ.get("SLURM_CPUS_PER_TASK")) or _int_or_zero(
        environ.get("SLURM_CPUS_ON_NODE")
    )


def _int_or_zero(text: str | None) -> int:
    return int(text) if text and text.isdecimal() else 0


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in version 1 or 2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / one for one in (own, *own.parents))


def _numbers(*paths: Path) -> list[int]:
    """Return the limits in these cgroup files, without `max` and -1, which mean no limit."""
    return [int(word) for path in paths for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""  # this system has no such limit
