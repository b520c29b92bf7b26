"""CANN's own pool, fused ops and the step trace."""

import struct

from stages.model.tables.host import MEMORY
from tests.support import tables_of
from tests.support.dumps import counted, csv_rows, export, ops, wall
from tests.support.samples import add_step_mark


def with_pool():
    dump = ops(1)
    for tick, name, size in (
        (100, "old", -512),
        (200, "a", 1024),
        (300, "a", -1024),
        (400, "a", 2048),
    ):
        body = struct.pack("<QqQQQI", 0xA0, size, dump.hash(name), 1024 * tick, 1 << 20, 0)
        dump.host("additional.task_memory_info", 256, tick, body)
    return dump


def test_a_release_ends_the_latest_allocation_and_a_live_block_has_no_duration(tmp_path):
    result = export(with_pool().write(tmp_path), tmp_path / "out")

    cells = ("Size(KB)", "Duration(us)", "Release Total Allocated(KB)")
    rows = [[row[name] for name in cells] for row in csv_rows(result, "operator_memory")]
    assert rows == [["1.0", "1.000", "300.0"], ["2.0", "N/A", "N/A"]]
    assert len(csv_rows(result, "memory_record")) == 4


def test_the_pool_is_in_the_table_memory_as_in_an_export(tmp_path):
    memory = tables_of(with_pool().write(tmp_path), MEMORY)[MEMORY].filter(kind="allocation")

    assert memory.select("component", "name", "release_ns").rows() == [
        ("cann", "cann::a", wall(300)),
        ("cann", "cann::a", None),
    ]


def test_a_fused_op_is_listed_under_the_graph_that_was_being_loaded(tmp_path):
    dump = ops(1)
    dump.span(100, 200, level=15000, type=1)
    calls = "host/data/aging.api_event.data"
    dump.files[calls] = dump.files[calls][:-8] + struct.pack("<Q", 7)  # its item is the graph's id
    dump.host("additional.graph_id_map", 256, 150, struct.pack("<QII", dump.hash("net"), 1, 7))
    for tick, parts in ((150, 2), (160, 9), (900, 2)):
        names = (dump.hash(name) for name in ("fused", "a", "b"))
        body = struct.pack("<QI5Q2Q", next(names), parts, 512, 0, 0, 0, 512, *names)
        dump.host("additional.fusion_op_info", 256, tick, body, prefix="unaging")

    result = export(dump.write(tmp_path), tmp_path / "out")

    [row] = csv_rows(result, "fusion_op")
    assert list(row.values())[:6] == ["host", "net", "7", "fused", "a;b", "0.5"]
    assert counted(result.tables["problems"], "damage") == {"bad_count": 1}


def trace_of(tmp_path, *marks):
    """The lines of step_trace.csv as cells, for marks that are 1 us apart."""
    dump = ops(1)
    for place, mark in enumerate(marks, 1):
        add_step_mark(dump, 100 * place, mark, index=9, model=7)
    result = export(dump.write(tmp_path), tmp_path / "out")
    [path] = result.output.glob("csv/*/step_trace.csv")
    return [line.split(",") for line in path.read_text().splitlines()]


def test_iterations_follow_their_end_marks_and_every_all_reduce_has_its_length(tmp_path):
    header, first, second = trace_of(tmp_path, 0, 2, 10000, 10001, 3, 4, 2, 3, 4, 1, 0, 2)

    assert header[-2:] == ["Reduce Start(us)", "Reduce Duration(us)"]
    assert [first[1], *first[5:10], first[11]] == [
        "1",
        "5.000",
        "3.000",
        "1.000",
        "0.000",
        "7",
        "1.000",
    ]
    assert [second[1], *second[5:]] == ["2", "3.000", "1.000", "1.000", "1.000", "7", "N/A", "N/A"]


def test_a_pair_of_step_marks_has_only_its_end_and_its_length(tmp_path):
    _, row = trace_of(tmp_path, 60000, 60001)

    assert row[1:6] == ["9", "0.000\t", "0.000\t", "1700000000000002.000\t", "1.000"]
