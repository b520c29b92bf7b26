"""Sub-tasks that the AI CPU issues go to the collective whose kernel issued them."""

import json
import sqlite3
import struct
from collections import Counter
from contextlib import closing

import polars as pl
import pytest

import npuflow
from pipeline.problems import PROBLEMS
from stages.model.tables import aicpu, table
from tests.support import DATA, ROOT, needs_shared, tables_of
from tests.support.aicpu import AICPU_DATA, AicpuDump, main_stream, one_turn
from tests.support.dumps import AICPU, FLIP, counted, csv_rows, export, wall
from tests.support.vendor_layout import write_layout

NAMES = ("collectives", "transfers", "collective_times", "links", "kernels", "tasks", "breakdown")
ORACLE = DATA / "oracle-next"


def read(path):
    tables = tables_of(path, *map(table, NAMES))
    return {one.name: rows for one, rows in tables.items()}


def moved(tables):
    """The bytes of each collective's transfers, in start order."""
    sums = tables["transfers"].group_by("device", "collective_id").agg(pl.col("size_bytes").sum())
    rows = tables["collectives"].drop("size_bytes")
    rows = rows.join(sums, ["device", "collective_id"], "left", maintain_order="left")
    return rows["size_bytes"].to_list()


def expanded(count=1, **options):
    """Collective n runs from tick 1000 * (n + 1) for 100 ticks, and copies 100 * (n + 1) bytes."""
    dump = AicpuDump(**options)
    dump.group("group", 99, 10)
    for n in range(count):
        start = 1000 * (n + 1)
        dump.call("hcom_allReduce_", 3 * n)
        subtasks = main_stream(10, 500 + 3 * n, start, 100 * (n + 1), waits_from=start - 200)
        dump.run_expanded(3 * n, (start, start + 100), (start - 300, start - 250), subtasks)
    return dump


@pytest.mark.parametrize("platform", [5, 15])
def test_an_expanded_collective_has_the_transit_and_the_wait_of_its_main_stream(tmp_path, platform):
    tables = read(expanded(platform=platform).write(tmp_path))

    times = tables["collective_times"].select("transit_ns", "wait_ns", "sdma_bytes")
    assert times.rows() == [(500, 100, 100)]  # the first wait counts from the collective's start
    assert tables["links"].select("link", "size_bytes").rows() == [("HCCS", 100)]
    assert tables["transfers"].select("plane", "is_master").unique().sort("plane").rows() == [
        (0, False),
        (1, True),
    ]
    assert tables["kernels"]["role"].to_list() == ["in_collective", "collective"]
    assert set(tables["tasks"]["role"]) == {"communication"}
    assert tables["breakdown"].select("computing_ns", "communication_ns").rows() == [(0, 1000)]
    assert counted(tables["problems"], "damage") == {}


def test_a_group_may_mix_vector_expanded_fused_and_captured_collectives(tmp_path):
    dump = AicpuDump()
    dump.group("group", 6, 10, 11)
    dump.call("hcom_allGather_", 0, vector=True)
    dump.run(1000, 1100, 0)
    dump.call("hcom_allReduce_", 1)
    dump.run_expanded(1, (2000, 2100), (1990, 2020), main_stream(10, 1, 2000, 1))
    dump.fused(4, (3000, 3100), one_turn(11, 1, 3010, 2))
    # Two collectives in one graph, which is replayed twice.
    dump.call("hcom_allReduce_", 6, kernel_stream=7)
    dump.call("hcom_reduceScatter_", 9, kernel_stream=7)
    for n, task in enumerate([6, 9, 6, 9]):
        start = 4000 + 1000 * n
        subtasks = main_stream(10, 4 + 3 * n, start, 10 + n)
        dump.run_expanded(task, (start, start + 100), (start - 10, start + 20), subtasks, 7)

    tables = read(dump.write(tmp_path))

    assert moved(tables) == [0, 1, 2, 10, 11, 12, 13]
    assert tables["collectives"]["kind"].to_list() == [
        *("all_gather", "all_reduce", "all_reduce"),
        *("all_reduce", "reduce_scatter") * 2,
    ]
    rows = tables["kernels"][tables["collectives"]["kernel_id"]]
    assert rows["name"].to_list() == tables["collectives"]["name"].to_list()


