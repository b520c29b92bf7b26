"""The `samples` stage: the readings of every kind of profile, with their units and in one order."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import TEXT, Tables
from pipeline.windows import Large, Windowed, Windows
from stages.model.sample_metrics import UNITS, readings
from stages.model.tables.device import KERNELS
from stages.model.tables.samples import L2_RECORDS, L2_TASKS, READINGS, SAMPLES

_TASK = ("device", "stream", "task_id")
_OF_KERNELS = (*_TASK, "role", "name", "start_ns")


def samples(tables: Tables, options: Options, context: Context) -> Tables:
    """List the readings of system counters: memory, bandwidth, links, cores and the host."""
    rows, l2_tasks = tables[READINGS], L2_TASKS.empty()
    if len(tables[L2_RECORDS]):
        l2_tasks = _with_kernels(tables[L2_RECORDS], tables[KERNELS])
        timed = l2_tasks.rename({"start_ns": "time_ns"}).drop_nulls("time_ns")
        detail = "L2 cache records that match no one kernel have no time, and are not in `samples`."
        unplaced = len(l2_tasks) - len(timed)
        context.problems.note(context.profile.source, "counters_without_kernel", unplaced, detail)
        rates = {f"l2_{what}_rate": pl.col(f"{what}_share") * 100 for what in ("hit", "victim")}
        rows = pl.concat([rows, readings(timed, **rates)])
    if rows.is_empty():
        return {SAMPLES: SAMPLES.empty(), L2_TASKS: l2_tasks}
    unit = pl.col("metric").replace_strict(UNITS, default=None, return_dtype=TEXT)
    rows = rows.with_columns(unit=unit).drop_nulls(["unit", "value"])
    rows = rows.sort("device", "metric", "part", "time_ns", nulls_last=True, maintain_order=True)
    return {SAMPLES: rows, L2_TASKS: l2_tasks}


def _with_kernels(records: pl.DataFrame, kernels: pl.DataFrame) -> pl.DataFrame:
    """Add each record's kernel. Records have no time, so those of one task id are taken in turn.

    If an id has more or fewer records than kernels, the time is unknown, and so is the name unless
    its kernels share one.
    """
    turn = {"turn": pl.int_range(pl.len()).over(_TASK), "turns": pl.len().over(_TASK)}
    own = kernels.filter(pl.col("role").ne_missing("collective")).select(*_TASK, "name", "start_ns")
    names = own.unique([*_TASK, "name"]).unique(_TASK, keep="none").select(*_TASK, only="name")
    rows = (
        records.with_columns(**turn)
        .join(own.with_columns(**turn), [*_TASK, *turn], "left", maintain_order="left")
        .join(names, _TASK, "left", maintain_order="left")
    )
    return L2_TASKS.conform(rows.with_columns(name=pl.coalesce("name", "only")))


def _on_spilled(large: Large, small: Tables, options: Options, windows: Windows) -> Tables:
    kernels = large[KERNELS].read(*_OF_KERNELS) if len(small[L2_RECORDS]) else KERNELS.empty()
    return samples({**small, KERNELS: kernels}, options, windows.context)


SAMPLES_STAGE = Stage(
    samples,
    [READINGS, L2_RECORDS, KERNELS],
    [SAMPLES, L2_TASKS],
    all_steps=True,
    in_outline=True,
    windowed=Windowed(_on_spilled, [KERNELS]),
)
