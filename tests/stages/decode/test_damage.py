"""Whatever is cut or corrupt, all that can be trusted is kept and the rest is counted."""

import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from npuflow import ProfileError
from pipeline.problems import PROBLEMS
from stages.model.tables.device import KERNELS
from tests.support import cli, tables_of
from tests.support.dumps import TRACK, Dump, counted, export, ops

LOG = "device_0/data/stars_soc.data.0"


def read(folder):
    tables = tables_of(folder, KERNELS)
    return tables[KERNELS]["name"].to_list(), counted(tables[PROBLEMS], "damage")


def all_but(count, *lost):
    return [f"op{task}" for task in range(count) if task not in lost]


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


def test_ten_bytes_cut_from_a_file_cost_one_record(tmp_path):
    folder = ops(5).write(tmp_path)
    edit(folder / f"{TRACK}.slice_0", lambda data: data[:-10])

    done = cli("export", folder, "-o", tmp_path / "out")

    assert done.returncode == 3
    assert "task_track.slice_0" in done.stdout
    assert read(folder) == (all_but(5, 4), {"slice_cut_off": 10, "partial_records": 54})


@pytest.mark.parametrize("marker", [True, False], ids=["done file", "no done file"])
def test_a_cut_slice_does_not_shift_the_slices_after_it(tmp_path, marker):
    folder = ops(12).write(tmp_path, slice_size=4 * 64)
    edit(folder / f"{TRACK}.slice_1", lambda data: data[:-10])
    if not marker:
        (folder / f"{TRACK}.slice_1.done").unlink()

    names, damage = read(folder)

    assert names == all_but(12, 7)
    assert damage["partial_records"] == 54


def test_a_slice_that_may_not_be_read_costs_its_own_records(tmp_path, monkeypatch):
    folder = ops(12).write(tmp_path, slice_size=4 * 64)
    locked = folder / f"{TRACK}.slice_1"
    monkeypatch.setattr("os.access", lambda path, mode: path != locked)  # root may read all

    assert read(folder) == (all_but(12, 4, 5, 6, 7), {"unreadable_file": 1, "lost_records": 4})


def test_a_cut_dictionary_with_no_done_file_gives_no_half_name(tmp_path):
    folder = ops(3).write(tmp_path)
    [names] = folder.glob("host/data/*hash_dic.slice_0")
    names.with_name(f"{names.name}.done").unlink()
    edit(names, lambda data: data[:-2])

    found, damage = read(folder)

    assert "op" not in found
    assert set(damage) == {"partial_records", "missing_names"}


def test_a_cut_costs_the_record_that_straddles_it_and_no_more(tmp_path):
    folder = ops(12).write(tmp_path, slice_size=300)  # record 4 is bytes 256 to 319
    edit(folder / f"{TRACK}.slice_0", lambda data: data[:-10])

    assert read(folder)[0] == all_but(12, 4)


@pytest.mark.parametrize(("at", "lost"), [(0, 0), (5 * 64 + 30, 5)])
def test_bytes_missing_inside_a_file_cost_their_record(tmp_path, at, lost):
    folder = ops(12).write(tmp_path)
    edit(folder / f"{TRACK}.slice_0", lambda data: data[:at] + data[at + 10 :])

    assert read(folder) == (all_but(12, lost), {"slice_cut_off": 10, "partial_records": 54})


def test_a_gap_in_the_slices_costs_the_records_that_touch_it(tmp_path):
    folder = ops(20).write(tmp_path, slice_size=300)
    for suffix in ("", ".done"):
        (folder / f"{TRACK}.slice_1{suffix}").unlink()  # bytes 300 to 599

    names, damage = read(folder)

    assert names == all_but(20, *range(4, 10))
    assert damage["missing_slices"] == 1


def test_slices_that_aged_out_are_a_note(tmp_path):
    folder = ops(10).write(tmp_path, slice_size=300)
    for suffix in ("", ".done"):
        (folder / f"{LOG}.slice_0{suffix}").unlink()  # two tasks, and most of a start

    assert read(folder) == (all_but(10, 0, 1, 2), {})


@pytest.mark.parametrize(("stem", "at"), [(TRACK, 0), (TRACK, 2 * 64), (LOG, 4 * 64 + 2)])
def test_a_record_with_a_wrong_magic_number_is_skipped_and_counted(tmp_path, stem, at):
    folder = ops(4).write(tmp_path)
    edit(folder / f"{stem}.slice_0", lambda data: data[:at] + b"\0\0" + data[at + 2 :])

    assert read(folder) == (all_but(4, 2 if at else 0), {"bad_magic": 1})


