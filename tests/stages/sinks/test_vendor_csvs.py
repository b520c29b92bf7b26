"""The cells of the vendor's five files."""

import numpy as np
import polars as pl
import pytest

from stages.sinks.vendor_formatting import thousandths, timestamp
from tests.support.dumps import Dump, csv_rows, export, ops


def exported(dump, tmp_path):
    return export(dump.write(tmp_path), tmp_path / "out")


def test_a_row_has_the_vendors_cells(tmp_path):
    dump = ops(2)
    dump.tensors(dump.now + 4, "op1", (0, [8, -1]), (0, [-12]))
    dump.pmu(1140, 1, cycles=10_000, counters=(0, 4875, 0, 0, 0, 0, 0, 0))

    unmeasured, row = csv_rows(exported(dump, tmp_path), "op_summary")

    assert list(row.values())[:21] == [
        *("0", "4294967295", "1", "2", "op1", "Add", "dynamic", "AI_CORE"),
        *("1700000000000011.000\t", "0.500", "0.500", "4", "0", "NO"),
        *('"8,4294967295;4294967284"', "FLOAT16;FLOAT16", "ND;ND", "N/A", "N/A", "N/A", "N/A"),
    ]
    assert row["aic_mac_ratio"] == "0.487"  # as printf rounds 0.4875
    assert (row["aiv_time(us)"], unmeasured["aiv_time(us)"]) == ("0.0", "N/A")


@pytest.mark.parametrize("highest", [2047, 2048, 2**17 - 1, 2**17])
def test_long_columns_are_spelled_like_short_ones(highest):
    random = np.random.default_rng(0)
    times = random.integers(10**18, 2**63 - 1, 70_000)
    counts = np.append(random.integers(0, highest, 140_000), [highest, np.nan, -0.0])

    def written(cells):
        return cells.to_frame().write_csv(include_header=False, null_value="nan").splitlines()

    assert timestamp(pl.Series(times)).to_list() == [f"{t // 1000}.{t % 1000:03}\t" for t in times]
    assert written(thousandths(counts)) == [str(abs(one) / 1000) for one in counts.tolist()]


def test_a_name_stays_text_in_one_cell(tmp_path):
    dump = Dump()
    dump.op("=cmd()", 0, 1000, 1010)
    dump.op('a,"b"', 1, 1100, 1110)

    result = exported(dump, tmp_path)

    assert [row["Op Name"] for row in csv_rows(result, "op_summary")] == ["'=cmd()", 'a,"b"']
    assert result.tables["kernels"]["name"].to_list() == ["=cmd()", 'a,"b"']


def test_devices_sort_as_numbers(tmp_path):
    dump = Dump(devices=(2, 10))
    dump.op("on 10", 0, 1000, 1010, device=10)
    dump.op("on 2", 0, 2000, 2010, device=2)

    rows = csv_rows(exported(dump, tmp_path), "op_summary")

    assert [(row["Device_id"], row["Task Wait Time(us)"]) for row in rows] == [
        ("2", "0.000"),
        ("10", "0.000"),
    ]


def test_collectives_alone_get_the_base_columns_and_the_context(tmp_path):
    dump = Dump()
    dump.collective("hcom_allReduce_", (3, 0, True))
    dump.run(1000, 1010, 0, stream=3)

    result = exported(dump, tmp_path)

    [row] = csv_rows(result, "op_summary")
    assert list(row)[10:] == ["Task Wait Time(us)", "Context ID"]
    assert (row["Task ID"], row["Stream ID"], row["Task Type"]) == ("N/A", "N/A", "COMMUNICATION")
    assert csv_rows(result, "communication_statistic")[0]["Total Time(us)"] == "0.100"


def test_hidden_tasks_count_in_the_ratios_and_only_the_table_lists_them(tmp_path):
    dump = Dump()
    dump.op("add", 0, 1000, 1300)
    dump.op("flush", 1, 2000, 2100, op_type="Flush", task_type=3)

    result = exported(dump, tmp_path)

    assert [(row["OP Type"], row["Ratio(%)"]) for row in csv_rows(result, "op_statistic")] == [
        ("Add", "75.0")
    ]
    assert result.tables["op_statistic"]["share"].to_list() == [0.75, 0.25]


def test_export_writes_only_its_own_tables(tmp_path):
    result = exported(ops(1), tmp_path)

    assert set(result.tables) == {
        *("kernels", "counters", "tasks", "samples", "ranges", "problems"),
        *("op_statistic", "api_statistic", "communication_statistic", "profile_names"),
    }
