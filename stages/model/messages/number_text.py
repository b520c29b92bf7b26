"""Figures and names as text, the same in every language."""

from collections.abc import Sequence

Unit = tuple[str, float]
"""Its sign, and its size in nanoseconds or bytes."""
TIME_UNITS = (("s", 1e9), ("ms", 1e6), ("µs", 1e3))
BYTE_UNITS = (("GiB", 2.0**30), ("MiB", 2.0**20), ("KiB", 2.0**10))


def unit_for(value: float, units: Sequence[Unit]) -> Unit:
    """The largest that the value reaches, else the smallest."""
    return next((unit for unit in units if abs(value) >= unit[1]), units[-1])


def time_text(ns: float) -> str:
    sign, size = unit_for(ns, TIME_UNITS)
    return f"{ns / size:.1f} {sign}" if sign == "µs" else f"{ns / size:,.2f} {sign}"


def fine_time_text(ns: float) -> str:
    """For one call of a kernel, where a tenth of a microsecond can be a real change."""
    sign, size = unit_for(ns, TIME_UNITS)
    return f"{ns / size:,.{2 if sign == 'µs' else 3}f} {sign}"


def bytes_text(size_bytes: float) -> str:
    sign, size = unit_for(size_bytes, BYTE_UNITS)
    return f"{size_bytes / size:,.2f} {sign}" if abs(size_bytes) >= size else f"{size_bytes:.0f} B"


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def ranges_text(numbers: Sequence[int], limit: int = 8) -> str:
    """Sorted numbers as `0-3, 7`. Past `limit` ranges, their count stands for the rest."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    parts = [str(first) if first == last else f"{first}-{last}" for first, last in runs[:limit]]
    return ", ".join(parts) + (f", … ({len(numbers)})" if len(runs) > limit else "")


def shortened(text: str, limit: int = 80) -> str:
    """For names of any length: that of a GPU kernel is its whole C++ signature."""
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
