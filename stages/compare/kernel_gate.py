"""The gate on kernel time: `--gate kernels`, and the warning when the step's gate misses it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from pipeline.context import Context, Notice
from pipeline.errors import ProfileError
from pipeline.table import Scans, Tables
from stages.compare.calls.caveats import caveats_of, caveats_of_own
from stages.compare.calls.kernel_times import kernel_times
from stages.compare.calls.ratios import Ratios, ratios
from stages.compare.calls.series import call_series
from stages.compare.compare_options import CompareOptions
from stages.compare.compared_run import Runs
from stages.model.messages import say
from stages.model.messages.number_text import fine_time_text
from stages.model.ratio_text import Row, interval_text, kernel_text, ratio_text, verdict_text
from stages.model.tables.device import KERNELS
from stages.model.tables.leaderboard import COMPARED_CALLS
from stages.model.tables.structure import STEP_LABELS

LEAST_SHARE = 0.01
"""A kernel with less of the kernel time counts only in the sum."""
_KERNELS_SHOWN = 8


def reduce_compared_calls(tables: Tables, options: CompareOptions, context: Context) -> Tables:
    """The series of one device, in the step or phase that was asked for."""
    kernels, labels = tables[KERNELS], tables[STEP_LABELS]
    step = options.step_of(context.profile.side)
    if step is not None:
        labels = labels.filter(step=step)
    if options.phase is not None:
        labels = labels.filter(phase=options.phase)
    if step is not None or options.phase is not None:
        kernels = kernels.filter(pl.col("step").is_in(labels["step"].implode()))
    return call_series({KERNELS: kernels, STEP_LABELS: labels}, COMPARED_CALLS, options.confidence)


@dataclass(frozen=True)
class KernelGate:
    """It fails if all kernels together grew by more than the limit, or if one surely did."""

    ratios: Ratios
    highest_ratio: float

    @classmethod
    def of(cls, scans: Scans, runs: Runs, options: CompareOptions) -> "KernelGate | None":
        """None if a side has no kernels, and the gate is that of the step."""
        side_of = {one: run.side for run in runs for one in run.all_phases["profile"].unique()}
        times = kernel_times(scans, COMPARED_CALLS, side_of, options.confidence)
        lacking = [run.side for run in runs if run.side not in times]
        if lacking and options.gate == "kernels":
            raise ProfileError(
                f"The {lacking[0]} side has no compute kernel to hold against --fail-over. Give a "
                "profile that recorded the device, or leave out --gate kernels."
            )
        if lacking:
            return None
        return cls(ratios(times["other"], times["base"]), float(1 + options.limit))

    @property
    def whole_fails(self) -> bool:
        """With too few calls for an interval, the ratio alone decides, as it does for the step."""
        whole = self.ratios.whole
        return whole["verdict"] in ("slower", "untested") and whole["ratio"] > self.highest_ratio

    @property
    def failing_kernels(self) -> pl.DataFrame:
        """Many kernels are tested, so for each the whole interval must lie over the limit."""
        return self.ratios.kernels.filter(self._kernel_fails())

    @property
    def fails(self) -> bool:
        return self.whole_fails or not self.failing_kernels.is_empty()

    def _kernel_fails(self) -> pl.Expr:
        is_judged = (pl.col("share") >= LEAST_SHARE) & pl.col("inputs_differ").ne_missing(True)
        return (is_judged & (pl.col("ratio_low") > self.highest_ratio)).fill_null(False)

    def cause(self, language: str) -> str:
        """Why it fails, as a part of a sentence."""
        for row in self.failing_kernels.head(1).iter_rows(named=True):
            values = {"name": kernel_text(row), "growth": row["ratio"] - 1, "calls": row["calls"]}
            return say("leaderboard.gate.kernel_grew", language, **values)
        return say("leaderboard.gate.whole_grew", language, growth=self.ratios.whole["ratio"] - 1)

    def notice(self, limit: str, language: str) -> Notice:
        """The sum and the kernels that grew most, what limits their comparison, and the result."""
        columns = [
            "",
            *(say(f"terminal.compare.{side}", language) for side in ("base", "other")),
            *(say(f"leaderboard.column.{one}", language) for one in ("calls", "ratio", "interval")),
            "",
        ]
        growth = pl.col("share") * (1 - 1 / pl.col("ratio")).fill_null(1)
        shown = self.ratios.kernels.with_columns(fails=self._kernel_fails())
        shown = shown.sort("fails", growth, descending=True, maintain_order=True)
        rows = [
            self._cells(kernel_text(row, 50), row, "median_ns", language)
            for row in shown.head(_KERNELS_SHOWN).iter_rows(named=True)
        ]
        whole: dict[str, Any] = {**self.ratios.whole, "fails": self.whole_fails}
        whole["calls"] = self.ratios.kernels["calls"].sum()
        basis = say(f"leaderboard.basis.{whole['basis']}", language)
        label = say("leaderboard.gate.all", language, basis=basis)
        rows.insert(0, self._cells(label, whole, "time_ns", language))
        if self.fails:
            result = say(
                "leaderboard.gate.failed", language, cause=self.cause(language), limit=limit
            )
        else:
            result = say("leaderboard.gate.passed", language, limit=limit)
        lines = [*self._notes(language), result]
        return Notice(say("leaderboard.gate.title", language), lines, columns, rows, self.fails)

    def _cells(self, label: str, row: Row, time: str, language: str) -> list[str]:
        remark = verdict_text(row, language)
        if row["fails"]:
            remark = say("leaderboard.gate.over", language)
        elif (row["ratio"] or 0) > self.highest_ratio and row["verdict"] == "noise":
            remark = say("leaderboard.gate.unsure", language)
        times = (row[f"base_{time}"], row[time])
        return [
            label,
            *("" if one is None else fine_time_text(one) for one in times),
            f"{row['calls']:,}",
            *(ratio_text(row), interval_text(row, language), remark),
        ]

    def _notes(self, language: str) -> Sequence[str]:
        other = say("compare.side.other", language)
        whose = dict.fromkeys(caveats_of_own(self.ratios.base), say("compare.side.base", language))
        for kind in (*caveats_of_own(self.ratios.kernels), *caveats_of(self.ratios)):
            whose[kind] = say("leaderboard.gate.both", language) if kind in whose else other
        notes = ((side, say(f"leaderboard.note.{kind}", language)) for kind, side in whose.items())
        return [say("leaderboard.noted", language, names=side, note=note) for side, note in notes]
