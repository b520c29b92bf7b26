"""Finds the steps of a profile, and says where each came from."""

from itertools import chain

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Stage
from pipeline.table import TEXT, Tables
from pipeline.windows import Windowed
from stages.algorithms.arrays import (
    Array,
    filled,
    filtered,
    frame_of,
    is_one_of,
    nullable,
)
from stages.algorithms.intervals import END
from stages.analyze.row_lookup import by_device
from stages.analyze.structure.annotations import phase_of, step_ranges
from stages.analyze.structure.cut_sequence import NO_STEP
from stages.analyze.structure.follow_steps import FOLLOWERS
from stages.analyze.structure.issued_kernels import COLUMNS, IssuedKernels
from stages.analyze.structure.partial_steps import partial_steps
from stages.analyze.structure.phases import kernel_phases
from stages.analyze.structure.share_steps import SHARE_STEPS
from stages.analyze.structure.step_calls import step_calls
from stages.analyze.structure.step_sources import (
    FoundSteps,
    Sequences,
    inferred_steps,
    named_steps,
    with_peer_steps,
)
from stages.analyze.structure.structure_options import StructureOptions
from stages.analyze.structure.window_steps import labels_in_window
from stages.model.steps import step_at
from stages.model.tables.communication import COLLECTIVES
from stages.model.tables.device import KERNELS
from stages.model.tables.host import HOST_OPS, STEPS
from stages.model.tables.ranges import MARKED_RANGES
from stages.model.tables.structure import (
    OPEN_CALLS,
    PEER_STEPS,
    STEP_CALLS,
    STEP_LABELS,
    STEP_SPANS,
)

_RANGE_COLUMNS = ("name", "start_ns", "duration_ns")


def find_steps(tables: Tables, options: StructureOptions, context: Context) -> Tables:
    """Give each kernel its step, from the config, the marks, other ranks or inference."""
    kernels, marks = tables[KERNELS], tables[STEPS]
    ops = pl.concat(tables[one][_RANGE_COLUMNS] for one in (HOST_OPS, MARKED_RANGES))
    of_devices = by_device(kernels[list(COLUMNS)])
    sequences = {device: IssuedKernels(rows) for device, rows in of_devices.items()}
    recorded = FoundSteps(
        "marks",
        {d: filled(s.kernels["step"], NO_STEP)[s.rows] for d, s in sequences.items()},
    )
    has_marks = kernels["step"].count() > 0 and not options.ignore_marks
    own = named_steps(sequences, ops, options, context)
    if own is None and not has_marks and options.infer_steps:
        own = inferred_steps(sequences, ops)
    peers = tables[PEER_STEPS]
    found = with_peer_steps(own, sequences, peers) if len(peers) else own

    spans = STEP_SPANS.empty()
    if found is not None:
        kernels = _with_steps(kernels, sequences, found)
        spans = _spans(kernels, found)
        clock = "device" if found.spans is None else "host"
        marks = spans.filter(marked_on=clock)
        _note_inference(found, len(marks), context)
    ranges = step_ranges(ops)
    labels = _labels(kernels, marks, sequences, found or recorded, ranges, peers)
    if found is None and has_marks and options.infer_steps:
        _note_steps_within_marks(ranges, marks, context)
    context.problems.note(
        context.profile.path,
        "partial_steps",
        int(labels["is_partial"].sum()),
        "The capture began or ended within a step. That step is left out of means and gates.",
    )
    calls = step_calls(tables[COLLECTIVES], sequences, own or recorded)
    # Other ranks cannot read this one's marks or annotations, so they are told the phases too.
    phases = labels
    if own is not None:
        phases = _annotated_phases(ranges, STEP_SPANS.empty() if own.spans is None else own.spans)
    calls = calls.join(phases["step", "phase"], "step", "left", maintain_order="left")
    if options.infer_steps and (own.source != "window" if own else not has_marks):
        calls = calls.with_columns(is_open=True)
        if len(calls):
            context.count(OPEN_CALLS, len(calls))
    if context.chosen.window:
        labels = labels_in_window(labels, kernels, marks, context.chosen.window)
    steps = marks.drop(labels.columns[1:], strict=False).join(
        labels, "step", "left", maintain_order="left"
    )
    return {
        KERNELS: kernels,
        STEPS: STEPS.conform(steps),
        STEP_LABELS: labels,
        STEP_SPANS: spans,
        STEP_CALLS: STEP_CALLS.conform(calls),
    }


def _with_steps(kernels: pl.DataFrame, sequences: Sequences, found: FoundSteps) -> pl.DataFrame:
    steps, devices = np.full(len(kernels), NO_STEP), kernels["device"].to_numpy()
    for device, sequence in sequences.items():
        steps[devices == device] = sequence.by_row(found.steps[device])
    return kernels.with_columns(step=nullable(steps).cast(pl.Int64))


