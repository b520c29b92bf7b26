"""Damage that leaves every record well formed, and shows only against the rest of the capture."""

import json
import shutil
import struct

import pytest

from npuflow import ProfileError
from pipeline.problems import PROBLEMS
from stages.model.tables.device import COUNTERS, FREQUENCY, KERNELS
from stages.model.tables.host import API
from tests.stages.decode.test_damage import LOG, all_but, edit, read
from tests.support import tables_of
from tests.support.dumps import ACL, EPOCH_NS, MIX_AIC, ORIGIN, TRACK, counted, ops, wall

CALLS = "host/data/aging.api_event.data"
NODES = "host/data/aging.compact.node_basic_info"
SECOND = 100_000_000


def ended(folder, seconds=1):
    end = {
        "collectionTimeEnd": str(EPOCH_NS // 1000 + seconds * 10**6),
        "clockMonotonicRaw": str((5 + seconds) * 10**9),
    }
    (folder / "host/end_info").write_text(json.dumps(end))
    return folder


def set_tick(path, at, tick):
    edit(path, lambda data: data[:at] + struct.pack("<q", ORIGIN + tick) + data[at + 8 :])


def starts(folder):
    tables = tables_of(folder, KERNELS)
    return tables[KERNELS]["start_ns"].to_list(), counted(tables[PROBLEMS], "damage")


def late_capture(tmp_path):
    """Ten ops of a capture that began 100 s after the clocks were read."""
    dump = ops(0)
    dump.now = 100 * SECOND
    for task in range(10):
        dump.op(f"op{task}", task, dump.now + 1000, dump.now + 1005)
    folder = dump.write(tmp_path)
    start = {"collectionTimeBegin": EPOCH_NS // 1000 + 10**8, "clockMonotonicRaw": 105 * 10**9}
    for path in folder.glob("*/start_info*"):
        path.write_text(json.dumps(start))
    return folder


@pytest.mark.parametrize(
    ("stem", "at"), [(LOG, 11 * 64 + 8), (TRACK, 5 * 64 + 16), (CALLS, 5 * 40 + 24)]
)
@pytest.mark.parametrize("has_end", [True, False], ids=["3 s late", "killed, 3 hours late"])
def test_a_time_after_the_capture_costs_its_record(tmp_path, stem, at, has_end):
    folder = ops(10).write(tmp_path)
    if has_end:
        ended(folder)
    set_tick(folder / f"{stem}.slice_0", at, (4 if has_end else 3 * 3600) * SECOND)

    assert read(folder) == (all_but(10, 5), {"bad_time": 1})


def test_a_killed_process_may_end_with_a_long_kernel(tmp_path):
    dump = ops(10)
    dump.op("op10", 10, 3000, 1800 * SECOND)

    assert read(dump.write(tmp_path)) == (all_but(11), {})


@pytest.mark.parametrize(("stem", "at"), [(LOG, 10 * 64 + 8), (TRACK, 5 * 64 + 16)])
@pytest.mark.parametrize("chunk_size", [64, 1 << 20])
def test_a_lone_time_before_the_capture_costs_its_record(tmp_path, stem, at, chunk_size):
    folder = late_capture(tmp_path)
    set_tick(folder / f"{stem}.slice_0", at, 50 * SECOND)

    stages = [{"decode": {"chunk_size": chunk_size}}, "task_join"]
    tables = tables_of(folder, KERNELS, stages=stages)

    assert tables[KERNELS]["name"].to_list() == all_but(10, 5)
    assert counted(tables[PROBLEMS], "damage") == {"bad_time": 1}


def test_a_call_that_spans_the_start_of_the_capture_by_far_is_damage(tmp_path):
    folder = late_capture(tmp_path)
    set_tick(folder / f"{CALLS}.slice_0", 16, 50 * SECOND)

    tables = tables_of(folder, API)

    assert (tables[API].height, counted(tables[PROBLEMS], "damage")) == (9, {"bad_time": 1})


def test_a_run_of_records_from_before_the_capture_is_sound(tmp_path):
    folder = late_capture(tmp_path)
    for row in (3, 4):
        set_tick(folder / f"{NODES}.slice_0", row * 64 + 16, 50 * SECOND)

    assert read(folder)[1] == {}


def test_a_task_that_ends_before_it_starts_is_damage(tmp_path):
    folder = ops(10).write(tmp_path)
    set_tick(folder / f"{LOG}.slice_0", 10 * 64 + 8, 1700)

    assert read(folder) == (all_but(10, 5), {"bad_time": 1})


def test_counters_and_clock_readings_after_the_capture_are_damage(tmp_path):
    dump = ops(3)
    dump.pmu(1040, 0, 1000)
    dump.pmu(9 * SECOND, 1, 1000)
    readings = struct.pack("<II" + "qI4x" * 2, 2, 0, 1, 800, ORIGIN + 9 * SECOND, 900)
    dump.files["device_0/data/lpmFreqConv.data.0"] = readings.ljust(888, b"\0")

    tables = tables_of(ended(dump.write(tmp_path)), COUNTERS, FREQUENCY)

    assert (tables[COUNTERS].height, tables[FREQUENCY]["mhz"].to_list()) == (1, [800])
    assert counted(tables[PROBLEMS], "damage") == {"bad_time": 2}


@pytest.mark.parametrize(
    "change",
    [lambda text: text[:-4], lambda text: text.replace(b": 1", b": 91000")],
    ids=["cut", "another number"],
)
def test_a_device_with_a_bad_counter_reading_is_placed_by_the_first_launch(tmp_path, change):
    folder = ended(ops(10).write(tmp_path))
    edit(folder / "device_0/dev_start.log.0", change)

    found, damage = starts(folder)

    assert found == [wall(12 + 100 * task) for task in range(10)]
    assert damage["bad_clock"] == 1


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("host/host_start.log", lambda text: text[:-4]),
        ("host/host_start.log", lambda text: text.replace(b": 5", b": 95")),
        ("host/start_info", lambda text: text[:-4]),
        ("host/start_info", lambda text: text.replace(b'"17', b'"16')),
        ("device_0/start_info.0", lambda text: text.replace(b'"17', b'"16')),
    ],
)
def test_a_bad_clock_file_is_replaced_by_another_folders(tmp_path, name, change):
    folder = ended(ops(10).write(tmp_path))
    edit(folder / name, change)

    tables = tables_of(folder, KERNELS, API)

    assert tables[KERNELS]["start_ns"].to_list() == [wall(1000 + 100 * n) for n in range(10)]
    assert tables[API]["start_ns"][0] == wall(10)
    assert counted(tables[PROBLEMS], "damage")["bad_clock"] == 1