def test_an_expanded_kernel_beside_a_fused_one_of_its_group_keeps_its_own_sub_tasks(tmp_path):
    dump = AicpuDump()
    dump.group("group", 6, 10, 11)
    dump.call("hcom_allReduce_", 0)
    dump.run_expanded(0, (1000, 1100), (990, 1400), main_stream(10, 1, 1000, 1))
    dump.fused(3, (1010, 1500), one_turn(11, 1, 1200, 2))
    dump.call("hcom_allReduce_", 5)
    dump.run_expanded(5, (1410, 1510), (1405, 1420), main_stream(10, 4, 1410, 4))

    assert moved(read(dump.write(tmp_path))) == [1, 2, 4]


@pytest.mark.parametrize("lost", [None, "issued", "ran"])
def test_task_ids_that_return_after_a_flip_are_told_apart(tmp_path, lost):
    dump = AicpuDump()
    for n in range(2):
        start = 1000 * (n + 1)
        dump.call("hcom_allReduce_", 3 * n)
        # With both flips, even a kernel that issues while the earlier ids still run is no trouble.
        kernel = (start - 10, start + 20) if lost or not n else (1030, 1050)
        dump.run_expanded(3 * n, (start, start + 100), kernel, main_stream(10, 1, start, n + 1))
    if lost != "issued":
        dump.report(11, 1025, struct.pack("<HHI", 10, 0, 7))
    if lost != "ran":
        dump.ts_track(14, 1500, struct.pack("<HHHH", 10, 7, FLIP, 0))

    assert moved(read(dump.write(tmp_path))) == [1, 2]


def test_a_fused_op_is_a_collective_that_the_vendors_files_do_not_list(tmp_path):
    dump = AicpuDump()
    dump.group("group", 6, 11, 12)
    dump.fused(0, (1000, 1100), [*one_turn(11, 1, 1010, 64), (12, 1, "Memcpy", 1005, 1090, 32)])
    dump.op_info(1090, 6, 0)
    dump.op("add", 2, 1200, 1210)
    folder = dump.write(tmp_path)

    tables, result = read(folder), export(folder, tmp_path / "out")

    digits = str(dump.hash("group"))[-3:]
    columns = ("name", "start_ns", "duration_ns", "size_bytes")
    assert tables["collectives"].select(columns).rows() == [
        (f"MatmulAllReduceMc2AicpuKernel_{digits}_0_1", wall(1010), 700, 1024)
    ]
    assert tables["transfers"].select("plane", "size_bytes").sort("size_bytes").rows() == [
        (0, 0),
        (1, 32),
        (0, 64),
    ]
    assert [
        (row["OP Type"], row["Task Wait Time(us)"]) for row in csv_rows(result, "op_summary")
    ] == [
        ("MatmulAllReduceMc2AicpuKernel", "0.000"),
        ("MatmulAllReduce", "0.000"),
        ("Add", "1.020"),
    ]
    assert csv_rows(result, "communication_statistic") == []


def test_entries_need_no_list_of_streams(tmp_path):
    dump = expanded(2)
    dump.fused(6, (3000, 3100), one_turn(11, 1, 3010, 7), group="other")
    del dump.files["host/data/aging.additional.mc2_comm_info"]

    tables = read(dump.write(tmp_path))

    assert moved(tables) == [100, 200, 7]
    assert tables["collectives"]["group"][2] == str(dump.hash("other"))


def test_at_level_0_sub_tasks_go_to_the_op_that_they_end_in(tmp_path):
    dump = expanded(2, level="l0")
    dump.group("other", 6, 11)
    dump.fused(6, (3000, 3100), one_turn(11, 1, 3010, 7))

    tables = read(dump.write(tmp_path))

    assert Counter(tables["transfers"]["collective_id"]) == {0: 5, 1: 5, 2: 2}
    assert tables["collectives"]["duration_ns"].to_list() == [1000, 1000, 700]
    assert tables["kernels"].filter(role="compute")["name"].to_list() == ["MatmulAllReduce"]
    assert "absent_records" not in tables["problems"]["kind"]


def test_a_device_does_not_take_the_streams_of_another(tmp_path):
    dump = AicpuDump(devices=(0, 1))
    for device, kernel_stream in enumerate([6, 7]):
        dump.group("group", kernel_stream, 11, rank=device)
        subtasks = one_turn(11, 1, 1010, device + 1)
        dump.fused(0, (1000, 1100), subtasks, kernel_stream, device, rank=device, peer=1 - device)
    dump.op("Unique", 5, 2000, 2100, stream=7, type=AICPU, task_type=1)

    tables = read(dump.write(tmp_path))

    assert moved(tables) == [1, 2]
    assert tables["kernels"].filter(name="Unique")["role"].item() == "compute"


