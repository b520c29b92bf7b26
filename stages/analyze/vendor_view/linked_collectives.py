"""Collectives and their sub-tasks, with the ids of their tasks and calls."""

from collections.abc import Iterator

import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import TEXT, Tables
from pipeline.windows import Large, Windows
from stages.analyze.vendor_view.communication_summary import classified_exactly
from stages.analyze.vendor_view.linked_tasks import TASK_IDS
from stages.assemble.task_columns import with_keys
from stages.model.dump_metadata import device_info
from stages.model.tables import aicpu, raw
from stages.model.tables.vendor_layout import CONNECTIONS, LINKED_COLLECTIVES, LINKED_SUBTASKS

_COLLECTIVE = pl.col("collective_id")
_OF_TASK = (*TASK_IDS, "model_id", "exact_start", "exact_duration")


def link_collectives(large: Large, small: Tables, windows: Windows) -> Iterator[Tables]:
    runs = small[raw.COLLECTIVE_RUNS]
    if runs.is_empty():
        return
    begin_ns = device_info(small, windows.context.device).begin_ns
    matched = large[raw.MATCHED_TASKS].with_row_numbers("row")
    issued = small[aicpu.AICPU_TASKS].drop_nulls("collective_id")
    is_fused = pl.col("unlisted").fill_null(False)
    runs = runs.with_columns(
        large[CONNECTIONS].take(runs["launch"].fill_null(-1).to_numpy())["connection"],
        is_fused=is_fused,
        is_expanded=_COLLECTIVE.is_in(issued["collective_id"].unique().implode()) & ~is_fused,
    )

    def with_ids(tasks: pl.DataFrame) -> pl.DataFrame:
        models = large[raw.LAUNCHES].select("model_id").take(tasks["launch"].to_numpy())
        return tasks.hstack(models).with_columns(**TASK_IDS)

    if issued.height:
        timed = with_ids(with_keys(windows.filter(matched, pl.col("launch") < 0).read()))
        timed = timed.select("key", "start_ns", *_OF_TASK).unique(["key", "start_ns"], keep="first")
        issued = issued.join(timed, ["key", "start_ns"], maintain_order="left")
        issued = issued.with_columns(
            pl.col("dtype", "link").fill_null(_reserved()),
            runs["model_id"][issued["collective_id"]],
        )
    records = large[raw.HCCL_DETAILS].with_columns(large[raw.HCCL_EXTRAS])
    tasks = matched.select(
        "device", "row", "launch", "stream", "task", "context", "exact_start", "exact_duration"
    )
    sizes = []
    for of_host, of_ai_cpu in windows.by_key(
        (large[raw.SUBTASKS], _COLLECTIVE), (Spilled.held(issued), _COLLECTIVE)
    ):
        sent = of_host.read().filter(_COLLECTIVE >= 0)
        sent = sent.hstack(with_ids(tasks.take(sent["row"].to_numpy())).select("stream", *_OF_TASK))
        sent = sent.hstack(records.take(sent["hccl_row"].to_numpy()))
        subtasks = pl.concat(map(LINKED_SUBTASKS.conform, [sent, of_ai_cpu.read()]))
        subtasks = subtasks.filter(pl.col("start_ns") >= begin_ns)
        subtasks = subtasks.with_columns(runs["step"][subtasks["collective_id"]])
        sizes.append(subtasks.group_by(_COLLECTIVE).agg(pl.col("group_size").max()))
        yield {LINKED_SUBTASKS: _with_bandwidths(subtasks, runs)}
    runs = runs.join(pl.concat(sizes), "collective_id", "left", maintain_order="left")
    yield {LINKED_COLLECTIVES: LINKED_COLLECTIVES.conform(runs)}


def _with_bandwidths(subtasks: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """An RDMA payload only rings a doorbell, so it gets the bandwidth of its whole run."""
    duration = pl.col("exact_duration")
    own = pl.when(duration > 0).then(pl.col("size_bytes") / duration).fill_null(0.0)
    subtasks = subtasks.with_columns(gb_per_s=own)
    is_payload = pl.col("rdma_type") == "RDMA_SEND_PAYLOAD"
    if not subtasks.select(is_payload.any()).item():
        return subtasks
    of_run = pl.when("is_rdma").then(1000 * pl.col("size_bytes") / pl.col("transit_ps").clip(1))
    payloads = classified_exactly(subtasks.with_row_index(), runs).filter(is_payload)
    payloads = payloads.select(
        "index", pl.coalesce(of_run, pl.when("is_cut").then("gb_per_s")).forward_fill().alias("run")
    ).drop_nulls()
    rates = subtasks["gb_per_s"].clone().scatter(payloads["index"], payloads["run"])
    return subtasks.with_columns(rates)


def _reserved() -> pl.Expr:
    """What the AI CPU writes in a field that does not apply."""
    return pl.when(pl.col("name").is_not_null()).then(pl.lit("RESERVED", TEXT))
