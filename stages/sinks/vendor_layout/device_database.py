"""The tables of `msprof_*.db`, which torch_npu's database has too."""

import re
from collections.abc import Mapping

import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import TEXT, Tables
from pipeline.windows import Large, Windows
from stages.algorithms.intervals import END
from stages.algorithms.text_columns import each_distinct
from stages.analyze.row_lookup import device_and_id
from stages.model import cann_enums
from stages.model.chips import Chip
from stages.model.counter_columns import counter_column
from stages.model.dump_metadata import DeviceInfo, device_info, dump_info
from stages.model.metric_groups import database_headers
from stages.model.tables import raw
from stages.model.tables.device import COUNTERS, DEVICES
from stages.model.tables.vendor_layout import (
    CAPTURE,
    CORE_CLOCK,
    GROUP_NAMES,
    HIDDEN_COUNTERS,
    LINKED_CALLS,
    LINKED_COLLECTIVES,
    LINKED_SUBTASKS,
    LINKED_TASKS,
    OVERLAP,
    SENT_OPS,
)
from stages.sinks.vendor_formatting import MISSING, quoted_shapes
from stages.sinks.vendor_layout import database_enums
from stages.sinks.vendor_layout.database_writer import DatabaseWriter
from stages.sinks.vendor_layout.vendor_values import (
    CONNECTION,
    enum_name,
    global_thread,
    id_or_none,
    named_collectives,
    task_type,
    text_or,
    word,
)

DEVICE_DATABASE_LARGE = (LINKED_CALLS, LINKED_TASKS, SENT_OPS, LINKED_SUBTASKS, OVERLAP, COUNTERS)
DEVICE_DATABASE_NEEDS = (
    *(CAPTURE, LINKED_COLLECTIVES, GROUP_NAMES, CORE_CLOCK, HIDDEN_COUNTERS, DEVICES),
    *(raw.DUMP_INFO, raw.DEVICE_INFO),
)

_KERNEL = ["device", "kernel_id"]
_KERNEL_KEY = device_and_id("kernel_id")
_SCHEMA_VERSION = {"MAJOR": "1", "MINOR": "2", "MICRO": "0"}
_SPAN = {"startNs": pl.col("start_ns"), "endNs": END}


def write_device_tables(db: DatabaseWriter, large: Large, tables: Tables, pid: int) -> None:
    for name, names in database_enums.ENUMS.items():
        db.enum(name, names)
    for calls in large[LINKED_CALLS].frames():
        rows = calls.select(
            **_SPAN,
            type=_numbered(calls, pl.col("level"), cann_enums.LEVELS),
            globalTid=global_thread(pid),
            connectionId="connection",
            name="name",
        )
        db.table("CANN_API", rows, "connectionId")
    for tasks in large[LINKED_TASKS].frames():
        rows = tasks.select(
            **_SPAN,
            deviceId="device",
            connectionId=CONNECTION,
            globalTaskId="global_id",
            globalPid=pid,
            taskType=task_type(),
            contextId=id_or_none("context_id"),
            streamId="stream",
            taskId="task_id",
            modelId=id_or_none("model_id"),
        )
        db.table("TASK", rows)
    for ops in large[SENT_OPS].frames():
        _ops(db, ops)
    runs = named_collectives(tables)
    _collectives(db, runs)
    for subtasks in large[LINKED_SUBTASKS].frames():
        _subtasks(db, subtasks, runs)
    for lanes in large[OVERLAP].with_row_numbers("id").frames():
        db.table(
            "OVERLAP_ANALYSIS", lanes.select("id", deviceId="device", **_SPAN, type="lane"), "id"
        )
    clock = tables[CORE_CLOCK].select(deviceId="device", timestampNs="time_ns", freq="mhz")
    db.table("AICORE_FREQ", clock.with_columns(dieId=-1))


