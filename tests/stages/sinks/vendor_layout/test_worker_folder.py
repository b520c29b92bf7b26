"""The folder of a torch_npu worker, on records small enough to work out by hand."""

import pytest

from tests.support import framework
from tests.support.dumps import Dump, wall
from tests.support.vendor_layout import events_of, one_file, query, rows_of, slices_of, write_layout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """In step 5, `aten::linear` calls `aten::mm`, which queues a job that launches one kernel."""
    root = tmp_path_factory.mktemp("worker")
    dump = Dump()
    dump.info["pid"] = "1"
    dump.span(300, 305, name="MatMul", thread=9)
    dump.track(302, 0, thread=9)
    dump.node(303, "MatMul", thread=9)
    dump.run(1000, 1070, 0)
    worker = root / "in" / "worker_ascend_pt"
    dump.write(worker)
    # These times are nanoseconds, ten to a tick of the dump.
    records = {
        "op_range": [
            framework.op("aten::mm", 1200, 1800, sequence=7, shapes="2,3;3,4", stack="a.py;b.py"),
            framework.op("aten::linear", 1000, 2000),
            framework.op("MmBackward0", 4000, 4500, thread=2, sequence=7, forward=1),
            framework.op("ProfilerStep#5", 500, 20000),
        ],
        "op_mark": [framework.job(11, 1500, 2900, 3100)],
        "memory_usage": [
            framework.memory(1300, 64, 2048, 2048, index=0),
            framework.memory(5000, 64, -2048, 0, index=0),
            framework.memory(6000, 64, -2048, 0, index=0, event=2),
        ],
        "python_tracer_func": [
            *(framework.call(0, 800, key=1), framework.call(0, 900, key=2)),
            *(framework.call(1, 2100), framework.call(1, 2200)),
        ],
        "python_tracer_hash": [
            framework.tracer_name(1, "train.py(3): step"),
            framework.tracer_name(2, "Linear######99"),
        ],
    }
    (worker / "FRAMEWORK").mkdir()
    for name, parts in records.items():
        (worker / "FRAMEWORK" / f"torch.{name}").write_bytes(b"".join(parts))
    (worker / "profiler_info_3.json").write_text("{}")
    (worker / "profiler_metadata.json").write_text('{"distributed_args": {"world_size": 4}}')
    [written] = write_layout(root / "in", root / "out")
    return written


def test_an_op_has_its_own_device_time_and_that_of_the_ops_inside_it(folder):
    rows = [list(row.values()) for row in rows_of(folder, "operator_details.csv")]

    assert rows[:2] == [
        ["aten::linear", "", "", "0.400", "1.000", "0.000", "0.700", "0.000", "0.700"],
        ["aten::mm", "2,3;\r\n3,4", "a.py;\r\nb.py", "0.600", "0.600", *["0.700"] * 4],
    ]
    assert [row[0] for row in rows[2:]] == ["MmBackward0"]


def test_kernels_and_steps(folder):
    [kernel], [step] = (rows_of(folder, n) for n in ("kernel_details.csv", "step_trace_time.csv"))

    assert (kernel["Step Id"], kernel["Name"], kernel["Duration(us)"]) == ("5", "MatMul", "0.700")
    assert (step["Step"], step["Computing"], step["Preparing"]) == ("5", "0.700", "9.500")
    sql = "SELECT step, computing, preparing FROM StepTraceTime"
    assert query(one_file(folder, "analysis.db"), sql) == [("5", 0.7, 9.5)]


def test_the_timeline_has_arrows_from_op_to_kernel_through_the_queue_and_autograd(folder):
    events = events_of(folder)

    def ticks(category):
        own = [one for one in events if one.get("cat") == category]
        assert len({one["id"] for one in own}) == 1
        return {one["ph"]: (int(one["ts"].replace(".", "")) - wall(0)) // 10 for one in own}

    assert ticks("async_npu") == {"s": 120, "f": 1000}
    assert ticks("async_task_queue") == {"s": 150, "f": 290}
    assert ticks("fwdbwd") == {"s": 120, "f": 400}
    calls = [one for one in slices_of(events, "Python") if one["cat"] == "python_function"]
    assert [(one["name"], *one["args"].values()) for one in calls] == [
        ("train.py(3): step", 0, None),
        ("nn.Module: Linear_0", 1, 0, 0),
    ]


def test_the_database_joins_a_kernel_to_its_op_and_to_nothing_else(folder):
    database = one_file(folder, "ascend_pytorch_profiler_3.db")

    assert query(
        database,
        "SELECT value FROM TASK JOIN CONNECTION_IDS link USING (connectionId)"
        " JOIN PYTORCH_API op ON op.connectionId = link.id"
        " JOIN STRING_IDS names ON names.id = op.name",
    ) == [("aten::mm",)]
    assert query(database, "SELECT * FROM STEP_TIME") == [(5, wall(50), wall(2000))]
    assert query(database, "SELECT * FROM RANK_DEVICE_MAP") == [(3, 0)]
    sql = "SELECT value FROM META_DATA WHERE name = 'distributed_args'"
    assert query(database, sql) == [('{"world_size": 4}',)]


def test_an_allocation_lasts_until_its_release_and_is_active_until_its_block_is_freed(folder):
    [row] = rows_of(folder, "operator_memory.csv")

    columns = ("Name", "Size(KB)", "Duration(us)", "Active Duration(us)", "Stream Ptr")
    assert [row[name] for name in columns] == ["aten::mm", "2.0", "3.700", "4.700", "77"]
    assert float(row["Release Total Allocated(MB)"]) == 0
    components = [row["Component"] for row in rows_of(folder, "memory_record.csv")]
    assert components == ["PTA", "PTA+GE"] * 3
