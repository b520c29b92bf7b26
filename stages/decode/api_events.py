"""`api_event` records: the host's calls, and the spans of time that its other records lie in."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options
from pipeline.table import Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.algorithms.arrays import (
    Array,
    Flags,
    SpanIndex,
    frame_of,
    sorted_by,
    with_values,
)
from stages.algorithms.name_lookup import NameLookup
from stages.decode.clock_checks import checked_metadata
from stages.decode.decode_parts import DecodePart, chunked_part
from stages.decode.dictionaries import read_dictionaries
from stages.decode.record_chunks import Chunk, RecordFamily
from stages.formats import cann_records
from stages.model.cann_enums import HCCL_LEVEL, LEVELS, MODEL_LEVEL, NODE_LEVEL
from stages.model.steps import step_at
from stages.model.tables.host import API, STEPS
from stages.model.tables.raw import API_CALLS, API_EVENTS, CALL_RECORDS, SPAN_RECORDS, SPANS

FAMILY = RecordFamily("api_event.data", cann_records.API)

_FIELDS = ("level", "type", "thread", "tick", "end", "item")
_LOADS_MODEL = pl.col("name") == "ModelLoad"


def decode_api(chunk: Chunk, options: Options, context: Context) -> Tables:
    records = chunk.read(context)
    ticks, ends = records.fields["tick"], records.fields["end"]
    is_event = ends == -1
    dump = context.once(checked_metadata)
    clock = dump.host_clock
    in_order = (ends >= ticks) & clock.plausible(ends)
    # A call that began before the capture cannot end in it: the profiler did not see it begin.
    in_order &= (ticks >= clock.first_tick) | (ends < clock.tick_at(dump.begin_ns))
    records.skip(ends == 0, "note", "no_time", "records with no time.")
    records.skip_impossible(is_event | in_order)
    events = records.columns(*_FIELDS, "length", where=is_event)
    calls, spans = _describe(records.columns(*_FIELDS, where=~is_event), context)
    return {CALL_RECORDS: calls, SPAN_RECORDS: spans, API_EVENTS: frame_of(API_EVENTS, events)}


def pair_events(tables: Tables, options: Options, context: Context) -> Tables:
    """A call may be recorded as two events. In file order, one opens it and the next ends it."""
    calls, spans = tables[CALL_RECORDS], tables[SPAN_RECORDS]
    if tables[API_EVENTS].height:
        more_calls, more_spans = _paired(tables[API_EVENTS], context)
        calls, spans = pl.concat([calls, more_calls]), pl.concat([spans, more_spans])
    early = _before_capture(calls, lambda: calls.filter(_LOADS_MODEL), context)
    calls = calls.filter(~early) if early.any() else calls
    stepped = with_values(calls, step=step_at(calls["start_ns"], tables[STEPS]))
    return {API_CALLS: API_CALLS.conform(stepped), SPANS: spans}


def _pair_in_windows(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    calls, spans = large[CALL_RECORDS], large[SPAN_RECORDS]
    if small[API_EVENTS].height:
        more_calls, more_spans = map(windows.spill, _paired(small[API_EVENTS], windows.context))
        calls, spans = Spilled.concat([calls, more_calls]), Spilled.concat([spans, more_spans])
    finish = partial(_stepped_calls, windows.filter(calls, _LOADS_MODEL), small[STEPS])
    return {API_CALLS: windows.concat(finish, calls.in_runs_of(windows.rows)), SPANS: spans}


def _stepped_calls(
    loads: Spilled, steps: pl.DataFrame, calls: Spilled, windows: Windows
) -> Spilled | pl.DataFrame:
    times = calls.read("thread", "start_ns", "duration_ns")
    calls = calls.with_columns(windows.spill(step_at(times["start_ns"], steps).to_frame()))
    early = _before_capture(times, loads.read, windows.context)
    return calls.read().filter(~early) if early.any() else calls


def _paired(events: pl.DataFrame, context: Context) -> tuple[pl.DataFrame, pl.DataFrame]:
    same = ("level", "type", "thread", "length", "item")
    paired = events.with_columns(end=pl.col("tick").shift(-1).over(same)).filter(
        pl.int_range(pl.len()).over(same) % 2 == 0, pl.col("end") >= pl.col("tick")
    )
    unpaired = events.height - 2 * paired.height
    detail = "skipped: API events whose other half is outside the capture."
    context.problems.note(context.profile.source / "host", "unpaired_api_events", unpaired, detail)
    return _describe({name: paired[name].to_numpy() for name in _FIELDS}, context)


def list_calls(tables: Tables, options: Options, context: Context) -> Tables:
    return {API: sorted_by(API.conform(tables[API_CALLS]), "start_ns")}


def _describe(fields: Mapping[str, Array], context: Context) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Rows of `call_records` for all of these calls, and of `span_records` for those of the model,
    node and communication levels."""
    dump, names = context.once(checked_metadata), context.once(read_dictionaries)
    levels, ticks, ends = fields["level"], fields["tick"], fields["end"]
    start_ns = dump.host_clock.wall_ns(ticks)
    duration_ns = dump.host_clock.wall_ns(ends) - start_ns
    types = names.type_names(levels, fields["type"], needed=levels == NODE_LEVEL)

    rows = np.flatnonzero((levels == NODE_LEVEL) | (levels == HCCL_LEVEL) | (levels == MODEL_LEVEL))
    columns = {name: values[rows] for name, values in fields.items()}
    span_types = types[rows]
    # The item of other spans is a plain number, such as a model's id.
    is_name = (columns["level"] == HCCL_LEVEL) | (span_types == "launch").to_numpy()
    items = names.hash_names(columns["item"], needed=is_name)
    spans = frame_of(
        SPAN_RECORDS, {**columns, "name": items, "type": span_types, "start_ns": start_ns[rows]}
    )

    by_item = columns["level"] == HCCL_LEVEL
    exact_ns = (
        duration_ns if dump.chip.native_writer else (ends - ticks) * 1e3 / dump.host_clock.mhz
    )
    calls = {
        "thread": fields["thread"],
        "level": NameLookup.of_enum(LEVELS).of(levels),
        "name": types.clone().scatter(rows[by_item], items.filter(by_item)),
        "start_ns": start_ns,
        "duration_ns": duration_ns,
        "exact_ns": exact_ns,
        "type": fields["type"],
        "item": fields["item"],
    }
    return frame_of(CALL_RECORDS, calls), spans


