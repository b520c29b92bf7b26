"""The table `ranges`, from every kind of profile."""

import json

import polars as pl
import pytest

from pipeline.problems import PROBLEMS
from stages.analyze.ranges.ranges_stage import RANGES_STAGE
from stages.model.tables.device import KERNELS
from stages.model.tables.host import STEPS
from stages.model.tables.ranges import OP_SPANS, RANGES
from tests.support import DATA, frame, needs_shared, tables_of, through
from tests.support.database import Text, write_database
from tests.support.dumps import counted, csv_rows, export, ops, wall
from tests.support.framework import decode_worker, op
from tests.support.samples import add_mstx, add_step_mark
from tests.support.traces import EPOCH_NS, EPOCH_US, flow, named, span

DEVICE_SIDE = ("name", "device_start_ns", "device_duration_ns", "device_source")


def ranges_of(path, *columns):
    return tables_of(path, RANGES)[RANGES].select(columns or DEVICE_SIDE).rows()


@pytest.mark.parametrize("edge", [11, 12])
def test_each_replay_of_a_range_is_a_row_and_a_mark_is_a_moment(tmp_path, edge):
    dump = ops(1)
    add_mstx(dump, "graph", 100, 200, mark_id=1)
    add_mstx(dump, "ready", 300, mark_id=2)
    for tick in (2000, 2010, 3000, 3030):
        add_step_mark(dump, tick, edge, index=1)
    add_step_mark(dump, 4000, 11, index=2)

    assert ranges_of(dump.write(tmp_path)) == [
        ("graph", wall(2000), 100, "recorded"),
        ("graph", wall(3000), 300, "recorded"),
        ("ready", wall(4000), 0, "recorded"),
    ]


def test_a_range_with_no_whole_device_side_takes_the_kernels_launched_inside(tmp_path):
    dump = ops(3)  # launched at ticks 10, 20 and 30
    add_mstx(dump, "lost end", 15, 40, mark_id=1)
    add_mstx(dump, "idle", 50, 60, mark_id=2)
    add_step_mark(dump, 1090, 12, index=1)
    add_step_mark(dump, 1500, 12, index=3)

    result = export(dump.write(tmp_path), tmp_path / "out")

    assert result.tables["ranges"].select(*DEVICE_SIDE, "kernel_count", "kernel_ns").rows() == [
        ("lost end", wall(1100), 1500, "kernels", 2, 1000),
        ("idle", None, None, None, None, None),
    ]
    assert [row["Device_id"] for row in csv_rows(result, "msprof_tx")] == ["host", "host"]
    assert counted(result.tables["problems"], "note")["unpaired_mstx_marks"] == 2


def test_a_long_message_is_joined_before_it_is_decoded_and_stays_text(tmp_path):
    dump, message = ops(1), '=a,"b" ' + "步" * 120  # byte 155 is inside a character
    add_mstx(dump, message, 100, 200)

    result = export(dump.write(tmp_path, slice_size=300), tmp_path / "out")

    assert result.tables["ranges"]["name"].to_list() == [message]
    assert csv_rows(result, "msprof_tx")[0]["message"] == "'" + message


def test_a_range_that_ends_before_it_starts_is_damage(tmp_path):
    dump = ops(1)
    add_mstx(dump, "backwards", 200, 100)

    tables = tables_of(dump.write(tmp_path), RANGES)

    assert tables[RANGES].is_empty()
    assert counted(tables[PROBLEMS], "damage") == {"bad_time": 1}


def test_mstx_step_ranges_give_the_steps_of_a_dump_that_marks_none(tmp_path):
    dump = ops(4)
    add_mstx(dump, "ProfilerStep#7", 5, 27, mark_id=1)
    add_mstx(dump, "ProfilerStep#8", 28, 50, mark_id=2)

    tables = tables_of(dump.write(tmp_path), RANGES, KERNELS, STEPS, stages=["structure", "ranges"])

    assert tables[KERNELS]["step"].to_list() == [7, 7, 8, 8]
    assert tables[RANGES]["step"].to_list() == [7, 8]
    assert set(tables[STEPS]["source"]) == {"annotations"}


def test_the_frameworks_records_say_which_ops_are_the_programs_ranges(tmp_path):
    tables, _ = decode_worker(
        tmp_path, op_range=[op("Conv2D", 1, 5), op("my::phase", 6, 9, scope=7)]
    )

    assert through([RANGES_STAGE], tables)[RANGES]["name"].to_list() == ["my::phase"]


def spans(*rows):
    """Each is a name, a thread, a start and a duration."""
    name, thread, start, duration = zip(*rows, strict=True)
    columns = {"name": name, "thread": thread, "start_ns": start, "duration_ns": duration}
    return frame(OP_SPANS, op_id=range(len(rows)), kind=["op"] * len(rows), **columns)


