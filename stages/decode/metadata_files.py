"""Opens the JSON and log files beside a dump's `data/` folders, and checks their values."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from stages.decode.done_files import stated_size
from stages.model.clocks import SECOND_NS
from stages.sources.regular_files import is_regular

T = TypeVar("T")
MAX_METADATA_BYTES = 16 << 20
REMEDY = "Copy the dump again, whole."


def event_list(text: Any) -> str:
    return ",".join(hex(int(event, 16)) for event in str(text).split(","))


def whole_number(text: Any) -> int:
    if abs(number := int(str(text))) >= 1 << 62:
        raise ValueError("it is too large")
    return number


def core_count(text: Any) -> int:
    if not 0 <= (number := whole_number(text)) < 1 << 16:
        raise ValueError("it is no count of cores")
    return number


def clock_mhz(text: Any) -> float:
    if not 0.001 <= (mhz := float(text)) <= 1e6:
        raise ValueError("it is no clock rate in MHz")
    return mhz


@dataclass(frozen=True)
class KeyValueFile:
    path: Path
    values: object

    def get(self, key: str, parse: Callable[[Any], T], default: T | None = None) -> T:
        value: Any = self.values
        for part in key.split("."):
            entries = dict(enumerate(value)) if isinstance(value, list) else value
            name = int(part) if part.isdigit() else part
            value = entries.get(name) if isinstance(entries, dict) else None
        if value is None or value == "":
            if default is None:
                raise ProfileError(f"{self.path}: has no {key}. {REMEDY}")
            return default
        try:
            return parse(value)
        except (TypeError, ValueError) as error:
            raise ProfileError(f"{self.path}: {key} is {value!r:.60}: {error}. {REMEDY}") from error


@dataclass(frozen=True)
class ClockPair:
    """The start or the end of the capture, by the time of day and by the monotonic clock."""

    wall_ns: int
    monotonic_ns: int

    @property
    def offset_ns(self) -> int:
        return self.wall_ns - self.monotonic_ns

    def agrees_with(self, other: "ClockPair") -> bool:
        return abs(self.offset_ns - other.offset_ns) < SECOND_NS


@dataclass
class MetadataFiles:
    """The small files of `host/`, or of `device_N/`, where a file's name may end in `.N`."""

    folder: Path
    problems: Problems
    start: ClockPair = field(init=False)

    @cached_property
    def info(self) -> KeyValueFile:
        return self._json("info.json")

    @cached_property
    def sample(self) -> KeyValueFile:
        return self._json("sample.json")

    @cached_property
    def host_log(self) -> KeyValueFile:
        return self.log("host_start.log")

    @property
    def host_mhz(self) -> float:
        return self.info.get("CPU.0.Frequency", clock_mhz, 1000.0)

    def moment(self, name: str, edge: str) -> ClockPair | None:
        """The capture's start or end, from `start_info` or `end_info`.

        None if the file is missing, or is broken, which is counted as damage.
        """
        if (path := self._find(name)) is None:
            return None
        try:
            values = self._json(name)
            return ClockPair(
                values.get(
                    f"collectionTime{edge}", lambda us: whole_number(whole_number(us) * 1000)
                ),
                values.get("clockMonotonicRaw", whole_number),
            )
        except ProfileError as error:
            self.problems.damage(path, "unreadable_metadata", 1, str(error))
            return None

    def anchor_ns(self, rounding: Callable[[float], int]) -> int:
        """The host's monotonic time at the moment when the tick counters were read."""
        late_ns = self.host_log.get(
            "cntvct_diff",
            lambda ticks: whole_number(rounding(whole_number(ticks) * 1000 / self.host_mhz)),
            0,
        )
        return self.host_log.get("clock_monotonic_raw", whole_number) + late_ns

    def log(self, name: str) -> KeyValueFile:
        path, text = self._read(name)
        lines, _, unfinished = text.rpartition("\n")
        if unfinished.strip():
            detail = f"its last line has no end, and may hold half a number. {REMEDY}"
            self.problems.damage(path, "unreadable_metadata", 1, detail)
        return KeyValueFile(path, dict(re.findall(r"(\w+)[ \t]*:[ \t]*(\S+)", lines)))

    def _json(self, name: str) -> KeyValueFile:
        path, text = self._read(name)
        try:
            return KeyValueFile(path, msgspec.json.decode(text))
        except (msgspec.DecodeError, RecursionError) as error:
            raise ProfileError(f"{path}: is not JSON: {error}. {REMEDY}") from error

    def _find(self, name: str) -> Path | None:
        if is_regular(self.folder / name, self.problems):
            return self.folder / name
        numbered = sorted(self.folder.glob(f"{name}.*[0-9]"))
        return next((one for one in numbered if is_regular(one, self.problems)), None)

    def _read(self, name: str) -> tuple[Path, str]:
        path = self._find(name)
        if path is None:
            raise ProfileError(f"{self.folder}: has no {name}, which decoding needs. {REMEDY}")
        if (size := path.stat().st_size) > MAX_METADATA_BYTES:
            raise ProfileError(f"{path}: is over 16 MiB, so it is no metadata. {REMEDY}")
        if size < (stated := stated_size(path, self.problems) or 0):
            detail = f"it has {size:,} bytes, and its .done file says {stated:,}. {REMEDY}"
            self.problems.damage(path, "metadata_cut_off", stated - size, detail)
        try:
            return path, path.read_text("utf-8-sig", "replace")
        except OSError as error:
            raise ProfileError(f"{path}: cannot be read: {error.strerror}. {REMEDY}") from error