def write_indexes(db: DatabaseWriter) -> None:
    db.index("TaskIndex", "TASK", "startNs", "globalTaskId")
    db.index("CommunicationTaskIndex", "COMMUNICATION_TASK_INFO", "globalTaskId")


def write_session(db: DatabaseWriter, large: Large, tables: Tables, rank: int | None) -> None:
    version = {f"SCHEMA_VERSION_{part}": number for part, number in _SCHEMA_VERSION.items()}
    version["SCHEMA_VERSION"] = ".".join(_SCHEMA_VERSION.values())
    db.table("META_DATA", pl.DataFrame({"name": list(version), "value": list(version.values())}))
    capture, devices = tables[CAPTURE], tables[DEVICES]
    times = capture.select(startTimeNs="begin_ns", endTimeNs="end_ns")
    if times["endTimeNs"].has_nulls():  # the process was killed
        timed = (
            large[table].frames("start_ns", "duration_ns") for table in (LINKED_CALLS, LINKED_TASKS)
        )
        ends = pl.concat(one.select(END.max()) for frames in timed for one in frames)
        times = times.with_columns(endTimeNs=ends.max().to_series())
    db.table("SESSION_TIME_INFO", times)
    host = capture.select(hostUid=pl.col("host_uid").fill_null("0"), hostName="host_name")
    db.table("HOST_INFO", host)
    db.table("NPU_INFO", devices.select(id="device", name=pl.col("chip").cast(pl.String)))
    ranks = pl.DataFrame({"deviceId": devices["device"].to_list() or [-1]})
    db.table(
        "RANK_DEVICE_MAP", ranks.select(rankId=-1 if rank is None else rank, deviceId="deviceId")
    )


def _numbered(rows: pl.DataFrame, name: pl.Expr, names: Mapping[int, str]) -> pl.Series:
    """The number of an enum's name. One with no name is named by its decimal."""
    numbers = {one: number for number, one in names.items()}

    def number_of(distinct: pl.Series) -> pl.Series:
        known = distinct.replace_strict(numbers, default=None, return_dtype=pl.Int64)
        return known.fill_null(distinct.cast(pl.Int64, strict=False))

    return each_distinct(rows.select(name).to_series(), number_of)


def _ops(db: DatabaseWriter, ops: pl.DataFrame) -> None:
    ids = {"name": "name", "globalTaskId": "global_id"}
    types = {"taskType": text_or("task_type"), "opType": text_or("op_type")}
    db.table("COMMUNICATION_SCHEDULE_TASK_INFO", ops.filter("schedules").select(**ids, **types))
    ops = ops.with_columns(
        **{name: quoted_shapes(ops[name]) for name in ("input_shapes", "output_shapes")}
    )
    tensors = {
        f"{side}{key}": text_or(f"{side}_{column}")
        for side in ("input", "output")
        for key, column in (("Formats", "formats"), ("DataTypes", "dtypes"), ("Shapes", "shapes"))
    }
    hf32 = pl.when("hf32").then(word("YES")).when(~pl.col("hf32")).then(word("NO"))
    rows = ops.filter(~pl.col("schedules")).select(
        **ids,
        blockNum=pl.col("block_num").fill_null(0),
        mixBlockNum=pl.col("mix_block_num").fill_null(0),
        **types,
        **tensors,
        attrInfo=word(""),
        opState=text_or("op_state"),
        hf32Eligible=hf32.otherwise(word(MISSING)),
        gridDim=word(MISSING),
        blockDim=word(MISSING),
    )
    db.table("COMPUTE_TASK_INFO", rows, "globalTaskId")


