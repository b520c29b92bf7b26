"""`describe_launches` in windows of the host's time, which end where no thread is in a launch."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from pipeline.stage import Options
from pipeline.table import Table, Tables
from pipeline.windows import Given, Keys, Large, Windowed, Windows, joined
from stages.algorithms.arrays import pick
from stages.assemble.launch_checks import report_lost_records
from stages.assemble.launches import described
from stages.model.cann_enums import MODEL_LEVEL
from stages.model.dump_metadata import dump_info
from stages.model.tables import raw
from stages.model.tables.host import LAUNCHERS

_BY_TICK = (
    *(raw.BATCHED_HOST, raw.SPANS, raw.NODES, raw.TENSOR_RECORDS),
    *(raw.CONTEXT_LISTS, raw.CONTEXT_RANGES, raw.HCCL_OPS, raw.HCCL_TASKS),
)
_TICK = pl.col("tick")
_OF_MODEL = pl.col("level") == MODEL_LEVEL


@dataclass(frozen=True)
class _Described:
    tables: dict[Table, Spilled]
    flags: dict[str, Spilled]
    counts: Counter[str]


def _describe_launches(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    timed = {table: large[table] for table in _BY_TICK}
    for referred_to in (raw.BATCHED_HOST, raw.HCCL_TASKS):
        timed[referred_to] = timed[referred_to].with_row_numbers("row")
    # A model's span may last the whole capture. There are few, and every window gets them all.
    models = windows.filter(large[raw.SPANS], _OF_MODEL).read()
    cuts = windows.cuts(*((rows, _TICK) for rows in timed.values()))
    cuts = _between_spans(cuts, large[raw.SPANS], windows)
    split = zip(*(windows.split(rows, _TICK, cuts) for rows in timed.values()), strict=True)
    found = [dict(zip(timed, window, strict=True)) for window in split]
    describe = partial(_describe_window, small, models, large[LAUNCHERS])
    results = list(windows.map(describe, found))

    given = joined([one.tables for one in results])
    firsts = np.cumsum([0, *(one.tables[raw.HOST_COLLECTIVES].height for one in results)]).tolist()
    launches = (one.tables[raw.LAUNCHES] for one in results)
    renumbered = windows.concat(_renumbered, zip(launches, firsts, strict=False))
    given[raw.LAUNCHES] = windows.sort(renumbered, pl.col("row")).select(*raw.LAUNCHES.schema)
    flags = joined([one.flags for one in results])
    damage = report_lost_records(
        sum((one.counts for one in results), Counter()),
        lambda name: flags[name].read().to_series().to_numpy(),
        large[raw.API_CALLS].frames("level", "start_ns", "duration_ns"),
        dump_info(small),
        windows.context,
    )
    return {**given, raw.LAUNCH_DAMAGE: damage}


def _between_spans(cuts: Keys, spans: Spilled, windows: Windows) -> Keys:
    """Move each cut on to the first tick that no earlier span reaches, or drop it if none is near.

    A record then lies in the same window as every span that holds it.
    """
    moved, reach = [], np.iinfo(np.int64).min
    parts = windows.split(spans.select("level", "tick", "end"), _TICK, cuts)
    for number, part in enumerate(parts):
        own = part.read().filter(~_OF_MODEL).sort("tick")
        # `reached[i]` is the latest end of the spans before span i.
        reached = np.maximum.accumulate(np.append(reach, own["end"].to_numpy()))
        reach = reached[-1]
        if number:
            limit = cuts[number] - 1 if number < len(cuts) else np.iinfo(np.int64).max
            free = np.maximum(reached + 1, cuts[number - 1])
            moved += free[free <= np.append(own["tick"].to_numpy(), limit)][:1].tolist()
    return np.array(moved, np.int64)


def _describe_window(
    small: Tables,
    models: pl.DataFrame,
    launchers: Spilled,
    rows: Large,
    windows: Windows,
) -> _Described:
    tables = {**small, **{table: one.read() for table, one in rows.items()}}
    spans = tables[raw.SPANS].filter(~_OF_MODEL)
    tables[raw.SPANS] = pl.concat([spans, models], rechunk=True) if models.height else spans
    ticks = pl.concat([spans["tick"], tables[raw.BATCHED_HOST]["tick"]]).to_numpy()
    tables[LAUNCHERS] = LAUNCHERS.empty()
    if len(ticks) and launchers.height:
        first, last = dump_info(small).host_clock.wall_ns(np.array([ticks.min(), ticks.max()]))
        overlaps = (pl.col("start_ns") <= last) & (pl.col("end_ns") >= first)
        tables[LAUNCHERS] = pl.concat(frame.filter(overlaps) for frame in launchers.frames())
    given, evidence = described(tables, windows.context)

    def in_whole(table: Table, own_rows: pl.Series) -> pl.Series:
        numbers = tables[table]["row"].to_numpy().astype(np.int32)
        return pl.Series(own_rows.name, pick(numbers, own_rows.to_numpy(), -1))

    tasks, calls = given[raw.HOST_TASKS], given[raw.HOST_COLLECTIVES]
    given[raw.HOST_TASKS] = tasks.with_columns(
        in_whole(raw.BATCHED_HOST, tasks["launch"]), in_whole(raw.HCCL_TASKS, tasks["hccl_row"])
    )
    given[raw.HOST_COLLECTIVES] = calls.with_columns(in_whole(raw.BATCHED_HOST, calls["launch"]))
    given[raw.LAUNCHES] = given[raw.LAUNCHES].with_columns(tables[raw.BATCHED_HOST]["row"])
    return _Described(
        {table: windows.spill(frame) for table, frame in given.items()},
        {name: windows.spill(pl.DataFrame({name: one})) for name, one in evidence.arrays.items()},
        evidence.counts,
    )


def _renumbered(window: tuple[Spilled, int], windows: Windows) -> Spilled:
    """Make a window's launches refer to the rows of the whole `host_collectives`."""
    launches, first = window
    rows = pl.col("collective", "served")
    before = launches.read("collective", "served")
    after = before.select(pl.when(rows >= 0).then(rows + first).otherwise(rows))
    return launches.with_columns(windows.revise(launches, before, after))


DESCRIBE_LAUNCHES = Windowed(_describe_launches, (*_BY_TICK, raw.API_CALLS, LAUNCHERS))
