import json
from dataclasses import replace

import polars as pl
import pytest

from pipeline.problems import PROBLEMS
from pipeline.stage import Options
from stages.load.text.read_text_export import load_text
from stages.model.tables.analysis import REPORTED_BREAKDOWN
from stages.model.tables.communication import (
    COLLECTIVES,
    GROUPS,
    REPORTED_LINKS,
    REPORTED_TIMES,
    TRANSFERS,
)
from stages.model.tables.device import FREQUENCY, KERNELS, TASKS
from stages.model.tables.host import API, HOST_OPS, MEMORY
from tests.support import DATA, context_of, frame, needs_shared, tables_of
from tests.support.exports import GROUP, KERNEL_DETAILS, SEND, timeline
from tests.support.traces import (
    EPOCH_NS,
    EPOCH_US,
    problems_of,
    text_tables,
    with_epoch,
)

OMITTED = {("omitted_events", "note"): 2}  # a Python frame, and a slice of the Overlap Analysis


@pytest.fixture
def output(tmp_path):
    (tmp_path / "trace_view.json").write_text(json.dumps(timeline()))
    (tmp_path / "kernel_details.csv").write_text(KERNEL_DETAILS)
    return tmp_path


def test_a_kernel_of_the_csv_gets_its_launch_and_its_ops_step_from_the_timeline(output):
    tables, context = text_tables(output)

    assert tables[KERNELS].select("device", "step", "stream", "launch_ns", "op_id").rows() == [
        (6, 1, 7, EPOCH_NS + 110_000, 2),
        (6, 2, None, EPOCH_NS + 120_000, None),
    ]
    assert problems_of(context) == OMITTED


def test_the_timeline_gives_ops_calls_tasks_and_the_clock(output):
    tables, _ = text_tables(output)

    assert tables[HOST_OPS]["kind"].to_list() == ["step", "module", "op", "step"]
    assert tables[HOST_OPS].select("input_shapes", "call_stack").row(2) == ("8,3;3", "a\nb")
    calls = tables[API].select("name", "level", "step")
    assert calls.rows() == [("launch", "node", 2), ("Launch", "communication", 2)]
    assert tables[TASKS]["role"].to_list() == ["compute", "copy", "communication", "wait"]
    assert tables[FREQUENCY].rows() == [(6, EPOCH_NS + 500, 1800.0, None)]


def test_a_collective_has_its_group_size_peer_and_transfers(output):
    tables, _ = text_tables(output, frame(GROUPS, group=[GROUP], ranks=[[0, 4, 8]]), rank=0)

    described = tables[COLLECTIVES].select("kind", "group", "sequence", "size_bytes", "peer")
    assert described.rows() == [("send", GROUP, 6, 100, 8)]
    moved = tables[TRANSFERS].select("device", "collective_id", "step", "plane", "size_bytes")
    assert moved.rows() == [(6, 0, 2, 1, 100)]


def test_a_lone_timeline_gives_the_kernels_too(output):
    tables, _ = text_tables(output / "trace_view.json")

    assert tables[KERNELS].select("name", "role", "task_type").rows() == [
        ("Add", "compute", None),
        (SEND, "collective", "COMMUNICATION"),
    ]


def test_the_timeline_stands_in_for_a_csv_with_rounded_times(output):
    (output / "kernel_details.csv").write_text("Name,Start Time(us),Duration(us)\nAdd,1.7E+15,1\n")

    tables, context = text_tables(output)

    assert tables[KERNELS]["start_ns"].to_list() == [EPOCH_NS + 150_000, EPOCH_NS + 170_000]
    assert problems_of(context) == OMITTED | {("unreadable_file", "damage"): 1}


def test_memory_is_in_bytes_and_an_allocation_has_its_op(output):
    (output / "operator_memory.csv").write_text(
        with_epoch(
            "Name,Size(KB),Allocation Time(us),Release Time(us),Device Type\n"
            "aten::add,0.5,@91\t,@130\t,NPU:6\ncann::Add,1,@111\t,,NPU:6\naten::add,9,@92\t,,CPU\n"
        )
    )
    (output / "memory_record.csv").write_text(
        with_epoch("Component,Timestamp(us),Total Reserved(MB),Device Type\nAPP,@120,1.5,NPU:6\n")
    )

    tables, _ = text_tables(output)

    assert tables[MEMORY].select(
        "component", "step", "op_id", "size_bytes", "reserved_bytes"
    ).rows() == [
        ("framework", 1, 2, 512, None),
        ("cann", 2, None, 1024, None),
        ("process", 2, None, None, 1_572_864),
    ]