def _spans(kernels: pl.DataFrame, found: FoundSteps) -> pl.DataFrame:
    """Each step's time on the devices and on the host.

    On the devices it lasts until the next begins. On the host it begins after the last launch of
    the step before, so that it holds the preparation of its input.
    """
    start, launch = pl.col("start_ns"), pl.col("launch_ns")
    extents = (
        kernels.select("step", "start_ns", "duration_ns", "launch_ns")
        .drop_nulls(["step", "start_ns"])
        .group_by("step")
        .agg(start.min(), end=END.max(), first=launch.min(), last=launch.max())
        .sort("step")
    )
    end = pl.coalesce(start.shift(-1), "end")
    on_device = extents.select("step", start, duration_ns=(end - start).clip(0))
    on_host = found.spans
    if on_host is None:
        first, last = pl.col("first"), pl.col("last")
        lead = (first - last.shift()).median().fill_null(0).cast(pl.Int64).clip(0)
        begin = pl.coalesce(last.shift() + 1, first - lead).alias("start_ns")
        on_host = extents.drop_nulls("first").select("step", begin, duration_ns=last - begin)
    return pl.concat(
        STEP_SPANS.conform(rows.with_columns(marked_on=pl.lit(clock)))
        for clock, rows in (("device", on_device), ("host", on_host))
    )


def _note_inference(found: FoundSteps, count: int, context: Context) -> None:
    shown_by = {
        "annotations": "the ranges that the program put around them",
        "other_ranks": "the collectives that it shares with other ranks",
        "repetition": "the repetition of its kernels",
    }
    if found.source in shown_by:
        context.problems.note(
            context.profile.path,
            "inferred_steps",
            count,
            f"The profile's steps were found from {shown_by[found.source]}. If they are wrong, set "
            "stages.structure.step_kernel, or stages.structure.infer_steps=false.",
        )


def _note_steps_within_marks(ranges: pl.DataFrame, marks: pl.DataFrame, context: Context) -> None:
    count = ranges["phase"].count()
    context.problems.note(
        context.profile.path,
        "steps_within_marks",
        count if count > marks["step"].n_unique() > 0 else 0,
        "The profiler's marks span several of the serving engine's steps. For figures by engine "
        "step and by phase, set stages.structure.ignore_marks=true.",
    )


def _annotated_phases(ranges: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """The `step` and `phase` of the spans in which a range names a phase."""
    if not ranges["phase"].count():
        return pl.DataFrame(schema={"step": pl.Int64, "phase": pl.String})
    phase, named = pl.col("phase").cast(pl.String), ranges.drop_nulls("phase")
    return (
        named.with_columns(step_at(named["start_ns"], spans))
        .group_by("step")
        .agg(prefill=(phase != "decode").any(), decode=(phase != "prefill").any())
        .select("step", phase=phase_of(pl.col("prefill"), pl.col("decode")))
    )


def _labels(
    kernels: pl.DataFrame,
    marks: pl.DataFrame,
    sequences: Sequences,
    found: FoundSteps,
    ranges: pl.DataFrame,
    peers: pl.DataFrame,
) -> pl.DataFrame:
    with_kernels = kernels["step"].unique().drop_nulls().to_numpy()
    steps = np.union1d(with_kernels, marks["step"].drop_nulls().to_numpy())
    annotated = _annotated_phases(ranges, filtered(marks, ~is_one_of(marks["marked_on"], "device")))
    own_phases = annotated if len(annotated) else kernel_phases(kernels)
    phases: dict[int, str | None] = {}
    for step, phase in chain(own_phases.iter_rows(), peers["step", "phase"].iter_rows()):
        phases[step] = phases.get(step) or phase
    # Such a step begins at a range or a kernel that the capture holds.
    has_first_start = found.source in ("annotations", "kernel")
    partial = [
        number
        for device, sequence in sequences.items()
        for number in partial_steps(sequence.symbols, found.steps[device], has_first_start)
    ]
    # The profiler opens one more step as it stops.
    if len(with_kernels) and steps[-1] not in with_kernels:
        partial.append(steps[-1])
    columns: dict[str, Array | pl.Series] = {
        "step": steps,
        "phase": pl.Series([phases.get(step) for step in steps], dtype=TEXT),
        "is_partial": np.isin(steps, partial),
    }
    return frame_of(STEP_LABELS, columns, source=found.source)


def _keeps_marks(options: StructureOptions) -> bool:
    """Readers skip by the marked steps, so they must not if others may take their place."""
    boundary = options.step_kernel or options.step_annotation or options.step_window
    return not (boundary or options.ignore_marks)


FIND_STEPS = Stage(
    find_steps,
    [KERNELS, STEPS, HOST_OPS, MARKED_RANGES, COLLECTIVES, PEER_STEPS],
    [KERNELS, STEPS, STEP_LABELS, STEP_SPANS, STEP_CALLS],
    options=StructureOptions,
    all_steps=True,
    in_outline=_keeps_marks,
    columns={HOST_OPS: _RANGE_COLUMNS},
    windowed=Windowed.revising(find_steps, KERNELS, *COLUMNS),
)
STEP_PARTS = (FIND_STEPS, *FOLLOWERS, SHARE_STEPS)
