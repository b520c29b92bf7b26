"""Tries each source of steps in turn."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pipeline.context import Context
from stages.algorithms.arrays import Ints
from stages.analyze.structure.annotations import step_ranges
from stages.analyze.structure.cut_sequence import NO_STEP, numbered, steps_by_repetition
from stages.analyze.structure.issued_kernels import IssuedKernels
from stages.analyze.structure.peer_steps import steps_of_peer
from stages.analyze.structure.structure_options import StructureOptions, Window
from stages.model.steps import step_at


@dataclass(frozen=True)
class FoundSteps:
    source: str
    steps: dict[int, Ints]
    """For each device, the step of each position of its sequence, or `NO_STEP`."""
    spans: pl.DataFrame | None = None
    """The `step`, `start_ns` and `duration_ns` of steps that do not follow from their kernels."""


Sequences = dict[int, IssuedKernels]


def named_steps(
    sequences: Sequences, ops: pl.DataFrame, options: StructureOptions, context: Context
) -> FoundSteps | None:
    """The steps at the boundary that the config names, if it names one that the profile has."""
    if options.step_annotation:
        found = _by_ranges(sequences, step_ranges(ops, options.step_annotation))
        missing = f"No range with kernels has '{options.step_annotation}' in its name"
    elif options.step_kernel:
        found = _by_kernel(sequences, options.step_kernel)
        missing = f"No kernel has '{options.step_kernel}' in its name"
    elif options.step_window:
        found = _by_window(sequences, options.step_window)
        missing = "No kernel starts in the window"
    else:
        return None
    context.problems.note(
        context.profile.path,
        "step_boundary_not_found",
        found is None,
        f"{missing}, so the steps are those that the profile has without that option.",
    )
    return found


def inferred_steps(sequences: Sequences, ops: pl.DataFrame) -> FoundSteps | None:
    """The steps that a profile with no marks shows by itself."""
    ranges = step_ranges(ops)
    if found := _by_ranges(sequences, ranges):
        return found
    steps = {device: steps_by_repetition(one) for device, one in sequences.items()}
    return _found("repetition", sequences, steps)


def with_peer_steps(
    own: FoundSteps | None, sequences: Sequences, peers: pl.DataFrame
) -> FoundSteps:
    """The steps once the job's other ranks have been heard. `peers` is the table `peer_steps`."""
    if own is not None and (shifts := peers["shift"].drop_nulls()).len():
        shift = int(shifts[0])
        steps = {
            device: np.where((one == NO_STEP) | (one + shift < 0), NO_STEP, one + shift)
            for device, one in own.steps.items()
        }
        step = pl.col("step")
        spans = (
            None if own.spans is None else own.spans.with_columns(step + shift).filter(step >= 0)
        )
        return replace(own, steps=steps, spans=spans)
    steps = {}
    for device, sequence in sequences.items():
        calls, alone = peers.filter(device=device), own.steps[device] if own else None
        none = np.full(len(sequence), NO_STEP)
        steps[device] = steps_of_peer(sequence, calls, alone) if len(calls) else none
    return FoundSteps("other_ranks", steps)


def _found(source: str, sequences: Sequences, steps: dict[int, Ints | None]) -> FoundSteps | None:
    filled = {
        device: np.full(len(sequences[device]), NO_STEP) if one is None else one
        for device, one in steps.items()
    }
    has_steps = any((one != NO_STEP).any() for one in filled.values())
    return FoundSteps(source, filled) if has_steps else None


def _by_kernel(sequences: Sequences, text: str) -> FoundSteps | None:
    steps: dict[int, Ints | None] = {}
    for device, sequence in sequences.items():
        names = sequence.kernels["name"].unique()
        chosen = names.filter(names.cast(pl.String).str.contains(text, literal=True))
        starts = np.flatnonzero(sequence.where(pl.col("name").is_in(chosen.implode())))
        steps[device] = numbered(sequence, starts)
    return _found("kernel", sequences, steps)


def _by_window(sequences: Sequences, window: Window) -> FoundSteps | None:
    starts = pl.concat(
        [pl.Series(dtype=pl.Int64), *(s.kernels["start_ns"] for s in sequences.values())]
    )
    if not starts.count():
        return None
    first_ns = int(starts.drop_nulls().to_numpy().min())
    low, high = (first_ns + round(ms * 1e6) for ms in (window.start_ms, window.end_ms))
    inside = pl.col("start_ns").is_between(low, high, closed="left")
    steps = {d: np.where(one.where(inside), 1, NO_STEP) for d, one in sequences.items()}
    return _found("window", sequences, dict(steps))


def _by_ranges(sequences: Sequences, ranges: pl.DataFrame) -> FoundSteps | None:
    """A step lasts until the next range begins, since engines sample after theirs has ended."""
    if ranges.is_empty() or not sequences:
        return None
    issued = np.sort(np.concatenate([one.issued_ns for one in sequences.values()]))
    starts = ranges["start_ns"].to_numpy()
    ends = starts + ranges["duration_ns"].to_numpy()
    # An engine with no requests still opens its range.
    has_kernels = np.diff(np.searchsorted(issued, starts), append=len(issued)) > 0
    if not has_kernels.any():
        return None
    ranges, starts, ends = ranges.filter(has_kernels), starts[has_kernels], ends[has_kernels]
    firsts_after = np.searchsorted(issued, ends, "right")
    most_after = int((np.searchsorted(issued, starts[1:]) - firsts_after[:-1]).max(initial=0))
    last_end = max(ends[-1], issued[min(firsts_after[-1] + most_after, len(issued)) - 1])
    numbers = ranges["number"]
    if numbers.has_nulls() or not (numbers.diff().drop_nulls() > 0).all():
        numbers = pl.int_range(1, len(ranges) + 1, eager=True)
    spans = pl.DataFrame(
        {"step": numbers, "start_ns": starts, "duration_ns": np.diff(starts, append=last_end)}
    )
    steps = {
        device: step_at(pl.Series(one.issued_ns), spans).fill_null(NO_STEP).to_numpy()
        for device, one in sequences.items()
    }
    return FoundSteps("annotations", steps, spans)