@pytest.mark.parametrize("backward", ["autograd::engine::evaluate_function: Mm", "MmBackward"])
def test_a_range_has_queued_and_backward_kernels_but_a_loaders_range_has_none(backward):
    host = spans(
        ("load", 3, 0, 100),
        ("update", 1, 0, 50),
        ("aten::conv2d", 1, 10, 10),
        ("Conv2D", 1, 12, 2),
        (backward, 2, 30, 10),
        ("aten::add", 4, 35, 5),
        (backward, 1, 45, 1),  # autograd runs the CPU's nodes on the thread that called it
    )
    kernels = frame(
        KERNELS,
        device=[0, 0, 0],
        op_id=[3, 4, 5],
        launch_ns=[70, 80, 90],  # by the queue's thread, after the range has ended
        start_ns=[100, 200, 300],
        duration_ns=[10, 20, 30],
    )

    found = through([RANGES_STAGE], {OP_SPANS: host, KERNELS: kernels})[RANGES]

    assert found.select(*DEVICE_SIDE, "kernel_ns").rows() == [
        ("load", None, None, None, None),
        ("update", 100, 120, "kernels", 30),
    ]


def test_a_gpu_trace_has_its_annotations_and_nvtx_ranges(tmp_path):
    events = [
        span("forward", 0, 50, "user_annotation"),
        span("attention", 5, 20, "NVTX"),
        span("my_op", 8, 10, "cpu_op"),
        span("cudaLaunchKernel", 10, 1, "cuda_runtime", args={"correlation": 1}),
        span("gemm", 60, 7, "kernel", 0, 7, {"correlation": 1, "device": 0, "stream": 7}),
    ]
    (path := tmp_path / "a.json").write_text(json.dumps({"traceEvents": events}))

    assert ranges_of(path, "name", "source", "device_duration_ns") == [
        ("forward", "record_function", 7000),
        ("attention", "nvtx", 7000),
    ]


def test_a_timelines_range_on_a_stream_is_its_device_side_and_no_kernel(tmp_path):
    host = span("rollout", 0, 50, pid=5, args={"event_type": "start/end", "domain": "verl"})
    device = span("rollout", 9, 70, pid=6, tid=2, args={"Physic Stream Id": 2})
    events = [
        named("process_name", "Ascend Hardware", 6),
        named("process_labels", "NPU 3", 6),
        named("thread_name", "Stream 2", 6, 2),
        *(host, device, *flow("MsTx", 4_000_000_000, host, device)),
        span("Add", 10, 5, pid=6, tid=2, args={"Task Type": "AI_CORE"}),
    ]
    (path := tmp_path / "trace_view.json").write_text(json.dumps(events))

    tables = tables_of(path, RANGES, KERNELS)

    assert tables[KERNELS]["name"].to_list() == ["Add"]
    assert tables[RANGES].select("domain", "device", *DEVICE_SIDE).rows() == [
        ("verl", 3, "rollout", EPOCH_NS + 9000, 70_000, "recorded")
    ]


def test_an_export_with_no_timeline_has_the_ranges_of_its_csv(tmp_path):
    dump = ops(1)
    add_mstx(dump, "graph", 101, 203)
    for tick in (2001, 2012, 3003, 3034):
        add_step_mark(dump, tick, 12, index=1)
    result = export(dump.write(tmp_path), tmp_path / "out")
    [folder] = result.output.glob("csv/*/")

    assert ranges_of(folder) == result.tables["ranges"].select(DEVICE_SIDE).rows()


def test_a_databases_range_has_the_task_with_its_connection_id(tmp_path):
    start = EPOCH_US * 1000
    event = {"startNs": start, "endNs": start + 50, "eventType": 2, "globalTid": 9 << 32 | 7}
    task = {"startNs": start + 9, "endNs": start + 79, "deviceId": 3, "globalTaskId": 1}
    path = write_database(
        tmp_path / "msprof_1.db",
        MSTX_EVENTS=[event | {"message": "rollout", "connectionId": 4_000_000_001}],
        TASK=[task | {"connectionId": 4_000_000_001, "taskType": "MSTX"}],
        NPU_INFO=[{"id": 3, "name": Text("Ascend910B")}],
    )

    assert ranges_of(path, "thread", "device", *DEVICE_SIDE) == [
        (7, 3, "rollout", start + 9, 70, "recorded")
    ]


@needs_shared
@pytest.mark.parametrize("folder", ["gpu/pair", "gpu/resnet50-2021", "two-ranks/text/level1"])
def test_a_real_steps_range_has_all_the_kernels_that_it_launched(folder):
    tables = tables_of(DATA / "exported" / folder, RANGES, KERNELS)

    # A kernel with no launch was sent before the capture.
    kernels = tables[KERNELS].drop_nulls(["step", "launch_ns"])
    kernels = kernels.filter(pl.col("role") != "in_collective")
    steps = tables[RANGES].filter(pl.col("name").cat.starts_with("ProfilerStep"))
    counts = set(steps.drop_nulls("device").select("profile", "step", "kernel_count").rows())
    assert counts and counts == set(kernels.group_by("profile", "step").len().rows())
