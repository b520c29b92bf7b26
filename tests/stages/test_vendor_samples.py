"""Samples and mstx ranges equal the vendor's, but for the faults in docs/vendor-differences.md."""

import csv
import runpy

import polars as pl
import pytest

from tests.support import DATA, SHARED, needs_shared
from tests.support.dumps import export
from tests.support.samples import samples_of

pytestmark = needs_shared

WRONG_COLUMNS = {
    "hbm": ("Read(MB/s)", "Write(MB/s)"),
    "llc_read_write": ("Throughput(MB/s)",),
    "hccs": ("Average",),
    "pcie": ("Max", "Min", "Avg"),
    "l2_cache": ("Hit Rate",),
}
"""The readings behind the first four are compared with the vendor's timeline."""
CASES = [DATA / "oracle-next" / name for name in ("mstx", "samples-device", "samples-host")]


def without_faults(path, name, copy):
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    wrong = [header.index(column) for column in WRONG_COLUMNS.get(name, ())]
    if name in ("nic", "roce"):
        wrong = [1, *range(3, 11)]
    elif name == "step_trace":
        wrong = [header.index("Reduce Duration(us)")]
    elif name == "operator_memory":  # blocks that were never released
        rows = [[*row[:4], *row[5:7]] if row[4] in ("0.0", "N/A") else row for row in rows]
    elif name == "msprof_tx" and "QFQPQMKD" in str(path):  # before CANN 9.1
        rows = [row for row in rows if row[10] not in ("captured", "end lost on the device")]
    kept = ([cell for place, cell in enumerate(row) if place not in wrong] for row in rows)
    with copy.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *kept])
    return copy


def differences(ours, theirs, folder):
    compare = runpy.run_path(SHARED / "tools" / "diff_outputs.py")["output_differences"]
    copies = (
        without_faults(p, ours.stem, folder / f"{n}.csv") for n, p in enumerate((ours, theirs))
    )
    return compare(*copies)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_files_and_readings_equal_the_vendors(case, tmp_path):
    result = export(case / "dump", tmp_path / "out")

    assert result.exit_code == 0
    for timeline in (case / "expected").rglob("msprof.json.gz"):
        expected = timeline.parent
        [folder] = result.output.glob(
            "csv/*/" if expected.name == "expected" else f"csv/{expected.name}"
        )
        names = {path.name for path in expected.glob("*.csv")}
        assert names <= {path.name for path in folder.iterdir()}
        for name in names - {"op_summary.csv", "task_time.csv"}:
            if "statistic" not in name:
                assert differences(folder / name, expected / name, tmp_path) == [], name
        for name in names & {"hbm.csv", "llc_read_write.csv"}:
            check_means(folder / name, expected / name, result.tables["samples"])
        if case.name != "mstx":
            check_readings(result.tables["samples"].filter(profile=folder.name), timeline)


def check_means(ours, theirs, samples):
    """The vendor's means are ours with one more sample, of 0."""
    own, of_vendor = pl.read_csv(ours), pl.read_csv(theirs)
    rates = samples.filter(
        pl.col("metric").cast(pl.String).str.contains(f"^{ours.stem[:3]}_.*_bandwidth$"),
        profile=ours.parent.name,
    )
    count = rates["time_ns"].len() / rates.n_unique(["metric", "part"])
    for column in WRONG_COLUMNS[ours.stem]:
        with_zero = own[column] * count / (count + 1)
        assert with_zero.to_list() == pytest.approx(of_vendor[column].to_list(), rel=1e-4)


def check_readings(ours, timeline):
    def by_time(rows):
        return rows.with_columns(pl.col("part").fill_null("")).sort("time_ns")

    theirs = samples_of(timeline)[0].filter(pl.col("metric") != "host_network_usage")
    both = by_time(theirs).join_asof(
        by_time(ours),
        on="time_ns",
        by=["metric", "part"],
        strategy="nearest",
        tolerance=400,
        check_sortedness=False,
    )
    value, own = pl.col("value"), pl.col("value_right")
    rounding = pl.when(unit="%").then(0.06).when(unit="B/s").then(1100).otherwise(0)
    is_unavailable = (pl.col("metric") == "host_disk_io_wait") & (value == 0) & own.is_null()
    agrees = ((value - own).abs() <= rounding + value * 1e-4) | is_unavailable
    assert len(both) > 50
    assert both.filter(~agrees.fill_null(False)).is_empty()


def test_a_real_dump_has_the_l2_rates_of_its_export(tmp_path):
    [theirs] = (DATA / "more-real" / "l2-cache").rglob("l2_cache*.csv")

    [ours] = export(theirs.parents[1], tmp_path / "out").output.glob("csv/*/l2_cache.csv")

    assert differences(ours, theirs, tmp_path) == []
    assert pl.read_csv(ours)["Hit Rate"].mean() == pytest.approx(0.89, abs=0.01)


def test_a_real_timeline_has_its_counters():
    samples, _ = samples_of(DATA / "more-real" / "counter-lanes")

    assert len(samples.filter(metric="qos_bandwidth")) == 2164
    assert 378_500 * 1024 in samples.filter(metric="device_hbm_used")["value"].to_list()
