"""The report's sentences and figures, in the run's language."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from stages.model.mean_step import state_heading
from stages.model.messages import say
from stages.model.messages.number_text import ranges_text

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Wording:
    """Call it with a key of `report.toml` to get that message."""

    language: str
    profile_names: Mapping[str, str] = field(default_factory=dict)
    """By id."""

    def __call__(self, key: str, /, **values: object) -> str:
        return self.say(f"report.{key}", **values)

    def say(self, key: str, /, **values: object) -> str:
        """A message of any catalogue file, by its full key."""
        return say(key, self.language, **values)

    def compared(self, key: str, /, **values: object) -> str:
        return self.say(f"report_compare.{key}", **values)

    def each(self, prefix: str, keys: pl.Series) -> pl.Series:
        """The column with each value replaced by the message `prefix.value`. Nulls stay."""
        texts = [key and self.say(f"{prefix}.{key}") for key in keys]
        return pl.Series(keys.name, texts, pl.String)

    def profile(self, profile_id: str) -> str:
        return self.profile_names.get(profile_id, profile_id)

    @property
    def profile_column(self) -> pl.Expr:
        """The column `profile`, with names in place of ids."""
        return pl.col("profile").cast(pl.String).replace(self.profile_names)

    @property
    def rank_or_profile(self) -> pl.Expr:
        """Each row's `rank` as text, or the name of its profile if the rank is unknown."""
        return pl.coalesce(pl.col("rank").cast(pl.String), self.profile_column)

    def state(self, state: str) -> str:
        return state_heading(state, self.language)

    def count(self, noun: str, number: int) -> str:
        return self(f"count.{noun}.{'one' if number == 1 else 'many'}", count=number)

    def numbered(self, noun: str, numbers: Sequence[int]) -> str:
        """Such as `ranks 0-3, 8`, from sorted numbers."""
        key = f"numbered.{noun}.{'one' if len(numbers) == 1 else 'many'}"
        return self(key, numbers=ranges_text(numbers))

    def join(self, sentences: Iterable[str]) -> str:
        return ("" if self.language == "zh" else " ").join(filter(None, sentences))

    def cut(self, shown: int, total: int, table: str) -> str:
        """Says that a list was cut, and which table has the rest. Empty if it is whole."""
        return self("cut", shown=shown, total=total, table=table) if total > shown else ""
