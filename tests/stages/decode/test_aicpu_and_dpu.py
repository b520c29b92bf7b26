"""What the AI CPU reports of its ops and queues, and what a DPU reports of its tasks."""

import json
import struct

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline.problems import PROBLEMS
from stages.model.tables import aicpu, table
from stages.model.tables.device import DPU_KERNELS
from tests.stages.assemble.test_aicpu_collectives import expanded
from tests.stages.decode.test_fuzz import EXTREMES
from tests.support import DATA, needs_shared, tables_of
from tests.support.aicpu import AicpuDump, one_turn
from tests.support.dumps import AICPU, ORIGIN, counted, csv_rows, export, ops, wall


@pytest.mark.parametrize("platform", [5, 15])
def test_an_ops_times_get_the_name_of_the_task_that_they_end_in(tmp_path, platform):
    dump = AicpuDump(platform=platform)
    dump.op("Unique", 1, 1000, 1100, type=AICPU, task_type=1)
    dump.op_times(2, 1, 1010, 1090)
    dump.op_times(2, 1, 1095, 1110)  # it ends after the task
    dump.op_times(2, 1, 0, 1200)

    result = export(dump.write(tmp_path), tmp_path / "out")

    named, late = csv_rows(result, "aicpu")
    assert list(named.values()) == [
        *("0", "1700000000000010.100\t", "Unique"),
        *("3.000", "2.000", "0.800", "7.000", "0.900", "2", "1"),
    ]
    assert late["Node"] == "N/A"
    assert counted(result.tables["problems"], "note")["no_time"] == 1


def test_queue_reads_and_waits_for_input_have_their_files(tmp_path):
    dump = AicpuDump()
    dump.op("add", 0, 1000, 1100)
    texts = b"dequeue\0".ljust(16, b"\xee") + b"=iterator\0".ljust(64, b"\xee")
    dump.report(1, 5_000_002_000 - ORIGIN, texts + struct.pack("<QQ", 0, 9))
    dump.report(3, 1000, struct.pack("<I4xQQQ", 1, 4, 70, 90))

    result = export(dump.write(tmp_path), tmp_path / "out")

    [read], [wait] = csv_rows(result, "dp"), csv_rows(result, "aicpu_mi")
    assert list(read.values()) == ["0", "1700000000000002.000", "dequeue", "'=iterator", "9"]
    assert list(wait.values()) == ["0", "GetNext_dequeue_wait", "70", "90", "4"]


def test_a_dump_without_these_records_gets_no_file_for_them(tmp_path):
    result = export(ops(1).write(tmp_path), tmp_path / "out")

    assert len(list(result.output.glob("csv/*/*.csv"))) == 5


def test_a_turn_of_a_fused_op_has_a_phase_between_each_two_ticks(tmp_path):
    dump = AicpuDump()
    ticks = [ORIGIN + tick for tick in (100, 110, 150)]
    dump.report(5, 150, struct.pack("<3QQIHHBBB", *ticks, 0, 0, 6, 3, 0, 2, 1))

    phases = tables_of(dump.write(tmp_path), aicpu.FUSED_PHASES)[aicpu.FUSED_PHASES]

    assert phases.select("name", "turn", "stream", "task", "start_ns", "duration_ns").rows() == [
        ("WaitCompute", 1, 6, 3, wall(100), 100),
        ("Compute", 1, 6, 3, wall(110), 400),
    ]


def dpu_task(dump, task, start, end):
    body = struct.pack("<HHII4xQ", 0x1002, 15, task, 0, ORIGIN + start)
    dump.host("compact.dpu_track", 64, end, body, level=4000)


def test_a_dpu_task_has_the_name_that_the_host_sent_it_with(tmp_path):
    dump = ops(1)
    dump.track(60, 5, device=0x1002, kernel="sent and run")
    dump.track(61, 6, device=0x1002, kernel="only sent")
    for task, start, end in [(5, 100, 130), (7, 200, 210), (8, 320, 300)]:
        dpu_task(dump, task, start, end)

    tables = tables_of(dump.write(tmp_path), DPU_KERNELS)

    columns = ("device", "task_id", "name", "start_ns", "duration_ns")
    assert tables[DPU_KERNELS].select(columns).rows() == [
        (2, 5, "sent and run", wall(100), 300),
        (2, 7, None, wall(200), 100),
        (2, 6, "only sent", None, None),
    ]
    assert counted(tables[PROBLEMS], "damage") == {"bad_time": 1}


@needs_shared
def test_the_vendors_dpu_slices():
    case = DATA / "oracle-next" / "dpu-track"
    events = json.loads((case / "expected" / "msprof.json").read_text())

    tables = tables_of(case / "dump", DPU_KERNELS, aicpu.DPU_TRANSFERS)

    ours = [*tables[DPU_KERNELS].to_dicts(), *tables[aicpu.DPU_TRANSFERS].to_dicts()]
    theirs = [one for one in events if {"Thread Id", "Task Id"} <= one.get("args", {}).keys()]
    assert len(ours) == len(theirs) == 9
    assert {
        (row["name"] or "N/A", row["start_ns"], row["duration_ns"], row.get("size_bytes"))
        for row in ours
    } == {
        (
            one["name"],
            int(one["ts"].replace(".", "")),
            round(one["dur"] * 1000),
            one["args"].get("Size(Byte)"),
        )
        for one in theirs
    }


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_an_extreme_value_in_these_records_costs_no_kernel(tmp_path_factory, data):
    dump = expanded(2)
    dump.group("other", 6, 11)
    dump.fused(6, (3000, 3100), one_turn(11, 1, 3010, 7), group="other")
    dump.op_times(6, 6, 3010, 3020)
    dpu_task(dump, 1, 100, 130)
    names = [name for name in dump.files if any(word in name for word in ("aicpu", "mc2", "dpu"))]
    name = data.draw(st.sampled_from(names))
    width = data.draw(st.sampled_from([2, 4, 8]))
    value = (data.draw(st.sampled_from(EXTREMES)) % 256**width).to_bytes(width, "little")
    spoiled = bytearray(dump.files[name])
    for at in range(data.draw(st.integers(1, 128 // width)) * width, len(spoiled) - width, 256):
        spoiled[at : at + width] = value
    dump.files[name] = bytes(spoiled)
    wanted = [table(name) for name in ("kernels", "collective_times", "aicpu_ops")]

    kernels = tables_of(dump.write(tmp_path_factory.mktemp("spoiled")), *wanted)[wanted[0]]

    assert kernels["unlisted"].null_count() == 6
