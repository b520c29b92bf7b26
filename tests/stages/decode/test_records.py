"""What each family of records decodes to."""

import struct
from decimal import ROUND_FLOOR, Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import npuflow
from pipeline.problems import PROBLEMS
from stages.decode.pair_task_log import pair
from stages.model.clocks import DeviceClock
from stages.model.tables.device import DPU_KERNELS, FLIPS, KERNELS, TASKS
from stages.model.tables.host import API
from stages.simulate import Job, write_job
from tests.support import tables_of
from tests.support.dumps import ACL, AICPU, FLIP, MAINTENANCE, ORIGIN, Dump, counted, ops, wall


def test_flips_maintenance_and_dpu_records_are_no_tasks(tmp_path):
    dump = ops(1)
    dump.track(90, 0, stream=5, type=FLIP, number=0xFFFF)
    dump.track(80, 3, stream=6, type=FLIP, number=1)
    dump.track(50, 0, type=MAINTENANCE)  # with the key of op0, as is the next
    dump.track(60, 0, device=0x1000, number=1, kernel="on_dpu")

    tables = tables_of(dump.write(tmp_path), KERNELS, FLIPS, DPU_KERNELS)

    assert tables[KERNELS]["name"].to_list() == ["op0"]
    assert tables[FLIPS].select("stream", "task_id", "number", "time_ns").rows() == [
        (6, 3, 1, wall(80)),
        (5, 0, None, wall(90)),
    ]
    assert tables[DPU_KERNELS].select("device", "task_id", "name").rows() == [
        (0, 1 << 16, "on_dpu")
    ]


def test_an_op_is_static_when_its_record_is_in_an_unaging_file(tmp_path):
    dump = Dump()
    dump.op("loaded", 0, 1000, 1010, prefix="unaging")
    dump.op("eager", 1, 1100, 1110)

    kernels = tables_of(dump.write(tmp_path), KERNELS)[KERNELS]

    assert kernels.select("name", "op_state").rows() == [("loaded", "static"), ("eager", "dynamic")]


def test_tensor_records_with_one_name_and_time_are_one_list(tmp_path):
    dump = ops(1)
    dump.tensors(dump.now + 1, "op0", (0, [9]))  # an earlier list, which loses
    dump.tensors(dump.now + 4, "op0", (0, [2, -1]), (0, []), (0, [4, 0, 7]))
    dump.tensors(dump.now + 4, "op0", (0, [5]), (1, [6]), (2, [8]))

    kernel = tables_of(dump.write(tmp_path), KERNELS)[KERNELS].row(0, named=True)

    assert (kernel["input_shapes"], kernel["output_shapes"]) == ("2,-1;;4;5", "6")
    assert (kernel["output_dtypes"], kernel["input_formats"]) == ("FLOAT16", "ND;ND;ND;ND")


def test_two_events_make_a_call_and_a_lone_one_is_counted(tmp_path):
    dump = ops(1)
    for tick in (100, 130, 200):
        dump.span(tick, (1 << 64) - 1 - ORIGIN, ACL, 1)

    tables = tables_of(dump.write(tmp_path), API)

    assert tables[API].select("name", "level", "start_ns", "duration_ns").rows() == [
        ("launch", "node", wall(10), 50),
        ("aclrtFree", "acl", wall(100), 300),
    ]
    assert counted(tables[PROBLEMS], "note") == {"unpaired_api_events": 1}


def test_a_910a_logs_its_ai_cpu_tasks_in_the_schedulers_track(tmp_path):
    dump = Dump(platform=1)
    dump.launch("Unique", 4, type=AICPU, task_type=1)
    for tick, state in ((900, 0), (1000, 1), (1070, 2)):
        dump.ts_track(12, tick, struct.pack("<HHHB", 2, 4, 1, state))

    tasks = tables_of(dump.write(tmp_path), TASKS)[TASKS]

    assert tasks.select("task_type", "start_ns", "duration_ns").rows() == [
        ("AI_CPU", wall(1000), 700)
    ]


@pytest.mark.parametrize(
    ("starts", "ends", "pairs"),
    [
        ([10, 20], [20, 30], [(10, 20), (20, 30)]),  # a run starts on the tick that one ends
        ([10, 20, 30], [25, 35], [(20, 25), (30, 35)]),  # an end is lost
        ([20], [15, 25], [(20, 25)]),  # a start is lost
        ([20, 30], [15, 25], [(20, 25)]),  # the capture cuts a run at each of its ends
        ([30, 10], [35, 15], [(10, 15), (30, 35)]),
        ([10], [], []),
    ],
)
def test_a_start_pairs_with_its_own_end(starts, ends, pairs):
    def logs(ticks):
        ids = {"stream": [1] * len(ticks), "task": [2] * len(ticks), "context": [-1] * len(ticks)}
        return pl.DataFrame(ids | {"tick": ticks}).cast(pl.Int64)

    rows, end_ticks = pair(logs(starts), logs(ends))

    assert [(starts[row], end) for row, end in zip(rows, end_ticks, strict=True)] == pairs


@settings(max_examples=200, derandomize=True)
@given(
    st.integers(10**9, 3 * 10**16), st.lists(st.integers(-(10**6), 10**11), min_size=1, max_size=5)
)
def test_the_device_clock_takes_the_vendors_steps(uptime_ns, ticks):
    def one_at_a_time(tick):
        exact = uptime_ns + 1000 * Decimal(f"{tick / 49.999001:.6f}")
        double = 0.0
        for place, digit in enumerate(reversed(str(int(exact * 1000))), -3):
            double += int(digit) * 10.0**place
        return int(Decimal(f"{double:.6f}").to_integral_value(ROUND_FLOOR)) + 17

    clock = DeviceClock(49.999001, 0, uptime_ns, 17)

    assert clock.wall_ns(np.array(ticks)).tolist() == [one_at_a_time(tick) for tick in ticks]


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """Two ranks with collectives, flips and records that straddle slices."""
    folder = tmp_path_factory.mktemp("simulated")
    write_job(
        Job(data_parallel=2, steps=2, layers=1, first_task_id=65_500, slice_bytes=5000),
        folder / "dump",
    )
    return folder / "dump", exported(folder / "dump", folder / "out", "1GiB", 1)


def exported(dump, output, chunk_size, threads):
    stages = [{"decode": {"chunk_size": chunk_size}}, "task_join", "wait_time", "csv", "parquet"]
    result = npuflow.run(
        {"stages": stages, "executor": {"threads": threads}}, input=dump, output=output
    )
    texts = {path.relative_to(output): path.read_text() for path in output.glob("csv/**/*.csv")}
    return texts, {name: frame.to_dict(as_series=False) for name, frame in result.tables.items()}


@settings(max_examples=6, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(1000, 40_000), st.integers(1, 5))
def test_output_is_the_same_for_every_chunk_size_and_worker_count(
    simulated, tmp_path_factory, chunk_size, threads
):
    dump, expected = simulated

    assert len(expected[1]["flips"]["stream"]) > 0
    assert exported(dump, tmp_path_factory.mktemp("out"), chunk_size, threads) == expected
