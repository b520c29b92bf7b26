"""How the lanes and files of one export are put together, and what is said when they do not fit."""

import json

import pytest

from stages.model.tables.communication import COLLECTIVES, TRANSFERS
from stages.model.tables.device import FREQUENCY, KERNELS, TASKS
from stages.model.tables.host import API
from tests.support.exports import CANN, HARDWARE, KERNEL_DETAILS, SEND, task, timeline
from tests.support.traces import (
    EPOCH_NS,
    EPOCH_US,
    named,
    problems_of,
    span,
    text_tables,
    with_epoch,
)


def load(folder, events, kernels=None):
    (folder / "trace_view.json").write_text(json.dumps(events))
    if kernels:
        (folder / "kernel_details.csv").write_text(kernels)
    return text_tables(folder)


def detail(context, kind):
    return next(one.detail for one in context.problems.listed() if one.kind == kind)


@pytest.mark.parametrize("own_name", ["Add", "Default/network/Add-op1"])
def test_mindspores_launching_op_is_no_part_of_a_kernels_name(tmp_path, own_name):
    events = [one | {"name": own_name} if one.get("name") == "Add" else one for one in timeline()]
    launch = "Kernel::KernelLaunch::Default/network/Op-op0"
    kernels = KERNEL_DETAILS.replace("2,Add,", f"2,{launch}/{own_name},")

    tables, context = load(tmp_path, events, kernels.replace(SEND, f"{launch}/{SEND}"))

    assert tables[KERNELS].select("name", "launch_ns").rows() == [
        (own_name, EPOCH_NS + 110_000),
        (SEND, EPOCH_NS + 120_000),
    ]
    assert tables[COLLECTIVES]["kind"].to_list() == ["send"]
    assert set(problems_of(context)) == {("omitted_events", "note")}


def test_a_csv_of_another_capture_is_damage_and_gains_no_kernels(tmp_path):
    other = with_epoch("Name,Start Time(us),Duration(us)\nAdd,@9150.001,10\n")

    tables, context = load(tmp_path, timeline(), other)

    assert tables[KERNELS].select("name", "launch_ns").rows() == [("Add", None)]
    assert problems_of(context)["mismatched_files", "damage"] == 1


def test_collectives_that_the_summary_names_otherwise_are_not_doubled(tmp_path):
    times = {"Communication Time Info": {"Start Timestamp(us)": EPOCH_US, "Elapse Time(ms)": 1}}
    summary = {"step2": {"p2p": {"hcom_send__777_1_1@777": times}}}
    (tmp_path / "communication.json").write_text(json.dumps(summary))

    tables, context = load(tmp_path, timeline(), KERNEL_DETAILS)

    assert tables[COLLECTIVES]["name"].to_list() == [SEND]
    assert problems_of(context)["mismatched_files", "damage"] == 1


def test_kernels_that_only_one_file_has_are_counted(tmp_path):
    one_more = KERNEL_DETAILS + with_epoch("2,Mul,Mul,AI_CORE,@195.001,1\n")

    _, context = load(tmp_path, [*timeline(), task("Sub", 130, "AI_CORE", 15)], one_more)

    assert problems_of(context)["kernels_not_in_timeline", "note"] == 1
    assert problems_of(context)["kernels_not_listed", "note"] == 1


def test_rows_that_are_there_twice_count_once(tmp_path):
    tables, context = load(tmp_path, timeline(), KERNEL_DETAILS * 2)

    assert tables[KERNELS]["name"].to_list() == ["Add", SEND]
    assert problems_of(context)["repeated_rows", "note"] == 2


