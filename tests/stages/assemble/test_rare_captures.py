"""Captures that no sample has. Each expects what the vendor's exporter makes of such a dump."""

import struct

import pytest

from pipeline.errors import ProfileError
from pipeline.problems import PROBLEMS
from stages.model.tables.device import COUNTERS, KERNELS, TASKS
from tests.support import tables_of
from tests.support.dumps import HCCL, MIX_AIC, ORIGIN, Dump, counted, export, ops, wall


def kernels_of(dump, tmp_path, *columns):
    return tables_of(dump.write(tmp_path), KERNELS)[KERNELS].select(columns).rows()


def capture_stream(dump, tick, model):
    dump.host("compact.capture_stream_info", 64, tick, struct.pack("<5H", 0, 2, 1, model, 0))


def test_a_kernel_with_no_launch_and_no_captured_record_has_no_model(tmp_path):
    dump = Dump()
    capture_stream(dump, 1, model=44)
    dump.op("launched", 0, 1000, 1010)
    dump.track(50, 1, kernel="bare")
    dump.run(1100, 1110, 1)

    assert kernels_of(dump, tmp_path, "name", "model_id") == [("launched", 44), ("bare", None)]


def test_a_captured_stream_that_is_reported_twice_was_made_once(tmp_path):
    dump = Dump()
    for tick, model in [(1, 44), (28, 51)] * 2:
        capture_stream(dump, tick, model)
    dump.op("first", 0, 1000, 1010)
    dump.flip(1050, task=0xFFFF, number=0xFFFF)
    dump.op("second", 0, 1100, 1110)

    assert kernels_of(dump, tmp_path, "name", "model_id") == [("first", 44), ("second", 51)]


def test_a_collective_under_way_when_the_capture_begins_lasts_from_its_next_task(tmp_path):
    dump = Dump()
    dump.collective("hcom_allReduce_", (3, 0, True), (3, 1, True))
    dump.run(-100, 500, 0, stream=3)
    dump.run(510, 600, 1, stream=3)

    assert kernels_of(dump, tmp_path, "start_ns", "duration_ns") == [(wall(510), 900)]


def test_a_950_has_no_contexts_even_where_a_collective_names_some(tmp_path):
    dump = Dump(platform=15)
    dump.collective("hcom_allReduce_", (3, 0, True))
    dump.host("additional.context_id_info", 256, 13, struct.pack("<QIII", 0, 2, 0, 3), HCCL)
    for function, tick in ((0, 1000), (1, 1100)):
        record = struct.pack("<HHIQ16x", function, 0x6BD3, 0, ORIGIN + tick)
        dump.files["device_0/data/stars_soc.data.0"] += record

    assert kernels_of(dump, tmp_path, "role", "duration_ns") == [("collective", 1000)]


def test_a_310b_has_neither_sub_tasks_nor_expanded_stream_ids(tmp_path):
    dump = Dump(platform=7)
    dump.host("compact.expand_stream_spec", 64, 1, b"\1", prefix="unaging")
    dump.launch("op", 5)
    for function, tick in ((0, 1000), (34, 1010), (35, 1090), (1, 1100)):
        dump.log(function, tick, 5, stream=0x8002)

    tasks = tables_of(dump.write(tmp_path), TASKS)[TASKS]

    assert tasks.select("stream", "task_id", "duration_ns").rows() == [(2, 5, 1000)]


@pytest.mark.parametrize(("metrics", "time_ns"), [("PipeUtilization", 1234), ("Custom:0x8", 1230)])
def test_core_times_with_custom_events_have_two_decimals(tmp_path, metrics, time_ns):
    dump = ops(1, metrics=metrics)
    dump.pmu(1040, 0, cycles=4 * 1234)

    assert tables_of(dump.write(tmp_path), COUNTERS)[COUNTERS]["aic_time_ns"].item() == time_ns


@pytest.mark.parametrize(
    ("record", "name", "op_type"),
    [
        (None, "call", "hcom_allReduce_"),
        ("context", "by context", "hcom_allReduce_"),
        ("node", "by node", "Add"),
    ],
)
def test_at_level_0_a_launchs_record_names_a_kernel_in_a_collective(
    tmp_path, record, name, op_type
):
    dump = Dump(level="l0")
    dump.span(10, 30, name="hcom_allReduce_")
    dump.span(12, 20, HCCL, 65537, "call")
    dump.track(15, 0, type=MIX_AIC)
    dump.run(1000, 1100, 0)
    if record == "node":
        dump.node(25, name)
    if record == "context":
        body = struct.pack("<QII", dump.hash(name), 1, 0)
        dump.host("additional.context_id_info", 256, 25, body)
        dump.log(34, 1000, 0)
        dump.log(35, 1100, 0)

    kernel, collective = kernels_of(dump, tmp_path, "name", "op_type")

    assert (kernel, collective[1]) == ((name, name), op_type)


@pytest.mark.parametrize(
    ("lost", "damage"),
    [
        ("nothing", {}),
        ("device_0/data/ts_track.data.0", {"missing_records": 1}),
        ("host/data/aging.api_event.data", {"missing_records": 2}),
    ],
)
def test_a_kind_of_file_that_others_depend_on_is_missed(tmp_path, lost, damage):
    dump = ops(1)
    dump.flip(1070)
    dump.op("after", 0, 1100, 1120)
    dump.track(5, 1, stream=3, kernel="bare")
    dump.run(900, 910, 1, stream=3)
    dump.files.pop(lost, None)

    assert counted(tables_of(dump.write(tmp_path), KERNELS)[PROBLEMS], "damage") == damage


def test_a_block_count_from_the_device_may_trade_its_id_words(tmp_path):
    dump = ops(2)
    dump.host("compact.expand_stream_spec", 64, 1, b"\1", prefix="unaging")
    dump.ts_track(15, 1100, struct.pack("<HHHH", 0x8000 | 1, 2, 20, 2))

    assert kernels_of(dump, tmp_path, "block_num", "mix_block_num") == [(4, 0), (20, 40)]


def test_a_dump_with_no_type_names_fails_and_says_so(tmp_path):
    folder = ops(1).write(tmp_path)
    for path in folder.glob("host/data/*type_info_dic*"):
        path.unlink()

    with pytest.raises(ProfileError, match="there is no type_info_dic"):
        export(folder, tmp_path / "out")


def test_ten_bytes_cut_from_the_record_of_expanded_ids_cost_no_op(tmp_path):
    dump = Dump()
    dump.host("compact.expand_stream_spec", 64, 1, b"\1", prefix="unaging")
    dump.launch("traded", 5, stream=2)
    dump.run(1000, 1100, task=2, stream=0x8000 | 5)
    [path] = dump.write(tmp_path).glob("host/data/*expand_stream_spec.slice_0")
    path.write_bytes(path.read_bytes()[:-10])

    tables = tables_of(tmp_path, KERNELS)

    assert tables[KERNELS]["name"].to_list() == ["traded"]
    assert counted(tables[PROBLEMS], "damage") == {"slice_cut_off": 10, "partial_records": 54}
