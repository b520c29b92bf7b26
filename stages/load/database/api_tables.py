"""CANN_API, PYTORCH_API, STEP_TIME and GC_RECORD, as `api`, `host_ops`, `steps` and launches."""

import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.load.database.schema_checks import with_valid_times
from stages.load.database.table_reader import Database, string_id
from stages.load.host_events import numbered_ops
from stages.load.repeated_rows import without_second_copy
from stages.load.vendor_spellings import joined_list
from stages.model.cann_enums import LEVELS, NODE_LEVEL
from stages.model.host_ops import AUTOGRAD, MODULE_PREFIX, kind_of_op, profiler_steps
from stages.model.tables.host import STEPS

OP, QUEUE_MARK, PYTHON_CALL = 50001, 50002, 50003
"""Values of `PYTORCH_API.type`. The other one is a user's mark."""

THREAD = pl.col("thread") & 0xFFFFFFFF  # the high half of `globalTid` is the process


def read_calls(database: Database, in_full: bool) -> pl.DataFrame:
    """Rows of `api`, with each call's `connection` id. Thread, name and level need `in_full`."""
    more = {"thread": "globalTid", "name": string_id("name")} if in_full else {}
    calls = database.read(
        "CANN_API",
        2,
        start_ns="startNs",
        end_ns="endNs",
        connection="connectionId",
        type="type",
        **more,
    )
    calls = with_valid_times(calls, database, may_be_under_way=True)
    calls = without_second_copy(calls, database.path, database.problems)
    if not in_full:
        return calls
    level = pl.col("type").replace_strict(LEVELS, default=None, return_dtype=TEXT)
    return calls.with_columns(THREAD, level=level).sort("start_ns", maintain_order=True)


def read_ops(database: Database, in_full: bool) -> tuple[Spilled, pl.DataFrame]:
    """`host_ops` and `steps`. `link` is an op's id in CONNECTION_IDS. Shapes need `in_full`."""
    # Of Python calls, only modules are read. NOT IN also keeps those with no name, to count them.
    functions = f"SELECT id FROM STRING_IDS WHERE value NOT GLOB '{MODULE_PREFIX}*'"
    wanted = f"type = {OP} OR type = {PYTHON_CALL} AND name NOT IN ({functions})"
    more = {
        "forward_thread": "fwdThreadId",
        "input_shapes": string_id("inputShapes"),
        "input_dtypes": string_id("inputDtypes"),
        "chain": "callchainId",
    }
    typed = database.has("PYTORCH_API", "type") and database.has("PYTORCH_API", "name")
    ops = database.read(
        "PYTORCH_API",
        3,
        wanted if typed else "1",
        start_ns="startNs",
        end_ns="endNs",
        name=string_id("name"),
        thread="globalTid",
        link="connectionId",
        type="type",
        sequence="sequenceNumber",
        **(more if in_full else {}),
    )
    ops = ops.filter(pl.col("type").ne_missing(PYTHON_CALL) | pl.col("name").is_not_null())
    ops = without_second_copy(with_valid_times(ops, database), database.path, database.problems)
    kind = pl.when(type=PYTHON_CALL).then(pl.lit("module", TEXT)).otherwise(kind_of_op(ops["name"]))
    ops = ops.with_columns(THREAD, kind=kind, sequence=AUTOGRAD["sequence"])
    steps = _steps(database, ops)
    if in_full and not ops.is_empty():
        ops = _with_shapes_and_stacks(ops, database)
    stored = database.storage.keep(pl.concat([ops, _gc_records(database)], how="diagonal"))
    del ops
    return numbered_ops(stored, steps, database.storage), steps


def _steps(database: Database, ops: pl.DataFrame) -> pl.DataFrame:
    steps = database.read("STEP_TIME", 3, step="id", start_ns="startNs", end_ns="endNs")
    steps = STEPS.conform(with_valid_times(steps, database).with_columns(marked_on=pl.lit("host")))
    steps = pl.concat([steps, profiler_steps(ops)]).drop_nulls("step")
    return steps.unique("step", keep="first").sort("start_ns", "step")


def _with_shapes_and_stacks(ops: pl.DataFrame, database: Database) -> pl.DataFrame:
    shapes, dtypes = (joined_list(ops[column]) for column in ("input_shapes", "input_dtypes"))
    # Some releases of torch_npu write each of the two into the other's column.
    if _share_with_letters(shapes) > _share_with_letters(dtypes):
        shapes, dtypes = dtypes, shapes
    # A scalar's shape is the empty text, which reads as null.
    shapes = shapes.fill_null("").zip_with(dtypes.is_not_null(), shapes)
    frames = database.stored(
        "PYTORCH_CALLCHAINS", 3, chain="id", frame=string_id("stack"), depth="stackDepth"
    )
    stacks = database.storage.by_key(_call_stacks, (frames, pl.col("chain"))).read()
    database.unresolved.check(
        "PYTORCH_CALLCHAINS", "PYTORCH_API.callchainId", ops["chain"], stacks["chain"]
    )
    ops = ops.with_columns(input_shapes=shapes, input_dtypes=dtypes, **AUTOGRAD)
    return ops.join(stacks, "chain", "left", maintain_order="left")


def _call_stacks(frames: pl.DataFrame) -> pl.DataFrame:
    """Each `chain` with its `call_stack`."""
    # Most stacks repeat, so each distinct list of frames is joined into text once.
    stacks = frames.sort("chain", "depth").group_by("chain").agg("frame")
    texts = stacks.select(pl.col("frame").unique()).with_columns(
        call_stack=pl.col("frame").cast(pl.List(pl.String)).list.join("\n").cast(TEXT)
    )
    return stacks.join(texts, "frame").drop("frame")


def _share_with_letters(texts: pl.Series) -> float:
    distinct = texts.drop_nulls().unique().cast(pl.String)
    return float(distinct.str.contains("[A-Za-z]").sum()) / max(len(distinct), 1)


def _gc_records(database: Database) -> pl.DataFrame:
    rows = database.read("GC_RECORD", 2, start_ns="startNs", end_ns="endNs", thread="globalTid")
    return with_valid_times(rows, database).with_columns(
        THREAD, name=pl.lit("GC", TEXT), kind=pl.lit("gc", TEXT)
    )


def launches(database: Database, all_calls: Spilled, all_ops: Spilled) -> pl.DataFrame:
    """One row per `connection` id: its `launch_ns`, and the launching op's `op_id` and `step`."""
    calls = all_calls.read("connection", "type", "start_ns").filter(pl.col("connection") >= 0)
    ops = all_ops.read("kind", "link", "op_id", "step")
    first = calls.group_by("connection").agg(
        node_ns=pl.when(type=NODE_LEVEL).then("start_ns").min(), any_ns=pl.col("start_ns").min()
    )
    links = database.read("CONNECTION_IDS", 2, link="id", connection="connectionId")
    database.unresolved.check(
        "CONNECTION_IDS", "PYTORCH_API.connectionId", ops["link"], links["link"]
    )
    owners = (
        ops.filter(pl.col("kind") != "module")
        .select("link", "op_id", "step")
        .join(links, "link")
        .sort("op_id")
        .unique("connection", keep="last")
    )
    found = first.join(owners, "connection", "full", coalesce=True)
    return found.select("connection", "op_id", "step", launch_ns=pl.coalesce("node_ns", "any_ns"))
