"""Calls of `nn.Module`s and of functions, from the Python tracer's calls and returns."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from pipeline.problems import Problems
from pipeline.table import TEXT
from stages.algorithms.arrays import (
    Flags,
    count,
    is_known,
    is_one_of,
    next_rows,
    order_by,
    taken,
    with_values,
)
from stages.algorithms.name_lookup import NameLookup
from stages.decode.framework.framework_folder import FrameworkFolder
from stages.formats import framework_records
from stages.model.host_ops import MODULE_PREFIX
from stages.model.tables.vendor_layout import PYTHON_CALLS


def module_calls(folder: FrameworkFolder) -> pl.DataFrame | None:
    if (early := folder.path / framework_records.EARLY_MODULE_FILE).is_file():
        detail = "Module calls of torch_npu 6.0.RC1 or RC2 are not read. Its export has them."
        folder.problems.note(early, "early_modules", 1, detail)
    names = _read_names(folder)
    events = folder.bare(framework_records.TRACER_EVENT_FILE, framework_records.TRACER_EVENT)
    if events is None:
        return None
    _count_unnamed(folder, events, names)
    if names is None:
        return None
    modules = _names_by_key(names, of_modules=True)
    if not modules:
        return None
    calls = _calls(events, modules)
    # The objects of a class are numbered in the order of their first call.
    shown: dict[str, str] = {}
    objects: Counter[str] = Counter()
    for key in calls["key"].unique(maintain_order=True):
        if (name := modules[key]) not in shown:
            of_class = name.partition(framework_records.MODULE_SEPARATOR)[0]
            shown[name] = f"{MODULE_PREFIX}{of_class}_{objects[of_class]}"
            objects[of_class] += 1
    called = {key: shown[name] for key, name in modules.items() if name in shown}
    return _named(calls, called).with_columns(kind=pl.lit("module", TEXT))


def function_calls(folder: FrameworkFolder) -> pl.DataFrame:
    """The calls that `module_calls` leaves out, in start order. It has reported any damage."""
    folder = replace(folder, context=replace(folder.context, problems=Problems()))
    names = _read_names(folder)
    events = folder.bare(framework_records.TRACER_EVENT_FILE, framework_records.TRACER_EVENT)
    if events is None or names is None:
        return PYTHON_CALLS.empty()
    functions = _names_by_key(names, of_modules=False)
    return _named(_calls(events, functions), functions)


def _read_names(folder: FrameworkFolder) -> pl.DataFrame | None:
    names = folder.tagged(
        framework_records.TRACER_NAME_FILE, framework_records.TRACER_NAMES, "name"
    )
    return None if names is None else names.read()


def _names_by_key(names: pl.DataFrame, of_modules: bool) -> dict[int, str]:
    """The names of the modules, or else of the functions."""
    return {
        key: name
        for key, name in names[["key", "name"]].iter_rows()
        if name and (framework_records.MODULE_SEPARATOR in name) == of_modules
    }


def _named(calls: pl.DataFrame, names: dict[int, str]) -> pl.DataFrame:
    return with_values(calls, name=NameLookup.of_enum(names).get(calls["key"].to_numpy()))


def _count_unnamed(
    folder: FrameworkFolder, events: pl.DataFrame, names: pl.DataFrame | None
) -> None:
    """The tracer writes the name of everything that was called, when it stops."""
    known = (
        np.zeros(0, np.uint64)
        if names is None
        else names["key"].to_numpy()[is_known(names["name"])]
    )
    is_named = np.isin(events["key"].to_numpy()[_is_call(events)], known)
    folder.problems.damage(
        folder.path / framework_records.TRACER_NAME_FILE,
        "framework_names",
        count(~is_named),
        "Python calls whose names this file lacks, so modules may be missing. It is damaged or "
        "absent, or the worker was killed before the profiler stopped.",
    )


def _is_call(events: pl.DataFrame) -> Flags:
    return is_one_of(events["kind"], framework_records.PYTHON_CALL, framework_records.C_CALL)


def _calls(events: pl.DataFrame, keys: Iterable[int]) -> pl.DataFrame:
    """The calls that have these keys, in start order.

    Each lasts until its return, or else until its thread's last event.
    """
    events = taken(events, order_by(events["thread"].to_numpy(), events["time"].to_numpy()))
    threads, times = events["thread"].to_numpy(), events["time"].to_numpy()
    is_call = _is_call(events)
    # Levels are compared only within a thread, so it does not matter where each thread's begin.
    levels = np.cumsum(np.where(is_call, 1, -1)) - is_call
    rows = np.flatnonzero(is_call & np.isin(events["key"].to_numpy(), np.fromiter(keys, np.uint64)))
    rows = rows[order_by(times[rows], threads[rows], levels[rows])]
    # On one level of a thread's stack, the event after a call is its return.
    returns = next_rows(threads, levels)[rows]
    ends = np.where(returns >= 0, returns, np.searchsorted(threads, threads[rows], "right") - 1)
    calls = taken(events[["thread", "key"]], rows)
    return with_values(calls, start_ns=times[rows], duration_ns=times[ends] - times[rows])
