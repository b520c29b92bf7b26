"""Every reader of exports applies the rules for times that cannot be right."""

import json

import pytest

from pipeline.problems import PROBLEMS
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import API, HOST_OPS, MEMORY
from tests.support import tables_of
from tests.support.database import compute, task, write_database
from tests.support.dumps import counted
from tests.support.traces import EPOCH_NS, EPOCH_US, span, with_epoch

MINUTE_US = 60 * 10**6
ON_GPU = {"device": 0, "stream": 7}


def write_kineto(folder, events, capture_us):
    kernels = [
        span("gemm", start, duration, "kernel", 0, 7, {**ON_GPU, "correlation": number})
        for number, (start, duration) in enumerate(events)
    ]
    capture = span("PyTorch Profiler (0)", 0, capture_us, "Trace")
    trace = {"schemaVersion": 1, "traceEvents": [*kernels, capture]}
    (folder / "a.pt.trace.json").write_text(json.dumps(trace))


def write_worker(folder, capture_us):
    end = {"collectionTimeEnd": EPOCH_NS + capture_us * 1000}
    end["MonotonicTimeEnd"] = 5 + capture_us * 1000
    info = {"start_info": {"start_monotonic": 5}, "end_info": end}
    (folder / "profiler_info_0.json").write_text(json.dumps(info))
    (output := folder / "ASCEND_PROFILER_OUTPUT").mkdir()
    return output


def kernel_csv(events):
    rows = (
        f"Add,AI_CORE,7,{n},@{start},{duration}\n" for n, (start, duration) in enumerate(events)
    )
    header = "Op Name,Task Type,Stream ID,Task ID,Task Start Time(us),Task Duration(us)\n"
    return with_epoch(header + "".join(rows))


def write_kernel_details(folder, events, capture_us):
    (write_worker(folder, capture_us) / "kernel_details.csv").write_text(kernel_csv(events))


def write_op_summary(folder, events, capture_us):
    dump = folder / "PROF_000001_20250109081616284_A"
    for name, text in {
        "host/start_info": json.dumps({"collectionTimeBegin": str(EPOCH_US)}),
        "host/end_info": json.dumps({"collectionTimeEnd": str(EPOCH_US + capture_us)}),
        "mindstudio_profiler_output/op_summary_1.csv": kernel_csv(events),
    }.items():
        (dump / name).parent.mkdir(parents=True, exist_ok=True)
        (dump / name).write_text(text)


def write_timeline(folder, events, capture_us):
    tasks = [
        span("Add", start, duration, None, 3, 7, {"Task Type": "AI_CORE", "Task Id": number})
        for number, (start, duration) in enumerate(events)
    ]
    (write_worker(folder, capture_us) / "trace_view.json").write_text(json.dumps(tasks))


def write_msprof_database(folder, events, capture_us):
    times = [(EPOCH_NS + start * 1000, duration * 1000) for start, duration in events]
    write_database(
        folder / "msprof_1.db",
        SESSION_TIME_INFO=[{"startTimeNs": EPOCH_NS, "endTimeNs": EPOCH_NS + capture_us * 1000}],
        TASK=[task(key, start, start + length) for key, (start, length) in enumerate(times)],
        COMPUTE_TASK_INFO=[compute(key) for key in range(len(events))],
    )


@pytest.fixture(
    params=[
        write_msprof_database,
        write_kineto,
        write_kernel_details,
        write_op_summary,
        write_timeline,
    ]
)
def read(request, tmp_path):
    """The kernels' durations in microseconds, and the damage, of a profile with these kernels."""

    def read(events, capture_us=1000):
        request.param(tmp_path, events, capture_us)
        tables = tables_of(tmp_path, KERNELS, TASKS)
        durations = (tables[KERNELS]["duration_ns"] // 1000).to_list()
        assert (tables[TASKS]["duration_ns"] // 1000).to_list() in ([], durations)
        return durations, counted(tables[PROBLEMS], "damage")

    return read


def test_late_end_is_cut_to_the_next_start(read):
    events = [(0, 100), (100, 500_000), (200, 100), (300, 100)]

    assert read(events) == ([100] * 4, {"overlong_kernels": 1})


def test_gpu_kernel_with_an_end_stamp_after_the_capture_is_kept(tmp_path):
    write_kineto(tmp_path, [(0, 100), (100, 1_600_000), (200, 100), (300, 100)], 1000)

    assert tables_of(tmp_path, KERNELS)[KERNELS]["duration_ns"].to_list() == [100_000] * 4


@pytest.mark.parametrize("event", [(MINUTE_US, 100), (300, MINUTE_US), (300, -100), (2**50, 1)])
def test_kernel_outside_the_stated_capture_is_left_out(read, event):
    assert read([(0, 100), (100, 100), (200, 100), event]) == ([100] * 3, {"bad_time": 1})


def test_kernel_that_hangs_for_hours_inside_the_capture_stays(read):
    events = [(0, 100), (100, 100), (200, 200 * MINUTE_US)]

    assert read(events, 201 * MINUTE_US) == ([100, 100, 200 * MINUTE_US], {})


def test_ops_calls_and_memory_are_checked_too(tmp_path):
    output, starts = write_worker(tmp_path, 1000), (10, 20, MINUTE_US)
    events = [span("aten::add", start, 5, "cpu_op") for start in starts]
    events += [span("Node@launch", start, 1, pid=2, args={"level": "node"}) for start in starts]
    (output / "trace_view.json").write_text(json.dumps(events))
    samples = "".join(f"PTA,@{start},1,NPU:0\n" for start in starts)
    header = "Component,Timestamp(us),Total Reserved(MB),Device\n"
    (output / "memory_record.csv").write_text(with_epoch(header + samples))

    tables = tables_of(tmp_path, HOST_OPS, API, MEMORY)

    assert [len(tables[table]) for table in (HOST_OPS, API, MEMORY)] == [2, 2, 2]
    assert tables[PROBLEMS].filter(kind="bad_time")["count"].sum() == 3