def _before_capture(
    calls: pl.DataFrame, model_loads: Callable[[], pl.DataFrame], context: Context
) -> Flags:
    """The calls to leave out: those that ended before the capture, unless they loaded a model."""
    dump = context.once(checked_metadata)
    starts = calls["start_ns"].to_numpy()
    if not dump.chip.native_writer or not (starts < dump.begin_ns).any():
        return np.zeros(calls.height, bool)
    early: Flags = starts + calls["duration_ns"].to_numpy() < dump.begin_ns
    if not early.any():
        return early
    loads = model_loads().sort("start_ns")
    begins = loads["start_ns"].to_numpy()
    loading = SpanIndex(
        loads["thread"].to_numpy(), begins, begins + loads["duration_ns"].to_numpy()
    )
    before = calls.filter(early)
    early[early] = (
        loading.holding(before["thread"].to_numpy(), before["start_ns"].to_numpy(), "both") < 0
    )
    detail = "skipped: API calls that ended before the capture began."
    context.problems.note(dump.folder / "host", "before_capture", early.sum(), detail)
    return early


_DECODED = (CALL_RECORDS, SPAN_RECORDS, API_EVENTS)
PARTS = (
    chunked_part(decode_api, [FAMILY], *_DECODED),
    DecodePart(
        pair_events,
        [*_DECODED, STEPS],
        [API_CALLS, SPANS],
        all_steps=True,
        in_outline=True,
        windowed=Windowed(_pair_in_windows, [CALL_RECORDS, SPAN_RECORDS]),
    ),
    DecodePart(
        list_calls,
        [API_CALLS],
        [API],
        all_steps=True,
        in_outline=True,
        windowed=Windowed.by_key(list_calls, {API_CALLS: pl.col("start_ns")}),
    ),
)
