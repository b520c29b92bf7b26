"""Estimates each rank's clock offset, from calls that really end at the same moment."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints
from stages.cluster.step_batch import SEND_RECEIVE, StepBatch, int_column

DRIFT_DIVISOR = 100
"""Clocks drift by at most the step's duration divided by this."""
MIN_TOLERANCE_NS = 50_000
_COMPARED_CALLS = 128
_GUESSES = 4


class Clocks:
    """The offsets between the ranks' clocks. Both arrays have one entry per rank index."""

    def __init__(self, job_ranks: int) -> None:
        self.clock_reference: Ints = np.arange(job_ranks)
        """The lowest rank index whose clock is known relative to this one. Times of two ranks can
        be compared only if they have the same reference.
        """
        self.offset: Ints = np.zeros(job_ranks, np.int64)
        """How far this rank's clock is ahead of its reference's."""
        self.tolerance_ns = MIN_TOLERANCE_NS
        """How far apart the ends of one collective can be, once aligned."""

    def fit(self, batch: StepBatch, calls: Ints, others: Ints) -> None:
        """Set offsets, given that `calls[i]` and `others[i]` end together.

        The pairs of ranks whose difference varies least are used first.
        """
        ahead = pl.col("ahead")
        pairs = pl.DataFrame(
            {
                "one": batch.rank_index[calls],
                "other": batch.rank_index[others],
                "ahead": batch.end[calls] - batch.end[others],
            }
        )
        middle = ahead.sort().get(pl.len() // 2)
        # Trust a pair of ranks less if it has few calls: those can agree by chance.
        uncertainty = (pl.col("spread") + MIN_TOLERANCE_NS) / pl.col("count").sqrt()
        fitted = (
            pairs.filter(pl.col("one") != pl.col("other"))
            .group_by("one", "other")
            .agg(middle, spread=(ahead - middle).abs().median(), count=pl.len())
            .sort(pl.col("count") < 3, uncertainty, "one", "other")
        )
        for one, other, ahead_ns in fitted.select("one", "other", "ahead").iter_rows():
            self._join(one, other, ahead_ns)
        if len(fitted):
            spread = float(np.median(fitted["spread"].to_numpy()))
            widest = np.median(int_column(batch.rank_steps, "duration_ns")) / DRIFT_DIVISOR
            self.tolerance_ns = max(MIN_TOLERANCE_NS, round(min(8 * spread, float(widest))))

    def guess(self, batch: StepBatch, calls: Ints, others: Ints) -> None:
        """Align two ranks, given their `calls` and `others` but not which of them end together.

        Each pairing of their first few calls suggests an offset. The one that aligns most ends is
        taken, if it aligns enough of them.
        """
        common = np.intersect1d(batch.step[calls], batch.step[others])
        calls, others = (
            one[np.isin(batch.step[one], common)][:_COMPARED_CALLS] for one in (calls, others)
        )
        if not len(calls):
            return
        pattern = batch.pattern[calls, None]
        fits = batch.step[calls, None] == batch.step[others]
        fits &= (pattern != batch.pattern[others]) | (pattern >= SEND_RECEIVE)
        ahead = batch.end[calls, None] - batch.end[others]
        guesses = ahead[:_GUESSES, :_GUESSES][fits[:_GUESSES, :_GUESSES]]
        if not len(guesses):
            return
        misses = np.where(fits, abs(ahead - guesses[:, None, None]), np.inf).min(axis=2)
        best = (1 / (1 + misses / self.tolerance_ns)).sum(axis=1).argmax()
        agreeing = (misses[best] <= self.tolerance_ns + batch.duration[calls] / 20).sum()
        if agreeing >= max(2, min(len(calls), len(others)) // 4):
            self._join(batch.rank_index[calls[0]], batch.rank_index[others[0]], guesses[best])

    def _join(self, one: int, other: int, ahead_ns: int) -> None:
        """Record that rank `one` is `ahead_ns` ahead of `other`, unless already aligned."""
        if self.clock_reference[one] == self.clock_reference[other]:
            return
        if self.clock_reference[one] < self.clock_reference[other]:
            one, other, ahead_ns = other, one, -ahead_ns
        moved = self.clock_reference == self.clock_reference[one]
        self.offset[moved] += self.offset[other] + ahead_ns - self.offset[one]
        self.clock_reference[moved] = self.clock_reference[other]
