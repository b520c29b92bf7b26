"""The time that a device's steps cover, and the step of each of its kernels."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints
from stages.algorithms.intervals import Intervals, bounds
from stages.analyze.device_kernels import DeviceKernels
from stages.analyze.idle_gaps import precedes_unrecorded
from stages.analyze.kernel_windows import step_spans


class StepWindow:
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
        if spans["step"].null_count() < spans.height:
            spans = spans.drop_nulls("step")
        marks = marks.select(spans.columns).drop_nulls()
        has_kernels = marks["step"].is_in(spans["step"].unique().implode())
        steps = step_spans(pl.concat([spans, marks.filter(has_kernels)]))
        numbers, starts, ends = steps["step"], *bounds(steps)

        pauses = precedes_unrecorded(numbers.fill_null(0).to_numpy(), marks["step"])
        firsts = np.flatnonzero(np.append(True, pauses[:-1]))
        self.moments = Intervals.union(
            np.minimum.reduceat(starts, firsts), np.maximum.reduceat(ends, firsts)
        )
        self._starts = np.maximum.accumulate(starts)
        self._with_kernels = numbers.fill_null(0).to_numpy()

        between = marks["step"].is_between(numbers[0] or 0, numbers[-1] or 0, closed="none")
        empty = marks.filter(~has_kernels & between).unique("step", keep="first").sort("step")
        self.numbers = pl.concat([numbers, empty["step"]])
        self.empty_marks = empty.with_columns(step=pl.int_range(pl.len()) + len(numbers))

    def of_kernels(self, kernels: DeviceKernels) -> Ints:
        """Each kernel's step index. One in no step gets that of the last step to have begun."""
        own = kernels.rows["step"]
        indexes = np.searchsorted(self._with_kernels, own.fill_null(0).to_numpy())
        in_none = np.flatnonzero(own.is_null().to_numpy())
        indexes[in_none] = self.begun_by(kernels.starts[in_none])
        return indexes

    def begun_by(self, times: Ints) -> Ints:
        """For each time, the index of the last step with kernels to have begun, else the first."""
        return np.maximum(np.searchsorted(self._starts, times, "right") - 1, 0)
