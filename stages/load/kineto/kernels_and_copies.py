"""`tasks` and `kernels` of a Kineto trace: kernels and copies, each tied to its launch."""

import polars as pl

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.formats.row_storage import Storage
from stages.formats.trace_json.events import Families
from stages.load.kineto.ops_and_memory import holding_op
from stages.model.lost_records import lost_in_a_row

_KERNEL_LAUNCH = r"Launch(?:Cooperative)?Kernel|GraphLaunch|KernelLaunch"
_DEVICE_WAIT = r"DeviceSynchronize|CtxSynchronize"
_GRAPH_RECORDING = r"(?:Begin|End)Capture"
_FUNCTION = r"^(?:[^<(]*(?: |::))?([^<(: ]+)"


def device_tasks(
    found: Families, calls: pl.DataFrame, ops: Spilled, storage: Storage
) -> pl.DataFrame:
    """Every kernel and copy with its launch. `message` is a row of `found["collectives"]`."""
    collectives = found["collectives"].read(*found["tasks"].columns).with_row_index("message")
    tasks = pl.concat([found["tasks"].read(), collectives], how="diagonal")
    # A call's op is looked up at the call's middle (`within_ns`): where times are whole
    # microseconds, its start can equal the end of the op before it.
    launches = calls.select(
        "task_id",
        "thread",
        launch_ns="start_ns",
        within_ns=pl.col("start_ns") + pl.col("duration_ns") // 2,
    )
    # A runtime call and the driver call inside it can share their id.
    in_order = storage.keep(launches.sort("launch_ns"))
    del launches
    tasks = tasks.hstack(storage.matched(tasks, in_order, ["task_id"]))
    is_collective, is_kernel = pl.col("message").is_not_null(), pl.col("cat") == "kernel"
    return tasks.with_columns(
        holding_op(ops, tasks["thread"], tasks["within_ns"], storage),
        device=pl.coalesce("device", pl.col("pid").cast(pl.Int32, strict=False), 0),
        stream=pl.coalesce("stream", "npu_stream", "tid"),
        model_id=pl.when(pl.col("model_id") != 0).then("model_id"),
        task_type=pl.when(is_collective)
        .then(pl.lit("COMMUNICATION", TEXT))
        .when(is_kernel)
        .then(pl.lit("GPU", TEXT))
        .when(pl.col("cat").is_in(["gpu_memset", "memset"]))
        .then(pl.lit("MEMSET", TEXT))
        .otherwise(pl.lit("MEMCPY", TEXT)),
        role=pl.when(is_collective)
        .then(pl.lit("communication", TEXT))
        .when(is_kernel)
        .then(pl.lit("compute", TEXT))
        .otherwise(pl.lit("copy", TEXT)),
    )


def kernel_rows(tasks: pl.DataFrame) -> pl.DataFrame:
    rows = tasks.filter(pl.col("role") != "copy")
    return rows.with_columns(
        role=pl.when(pl.col("role") == "compute")
        .then("role")
        .otherwise(pl.lit("collective", TEXT)),
        op_type=each_distinct(rows["name"], _function_names),
        block_num=each_distinct(rows["grid"], _grid_sizes),
    )


def _function_names(names: pl.Series) -> pl.Series:
    """`void at::native::fill<4, float>(int)` as `fill`."""
    plain = names.str.replace_all("(anonymous namespace)::", "", literal=True)
    found = plain.str.extract(_FUNCTION).fill_null(names)
    # CUTLASS runs every kernel through one template, whose argument is the kernel.
    return plain.str.extract(r"^(?:void )?cutlass::\w+<([\w:]+)").fill_null(found)


def _grid_sizes(grids: pl.Series) -> pl.Series:
    axes = grids.str.extract_groups(r"(\d+)\D+(\d+)\D+(\d+)").struct.unnest()
    x, y, z = axes.cast(pl.Int64, strict=False)
    return x * y * z


def note_unpaired(tasks: pl.DataFrame, calls: pl.DataFrame, context: Context) -> None:
    """Count launches with no kernel, tasks with no launch, and tasks that share a launch."""
    is_launch = each_distinct(calls["name"], lambda name: name.str.contains(_KERNEL_LAUNCH))
    launched = tasks["task_id"].filter(tasks["launch_ns"].is_not_null())
    unanswered = calls["task_id"].filter(is_launch).unique()
    path, note = context.profile.source, context.problems.note
    unanswered = unanswered.filter(~unanswered.is_in(launched.implode()))
    note(
        path,
        "launches_without_kernel",
        len(unanswered),
        "Launches with no kernel. It ran after the capture or was recorded into a graph, or else "
        "it is lost from the trace.",
    )
    if len(unanswered):
        context.problems.damage(
            path,
            "lost_records",
            _lost_kernels(calls, is_launch, unanswered),
            "A run of kernels that the host launched and waited for is not in the trace. Copy it "
            "again. If it is whole, the profiler dropped them: capture fewer steps.",
        )
    note(
        path,
        "tasks_without_launch",
        len(tasks) - len(launched),
        "Kernels and copies whose launch is not in the trace. Their step is that of their start.",
    )
    note(
        path,
        "graph_launched_tasks",
        int(launched.is_duplicated().sum()),
        "Kernels and copies that share one launch, as those of a graph do. Each counts once.",
    )


def _lost_kernels(calls: pl.DataFrame, is_launch: pl.Series, unanswered: pl.Series) -> int:
    """The longest run of launches with no kernel, of those that a later wait shows to have run."""
    waits = calls.filter(each_distinct(calls["name"], lambda name: name.str.contains(_DEVICE_WAIT)))
    # While a graph is recorded, a launch runs nothing.
    records_graph = each_distinct(calls["name"], lambda name: name.str.contains(_GRAPH_RECORDING))
    if waits.is_empty() or records_graph.any():
        return 0
    launches = calls.filter(is_launch, pl.col("start_ns") < waits["start_ns"].max())
    launches = launches.unique("task_id", keep="first")
    lost = launches["task_id"].is_in(unanswered.implode()).to_numpy()
    return lost_in_a_row(launches["start_ns"].to_numpy(), lost, ~lost)