def test_an_end_that_both_sides_outlast_is_not_used(tmp_path):
    dump = ops(10)
    dump.now = 9 * SECOND
    for task in range(10, 30):
        dump.op(f"op{task}", task, dump.now + 1000, dump.now + 1005)

    assert read(ended(dump.write(tmp_path))) == (all_but(30), {"bad_clock": 1})


def test_metadata_that_is_shorter_than_its_done_file_says_is_damage(tmp_path):
    folder = ops(2).write(tmp_path)
    size = (folder / "host/sample.json").stat().st_size
    (folder / "host/sample.json.done").write_text(f"filesize:{size + 4}\n")

    assert read(folder) == (all_but(2), {"metadata_cut_off": 4})


def test_zeros_in_a_dictionary_give_no_spliced_name(tmp_path):
    folder = ops(4).write(tmp_path)
    [names] = folder.glob("host/data/*hash_dic.slice_0")
    edit(names, lambda data: data.replace(b"p1\n", b"\0\0\0"))

    found, damage = read(folder)

    assert [name if not name.isdigit() else None for name in found] == ["op0", None, None, "op3"]
    assert damage == {"zeroed_dictionary": 3, "missing_names": 4}  # a launch and an op record each


def test_a_dictionary_of_types_that_lacks_the_kernels_is_named(tmp_path):
    folder = ops(4).write(tmp_path)
    [types] = folder.glob("host/data/*type_info_dic.slice_0")
    edit(types, lambda data: bytes(len(data)))

    with pytest.raises(ProfileError, match="not in type_info_dic"):
        read(folder)


