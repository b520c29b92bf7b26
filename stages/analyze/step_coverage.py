"""The time that a device's steps cover, and the step of each of its kernels."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints, filled, filtered, is_known, taken, with_values
from stages.algorithms.group_ids import first_rows
from stages.algorithms.intervals import Intervals, bounds
from stages.analyze.device_kernels import DeviceKernels
from stages.analyze.idle_gaps import precedes_unrecorded
from stages.analyze.kernel_windows import step_spans


class StepCoverage:
    """A step covers its mark and its kernels. A device with no steps has one, numbered null.

    A step's index is its place in `numbers`, which lists the steps that have kernels, and then
    the marked steps between them that have none.
    """

    moments: Intervals
    """From the start of the first step to the end of the last, less any pause of the capture."""
    empty_marks: pl.DataFrame
    """The `start_ns`, `duration_ns` and index, as `step`, of the steps that have no kernel."""

    def __init__(self, spans: pl.DataFrame, marks: pl.DataFrame) -> None:
        """`spans` are the `step_spans` of the device's kernels."""
        if spans["step"].count():
            spans = filtered(spans, is_known(spans["step"]))
        marks = marks[spans.columns].drop_nulls()
        marked = marks["step"].to_numpy()
        has_kernels = np.isin(marked, spans["step"].to_numpy())
        steps = step_spans(pl.concat([spans, filtered(marks, has_kernels)]))
        numbers, starts, ends = steps["step"], *bounds(steps)
        self._with_kernels = filled(numbers, 0)

        pauses = precedes_unrecorded(self._with_kernels, marks["step"])
        firsts = np.flatnonzero(np.append(True, pauses[:-1]))
        self.moments = Intervals.union(
            np.minimum.reduceat(starts, firsts), np.maximum.reduceat(ends, firsts)
        )
        self._starts = np.maximum.accumulate(starts)

        is_between = (marked > self._with_kernels[0]) & (marked < self._with_kernels[-1])
        rows = np.flatnonzero(~has_kernels & is_between)
        empty = taken(marks, rows[first_rows(marked[rows])])
        self.numbers = pl.concat([numbers, empty["step"]])
        self.empty_marks = with_values(empty, step=np.arange(len(empty)) + len(numbers))

    def of_kernels(self, kernels: DeviceKernels) -> Ints:
        """Each kernel's step index. One in no step gets that of the last step to have begun."""
        own = kernels.rows["step"]
        indexes = np.searchsorted(self._with_kernels, filled(own, 0))
        in_none = np.flatnonzero(~is_known(own))
        indexes[in_none] = self.begun_by(kernels.starts[in_none])
        return indexes

    def begun_by(self, times: Ints) -> Ints:
        """For each time, the index of the last step with kernels to have begun, else the first."""
        return np.maximum(np.searchsorted(self._starts, times, "right") - 1, 0)
