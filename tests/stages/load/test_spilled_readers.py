"""Every reader gives the same tables and problems, whatever the size of its windows and blocks."""

import json
import random
from dataclasses import replace

import pytest
from polars.testing import assert_frame_equal

from pipeline.context import Context
from pipeline.problems import Problems
from pipeline.profile import Profile
from pipeline.spilled import Spilled
from pipeline.stage import Options
from pipeline.windows import Windows
from stages.decode.framework.framework_stage import FRAMEWORK
from stages.formats import row_storage, text_blocks
from stages.load.database import table_reader
from stages.load.database.read_database import DATABASE_LOAD
from stages.load.kineto.read_kineto import KINETO_LOAD
from stages.load.text.read_text_export import TEXT_LOAD
from stages.model.tables.device import COUNTERS, KERNELS
from stages.model.tables.host import HOST_OPS, MEMORY
from stages.model.tables.vendor_layout import QUEUED_JOBS
from tests.support import context_of, framework
from tests.support.database import compute, task, write_database
from tests.support.traces import EPOCH_NS, EPOCH_US, flow, named, span

LAUNCHES = 120


@pytest.fixture(params=[17, 150])
def same_in_windows(request, tmp_path, monkeypatch):
    """Runs a reader's stage whole and in windows, compares the two, and returns the tables."""

    def compare(stage, new_context):
        needs = {table: table.empty() for table in stage.needs}
        context, spilled = new_context(), new_context()
        whole = stage.function(needs, Options(), context)
        monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 20_000)
        monkeypatch.setattr(row_storage, "_LEAST_CHUNK_BYTES", 1 if stage is FRAMEWORK else 30_000)
        monkeypatch.setattr(table_reader, "BATCH_ROWS", request.param)
        (folder := tmp_path / "scratch").mkdir()
        given = stage.windowed.run({}, needs, Options(), Windows(spilled, request.param, folder))

        assert given.keys() == whole.keys()
        assert given[HOST_OPS].files()
        for table, rows in given.items():
            assert_frame_equal(rows.read() if isinstance(rows, Spilled) else rows, whole[table])
        assert spilled.problems.listed() == context.problems.listed()
        return whole, {problem.kind for problem in context.problems.listed()}

    return compare


def disordered(events):
    """The events shuffled, with some twice, one with no time and one far outside the capture."""
    odd = [span("a", -EPOCH_US, 1, "cpu_op"), span("b", 10**12, 1, "cpu_op")]
    events = [*events, *events[:30], *odd]
    random.Random(1).shuffle(events)
    return events


def steps(category):
    return [span(f"ProfilerStep#{n}", 4000 * n, 3999, category) for n in range(3)]


def test_timeline_with_its_kernel_csv(tmp_path, same_in_windows):
    events = [named("process_name", "Ascend Hardware", 3), *steps("cpu_op")]
    rows = ["Name,Start Time(us),Duration(us),Input Shapes,aic_mac_ratio,aic_mte1_ratio"]
    for n in range(LAUNCHES):
        at, ids = 100 * n + 1, {"connection_id": n}
        inner = span("aclnnMm", at + 2, 9, "cpu_op")
        call = span("Node@launch", at + 20, 5, pid=2, args={"level": "node", **ids})
        kernel = span(f"k{n % 7}", at + 30, 40, pid=3, args={"Task Type": "AI_CORE", **ids})
        events += [span("aten::mm", at, 15, "cpu_op"), inner, call, kernel]
        events += flow("async_npu", n, inner, kernel) + flow("HostToDevice", n, call, kernel)
        shapes = '"' + "8,3;\n" * (n % 2) + "1," * 200 + '1"'
        rows.insert(1, f"k{n % 7},{kernel['ts']}.001,40,{shapes},0.{n},{'x' if n == 9 else n}")
    (source := tmp_path / "export").mkdir()
    (source / "trace_view.json").write_text(json.dumps(disordered(events)))
    (source / "kernel_details.csv").write_text("\n".join([*rows, "k0,17"]))

    tables, problems = same_in_windows(TEXT_LOAD, lambda: context_of(source, "text"))

    assert set(tables[HOST_OPS]["name"].gather(tables[KERNELS]["op_id"])) == {"aclnnMm"}
    assert tables[COUNTERS]["aic_mte1_ratio"].to_list() == [
        None if n == 9 else n for n in range(LAUNCHES)
    ]
    assert problems >= {"no_time", "bad_time", "repeated_rows", "csv_cut_off", "unreadable_cells"}


