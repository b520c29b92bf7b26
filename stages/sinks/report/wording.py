"""The report's sentences and figures, in the run's language."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stages.model.messages import say
from stages.model.messages.number_text import ranges_text

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Words:
    language: str

    def __call__(self, key: str, /, **values: object) -> str:
        return self.say(f"report.{key}", **values)

    def say(self, key: str, /, **values: object) -> str:
        """A message of any area."""
        return say(key, self.language, **values)

    def count(self, noun: str, number: int) -> str:
        return self(f"count.{noun}.{'one' if number == 1 else 'many'}", count=number)

    def numbered(self, noun: str, numbers: Sequence[int]) -> str:
        """Such as `ranks 0-3, 8`, from sorted numbers."""
        key = f"numbered.{noun}.{'one' if len(numbers) == 1 else 'many'}"
        return self(key, numbers=ranges_text(numbers))

    def join(self, sentences: Iterable[str]) -> str:
        return ("" if self.language == "zh" else " ").join(filter(None, sentences))

    def cut(self, shown: int, total: int, table: str) -> str:
        """Empty if nothing was cut."""
        return self("cut", shown=shown, total=total, table=table) if total > shown else ""
