"""The folder of a dump on its own, on dumps small enough to work out by hand."""

import json
import struct

import pytest

import npuflow
from pipeline.problems import PROBLEMS
from stages.model.tables.device import KERNELS
from tests.support import cli, tables_of
from tests.support.dumps import ACL, ORIGIN, Dump, ops, wall
from tests.support.samples import add_mstx, add_step_mark
from tests.support.vendor_layout import events_of, one_file, query, rows_of, slices_of, write_layout

pytestmark = pytest.mark.usefixtures("raise_faults")


@pytest.fixture
def raise_faults(monkeypatch):
    monkeypatch.setenv("NPUFLOW_DEBUG", "1")


def layout_of(dump, tmp_path, **more):
    [folder] = write_layout(dump.write(tmp_path / "in"), tmp_path / "out", **more)
    return folder


def stamp(tick):
    return f"{wall(tick) // 1000}.{wall(tick) % 1000:03}"


def lane(events, name):
    stretches = slices_of(events, "Overlap Analysis")
    return [(one["ts"], one["dur"]) for one in stretches if one["name"] == name]


def test_an_arrow_joins_each_kernel_to_its_own_launch(tmp_path):
    dump = Dump()
    dump.span(1, 100, ACL, 1)  # around both launches
    dump.op("late", 0, 2000, 2050)
    dump.op("early", 1, 1000, 1051, stream=3)

    folder = layout_of(dump, tmp_path)

    events = events_of(folder)
    starts = {one["id"]: one["ts"] for one in events if one["ph"] == "s"}
    arrows = [(starts[one["id"]], one["ts"], one["tid"]) for one in events if one["ph"] == "f"]
    assert arrows == [(stamp(20), stamp(1000), 3), (stamp(10), stamp(2000), 2)]
    kernels = [(one["name"], one["dur"]) for one in slices_of(events, "Ascend Hardware")]
    assert kernels == [("early", 0.51), ("late", 0.5)]
    assert query(
        one_file(folder, "msprof_*.db"),
        "SELECT value, call.startNs, task.startNs FROM TASK task"
        " JOIN CANN_API call USING (connectionId) JOIN COMPUTE_TASK_INFO op USING (globalTaskId)"
        " JOIN STRING_IDS ON id = op.name ORDER BY 1",
    ) == [("early", wall(20), wall(1000)), ("late", wall(10), wall(2000))]


def test_overlap_lanes_and_a_kernel_of_no_length_that_parts_free_time(tmp_path):
    dump = Dump()
    dump.op("first", 0, 1000, 1100)
    dump.collective("hcom_allReduce_", (5, 0, True))
    dump.run(1050, 1300, 0, stream=5)
    dump.op("instant", 1, 1400, 1400)
    dump.op("last", 2, 1600, 1700)

    events = events_of(layout_of(dump, tmp_path))

    assert lane(events, "Computing") == [(stamp(1000), 1.0), (stamp(1600), 1.0)]
    assert lane(events, "Communication") == [(stamp(1050), 2.5)]
    assert lane(events, "Communication(Not Overlapped)") == [(stamp(1100), 2.0)]
    assert lane(events, "Free") == [(stamp(1300), 1.0), (stamp(1400), 2.0)]


def test_the_database_has_the_counters_of_a_task_that_the_summary_hides(tmp_path):
    dump = Dump()
    dump.op("shown", 0, 1000, 1100)
    dump.op("hidden", 1, 1200, 1300, task_type=3)  # WRITE_BACK
    dump.pmu(1100, 0, cycles=111)
    dump.pmu(1300, 1, cycles=222)

    database = one_file(layout_of(dump, tmp_path), "msprof_*.db")

    assert query(
        database,
        "SELECT op_name.value, pmu.value FROM TASK_PMU_INFO pmu"
        " JOIN COMPUTE_TASK_INFO op USING (globalTaskId)"
        " JOIN STRING_IDS op_name ON op_name.id = op.name JOIN STRING_IDS metric"
        " ON metric.id = pmu.name WHERE metric.value = 'aic_total_cycles' ORDER BY 1",
    ) == [("hidden", 222), ("shown", 111)]
    assert tables_of(database, KERNELS)[KERNELS]["name"].to_list() == ["shown"]


def test_the_phases_of_a_fused_op_do_not_read_back_as_kernels(tmp_path):
    folder = layout_of(ops(2), tmp_path, form="text")
    path = one_file(folder, "msprof_*.json")
    last = slices_of(events_of(folder), "Ascend Hardware")[-1]
    phase = last | {"args": {"Physic Stream Id": 2, "Task Id": 9}}
    phases = [phase | {"name": f"WaitCompute {n}", "ts": stamp(2000 + 100 * n)} for n in range(9)]
    path.write_text(json.dumps(json.loads(path.read_bytes()) + phases))

    assert tables_of(folder, KERNELS)[PROBLEMS].filter(kind="kernels_not_listed").is_empty()


