"""Times labelled spans of work, from any thread. Timings from several workers can be merged."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from heapq import nlargest
from threading import Lock, get_ident
from time import perf_counter_ns
from typing import Any


@dataclass(frozen=True)
class TimingStats:
    """The spans of one label, in ns, in the order that they ended. With none, figures are None."""

    label: str
    records: tuple[int, ...]

    @property
    def count(self) -> int:
        return len(self.records)

    @property
    def total(self) -> int:
        return sum(self.records)

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.records else None

    @property
    def trimmed_mean(self) -> float | None:
        """The mean without the n // 5 shortest and the n // 5 longest."""
        cut = self.count // 5
        kept = sorted(self.records)[cut : self.count - cut]
        return sum(kept) / len(kept) if kept else None

    @property
    def max(self) -> int | None:
        return max(self.records, default=None)

    @property
    def min(self) -> int | None:
        return min(self.records, default=None)

    def top(self, k: int) -> tuple[int, ...]:
        """The k longest, longest first."""
        return tuple(nlargest(k, self.records))

    def describe(self, top: int = 3) -> str:
        if not self.records:
            return f"{self.label}: no records"
        figures = {
            "total": self.total,
            "mean": self.mean,
            "trimmed mean": self.trimmed_mean,
            "max": self.max,
            "min": self.min,
        }
        summary = ", ".join(f"{name} {_ms(value)}" for name, value in figures.items())
        return (
            f"{self.label}: count {self.count}, {summary}\n"
            f"  top {min(top, self.count)}: {', '.join(map(_ms, self.top(top)))}\n"
            f"  records: {', '.join(map(_ms, self.records))}"
        )

    def __str__(self) -> str:
        return self.describe()


def _ms(duration_ns: float | None) -> str:
    return "none" if duration_ns is None else f"{duration_ns / 1e6:.3f} ms"


class Timings:
    """Times labelled spans.

    The marks of one label nest as a stack, on each thread apart. Only the outermost span counts,
    unless `nested` is set. It can be pickled, which leaves open spans behind.
    """

    def __init__(self, *, nested: bool = False, clock: Callable[[], int] = perf_counter_ns) -> None:
        self._nested = nested
        self._clock = clock
        self._records: dict[str, list[int]] = {}
        self._open: dict[tuple[int, str], list[int]] = {}
        self._lock = Lock()

    def start(self, label: str) -> None:
        """Open a span of `label` on this thread."""
        with self._lock:
            self._records.setdefault(label, [])
            self._open.setdefault((get_ident(), label), []).append(self._clock())

    def end(self, label: str) -> int:
        """Close this thread's latest span of `label`, and return its length in ns."""
        now, key = self._clock(), (get_ident(), label)
        with self._lock:
            if key not in self._open:
                raise ValueError(f"end({label!r}) has no start({label!r}) on this thread")
            duration_ns = now - self._open[key].pop()
            if not self._open[key]:
                del self._open[key]
            if self._nested or key not in self._open:
                self._records[label].append(duration_ns)
        return duration_ns

    @contextmanager
    def span(self, label: str) -> Iterator[None]:
        """Time a `with` block."""
        self.start(label)
        try:
            yield
        finally:
            self.end(label)

    def add(self, label: str, *durations_ns: int) -> None:
        """Append spans that were measured elsewhere."""
        with self._lock:
            self._records.setdefault(label, []).extend(durations_ns)

    def merge(self, other: "Timings") -> None:
        """Append the finished spans of `other`."""
        for label in other.labels():
            self.add(label, *other.stats(label).records)

    def labels(self) -> list[str]:
        with self._lock:
            return list(self._records)

    def stats(self, label: str) -> TimingStats:
        with self._lock:
            return TimingStats(label, tuple(self._records.get(label, ())))

    def report(self, top: int = 3) -> str:
        """Every label's figures, largest total first."""
        ranked = sorted(map(self.stats, self.labels()), key=lambda stats: -stats.total)
        return "".join(f"{stats.describe(top)}\n" for stats in ranked) or "no records\n"

    def __getstate__(self) -> dict[str, Any]:
        records = {label: list(self.stats(label).records) for label in self.labels()}
        return {"_nested": self._nested, "_clock": self._clock, "_records": records}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _open={}, _lock=Lock())