@pytest.mark.parametrize(
    ("stem", "copy"),
    [
        (LOG, f"{LOG}.slice_7"),
        (LOG, f"{LOG}.slice_00"),
        (TRACK, f"{TRACK}.slice_1"),
        (TRACK, f"{TRACK.replace('aging', 'unaging')}.slice_0"),
    ],
)
def test_a_copy_of_a_slice_is_dropped(tmp_path, stem, copy):
    folder = ops(5).write(tmp_path)
    shutil.copy(folder / f"{stem}.slice_0", folder / copy)

    assert read(folder) == (all_but(5), {"repeated_slice": 1})


@pytest.mark.parametrize("stem", [LOG, TRACK, CALLS])
@pytest.mark.parametrize("times", [2, 3], ids=["twice, no done file", "three times"])
def test_a_slice_that_was_appended_to_itself_is_read_once(tmp_path, stem, times):
    folder = ops(5).write(tmp_path)
    edit(folder / f"{stem}.slice_0", lambda data: data * times)
    if times == 2:
        (folder / f"{stem}.slice_0.done").unlink()

    assert read(folder) == (all_but(5), {"repeated_slice": 1})


def test_a_task_that_is_in_the_log_twice_is_one_kernel(tmp_path):
    dump = ops(5)
    dump.run(1100, 1150, 1)

    assert read(dump.write(tmp_path)) == (all_but(5), {"repeated_records": 1})


