import struct

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.stage import Options
from stages.decode.framework import record_index
from stages.decode.framework.framework_stage import framework
from stages.model.tables.host import HOST_OPS, LAUNCHERS, MEMORY, STEPS
from stages.model.tables.raw import STEP_MARKS
from stages.model.tables.samples import CANN_MEMORY
from tests.support import context_of, frame
from tests.support.framework import (
    EPOCH,
    MONOTONIC,
    TICK,
    call,
    decode_worker,
    job,
    mark,
    memory,
    op,
    tracer_name,
)


def rows(table, *columns):
    """With moments in nanoseconds from the start of the capture."""
    moments = {"start_ns", "end_ns", "time_ns", "release_ns"}
    return table.select(pl.col(c) - EPOCH if c in moments else pl.col(c) for c in columns).rows()


@pytest.mark.parametrize("release", ["RC2", "RC3", "6.0.0"])
def test_ops_of_every_release_come_in_start_order_with_their_step(tmp_path, release):
    texts = {"shapes": "2,3;", "dtypes": "float;Scalar", "stack": "a.py(1): f;b.py(2): g"}
    ranges = [
        op("aten::mm", 20, 30, release=release, sequence=7, **texts),
        op("MmBackward0", 40, 45, thread=2, release=release, sequence=7, forward=1),
        op("ProfilerStep#3", 10, 50, release=release),
        op("aten::zero_", 60, 61, release=release),
    ]

    tables, problems = decode_worker(tmp_path, op_range=ranges)

    ops = tables[HOST_OPS]
    assert rows(ops, "op_id", "name", "kind", "step", "thread", "start_ns", "duration_ns") == [
        (0, "ProfilerStep#3", "step", 3, 1, 100, 400),
        (1, "aten::mm", "op", 3, 1, 200, 100),
        (2, "MmBackward0", "op", 3, 2, 400, 50),
        (3, "aten::zero_", "op", None, 1, 600, 10),
    ]
    assert rows(ops, "sequence", "is_backward")[:3] == [(None, False), (7, False), (7, True)]
    assert rows(ops, "input_shapes", "input_dtypes", "call_stack")[1:3] == [
        ("2,3;", "float;Scalar", "a.py(1): f\nb.py(2): g"),
        (None, None, None),
    ]
    assert rows(tables[STEPS], "step", "start_ns", "duration_ns", "marked_on") == [
        (3, 100, 400, "host")
    ]
    assert problems == []


@pytest.mark.parametrize(
    ("worker", "zero", "expected"),
    [
        ({"start_info": {"syscnt_enable": True}, "cntvct_diff": 5}, TICK, (150, 100)),
        ({"start_info": {"syscnt_enable": False}}, MONOTONIC, (10, 10)),
        ({}, MONOTONIC, (10, 10)),
        (
            {
                "frequency": "",
                "start_info": {
                    "syscnt_enable": True,
                    "freq": 50,
                    "start_cnt": 900,
                    "start_monotonic": MONOTONIC,
                },
            },
            900,
            (200, 200),
        ),
    ],
    ids=["counter, corrected as msprof does", "monotonic", "not stated", "only torch_npu counts"],
)
def test_times_are_on_the_clock_of_the_dump(tmp_path, worker, zero, expected):
    tables, _ = decode_worker(tmp_path, op_range=[op("a", 10, 20, zero=zero)], **worker)

    assert rows(tables[HOST_OPS], "start_ns", "duration_ns") == [expected]


def test_a_dump_with_no_framework_folder_takes_its_steps_from_the_devices_marks():
    marks = frame(
        STEP_MARKS,
        device=[0, 1, 0, 1, 0, 0],
        index=[1, 1, 1, 1, 2, 3],
        mark=[60000, 60000, 60001, 60001, 60000, 0],
        time_ns=[10, 12, 20, 25, 30, 40],
    )

    tables = framework(
        {CANN_MEMORY: CANN_MEMORY.empty(), STEP_MARKS: marks}, Options(), context_of()
    )

    steps = tables[STEPS].select("step", "start_ns", "duration_ns", "marked_on").rows()
    assert steps == [(1, 10, 15, "device")]  # step 2 never ended
    assert tables[HOST_OPS].is_empty()


@pytest.mark.parametrize("tags", [(2, 1), (1, 2)])
def test_a_dequeue_belongs_to_the_op_and_step_that_queued_it(tmp_path, tags):
    ranges = [
        op("aten::mm", 12, 18),
        op("aten::linear", 11, 19),
        op("ProfilerStep#1", 10, 20),
        op("ProfilerStep#2", 21, 40),
    ]
    marks = [job(5, 13, 25, 28, tags=tags), mark(3, 30, 6, 9, tags=tags)]

    tables, problems = decode_worker(tmp_path, op_range=ranges, op_mark=marks)

    queue = tables[LAUNCHERS].filter(thread=9)
    assert rows(queue, "start_ns", "end_ns", "op_id", "step") == [(250, 280, 2, 1)]
    assert problems == [("unpaired_marks", 1, "note")]