def write_counters(db: DatabaseWriter, large: Large, tables: Tables, windows: Windows) -> None:
    """Only chips with the STARS scheduler have this table."""
    counters = Spilled.concat([large[COUNTERS], Spilled.held(tables[HIDDEN_COUNTERS])])
    if not counters.height or (chip := dump_info(tables).chip).scheduler == "hwts":
        return
    values = {
        device: _metrics(chip, device_info(tables, device))
        for device in counters.distinct("device")
    }
    used = {
        name for own in values.values() for one in own.values() for name in one.meta.root_names()
    }
    ids = large[LINKED_TASKS].select(*_KERNEL, "global_id")
    for measured, tasks in windows.by_key(
        (counters.select(*_KERNEL, *sorted(used)), _KERNEL_KEY),
        (windows.filter(ids, pl.col("kernel_id").is_not_null()), _KERNEL_KEY),
    ):
        joined = measured.read().join(tasks.read(), _KERNEL, maintain_order="left")
        for own in joined.partition_by("device"):
            metrics = own.select(**values[own["device"][0]])
            db.long_table("TASK_PMU_INFO", own["global_id"].alias("globalTaskId"), metrics)


def _metrics(chip: Chip, device: DeviceInfo) -> dict[str, pl.Expr]:
    """By the database's name. Times are nanoseconds, and a unit that a core lacks has 0."""
    values, custom = {}, {"aic": 0, "aiv": 0}
    for header in database_headers(chip, device):
        if column := counter_column(header):
            value = pl.col(column) * (1 << 30) if "(GB/s)" in header else pl.col(column)
        elif re.fullmatch(r"(ai[cv]_)?r[0-9a-f]+", header):
            side = "aiv" if header.startswith("aiv_") else "aic"
            value = pl.col(f"{side}_custom_counts").list.get(custom[side], null_on_oob=True)
            custom[side] += 1
        else:
            value = pl.lit(0)
        values[_metric_name(header, chip.two_cores)] = value.fill_null(0)
    return values


def _metric_name(header: str, two_cores: bool) -> str:
    totals = {"aicore_time": "aic_total_time" if two_cores else "total_time"}
    name = re.sub(r"\((us|GB/s)\)$", "", header)
    return {**totals, "aiv_time": "aiv_total_time"}.get(name, name)


def _collectives(db: DatabaseWriter, runs: pl.DataFrame) -> None:
    rows = runs.select(
        opName="name",
        **_SPAN,
        connectionId=CONNECTION,
        groupName="group_name",
        opId="number",
        relay=pl.col("relayed").fill_null(False),
        retry=pl.col("retried").fill_null(False),
        dataType=_numbered(runs, text_or("dtype"), database_enums.DATA_TYPES),
        algType=text_or("algorithm"),
        count=pl.col("count").fill_null(-1),
        opType=text_or("op_type"),
        deviceId="device",
        rankSize=id_or_none("group_size"),
    )
    db.table("COMMUNICATION_OP", rows, "opId")


def _subtasks(db: DatabaseWriter, subtasks: pl.DataFrame, runs: pl.DataFrame) -> None:
    key = ["device", "collective_id"]
    owners = runs.select(*key, "group_name", "number", op_name=pl.col("name").cast(TEXT))
    rows = subtasks.join(owners, key, maintain_order="left")
    rows = rows.select(
        name="op_name",
        globalTaskId="global_id",
        taskType=text_or("name"),
        planeId=id_or_none("plane"),
        groupName="group_name",
        notifyId=pl.col("notify_id").reinterpret(signed=True).fill_null(-1),
        rdmaType=_numbered(rows, enum_name("rdma_type"), database_enums.RDMA_TYPES),
        srcRank=id_or_none("source"),
        dstRank=id_or_none("target"),
        transportType=_numbered(rows, enum_name("transport"), database_enums.TRANSPORTS),
        size=pl.col("size_bytes").fill_null(-1),
        dataType=_numbered(rows, enum_name("dtype"), database_enums.DATA_TYPES),
        linkType=_numbered(rows, enum_name("link"), database_enums.LINKS),
        opId="number",
        isMaster="is_master",
        bandwidth=pl.col("gb_per_s") * 1e9,
    )
    db.table("COMMUNICATION_TASK_INFO", rows)