def test_a_total_that_someone_added_is_no_sample_and_no_step(output):
    (output / "memory_record.csv").write_text(
        with_epoch("Component,Timestamp(us),Total Reserved(MB)\napp,@120,1\nTotal,,1\n")
    )
    (output / "step_trace_time.csv").write_text("Step,Computing\n1,2\nTotal,2\n")

    tables, context = text_tables(output)

    assert tables[MEMORY]["component"].to_list() == ["process"]
    assert tables[REPORTED_BREAKDOWN]["step"].to_list() == [1]
    assert problems_of(context) == OMITTED | {
        ("no_time", "note"): 1,
        ("unreadable_cells", "note"): 1,
    }


def test_a_file_that_no_wanted_table_needs_is_not_read(output):
    (output / "memory_record.csv").write_text("nothing of use")
    context = replace(context_of(output, "text"), wanted=frozenset([KERNELS]))

    load_text({GROUPS: GROUPS.empty()}, Options(), context)

    assert problems_of(context) == OMITTED
    assert problems_of(text_tables(output)[1]) == OMITTED | {("unreadable_file", "damage"): 1}


def test_a_profile_of_summaries_alone_has_its_collectives_and_reported_figures(tmp_path):
    times = {"Start Timestamp(us)": EPOCH_US + 0.5, "Elapse Time(ms)": 2, "Transit Time(ms)": 0.5}
    times["Wait Time Ratio"] = float("nan")  # Python writes it, and JSON has no such number
    traffic = {"Transit Size(MB)": 3, "Transit Time(ms)": 0.25}
    one = {"Communication Time Info": times, "Communication Bandwidth Info": {"SDMA": traffic}}
    link = {"0-1": traffic | {"Transport Type": "HCCS"}}
    files = {
        "communication": {f"hcom_reduceScatter__128_4_1@{GROUP}": one, "Total Op Info": one},
        "communication_matrix": {f"reduce-top1@{GROUP}": link, f"reduce-total@{GROUP}": link},
    }
    for name, entries in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"step13": {"collective": entries}}))
    (tmp_path / "step_trace_time.csv").write_text("Device_id,Step,Computing,Free\n5,13,1.5,2\n")

    tables, _ = text_tables(tmp_path)

    columns = ("device", "step", "group", "kernel_id", "start_ns", "duration_ns")
    assert tables[COLLECTIVES].select(columns).rows() == [(5, 13, GROUP, None, EPOCH_NS + 500, 2e6)]
    assert tables[REPORTED_TIMES].select("transit_ns", "sdma_bytes").rows() == [(5e5, 3e6)]
    assert tables[REPORTED_LINKS].select("kind", "size_bytes").rows() == [("reduce_scatter", 3e6)]
    assert tables[REPORTED_BREAKDOWN].select("step", "computing_ns").rows() == [(13, 1500)]


@needs_shared
@pytest.mark.parametrize(
    ("folder", "kernels"),
    [
        ("two-ranks/text", 4 * 191),
        ("four-ranks-partial", 2463 + 2587),
        ("old-2023", 21 + 22),
        ("old-2024", 274),
        ("lone-files/kernel_details.csv", 591),
        ("lone-files/op_summary_1.csv", 21),
    ],
)
def test_real_exports_load_with_no_damage(folder, kernels):
    tables = tables_of(DATA / "exported" / folder, KERNELS, MEMORY, TASKS, stages=["load"])

    assert len(tables[KERNELS]) == kernels
    assert tables[PROBLEMS].filter(pl.col("severity") == "damage").is_empty()


@needs_shared
def test_the_three_forms_of_one_capture_give_the_same_kernels():
    dump = DATA / "raw/910b-l0-qwen/dump"
    columns = ("device", "stream", "task_id", "name", "start_ns", "duration_ns", "launch_ns")

    raw, text, database = (
        tables_of(dump, KERNELS, prefer=kind)[KERNELS].select(columns)
        for kind in ("raw", "text", "database")
    )

    assert len(text) == 3957
    assert text.equals(database)
    assert text.equals(raw)
