"""Names each device of a run in the shortest way that tells it from the others."""

from collections.abc import Sequence

import polars as pl

from pipeline.profile import Summary
from stages.sinks.report.wording import Row, Wording

DEVICE = ("profile", "rank", "device")


class DeviceLabels:
    def __init__(self, profiles: Sequence[Summary], timed: pl.DataFrame, words: Wording) -> None:
        """`timed` has a row for each device that ran something."""
        done = [one for one in profiles if one.status == "done"]
        self._words = words
        self._several = set(timed["profile"].filter(timed["profile"].is_duplicated()))
        self._alone = len(done) == 1
        ranks = {one.rank for one in done}
        self._by_rank = None not in ranks and len(ranks) == len(done)

    @property
    def noun(self) -> str:
        """What a label names: `rank`, `device` or `profile`. It is a key under `report.column`."""
        return "rank" if self._by_rank else "device" if self._alone else "profile"

    def label(self, row: Row) -> str:
        if self.noun == "device":
            return str(row["device"])
        whose = row["rank"] if self._by_rank else self._words.profile(row["profile"])
        return f"{whose}:{row['device']}" if row["profile"] in self._several else str(whose)

    def name(self, row: Row) -> str:
        """The label as a sentence uses it, such as `rank 3`."""
        if self.noun == "device" and row["device"] is None:
            return self._words.profile(row["profile"])
        label = self.label(row)
        return label if self.noun == "profile" else self._words(f"named.{self.noun}", label=label)

    def labelled(self, rows: pl.DataFrame) -> pl.DataFrame:
        labels = [self.label(row) for row in rows.select(DEVICE).iter_rows(named=True)]
        return rows.with_columns(label=pl.Series(labels, dtype=pl.String))


def in_rank_order(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort("rank", pl.col("profile").cast(pl.String), "device", nulls_last=True)