def test_with_no_queue_a_launch_belongs_to_the_innermost_op(tmp_path):
    ranges = [op("inner", 12, 14), op("outer", 10, 20), op("later", 30, 31)]

    tables, _ = decode_worker(tmp_path, op_range=ranges)

    assert rows(tables[LAUNCHERS], "start_ns", "end_ns", "op_id") == [
        (100, 119, 0),
        (120, 140, 1),
        (141, 200, 0),
        (300, 310, 2),
    ]


@pytest.mark.parametrize("length", [58, 75, 76, 77])
def test_an_allocation_ends_at_the_next_release_of_its_address(tmp_path, length):
    usage = [
        memory(5, 0xB0, -64, 0, length),
        memory(11, 0xA0, 512, 512, length),
        memory(12, 0xC0, 8, 8, length, device_type=0),
        memory(15, 0xA0, -512, 0, length),
        memory(30, 0xA0, 256, 256, length),
    ]

    tables, problems = decode_worker(tmp_path, op_range=[op("empty", 10, 12)], memory_usage=usage)

    allocations = tables[MEMORY].filter(kind="allocation")
    assert rows(allocations, "name", "time_ns", "release_ns", "size_bytes", "allocated_bytes") == [
        (None, None, 50, 64, None),
        ("empty", 110, 150, 512, 512),
        (None, 300, None, 256, 256),
    ]
    samples = tables[MEMORY].filter(kind="sample")
    assert samples["allocated_bytes"].to_list() == [0, 512, 0, 256]
    assert set(rows(samples, "device", "component", "reserved_bytes")) == {(3, "framework", 4096)}
    assert problems == []


def test_an_allocation_is_named_after_the_op_that_asked_for_it(tmp_path):
    ranges = [
        op("empty_tensor", 11, 13),
        op("aclnnMm", 14, 17),
        op("aten::mm", 10, 18),
        op("MyFunction", 20, 24),
        op("aten::relu", 30, 60),
        op("malloc_workspace", 32, 34, thread=9),
    ]
    marks = [job(1, 15, 31, 36), job(2, 21, 40, 45)]
    usage = [memory(12, 0xA0, 8, 8)]
    usage += [memory(time, time, 8, 8, thread=9) for time in (33, 41, 50)]

    tables, _ = decode_worker(tmp_path, op_range=ranges, op_mark=marks, memory_usage=usage)

    assert rows(tables[MEMORY].filter(kind="allocation"), "name", "op_id") == [
        ("aten::mm", 0),  # not `empty_tensor`
        ("aten::mm", 0),  # it queued the job, within `aclnnMm`
        ("MyFunction", 3),
        (None, None),  # in no job
    ]


def test_a_block_that_becomes_reusable_is_no_second_release(tmp_path):
    usage = [memory(1, 0xA0, 8, 8), memory(2, 0xA0, -8, 0), memory(3, 0xA0, -8, 0, event=2)]

    tables, _ = decode_worker(tmp_path, memory_usage=usage)

    assert rows(tables[MEMORY].filter(kind="allocation"), "time_ns", "release_ns") == [(10, 20)]


def test_modules_are_numbered_by_class_and_an_open_call_ends_with_its_thread(tmp_path):
    names = [tracer_name(1, "Linear######77"), tracer_name(2, "Linear######12")]
    names.append(tracer_name(3, "a.py(1): f"))
    events = [call(1, 1), call(0, 2, 1), call(2, 3, 3), call(3, 4), call(1, 5), call(1, 6)]
    events += [call(0, 7, 2), call(0, 8, 1), call(1, 9), call(0, 99, 3, thread=2)]

    tables, _ = decode_worker(tmp_path, python_tracer_hash=names, python_tracer_func=events)

    assert rows(tables[HOST_OPS], "name", "kind", "start_ns", "duration_ns") == [
        ("nn.Module: Linear_0", "module", 20, 30),
        ("nn.Module: Linear_1", "module", 70, 20),
        ("nn.Module: Linear_0", "module", 80, 10),
    ]


def test_garbage_collections_are_ops(tmp_path):
    tables, _ = decode_worker(tmp_path, gc_record=[struct.pack("<3Q", 8, TICK + 1, TICK + 4)])

    assert rows(tables[HOST_OPS], "kind", "thread", "duration_ns") == [("gc", 8, 30)]


def test_a_cut_file_gives_the_records_before_the_cut(tmp_path):
    tables, problems = decode_worker(tmp_path, op_range=[op("a", 1, 2), op("b", 3, 4)[:40]])

    assert tables[HOST_OPS]["name"].to_list() == ["a"]
    assert problems == [("framework_bytes", 40, "damage")]


@pytest.mark.parametrize("length", [0xFFFFFFFF, 100, 0])
def test_a_damaged_length_loses_one_record(tmp_path, length):
    bad = struct.pack("<HI", 1, length) + op("b", 3, 4)[6:]
    ranges = [op("a", 1, 2), bad, op("c", 5, 6), op("d", 7, 8)]

    tables, problems = decode_worker(tmp_path, op_range=ranges)

    assert tables[HOST_OPS]["name"].to_list() == ["a", "c", "d"]
    assert problems == [("framework_bytes", 71, "damage")]


