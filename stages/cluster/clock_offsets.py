"""Each member's clock offset, from the ends of ops that end at the same true moment."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints
from stages.cluster.step_batch import SEND_RECEIVE, Batch, column

CLOCK_DOUBT = 100
"""Clocks drift, but by no more than this part of a step."""
_MIN_TOLERANCE_NS = 50_000
_VOTERS = 128
_GUESSES = 4


class Clocks:
    """Members whose clocks are known against each other form an island."""

    def __init__(self, members: int) -> None:
        self.island: Ints = np.arange(members)
        """Its first member."""
        self.offset: Ints = np.zeros(members, np.int64)
        """How far the member's clock is ahead of that one's."""
        self.tolerance_ns = _MIN_TOLERANCE_NS
        """How far apart the ends of one collective can be, once aligned."""

    def learn(self, batch: Batch, ops: Ints, others: Ints) -> None:
        """From pairs of ops that end together. The steadiest pairs of members decide."""
        ahead = pl.col("ahead")
        pairs = pl.DataFrame(
            {
                "one": batch.member[ops],
                "other": batch.member[others],
                "ahead": batch.end[ops] - batch.end[others],
            }
        )
        middle = ahead.sort().get(pl.len() // 2)
        # A few ends can be steady by chance, or all late alike.
        doubt = (pl.col("spread") + _MIN_TOLERANCE_NS) / pl.col("count").sqrt()
        fitted = (
            pairs.filter(pl.col("one") != pl.col("other"))
            .group_by("one", "other")
            .agg(middle, spread=(ahead - middle).abs().median(), count=pl.len())
            .sort(pl.col("count") < 3, doubt, "one", "other")
        )
        for one, other, ahead_ns in fitted.select("one", "other", "ahead").iter_rows():
            self._join(one, other, ahead_ns)
        if len(fitted):
            spread = float(np.median(fitted["spread"].to_numpy()))
            widest = np.median(column(batch.lanes, "duration_ns")) / CLOCK_DOUBT
            self.tolerance_ns = max(_MIN_TOLERANCE_NS, round(min(8 * spread, float(widest))))

    def guess(self, batch: Batch, ops: Ints, others: Ints) -> None:
        """From ops of two members, of which some end together, though it is not known which.

        One of the first few of each is a pair. The offset that makes most ends agree is taken.
        """
        common = np.intersect1d(batch.step[ops], batch.step[others])
        ops, others = (one[np.isin(batch.step[one], common)][:_VOTERS] for one in (ops, others))
        if not len(ops):
            return
        way = batch.way[ops, None]
        fits = batch.step[ops, None] == batch.step[others]
        fits &= (way != batch.way[others]) | (way >= SEND_RECEIVE)
        ahead = batch.end[ops, None] - batch.end[others]
        guesses = ahead[:_GUESSES, :_GUESSES][fits[:_GUESSES, :_GUESSES]]
        if not len(guesses):
            return
        misses = np.where(fits, abs(ahead - guesses[:, None, None]), np.inf).min(axis=2)
        best = (1 / (1 + misses / self.tolerance_ns)).sum(axis=1).argmax()
        agreeing = (misses[best] <= self.tolerance_ns + batch.duration[ops] / 20).sum()
        if agreeing >= max(2, min(len(ops), len(others)) // 4):
            self._join(batch.member[ops[0]], batch.member[others[0]], guesses[best])

    def _join(self, one: int, other: int, ahead_ns: int) -> None:
        if self.island[one] == self.island[other]:
            return
        if self.island[one] < self.island[other]:
            one, other, ahead_ns = other, one, -ahead_ns
        moved = self.island == self.island[one]
        self.offset[moved] += self.offset[other] + ahead_ns - self.offset[one]
        self.island[moved] = self.island[other]
