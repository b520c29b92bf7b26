"""What the rows of a database mean."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stages.model.tables.analysis import REPORTED_BREAKDOWN
from stages.model.tables.communication import (
    COLLECTIVES,
    GROUPS,
    REPORTED_LINKS,
    REPORTED_TIMES,
    TRANSFERS,
)
from stages.model.tables.device import COUNTERS, DEVICES, FREQUENCY, KERNELS, TASKS
from stages.model.tables.host import API, HOST_OPS, MEMORY
from tests.support import DATA, frame, needs_shared, tables_of
from tests.support.database import NONE, ONE_KERNEL, Text, compute, load, task, write_database

THREAD = 77 << 32 | 5
GROUP_19 = "3985310405473756128"


def op(name, start, end, kind=50001, **more):
    times = {"startNs": Text(start), "endNs": Text(end)}
    return {**times, "name": name, "globalTid": THREAD, "type": kind, **more}


def enum(*names):
    return [{"id": number, "name": Text(name)} for number, name in enumerate(names)]


@pytest.mark.parametrize(("version", "blocks"), [(None, "block_dim"), ("1.2.0", "blockNum")])
def test_the_vendors_spellings_become_our_meanings(tmp_path, version, blocks):
    described = [
        compute(1, inputShapes=f'"{NONE},8;"', inputFormats="FORMAT_ND;NCHW", **{blocks: 20}),
        compute(2, "Add", opType="N/A", hf32Eligible="YES", **{blocks: 0}),
        compute(3, "hcom_allReduce_AivKernel", taskType="HCCL"),
    ]
    tasks = [task(2, 140, 150), task(1, 100, 130), task(3, 160, 170)]
    path = write_database(tmp_path / "a.db", version, TASK=tasks, COMPUTE_TASK_INFO=described)

    kernels = load(path)[0][KERNELS]

    assert kernels.select(
        "input_shapes", "input_formats", "block_num", "hf32", "wait_ns"
    ).rows() == [
        ("-1,8;", "ND;NCHW", 20, None, 0),
        (None, None, None, True, 10),
        (None, None, None, None, 10),
    ]
    assert kernels.select("task_type", "role").row(2) == ("COMMUNICATION", "in_collective")
    assert kernels.select("model_id", "context_id").count().row(0) == (0, 0)
    assert kernels["type_from_name"].all()


def test_a_kernel_is_in_the_step_of_the_op_that_launched_it(tmp_path):
    ops = [
        op("ProfilerStep#1", 10, 50),
        op("ProfilerStep#2", 51, 200),
        op(
            "aten::mm", 40, 45, connectionId=0, inputDtypes="2,3;\r\n", inputShapes="float;\r\nNone"
        ),
        op("Enqueue", 41, 42, 50002),
        op("a.py(1): f", 39, 46, 50003),
        op("nn.Module: Linear_0", 38, 47, 50003),
    ]
    ops[2]["callchainId"] = 4
    call = {"startNs": 60, "endNs": 65, "type": 10000, "globalTid": THREAD, "connectionId": 9}
    path = write_database(
        tmp_path / "a.db",
        PYTORCH_API=ops,
        CONNECTION_IDS=[{"id": 0, "connectionId": 9}, {"id": 0, "connectionId": 10}],
        PYTORCH_CALLCHAINS=[
            {"id": 4, "stack": "outer", "stackDepth": 1},
            {"id": 4, "stack": "inner", "stackDepth": 0},
        ],
        CANN_API=[{**call, "name": "launch"}],
        TASK=[task(1, 100, 110, 9), task(2, 120, 130), task(3, 131, 132, 10, "MEMCPY_ASYNC")],
        COMPUTE_TASK_INFO=[compute(1), compute(2)],
    )

    tables, problems = load(path)

    assert tables[KERNELS].select("step", "op_id", "launch_ns").rows() == [
        (1, 2, 60),
        (2, None, None),
    ]
    assert tables[TASKS]["role"].to_list() == ["compute", "compute", "copy"]
    assert tables[HOST_OPS]["kind"].to_list() == ["step", "module", "op", "step"]
    assert tables[HOST_OPS].select("input_shapes", "input_dtypes", "call_stack").row(2) == (
        "2,3;",
        "float;None",
        "inner\nouter",
    )
    assert tables[API].select("step", "thread", "name", "level").rows() == [
        (2, 5, "launch", "node")
    ]
    assert problems == []


def test_each_replay_of_a_graph_has_its_own_step_and_counters(tmp_path):
    metrics = [("aic_total_time", 10), ("aic_total_time", 20.4), ("aiv_mac_ratio", 0)]
    path = write_database(
        tmp_path / "a.db",
        STEP_TIME=[{"id": 1, "startNs": 1, "endNs": 99}, {"id": 2, "startNs": 100, "endNs": 200}],
        CANN_API=[{"startNs": 5, "endNs": 6, "type": 10000, "connectionId": 9}],
        TASK=[task(1, 10, 20, 9), task(1, 110, 130, 9)],
        COMPUTE_TASK_INFO=[compute(1), compute(1)],
        TASK_PMU_INFO=[{"globalTaskId": 1, "name": name, "value": v} for name, v in metrics],
    )

    tables, _ = load(path)

    assert tables[COUNTERS].select("kernel_id", "step", "aic_time_ns", "aiv_mac_ratio").rows() == [
        (0, 1, 10, None),
        (1, 2, 20, None),
    ]
    assert tables[DEVICES]["counter_headers"].to_list() == [["aicore_time(us)"]]


def write_send(path):
    sent = {"opName": "hcom_send__128_7_1", "startNs": 200, "endNs": 260, "opId": 3, "count": 10}
    link = {"srcRank": 0, "dstRank": 1, "linkType": 1, "size": 20, "planeId": 0}
    unknown = {"srcRank": NONE, "dstRank": NONE, "linkType": 2, "size": -1, "planeId": NONE}
    return write_database(
        path,
        TASK=[task(1, 100, 130), task(5, 210, 220, kind="SDMA"), task(6, 220, 230, kind="SDMA")],
        COMPUTE_TASK_INFO=[compute(1)],
        COMMUNICATION_OP=[{**sent, "groupName": "group_name_19", "dataType": 1, "retry": 0}],
        COMMUNICATION_TASK_INFO=[
            {"globalTaskId": 5, "opId": 3, "taskType": "Memcpy", **link},
            {"globalTaskId": 6, "opId": 3, "taskType": "N/A", **unknown},
        ],
        ENUM_HCCL_DATA_TYPE=enum("INT8", "FP16"),
        ENUM_HCCL_LINK_TYPE=enum("ON_CHIP", "HCCS", "N/A"),
    )


def test_a_collective_has_its_group_size_peer_and_transfers(tmp_path):
    groups = frame(GROUPS, group=[GROUP_19], ranks=[[4, 6]])

    tables, _ = load(write_send(tmp_path / "a.db"), groups=groups, rank=4)

    wanted = ("device", "kernel_id", "kind", "group", "sequence", "size_bytes", "peer", "retried")
    assert tables[COLLECTIVES].select(wanted).rows() == [(2, 1, "send", GROUP_19, 7, 20, 6, False)]
    assert tables[KERNELS]["role"].to_list() == ["compute", "collective"]
    wanted = ("collective_id", "name", "plane", "target", "link", "size_bytes")
    assert tables[TRANSFERS].select(wanted).rows() == [
        (0, "Memcpy", 0, 1, "HCCS", 20),
        (0, None, None, None, None, None),
    ]


def test_the_summaries_beside_a_database_count_repeated_rows_once(tmp_path):
    named = {"hccl_op_name": "hcom_send__128_7_1", "group_name": GROUP_19}
    moved = {"transport_type": "SDMA", "transit_size": 2.5, "transit_time": 0.25}
    link = {**named, **moved, "src_rank": "0", "dst_rank": "1", "step": "step3"}
    summaries = write_database(
        tmp_path / "analysis.db",
        version=None,
        strings=False,
        StepTraceTime=[{"step": "3", "computing": 1.5}],
        CommAnalyzerTime=[{**named, "transit_time": 0.25, "wait_time": 1}],
        CommAnalyzerBandwidth=[{**named, **moved}] * 2,
        CommAnalyzerMatrix=[{**link, "hccl_op_name": name} for name in ("send-top1", "send-total")],
    )

    tables, _ = load(write_send(tmp_path / "a.db"), summaries)

    assert tables[REPORTED_BREAKDOWN].select("device", "step", "computing_ns").rows() == [
        (2, 3, 1500)
    ]
    times = tables[REPORTED_TIMES].select("wait_ns", "sdma_bytes", "sdma_ns", "rdma_bytes")
    assert times.rows() == [(1_000_000, 2_500_000, 250_000, 0)]
    links = tables[REPORTED_LINKS].select("step", "kind", "target", "size_bytes")
    assert links.rows() == [(3, "send", 1, 2_500_000)]


def test_msprofs_summaries_have_a_matrix_for_each_collective_and_no_steps(tmp_path):
    named = {"hccl_op_name": "hcom_send__128_7_1", "group_name": GROUP_19}
    link = {"src_rank": "0", "dst_rank": "1", "transport_type": "HCCS", "transit_size": 2.5}
    total = {"hccl_op_name": "Total Op Info", "group_name": GROUP_19}
    summaries = write_database(
        tmp_path / "communication_analyzer.db",
        version=None,
        strings=False,
        CommAnalyzerTime=[{**named, "wait_time": 1}],
        CommAnalyzerMatrix=[named | link, total | link],
    )

    tables, _ = load(write_send(tmp_path / "a.db"), summaries)

    assert tables[REPORTED_TIMES]["wait_ns"].to_list() == [1_000_000]
    links = tables[REPORTED_LINKS].select("kind", "target", "link", "size_bytes")
    assert links.rows() == [("send", 1, "HCCS", 2_500_000)]


def test_each_die_has_its_clock(tmp_path):
    readings = [(2, 0, 1650), (2, 1, 800), (3, -1, 1800)]
    rows = [{"deviceId": d, "timestampNs": 5, "dieId": die, "freq": f} for d, die, f in readings]

    clocks = load(write_database(tmp_path / "a.db", **ONE_KERNEL, AICORE_FREQ=rows))[0][FREQUENCY]

    assert clocks.select("die", "mhz").rows() == [(0, 1650), (1, 800), (None, 1800)]


def test_memory_is_told_apart_by_its_owner(tmp_path):
    path = write_database(
        tmp_path / "a.db",
        **ONE_KERNEL,
        PYTORCH_API=[op("aten::empty", 10, 20)],
        OP_MEMORY=[
            {"name": "aten::empty", "size": 512, "allocationTime": 15, "streamPtr": 1},
            {"name": "Conv2D1", "size": 64, "allocationTime": 16},
        ],
        MEMORY_RECORD=[{"component": "PTA", "timestamp": 17, "totalReserved": 1024}],
        NPU_MEM=[{"type": "app", "timestampNs": 18, "ddr": 1, "hbm": 4096}],
    )

    memory = load(path)[0][MEMORY]

    assert memory.select("kind", "component", "op_id", "size_bytes", "reserved_bytes").rows() == [
        ("allocation", "framework", 0, 512, None),
        ("allocation", "cann", None, 64, None),
        ("sample", "framework", None, None, 1024),
        ("sample", "process", None, None, 4097),
    ]


@needs_shared
@pytest.mark.parametrize("other", ["raw", "text"])
def test_the_forms_of_one_capture_have_the_same_kernels(other):
    ours, theirs = (
        tables_of(DATA / "raw/910b-l0-qwen/dump", KERNELS, prefer=kind)[KERNELS]
        for kind in ("database", other)
    )

    assert ours.height == 3957
    columns = ("name", "start_ns", "duration_ns", "wait_ns", "role")
    assert_frame_equal(ours.select(columns), theirs.select(columns))


@needs_shared
def test_a_database_and_its_raw_dump_have_the_same_descriptions_and_counters():
    ours, raw = (
        tables_of(DATA / "raw/910b-l1-div/dump", KERNELS, COUNTERS, DEVICES, prefer=kind)
        for kind in ("database", "raw")
    )

    assert_frame_equal(ours[KERNELS], raw[KERNELS])
    assert_frame_equal(ours[DEVICES].drop("host"), raw[DEVICES].drop("host"))
    assert_frame_equal(ours[COUNTERS], raw[COUNTERS], rel_tol=1e-4, abs_tol=1e-3)
    assert ours[COUNTERS].filter(pl.col("aiv_time_ns") > 0).height == 510


def test_the_matrix_of_a_group_that_only_reduce_scatters_has_that_kind(tmp_path):
    scatter = {"opName": "hcom_reduceScatter__128_7_1", "startNs": 1, "endNs": 2, "opId": 3}
    path = write_database(tmp_path / "a.db", COMMUNICATION_OP=[scatter | {"groupName": GROUP_19}])
    link = {"hccl_op_name": "reduce-total", "group_name": GROUP_19, "src_rank": 0, "dst_rank": 1}
    summaries = write_database(tmp_path / "analysis.db", None, False, CommAnalyzerMatrix=[link])

    assert load(path, summaries)[0][REPORTED_LINKS]["kind"].to_list() == ["reduce_scatter"]
