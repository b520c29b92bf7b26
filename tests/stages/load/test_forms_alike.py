"""What a database and a timeline record differently, but must read alike."""

import json

from stages.model.tables.device import TASKS
from stages.model.tables.host import HOST_OPS, MEMORY
from tests.support import exports
from tests.support.database import ONE_KERNEL, Text, load, task, write_database
from tests.support.traces import EPOCH_NS, flow, span, text_tables

MAIN, QUEUE = 77 << 32 | 5, 77 << 32 | 6


def op(name, start, end, thread=MAIN, kind=50001, **more):
    times = {"startNs": Text(start), "endNs": Text(end)}
    return {**times, "name": name, "globalTid": thread, "type": kind, **more}


def copy_call(start, thread, connection):
    call = {"name": "aclrtMemcpyAsync", "type": 20000, "connectionId": connection}
    return {**call, "startNs": start, "endNs": start + 2, "globalTid": thread}


def timeline_tasks(folder, events):
    (folder / "trace_view.json").write_text(json.dumps(events))
    return text_tables(folder / "trace_view.json")[0][TASKS]


def test_a_databases_copy_belongs_to_the_op_that_queued_or_made_its_call(tmp_path):
    path = write_database(
        tmp_path / "a.db",
        PYTORCH_API=[
            op("aten::to", 10, 20),
            op("Enqueue", 12, 14, kind=50002, connectionId=0),
            op("aten::item", 30, 60),  # it is open while the queue makes the first call
            op("Dequeue@acl_memcpy", 35, 45, QUEUE, 50002, connectionId=1),
        ],
        CONNECTION_IDS=[{"id": 0, "connectionId": 500}, {"id": 1, "connectionId": 500}],
        CANN_API=[copy_call(40, QUEUE, 1), copy_call(50, MAIN, 2), copy_call(55, QUEUE, 3)],
        TASK=[task(n, 100 * n, 100 * n + 10, n, "MEMCPY_ASYNC") for n in (1, 2, 3)],
    )

    assert load(path)[0][TASKS]["op_id"].to_list() == [0, 1, None]


def test_every_copy_of_one_call_in_a_timeline_belongs_to_its_op(tmp_path):
    caller = span("aten::sum", 90, 5, "cpu_op")
    copies = [
        exports.task("MEMCPY_ASYNC", start, "PCIE_DMA_SQE", connection)
        for start, connection in ((150, 13), (170, 13), (190, 14))
    ]

    tasks = timeline_tasks(tmp_path, [caller, *copies, *flow("async_npu", 1, caller, copies[0])])

    assert tasks["op_id"].to_list() == [0, 0, None]


def test_a_replayed_task_in_a_timeline_is_not_launched_by_the_call_that_built_its_graph(tmp_path):
    calls = [
        span("Node@launch", n, 1, pid=exports.CANN, args={"level": "node", "connection_id": n})
        for n in (11, 12)
    ]
    replays = [exports.task("Add", start, "AI_CORE", 11) for start in (150, 170)]
    for one in replays:
        one["args"] |= {"Model Id": 3, "Task Id": 0}

    tasks = timeline_tasks(tmp_path, [*calls, *replays, exports.task("Mul", 190, "AI_CORE", 12)])

    assert tasks["launch_ns"].to_list() == [None, None, EPOCH_NS + 12_000]


def test_a_database_names_canns_allocations_as_the_text_does(tmp_path):
    rows = [
        {"name": "aten::empty", "size": 512, "allocationTime": 15, "streamPtr": 1},
        {"name": "Conv2D1", "size": 64, "allocationTime": 16},
    ]

    memory = load(write_database(tmp_path / "a.db", **ONE_KERNEL, OP_MEMORY=rows))[0][MEMORY]

    assert memory["name"].to_list() == ["aten::empty", "cann::Conv2D1"]


def test_a_scalars_shape_in_a_database_is_empty_and_not_unknown(tmp_path):
    ops = [op("aten::item", 10, 20, inputDtypes="float", inputShapes=""), op("Conv2D", 30, 40)]

    tables, _ = load(write_database(tmp_path / "a.db", **ONE_KERNEL, PYTORCH_API=ops))

    assert tables[HOST_OPS]["input_shapes"].to_list() == ["", None]