def test_text_that_looks_like_a_record_is_not_one(tmp_path, monkeypatch):
    monkeypatch.setattr(record_index, "BLOCK_BYTES", 50)
    ranges = [op("a", 1, 2, stack=op("fake", 3, 4)), op("c", 5, 6)]

    tables, problems = decode_worker(tmp_path, op_range=ranges)

    assert tables[HOST_OPS]["name"].to_list() == ["a", "c"]
    assert problems == [("invalid_text", 1, "note")]


def test_an_unknown_layout_is_reported_and_the_other_files_are_read(tmp_path):
    tables, problems = decode_worker(
        tmp_path, op_range=[op("a", 1, 2)], memory_usage=[struct.pack("<HI90x", 3, 90)]
    )

    assert (tables[HOST_OPS].height, tables[MEMORY].height) == (1, 0)
    assert problems == [("framework_layout", 96, "damage")]


def test_times_that_are_not_of_the_capture_are_left_out(tmp_path):
    ranges = [op("a", 1, 2), op("b", 3, 4), op("backwards", 9, 8), op("far", 1, 1 << 62)]

    tables, problems = decode_worker(tmp_path, op_range=ranges)

    assert tables[HOST_OPS]["name"].to_list() == ["a", "b"]
    assert problems == [("framework_times", 2, "damage")]


def test_times_are_held_to_the_stated_start_and_end(tmp_path):
    second = 10**8
    starts = {"early": -60, "just before": -1, "within": 50, "just after": 101, "late": 160}
    ranges = [op(name, at * second, at * second + 1) for name, at in starts.items()]

    tables, problems = decode_worker(
        tmp_path,
        start_info={"syscnt_enable": True},
        end_info={"collectionTimeEnd": EPOCH + 100 * 10**9},
        op_range=ranges,
    )

    assert tables[HOST_OPS]["name"].to_list() == ["just before", "within", "just after"]
    assert problems == [("framework_times", 2, "damage")]


def test_records_that_are_there_twice_are_read_once(tmp_path):
    usage = [memory(1, 0xA0, 8, 8), memory(2, 0xA0, -8, 0)]

    tables, problems = decode_worker(
        tmp_path, op_range=[op("a", 1, 2), op("b", 3, 4)] * 2, memory_usage=usage * 3
    )

    assert tables[HOST_OPS]["name"].to_list() == ["a", "b"]
    assert tables[MEMORY].filter(kind="allocation").height == 1
    assert problems == [("framework_repeats", 4, "damage"), ("framework_repeats", 2, "damage")]


def test_records_that_are_alike_within_one_tick_are_no_repeats(tmp_path):
    ranges = [op("a", 1, 1), op("a", 1, 1), op("b", 2, 3), op("outer", 1, 4)]

    tables, problems = decode_worker(tmp_path, op_range=ranges)

    assert (tables[HOST_OPS].height, problems) == (4, [])


@pytest.mark.parametrize(("names", "lost"), [([tracer_name(1, "Linear######7")], 1), ([], 2)])
def test_calls_whose_names_are_missing_are_counted(tmp_path, names, lost):
    events = [call(0, 1, 1), call(1, 2, 99), call(0, 3, 2), call(1, 4, 99)]

    _, problems = decode_worker(tmp_path, python_tracer_hash=names, python_tracer_func=events)

    assert problems == [("framework_names", lost, "damage")]


HEALTHY = {
    "op_range": op("aten::mm", 2, 8, shapes="1,2") + op("ProfilerStep#1", 1, 9),
    "op_mark": job(1, 3, 5, 6),
    "memory_usage": memory(3, 1, 8, 8) + memory(4, 1, -8, 0),
    "python_tracer_hash": tracer_name(1, "Linear######1"),
    "python_tracer_func": call(0, 2, 1) + call(1, 8),
}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(name=st.sampled_from(list(HEALTHY)), data=st.data())
def test_any_change_of_bytes_gives_sound_tables(tmp_path_factory, name, data):
    raw = HEALTHY[name]
    at = data.draw(st.integers(0, len(raw)))
    changed = raw[:at] + data.draw(st.binary(max_size=8)) + raw[at + data.draw(st.integers(0, 8)) :]
    files = {key: [changed if key == name else value] for key, value in HEALTHY.items()}

    tables, _ = decode_worker(tmp_path_factory.mktemp("worker"), **files)

    assert all(found.schema == table.schema for table, found in tables.items())
    assert (tables[HOST_OPS]["duration_ns"] >= 0).all()


def test_the_module_file_of_the_first_releases_is_named_as_unread(tmp_path):
    _, problems = decode_worker(tmp_path, python_module_call=[b"x"])

    assert problems == [("early_modules", 1, "note")]