def test_only_a_streams_slices_are_kernels_and_the_rest_is_counted_by_lane(tmp_path):
    counter = {"ph": "C", "name": "read_ost", "pid": 8, "ts": EPOCH_US, "args": {"value": 1}}
    events = [
        named("process_name", "Ascend Hardware", HARDWARE),
        named("thread_name", "Stream 7", HARDWARE, 7),
        named("thread_name", "Step Trace(Model ID:1)", HARDWARE, 70000),
        named("process_name", "Acc PMU", 8),
        span("Iteration 1", 0, 900, pid=HARDWARE, tid=70000),
        span("Add", 10, 5, pid=HARDWARE, tid=7),
        span("Computing", 10, 5, pid=9),
        *[counter] * 2,
    ]

    tables, context = load(tmp_path, events)

    assert tables[KERNELS]["name"].to_list() == ["Add"]
    assert detail(context, "unknown_events").endswith(
        "Acc PMU (2), Ascend Hardware / Step Trace(Model ID:1) (1)."
    )
    assert detail(context, "omitted_events").endswith("Overlap Analysis (1).")


def test_each_die_has_its_clock(tmp_path):
    clock = {"ph": "C", "pid": HARDWARE, "ts": EPOCH_US + 1}
    dies = [clock | {"name": f"AI Core Freq Die {n}", "args": {"MHz": 1650 + n}} for n in (0, 1)]

    tables, _ = load(tmp_path, [task("Add", 5, "AI_CORE", 1), *dies])

    assert tables[FREQUENCY].select("die", "mhz").rows() == [(0, 1650.0), (1, 1651.0)]


def old_timeline(start_us):
    """Of one iteration. The ids of the host's lane and HCCL's look as if they held device 18."""
    host, hccl = 1003602, 1003611
    order = {"ph": "M", "name": "process_sort_index"}
    return [
        *(order | {"pid": pid, "args": {"sort_index": pid % 100}} for pid in (host, hccl)),
        named("process_name", "CANN", host),
        named("process_name", "HCCL", hccl),
        named("thread_name", "Plane 0", hccl, 0),
        named("thread_name", "Communication Kernel", hccl, 70000),
        span("GE@ModelLoad", 1, 2, pid=host, tid=CANN),
        task("Default/Add-op1", start_us, "AI_CORE", None),
        span("Default/AllReduce-op2_0", start_us + 20, 9, pid=hccl, tid=70000),
        span("Memcpy", start_us + 21, 1, pid=hccl, tid=0, args={"transport type": "SDMA"}),
    ]


def test_an_old_timeline_has_no_device_in_its_ids(tmp_path):
    tables, _ = load(tmp_path, old_timeline(100))

    assert tables[KERNELS]["device"].to_list() == [0, 0]


@pytest.mark.parametrize("with_summary", [False, True])
def test_the_old_layout_joins_its_devices_and_iterations(tmp_path, with_summary):
    files = {}
    for device in (4, 5):
        for iteration in (1, 2):
            ids, start_ns = f"{device}_1_{iteration}", 100_000 * iteration
            events = [
                one | {"ts": one["ts"] - EPOCH_US} if "ts" in one else one
                for one in old_timeline(100 * iteration)
            ]
            files[f"device_{device}/timeline/msprof_{ids}.json"] = json.dumps(events)
            if with_summary:
                files[f"device_{device}/summary/op_summary_{ids}.csv"] = (
                    "Op Name,Task Type,Task Start Time,Task Duration(us)\n"
                    f"Default/Add-op1,AI_CORE,{start_ns},10\n"
                )
                files[f"device_{device}/summary/task_time_{ids}.csv"] = (
                    "kernel_name,kernel_type,stream_id,task_time(us),task_start(ns)\n"
                    f'Default/Add-op1,AI_CORE,7,"""10""","""{start_ns}"""\n'
                )
    files["timeline/msprof.json"] = files["device_4/timeline/msprof_4_1_1.json"]
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    tables, context = text_tables(tmp_path)

    starts = (100_000, 120_000, 200_000, 220_000)
    expected = [(device, start) for device in (4, 5) for start in starts]
    assert tables[KERNELS].select("device", "start_ns").rows() == expected
    assert tables[TASKS].select("device", "start_ns").rows() == expected[::2]
    assert tables[COLLECTIVES]["kind"].to_list() == ["all_reduce"] * 4
    assert tables[TRANSFERS]["collective_id"].to_list() == [0, 1, 0, 1]
    assert len(tables[API]) == 1
    assert problems_of(context) == {}