@pytest.mark.parametrize("stem", [LOG, TRACK, CALLS, NODES])
def test_records_that_stop_halfway_are_damage(tmp_path, stem):
    folder = ops(20).write(tmp_path)
    edit(folder / f"{stem}.slice_0", lambda data: data[: len(data) // 2])
    (folder / f"{stem}.slice_0.done").unlink()

    names, damage = read(folder)

    assert names[:10] == all_but(10)
    assert damage == {"lost_records": 10}


@pytest.mark.parametrize("stem", [LOG, TRACK, CALLS])
def test_a_hole_where_a_slice_was_cut_between_records_is_damage(tmp_path, stem):
    folder = ops(20).write(tmp_path)
    edit(folder / f"{stem}.slice_0", lambda data: data[: len(data) // 4] + data[len(data) // 2 :])
    (folder / f"{stem}.slice_0.done").unlink()

    assert read(folder) == (all_but(20, *range(5, 10)), {"lost_records": 5})


def test_kernels_after_the_last_call_are_damage(tmp_path):
    dump = ops(10, level="l0")
    dump.span(1, 2, ACL, 1)
    for task in range(10, 20):
        dump.track(10 * task + 100, task, kernel="kernel")
        dump.run(100 * task + 1000, 100 * task + 1050, task)

    assert read(dump.write(tmp_path))[1] == {"lost_records": 10}


def test_counters_that_stop_halfway_are_damage(tmp_path):
    dump = ops(20)
    for task in range(10):
        dump.pmu(1040 + 100 * task, task, 1000)

    problems = tables_of(dump.write(tmp_path), COUNTERS)[PROBLEMS]

    assert counted(problems, "damage") == {"lost_records": 10}


def test_a_few_ops_that_the_end_of_the_capture_cut_off_are_no_damage(tmp_path):
    dump = ops(100)
    for task in range(100, 104):
        dump.launch("queued", task)

    assert read(dump.write(tmp_path)) == (all_but(100), {})


def test_the_outer_record_of_a_mix_kernel_is_known_to_the_host(tmp_path):
    dump = ops(1)
    dump.track(100, 1, type=MIX_AIC, kernel="mix")
    dump.run(2000, 2100, 1)
    for function, tick in ((34, 2010), (35, 2090)):
        dump.log(function, tick, 1)
    dump.run(3000, 3100, 2)

    notes = counted(tables_of(dump.write(tmp_path), KERNELS)[PROBLEMS], "note")

    assert notes["device_only_tasks"] == 1


def notes(folder, table=KERNELS):
    return counted(tables_of(folder, table)[PROBLEMS], "note")


@pytest.mark.parametrize(("seconds", "damage"), [(1, {}), (5, {"lost_records": 10})])
def test_a_backlog_is_no_damage_if_the_log_reaches_the_end(tmp_path, seconds, damage):
    dump = ops(10)
    for task in range(10, 20):
        dump.launch("queued", task)
    folder = ended(dump.write(tmp_path), seconds)

    assert read(folder) == (all_but(10), damage)
    assert notes(folder).get("unmatched_at_edge") == (None if damage else 10)


def test_a_log_without_its_first_half_is_damage_unless_the_collector_deleted_it(tmp_path):
    cut, aged = (ended(ops(20).write(tmp_path / name, 20 * 64)) for name in ("cut", "aged"))
    for folder in (cut, aged):
        (folder / f"{LOG}.slice_0").unlink()
        (folder / f"{LOG}.slice_0.done").unlink()
    (cut / f"{LOG}.slice_1").rename(cut / f"{LOG}.slice_0")
    (cut / f"{LOG}.slice_1.done").unlink()

    assert read(cut) == (all_but(20, *range(10)), {"lost_records": 10})
    assert (read(aged)[1], notes(aged)["unmatched_at_edge"]) == ({}, 10)


@pytest.mark.parametrize(("static", "lost"), [(range(1, 20, 2), 10), (range(20), 20)])
def test_op_records_that_are_lost_throughout_are_damage(tmp_path, static, lost):
    dump = ops(0)
    for task in range(20):
        prefix = "unaging" if task in static else "aging"
        dump.op(f"op{task}", task, 1000 + 100 * task, 1050 + 100 * task, prefix=prefix)
    dump.collective("hcom_allReduce_", (3, 1, True))
    dump.run(5000, 5100, 1, stream=3)
    folder = dump.write(tmp_path)
    for path in folder.glob("host/data/unaging.compact.node_basic_info*"):
        path.unlink()

    assert read(folder)[1] == {"lost_records": lost}


def test_contexts_that_only_the_device_knows_are_damage(tmp_path):
    dump = ops(0)
    for task in range(5):
        dump.op(f"op{task}", task, 1000 + 100 * task, 1050 + 100 * task, type=MIX_AIC)
        dump.log(34, 1010 + 100 * task, task)
        dump.log(35, 1040 + 100 * task, task)

    assert read(dump.write(tmp_path))[1] == {"lost_records": 5}


def test_absent_shapes_counters_and_clock_readings_are_noted(tmp_path):
    dump = ops(5)
    dump.files["device_0/data/lpmFreqConv.data.0"] = bytes(888)

    problems = tables_of(dump.write(tmp_path), COUNTERS, FREQUENCY)[PROBLEMS]

    absent = problems.filter(kind="absent_records", severity="note")
    assert sorted(absent["count"]) == [1, 5, 5]


@pytest.mark.parametrize(
    ("delay_ms", "damage", "is_late"),
    [(-40, {"bad_clock": 1}, False), (-1, {}, False), (50, {}, False), (400, {}, True)],
)
def test_the_devices_clock_is_checked_against_the_launches(tmp_path, delay_ms, damage, is_late):
    dump = ops(0)
    dump.now = SECOND // 10
    for task in range(10):
        start = dump.now + delay_ms * SECOND // 1000
        dump.op(f"op{task}", task, start, start + 5)
    folder = ended(dump.write(tmp_path))

    assert (read(folder)[1], "late_device" in notes(folder)) == (damage, is_late)


def test_a_clock_that_puts_every_task_before_the_capture_is_named(tmp_path):
    folder = late_capture(tmp_path)
    (folder / "device_0/dev_start.log.0").write_text(f"cntvct: {ORIGIN + SECOND // 2}\n")

    with pytest.raises(ProfileError, match=r"by the device's clock.*500 ms before their launches"):
        read(folder)


def test_a_collective_that_covers_later_ones_of_its_group_is_cut(tmp_path):
    dump = ops(0)
    for task in range(4):
        dump.collective("hcom_allReduce_", (3, task, True))
        dump.run(1000 + 100 * task, 1050 + 100 * task if task else SECOND // 2, task, stream=3)

    tables = tables_of(dump.write(tmp_path), KERNELS)

    assert tables[KERNELS]["duration_ns"].to_list() == [1000, 500, 500, 500]
    assert counted(tables[PROBLEMS], "damage") == {"overlong_kernels": 1}