def test_kineto_trace(tmp_path, same_in_windows):
    events = steps("user_annotation")
    for n in range(LAUNCHES):
        at, ids = 100 * n + 1, {"correlation": n, "device": 0, "stream": 7}
        block = {"Device Type": 1, "Device Id": 0, "Addr": 2**63 + n // 2, "Bytes": (8, -8)[n % 2]}
        events += [
            span("aten::mm", at, 15, "cpu_op"),
            span("cudaLaunchKernel", at + 2, 5, "cuda_runtime", args=ids),
            span("gemm" if n % 9 else "ncclKernel_AllReduce", at + 30, 40, "kernel", args=ids),
            span("[memory]", at + 1, 0, args=block) | {"ph": "i"},
        ]
    path = tmp_path / "trace.json"
    path.write_text(json.dumps({"traceEvents": disordered(events)}))

    tables, problems = same_in_windows(KINETO_LOAD, lambda: context_of(path, "kineto"))

    assert set(tables[HOST_OPS]["name"].gather(tables[KERNELS]["op_id"])) == {"aten::mm"}
    assert tables[MEMORY]["release_ns"].count() == LAUNCHES // 2
    assert problems >= {"no_time", "bad_time", "repeated_events"}


def test_database(tmp_path, same_in_windows):
    order = random.Random(1).sample(range(LAUNCHES), LAUNCHES)

    def host(n, name, **more):
        start = EPOCH_NS + 100 * n
        times = {"startNs": start, "endNs": start + 9}
        return {**times, "name": name, "globalTid": 1, "connectionId": n, **more}

    path = write_database(
        tmp_path / "msprof.db",
        TASK=[task(n, EPOCH_NS + 100 * n + 30, EPOCH_NS + 100 * n + 70, n) for n in order],
        COMPUTE_TASK_INFO=[compute(n) for n in order],
        CANN_API=[host(n, "launch", type=10000) for n in order],
        PYTORCH_API=[host(n, "aten::mm", type=50001) for n in order],
        CONNECTION_IDS=[{"id": n, "connectionId": n} for n in order],
        TASK_PMU_INFO=[
            {"globalTaskId": n, "name": name, "value": n}
            for n in [*order, 999]
            for name in ("aic_mac_ratio", "aic_total_cycles")
        ],
    )

    tables, problems = same_in_windows(
        DATABASE_LOAD, lambda: Context(Profile(path, "database", path, (path,), None))
    )

    assert tables[KERNELS]["op_id"].to_list() == list(range(LAUNCHES))
    assert tables[COUNTERS]["aic_total_cycles"].to_list() == list(range(LAUNCHES))
    assert "counters_without_kernel" in problems


def test_framework_records_that_span_windows(tmp_path, same_in_windows):
    """A range, a job and allocations stay open for many windows, on several threads."""
    starts, end = range(100, 100 * LAUNCHES, 100), 100 * LAUNCHES
    ranges = [framework.op("aten::mm", at, at + 50, thread=1 + at % 3) for at in starts]
    marks = [framework.job(at + 1, at + 5, at + 20, at + 30, thread=1 + at % 3) for at in starts]
    allocated = [framework.memory(at + 60, at, 8, at) for at in starts]
    released = [framework.memory(end + at // 100, at, -8, at, event=1) for at in starts]
    context = framework.write_worker(
        tmp_path / "worker",
        op_range=[*ranges, framework.op("outer", 10, end), framework.op("foreign", 1 << 60, 5)],
        op_mark=[*marks[::-1], framework.job(7, 20, 30, end, name="long")],
        memory_usage=[*released, *allocated],
    )

    tables, problems = same_in_windows(FRAMEWORK, lambda: replace(context, problems=Problems()))

    allocations = tables[MEMORY].filter(kind="allocation")
    assert allocations["name"].to_list() == ["outer"] * len(starts)
    assert not allocations["release_ns"].has_nulls()
    assert tables[QUEUED_JOBS].height == len(starts) + 1
    assert "framework_times" in problems


def test_framework_files(tmp_path, same_in_windows):
    starts = range(0, 100 * LAUNCHES, 100)
    ranges = [framework.op("aten::mm", at, at + 50, shapes="8,3", stack="f.py") for at in starts]
    context = framework.write_worker(
        tmp_path / "worker",
        op_range=[*ranges[::2], b"damaged", *ranges[1::2], framework.op("ProfilerStep#1", 0, 5000)],
        op_mark=[framework.job(at + 1, at + 5, at + 20, at + 30) for at in starts],
        memory_usage=[framework.memory(at + 2, at, 8, at) for at in starts],
    )

    tables, problems = same_in_windows(FRAMEWORK, lambda: replace(context, problems=Problems()))

    assert tables[HOST_OPS].height == LAUNCHES + 1
    assert tables[MEMORY]["name"].drop_nulls().to_list() == ["aten::mm"] * LAUNCHES
    assert "framework_bytes" in problems
