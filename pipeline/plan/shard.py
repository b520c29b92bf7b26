"""One share of a run's profiles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from pipeline.errors import ConfigError

T = TypeVar("T")


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
        if not match or int(match[1]) >= int(match[2]):
            raise ConfigError(f"--shard {text}: write I/N with I from 0 to N - 1, as in 0/8.")
        return cls(int(match[1]), int(match[2]))

    def share(self, profiles: Sequence[T]) -> list[T]:
        """Return every Nth profile. All shards list the profiles in the same order."""
        return list(profiles[self.index :: self.count])

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"
