"""A selection skips the framework's other records, and still gives the whole run's rows."""

import json
import random
import struct

import pytest

from stages.decode.framework import framework_stage
from tests.support.dumps import ORIGIN, Dump
from tests.support.framework import TICK, job, mark, memory, op
from tests.support.selection import STAGES, run, steps_as_in_whole, window_as_in_whole

STEP_TICKS, STEPS = 1000, 6
QUEUE_THREAD = 9
SHIFT = ORIGIN - TICK
"""Puts the records that are packed for `TICK` on the dump's clock."""


@pytest.fixture(autouse=True)
def raise_faults(monkeypatch):
    monkeypatch.setenv("NPUFLOW_DEBUG", "1")


@pytest.fixture
def ops_read(monkeypatch):
    """How many ops each run has decoded."""
    counts, read_ops = [], framework_stage.read_ops

    def counting(*arguments, **more):
        rows = read_ops(*arguments, **more)
        counts.append(rows.height)
        return rows

    monkeypatch.setattr(framework_stage, "read_ops", counting)
    return counts


def write_worker(folder, seed, steps_on="host"):
    """Two threads whose ops cross the steps' edges. Some launches bypass the queue or lie in no
    op, and both the queue and the device can fall more than a step behind."""
    chance, dump = random.Random(seed), Dump()
    ranges, marks, events, launches = [], [], [], []
    for step in range(1, STEPS + 1):
        start, end = step * STEP_TICKS, (step + 1) * STEP_TICKS - chance.choice([0, 1, 60])
        if steps_on == "host":
            ranges.append(op(f"ProfilerStep#{step}", start, end, zero=ORIGIN))
        for number, tick in ((60000, start), (60001, end)) if steps_on == "device" else ():
            dump.ts_track(10, tick, struct.pack("<qqHHH", step, 0, 2, 0, number))
    for thread, first in ((1, 1010), (2, 1700)):
        ranges.append(op("phase", first + 900, first + 2400, thread, zero=ORIGIN, scope=7))
        now = first
        while (now := now + chance.randrange(5, 90)) < (STEPS + 1) * STEP_TICKS - 100:
            length = chance.randrange(30, 90)
            if chance.random() < 0.85:
                ranges.append(op("aten::linear", now, now + length, thread, zero=ORIGIN))
                ranges.append(op("aten::mm", now + 4, now + 24, thread, zero=ORIGIN))
            launches.append((now + 10, thread, chance.random() < 0.7))
            events.append((now + 8, thread, chance.randrange(12)))
            now += length
    dequeued = device_free = 0
    for task, (tick, thread, is_queued) in enumerate(sorted(launches), 1):
        if is_queued:
            dequeued = max(dequeued + 12, tick + 3) + chance.choice([0] * 20 + [1200])
            marks.append(job(task, tick + SHIFT, dequeued + SHIFT, dequeued + 9 + SHIFT, thread))
            tick, thread = dequeued + 1, QUEUE_THREAD
        dump.span(tick, tick + 5, name=f"op{task % 3}", thread=thread)
        dump.track(tick + 2, task, thread=thread)
        dump.node(tick + 3, f"op{task % 3}", thread=thread)
        start = max(device_free, tick + 20) + chance.choice([1] * 30 + [900])
        dump.run(start, device_free := start + 25, task)
        dump.pmu(device_free, task, 100 + task)
    in_use, allocations = set(), []
    for tick, thread, address in sorted(events):
        in_use ^= {address}
        size = 512 if address in in_use else -512
        allocations.append(memory(tick + SHIFT, address, size, len(in_use), thread=thread, index=0))
    worker = folder / "host_1_ascend_pt"
    dump.write(worker)
    (worker / "profiler_info.json").write_text(json.dumps({"start_info": {"syscnt_enable": True}}))
    (worker / "FRAMEWORK").mkdir()
    for name, records in (("op_range", ranges), ("op_mark", marks), ("memory_usage", allocations)):
        (worker / "FRAMEWORK" / f"torch.{name}").write_bytes(b"".join(records))
    return worker


@pytest.mark.parametrize("seed", range(6))
def test_steps_are_as_in_the_whole_run(tmp_path, seed, ops_read):
    worker = write_worker(tmp_path, seed, "device" if seed == 5 else "host")
    whole, steps = run(worker, tmp_path / "out"), [[1], [3], [4], [6], [2, 5], [2]][seed]

    part = steps_as_in_whole(
        whole, worker, tmp_path / "out", steps, window_rows=100 if seed == 2 else None
    )

    assert part["kernels"]["op_id"].count() and part["memory"]["release_ns"].count()
    assert ops_read[1] < ops_read[0]


@pytest.mark.parametrize(("seed", "steps_on"), [*enumerate(["host", "host", "device", "nothing"])])
def test_window_has_the_ops_of_kernels_that_were_launched_long_before(
    tmp_path, seed, steps_on, ops_read
):
    worker = write_worker(tmp_path, seed, steps_on)
    whole = run(worker, tmp_path / "out")
    start_ns = whole["kernels"]["start_ns"][25 + 10 * seed]

    part = window_as_in_whole(whole, worker, tmp_path / "out", (start_ns, start_ns + 3000))

    assert part["kernels"]["op_id"].count()
    assert ops_read[1] < ops_read[0]


def halved(content):
    return content[: len(content) // 2]


def with_a_lost_end(content):
    return mark(2, SHIFT + 1000, 999, QUEUE_THREAD) + content


@pytest.mark.parametrize(
    ("name", "change", "is_damage"),
    [
        ("op_range", halved, True),
        ("op_range", lambda content: content * 2, True),
        ("op_range", lambda content: content + op("aten::add", 10**15, 10**15, zero=ORIGIN), True),
        ("op_range", lambda content: content + op("aten::add", 3500, -ORIGIN, zero=ORIGIN), False),
        ("op_mark", lambda content: content[:-7], True),
        ("op_mark", with_a_lost_end, False),
    ],
)
def test_damage_is_reported_as_in_the_whole_run(tmp_path, name, change, is_damage):
    worker = write_worker(tmp_path, 0)
    path = worker / "FRAMEWORK" / f"torch.{name}"
    path.write_bytes(change(path.read_bytes()))

    part = steps_as_in_whole(run(worker, tmp_path / "out"), worker, tmp_path / "out", [3])

    assert bool(len(part["damage"])) == is_damage


def test_nothing_is_skipped_if_other_steps_replace_the_marked_ones(tmp_path, ops_read):
    worker = write_worker(tmp_path, 1)
    stages = [*STAGES[2:], {"structure": {"step_kernel": "op0"}}]
    whole = run(worker, tmp_path / "out", stages)

    part = steps_as_in_whole(whole, worker, tmp_path / "out", [2], stages=stages)

    assert len(part["kernels"]) and ops_read[1] == ops_read[0]


def test_stage_of_a_user_that_asks_for_all_steps_gets_all_ops(tmp_path):
    worker, stage = write_worker(tmp_path, 1), tmp_path / "count_ops.py"
    stage.write_text(
        "import npuflow\n"
        "OPS = npuflow.table('ops')\n"
        "def count(tables, options, context):\n"
        "    context.problems.note(context.profile.path, 'ops', len(tables[OPS]), 'Counted.')\n"
        "COUNT = npuflow.Stage(count, [OPS], all_steps=True)\n"
    )
    stages = [*STAGES, f"{stage}:COUNT"]

    problems = run(worker, tmp_path / "out", stages, steps=[3])["problems"]

    assert problems.filter(kind="ops")["count"].item() == len(run(worker, tmp_path / "out")["ops"])
