"""Calls of `nn.Module`s and of functions, from the Python tracer's calls and returns."""

from dataclasses import replace

import polars as pl

from pipeline.problems import Problems
from pipeline.table import TEXT
from stages.decode.framework.framework_folder import FrameworkFolder
from stages.formats import framework_records
from stages.model.host_ops import MODULE_PREFIX
from stages.model.tables.vendor_layout import PYTHON_CALLS

_IS_CALL = pl.col("kind").is_in([framework_records.PYTHON_CALL, framework_records.C_CALL])


def module_calls(folder: FrameworkFolder) -> pl.DataFrame | None:
    if (early := folder.path / framework_records.EARLY_MODULE_FILE).is_file():
        detail = "Module calls of torch_npu 6.0.RC1 or RC2 are not read. Its export has them."
        folder.problems.note(early, "early_modules", 1, detail)
    names = folder.tagged(
        framework_records.TRACER_NAME_FILE, framework_records.TRACER_NAMES, "name"
    )
    events = folder.bare(framework_records.TRACER_EVENT_FILE, framework_records.TRACER_EVENT)
    if events is None:
        return None
    _count_unnamed(folder, events, names)
    if names is None:
        return None
    name = pl.col("name").cast(pl.String)
    modules = names.filter(
        name.str.contains(framework_records.MODULE_SEPARATOR, literal=True)
    ).select("key", "name", type=name.str.split(framework_records.MODULE_SEPARATOR).list.first())
    if modules.is_empty():
        return None
    calls = _calls(events).join(modules.unique("key", keep="last"), "key")
    calls = calls.sort("start_ns", "thread", "level")
    # The objects of a class are numbered in the order of their first call.
    calls = calls.with_columns(first=pl.int_range(pl.len())).with_columns(
        pl.col("first").min().over("name")
    )
    number = pl.col("first").rank("dense").over("type") - 1
    return calls.select(
        "thread",
        "start_ns",
        "duration_ns",
        name=pl.format(MODULE_PREFIX + "{}_{}", "type", number).cast(TEXT),
        kind=pl.lit("module", TEXT),
    )


def function_calls(folder: FrameworkFolder) -> pl.DataFrame:
    """The calls that `module_calls` leaves out, in start order. It has reported any damage."""
    folder = replace(folder, context=replace(folder.context, problems=Problems()))
    names = folder.tagged(
        framework_records.TRACER_NAME_FILE, framework_records.TRACER_NAMES, "name"
    )
    events = folder.bare(framework_records.TRACER_EVENT_FILE, framework_records.TRACER_EVENT)
    if events is None or names is None:
        return PYTHON_CALLS.empty()
    name = pl.col("name").cast(pl.String)
    functions = names.filter(~name.str.contains(framework_records.MODULE_SEPARATOR, literal=True))
    calls = _calls(events).join(functions.select("key", "name").unique("key", keep="last"), "key")
    return calls.sort("start_ns", "thread", "level")


def _count_unnamed(
    folder: FrameworkFolder, events: pl.DataFrame, names: pl.DataFrame | None
) -> None:
    """The tracer writes the name of everything that was called, when it stops."""
    keys = events.select(pl.col("key").filter(_IS_CALL))["key"]
    known = 0 if names is None else keys.is_in(names.drop_nulls("name")["key"].implode()).sum()
    folder.problems.damage(
        folder.path / framework_records.TRACER_NAME_FILE,
        "framework_names",
        len(keys) - int(known),
        "Python calls whose names this file lacks, so modules may be missing. It is damaged or "
        "absent, or the worker was killed before the profiler stopped.",
    )


def _calls(events: pl.DataFrame) -> pl.DataFrame:
    """The calls, each lasting until its return, or else until its thread's last event."""
    depth = (2 * _IS_CALL.cast(pl.Int64) - 1).cum_sum().over("thread")
    events = events.sort("time", maintain_order=True).with_columns(
        level=depth - _IS_CALL.cast(pl.Int64), last=pl.col("time").max().over("thread")
    )
    # On one level of a thread's stack, the event after a call is its return.
    end = pl.col("time").shift(-1).over("thread", "level").fill_null(pl.col("last"))
    calls = events.with_columns(start_ns="time", duration_ns=end - pl.col("time"))
    return calls.filter(_IS_CALL)