def test_a_copy_on_the_chip_is_a_local_link(tmp_path):
    dump = AicpuDump()
    dump.fused(0, (1000, 1100), one_turn(11, 1, 1010, 64), peer=0)

    assert read(dump.write(tmp_path))["links"].select("link", "size_bytes").rows() == [
        ("LOCAL", 64)
    ]


def test_an_older_sub_task_record_is_read_like_an_entry(tmp_path):
    dump = AicpuDump()
    dump.fused(0, (1000, 1100), [])
    dump.run(1010, 1060, 1, stream=11)
    names = struct.pack("<QQQIII", dump.hash("Memcpy"), 0, dump.hash("group"), 0, 1, 2)
    dump.report(6, 1005, names + bytes(52) + struct.pack("<Q5IIH", 64, 0, 3, 1, 0, 255, 1, 11))

    assert read(dump.write(tmp_path))["links"].select("link", "size_bytes").rows() == [("HCCS", 64)]


@pytest.mark.parametrize(
    ("spoil", "sizes", "damage", "note"),
    [
        (lambda data: data + data[:4] + b"\x63" + data[5:256], [100, 200], {}, "unknown_records"),
        (lambda data: data[:768] + b"\0" + data[769:], [0, 200], {"bad_magic": 1}, None),
        (lambda data: data[:840] + b"\x7f" * 8 + data[848:], [0, 200], {"bad_time": 1}, None),
        (lambda data: data[:-10], [100, 200], {"partial_records": 246}, None),
        (lambda data: data + data[512:1280], [100, 200], {}, "unmatched_subtasks"),
        (lambda data: b"", [0, 0], {}, "absent_records"),
    ],
    ids=["unknown type", "magic", "time", "cut", "repeats", "no file"],
)
def test_a_bad_record_costs_no_other(tmp_path, spoil, sizes, damage, note):
    dump = expanded(2)
    dump.files[AICPU_DATA] = spoil(dump.files[AICPU_DATA])

    tables = read(dump.write(tmp_path))

    assert moved(tables) == sizes
    assert counted(tables["problems"], "damage") == damage
    assert note is None or note in tables["problems"]["kind"]
    assert tables["breakdown"]["computing_ns"].sum() == 0