def test_the_core_clock_begins_with_the_rate_that_held_before_the_capture(tmp_path):
    dump = ops(1)
    slots = struct.pack("<QI4xQI4x", ORIGIN - 50, 800, ORIGIN + 500, 1500)
    record = (struct.pack("<II", 2, 0) + slots).ljust(888, b"\0")
    dump.files["device_0/data/lpmInfoConv.data.0"] = record

    database = one_file(layout_of(dump, tmp_path), "msprof_*.db")

    readings = query(database, "SELECT timestampNs, freq FROM AICORE_FREQ")
    assert readings[-2:] == [(wall(0), 800), (wall(500), 1500)]


def test_text_from_a_profile_stays_text(tmp_path):
    name = "=cmd(),\"}\\n'); DROP TABLE TASK; --中"
    dump = Dump()
    dump.op(name, 0, 1000, 1100)

    folder = layout_of(dump, tmp_path)

    assert [one["name"] for one in slices_of(events_of(folder), "Ascend Hardware")] == [name]
    sql = "SELECT value FROM COMPUTE_TASK_INFO JOIN STRING_IDS ON id = name, TASK"
    assert query(one_file(folder, "msprof_*.db"), sql) == [(name,)]
    assert "\"'=cmd()" in one_file(folder, "op_summary_*.csv").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "suffixes"),
    [
        (["--vendor-layout"], {".csv", ".db"}),
        (["--vendor-form", "text"], {".csv"}),
        (["--vendor-form", "database"], {".db"}),
        ([], set()),
    ],
)
def test_the_command_writes_the_form_that_is_asked_for(tmp_path, flags, suffixes):
    done = cli("export", ops(2).write(tmp_path / "in"), "-o", tmp_path / "out", *flags)

    assert done.returncode == 0, done.stderr
    written = list(tmp_path.glob("out/vendor/PROF_1/**/*"))
    assert {path.suffix for path in written} & {".csv", ".db"} == suffixes
    assert not any("slice" in path.name for path in written)


def test_an_exported_profile_gets_a_note_and_no_layout(tmp_path):
    folder = layout_of(ops(2), tmp_path)

    config = {"stages": ["vendor_layout", "statistics"]}
    result = npuflow.run(config, input=folder, output=tmp_path / "again")

    assert "no_vendor_layout" in result.tables["problems"]["kind"]
    assert not (tmp_path / "again" / "vendor").exists()


def test_a_collective_with_no_record_of_its_subtasks_is_all_idle(tmp_path):
    dump = Dump()
    dump.collective("hcom_allReduce_", (5, 0, True), (5, 1, True))
    dump.run(1000, 1100, 0, stream=5)
    dump.run(1200, 1300, 1, stream=5)

    summary = json.loads(one_file(layout_of(dump, tmp_path), "communication.json").read_bytes())

    own, total = (entry["Communication Time Info"] for entry in summary.values())
    assert (own["Elapse Time(ms)"], own["Idle Time(ms)"], total["Idle Time(ms)"]) == (0.003,) * 3


def test_a_mindspore_folder_has_msprofs_databases_under_its_own_names(tmp_path):
    dump, worker = Dump(), tmp_path / "in" / "worker_ascend_ms"
    dump.collective("hcom_allReduce_", (5, 0, True))
    dump.run(1000, 1100, 0, stream=5)
    dump.write(worker)
    (worker / "profiler_info_2.json").write_text('{"ms_version": "2.6.0"}')

    [folder] = write_layout(worker, tmp_path / "out")

    main, analysis = sorted(folder.glob("ASCEND_PROFILER_OUTPUT/*.db"))
    assert (main.name, analysis.name) == (
        "ascend_mindspore_profiler_2.db",
        "communication_analyzer.db",
    )
    assert query(main, "SELECT id FROM ENUM_API_TYPE WHERE name = 'queue'") == []
    assert tables_of(main, KERNELS)[KERNELS]["duration_ns"].to_list() == [1000]


def test_the_marks_of_a_device_that_is_not_selected_are_in_no_file(tmp_path):
    dump = Dump(devices=(0, 1))
    for device in (0, 1):
        dump.op("op", 0, 1000, 1100, device=device)
    add_mstx(dump, "on device 0", 100, 200, mark_id=1)
    add_mstx(dump, "on the host", 300, 400, mark_id=2)
    for tick, mark in enumerate((0, 2, 3, 4, 1, 12, 12), 2000):
        add_step_mark(dump, tick, mark, index=1, model=7)

    def written(device):
        folder = layout_of(dump, tmp_path / str(device), select={"devices": [device]})
        names = {one["name"] for one in events_of(folder)}
        assert len(list(folder.parents[1].rglob("step_trace*.csv"))) == 2 * ("Iteration 1" in names)
        return [row["message"] for row in rows_of(folder, "msprof_tx*")], "Iteration 1" in names

    assert written(0) == (["on device 0", "on the host"], True)
    assert written(1) == (["on the host"], False)