def test_a_record_with_an_impossible_time_is_skipped_and_counted(tmp_path):
    dump = ops(2)
    dump.op("late", 2, 2000, 1 << 62)

    assert read(dump.write(tmp_path)) == (["op0", "op1"], {"bad_time": 1})


def test_an_empty_file_is_damage(tmp_path):
    folder = ops(2).write(tmp_path)
    (folder / "device_0/data/ts_track.data.0.slice_0").touch()

    assert read(folder) == (["op0", "op1"], {"empty_file": 1})


@pytest.mark.parametrize("lost", ["device_1", "device_1/data", "device_1/dev_start.log.1"])
def test_a_lost_device_leaves_the_other(tmp_path, lost):
    dump = ops(2, devices=(0, 1))
    dump.op("elsewhere", 0, 1000, 1050, device=1)
    folder = dump.write(tmp_path)
    shutil.rmtree(folder / lost) if (folder / lost).is_dir() else (folder / lost).unlink()

    names, damage = read(folder)

    assert names == ["op0", "op1"]
    assert damage["missing_device"] == 1


def test_one_broken_rank_does_not_stop_the_others(tmp_path):
    ops(2).write(tmp_path / "job", name="PROF_1")
    broken = ops(2).write(tmp_path / "job", name="PROF_2")
    (broken / "host/info.json").write_text("{")

    result = export(tmp_path / "job", tmp_path / "out")

    assert result.exit_code == 3
    assert result.tables["kernels"]["profile"].to_list() == ["PROF_1", "PROF_1"]
    assert "host/info.json: is not JSON" in " ".join(result.tables["problems"]["detail"])


def test_no_row_is_an_error_that_names_the_empty_side(tmp_path):
    only_host, only_device, apart = Dump(), Dump(), Dump()
    for dump in (only_host, apart):
        dump.launch("op", 1)
    for dump in (only_device, apart):
        dump.run(1000, 1050, 2)

    for name, dump, words in [
        ("PROF_1", only_host, "the device side is empty"),
        ("PROF_2", only_device, "the host side is empty"),
        ("PROF_3", apart, "none of the 1 device tasks is one of the host's 1 ops"),
    ]:
        with pytest.raises(ProfileError, match=words):
            read(dump.write(tmp_path, name=name))


def test_an_unknown_chip_is_refused_by_name(tmp_path):
    with pytest.raises(ProfileError, match=r"info\.json: platform_version 9 is not a chip"):
        read(ops(1, platform=9).write(tmp_path))


def test_the_vendors_leftovers_are_ignored_and_the_input_is_not_written_to(tmp_path):
    folder = ops(2).write(tmp_path)
    (folder / f"{TRACK}.slice_0.complete").touch()
    (folder / "host/data/all_file.complete").touch()
    (folder / "host/sqlite").mkdir()
    (folder / "host/sqlite/runtime.db").write_text("stale")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}

    result = export(folder, tmp_path / "out")

    assert (result.exit_code, result.tables["kernels"].height) == (0, 2)
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def varied():
    dump = ops(4)
    dump.tensors(dump.now + 4, "op3", (0, [2, 3]), (1, [6]))
    dump.pmu(1040, 0, 1000)
    dump.flip(1500)
    dump.collective("hcom_allReduce_", (3, 0, True))
    dump.run(2000, 2100, 0, stream=3)
    return dump


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_any_corruption_gives_a_result_or_a_clear_error(tmp_path_factory, data):
    folder = varied().write(tmp_path_factory.mktemp("corrupt"))
    path = data.draw(st.sampled_from(sorted(one for one in folder.rglob("*") if one.is_file())))
    at = data.draw(st.integers(0, path.stat().st_size))
    removed, inserted = data.draw(st.integers(0, 8)), data.draw(st.binary(max_size=8))
    edit(path, lambda whole: whole[:at] + inserted + whole[at + removed :])

    try:
        kernels = tables_of(folder, KERNELS)[KERNELS]
    except ProfileError as error:
        assert str(folder) in str(error)
    else:
        assert 1 <= kernels.height <= 5
        assert kernels["duration_ns"].min() >= 0