def test_entries_lost_in_mid_capture_are_damage(tmp_path):
    dump = expanded(4)
    data = dump.files[AICPU_DATA]
    dump.files[AICPU_DATA] = data[: len(data) // 4] + data[-len(data) // 4 :]

    tables = read(dump.write(tmp_path))

    assert moved(tables) == [100, 0, 0, 400]
    assert counted(tables["problems"], "damage") == {"lost_records": 6}


def test_on_a_950_the_ai_cpus_tasks_are_not_taken_for_lost_records_of_the_host(tmp_path):
    dump = AicpuDump(platform=15)
    dump.group("group", 6, 11)
    dump.fused(
        0,
        (1000, 1300),
        [one for n in range(3) for one in one_turn(11, 10 + 2 * n, 1010 + 80 * n, 5)],
    )

    tables = read(dump.write(tmp_path))

    assert moved(tables) == [15]
    assert counted(tables["problems"], "damage") == {}


@pytest.mark.parametrize("level", ["l0", "l1"])
@pytest.mark.parametrize("lost", ["kernel", "collective", "sub-tasks", "all"])
def test_a_capture_may_lack_any_part_of_an_expanded_collective(tmp_path, lost, level):
    dump = expanded(level=level)
    streams = {"kernel": [5], "collective": [2], "sub-tasks": [10], "all": [2, 5, 10]}[lost]
    log = "device_0/data/stars_soc.data.0"
    records = [dump.files[log][at : at + 64] for at in range(0, len(dump.files[log]), 64)]
    dump.files[log] = b"".join(one for one in records if one[4] not in streams)
    dump.op("add", 9, 5000, 5010, stream=3)

    tables = read(dump.write(tmp_path))

    assert tables["collectives"].height == (2 not in streams)
    assert tables["transfers"].height == 2 * tables["collectives"].height
    assert tables["breakdown"]["computing_ns"].sum() == 100
    assert level == "l0" or counted(tables["problems"], "note")["unmatched_subtasks"] == 3


def vendor_slices(case):
    events = json.loads((ORACLE / case / "expected" / "msprof.json").read_text())
    return [event for event in events if event["ph"] == "X"]


@needs_shared
@pytest.mark.parametrize(
    ("case", "megabytes", "computing_us", "communication_us"),
    [("hccl-aicpu", 74.74, 1207.533, 1675.174), ("mc2", 36.43, 2487.677, 1127.704)],
)
def test_the_vendors_collectives_bytes_and_times(case, megabytes, computing_us, communication_us):
    reported = json.loads((ORACLE / case / "expected" / "communication.json").read_text())
    del reported["Total HCCL Operators"]

    tables = read(ORACLE / case / "dump")

    rows = tables["collectives"].join(tables["collective_times"], "collective_id")
    ours = {f"{row['name']}@{row['group']}": row for row in rows.to_dicts()}
    assert ours.keys() == reported.keys()
    for name, theirs in reported.items():
        for link in ("sdma", "rdma"):
            size = theirs["Communication Bandwidth Info"][link.upper()]["Transit Size(MB)"]
            assert ours[name][f"{link}_bytes"] == pytest.approx(size * 1e6)
    between_chips = tables["links"].filter(pl.col("link") != "LOCAL")
    assert round(between_chips["size_bytes"].sum() / 1e6, 2) == megabytes
    times = tables["breakdown"].select("computing_ns", "communication_ns").sum().row(0)
    assert times == pytest.approx((computing_us * 1000, communication_us * 1000), abs=50)
    assert Counter(tables["transfers"].select("name", "start_ns").rows()) == Counter(
        (event["name"], int(event["ts"].replace(".", "")))
        for event in vendor_slices(case)
        if "notify_id" in event.get("args", {})
    )


@needs_shared
def test_the_vendors_phases_of_fused_ops():
    tables = tables_of(ORACLE / "mc2" / "dump", aicpu.FUSED_PHASES)

    ours = tables[aicpu.FUSED_PHASES].select(
        pl.format("{} {}", "name", "turn"), "task", "start_ns", "duration_ns"
    )
    theirs = sorted(
        (one["name"], one["args"]["Task Id"], int(one["ts"].replace(".", "")), one["dur"] * 1000)
        for one in vendor_slices("mc2")
        if one.get("args", {}).keys() == {"Physic Stream Id", "Task Id"}
    )
    assert len(theirs) == ours.height > 0
    for own, their in zip(sorted(ours.rows()), theirs, strict=True):
        assert own[:2] == their[:2]
        assert abs(own[2] - their[2]) <= 1
        assert own[3] == pytest.approx(their[3], abs=1)
    assert counted(tables[PROBLEMS], "damage") == {}


@needs_shared
@pytest.mark.parametrize(("case", "recorded", "by_name"), [("hccl-aicpu", 14, 0), ("mc2", 10, 4)])
def test_the_analysis_counts_each_collective_once_and_its_kernel_as_no_op(
    case, recorded, by_name, tmp_path
):
    result = npuflow.run(
        ROOT / "configs/analyze.yaml", input=ORACLE / case / "dump", output=tmp_path
    )

    assert result.exit_code == 0
    has_group = result.tables["collectives"]["group"].is_not_null()
    assert (has_group.sum(), (~has_group).sum()) == (recorded, by_name)  # MoeDistribute by name
    assert "ai_cpu" not in result.tables["findings"]["rule"]
    assert result.tables["step_time"]["ai_cpu_ns"].sum() == 0


@pytest.mark.parametrize("form", ["text", "database"])
def test_an_export_reads_back_with_the_times_and_the_bytes_of_its_dump(tmp_path, form):
    dump = expanded(2)
    dump.group("fused", 6, 11)
    dump.fused(20, (4000, 4100), one_turn(11, 1, 4010, 300), group="fused")
    dump.op("after", 22, 4200, 4300)
    path = dump.write(tmp_path / "in")
    [folder] = write_layout(path, tmp_path / "out", form)
    for database in folder.glob("msprof*.db"):  # the vendor takes the host's tasks for masters
        with closing(sqlite3.connect(database)) as db, db:
            db.execute("UPDATE COMMUNICATION_TASK_INFO SET isMaster = 1 WHERE planeId = 0")

    ours, of_dump = read(folder), read(path)

    times = ours["collective_times"].select("transit_ns", "wait_ns", "sdma_bytes")
    assert times.rows() == [(500, 100, 100), (500, 100, 200), (500, 0, 300)]
    assert ours["breakdown"]["communication_ns"].equals(of_dump["breakdown"]["communication_ns"])
    listed = [one["kernels"].filter(pl.col("unlisted").is_null()) for one in (ours, of_dump)]
    assert listed[0].select("name", "wait_ns").equals(listed[1].select("name", "wait_ns"))
