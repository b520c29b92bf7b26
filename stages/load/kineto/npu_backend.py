"""What differs in a trace of an NPU, which torch_npu's backend for torch.profiler writes."""

import polars as pl

from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.formats.trace_json.events import Families
from stages.model.collective_names import collective_sequence, group_hash
from stages.model.op_types import types_in_names
from stages.model.task_roles import KERNEL_CORES


def is_npu(found: Families) -> bool:
    """Whether the trace is of an NPU: only this backend has the argument `streamId`."""
    return any(
        found[key].read("npu_stream").to_series().count() for key in ("tasks", "collectives")
    )


def with_task_types(tasks: pl.DataFrame) -> pl.DataFrame:
    is_compute = pl.col("role") == "compute"
    return tasks.with_columns(task_type=pl.when(is_compute).then("npu_type").otherwise("task_type"))


def with_kernel_types(kernels: pl.DataFrame) -> pl.DataFrame:
    return kernels.with_columns(
        op_type=each_distinct(kernels["name"], types_in_names),
        task_type=each_distinct(kernels["task_type"], lambda types: types.replace(KERNEL_CORES)),
    )


def with_groups(collectives: pl.DataFrame) -> pl.DataFrame:
    """Set `group` to the hash of `commName` and `sequence` from the name, as in Ascend exports."""
    hashes = each_distinct(
        collectives["npu_group"], lambda names: pl.Series(map(group_hash, names), dtype=TEXT)
    )
    return collectives.with_columns(group=hashes, sequence=collective_sequence(pl.col("name")))
