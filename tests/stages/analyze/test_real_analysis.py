"""The analyses against what the vendor and HolisticTraceAnalysis made of real profiles."""

import polars as pl
import pytest

from stages.analyze.communication import communication
from stages.model.tables.analysis import BREAKDOWN, EFFICIENCY
from stages.model.tables.communication import (
    COLLECTIVE_TIMES,
    COLLECTIVES,
    LINKS,
    REPORTED_LINKS,
    REPORTED_TIMES,
    TRANSFERS,
)
from stages.model.tables.device import COUNTERS
from tests.support import DATA, context_of, needs_shared, tables_of

pytestmark = needs_shared

EXPORTED = DATA / "exported"
HEADERS = {
    "computing_ns": "Computing",
    "communication_ns": "Communication",
    "overlapped_ns": "Overlapped",
    "not_overlapped_ns": "Communication(Not Overlapped)",
    "free_ns": "Free",
    "stage_ns": "Stage",
    "bubble_ns": "Bubble",
}


def assert_equals_the_vendors(computed, vendors):
    assert computed["source"] == "events"
    for column, header in HEADERS.items():
        # The vendor subtracts epoch microseconds as doubles.
        assert computed[column] / 1000 == pytest.approx(vendors[header], abs=0.5), column


@pytest.mark.parametrize("form", ["text_level0", "text_level1", "db_level0", "db_level1"])
def test_two_ranks(form):
    rows = tables_of(EXPORTED / "two-ranks" / form.replace("_", "/"), BREAKDOWN)[BREAKDOWN]

    expected = pl.read_csv(DATA / "expected" / form / "cluster_step_trace_time.csv")
    assert rows["rank"].to_list() == [0, 1]
    for row in rows.iter_rows(named=True):
        vendors = expected.row(by_predicate=pl.col("rank") == row["rank"], named=True)
        vendors["not_overlapped"] = vendors["communication_not_overlapped"]
        assert_equals_the_vendors(row, {h: vendors[c[:-3]] for c, h in HEADERS.items()})
        assert row["preparing_ns"] / 1000 == pytest.approx(vendors["preparing"], abs=0.5)


@pytest.mark.parametrize(
    ("folder", "form"),
    [
        ("exported/four-ranks-partial/rank_0_ascend_pt", None),
        ("exported/four-ranks-partial/rank_2_ascend_pt", None),
        *(("raw/910b-l0-qwen/dump", form) for form in ("raw", "text", "database")),
    ],
)
def test_step_trace_time(folder, form):
    rows = tables_of(DATA / folder, BREAKDOWN, prefer=form)[BREAKDOWN]

    (vendors,) = pl.read_csv(next((DATA / folder).rglob("step_trace_time.csv"))).to_dicts()
    (computed,) = rows.to_dicts()
    assert_equals_the_vendors(computed, vendors)


def test_a_rank_without_kernels_has_the_vendors_figures():
    rows = tables_of(EXPORTED / "four-ranks-partial/rank_1_ascend_pt", BREAKDOWN)[BREAKDOWN]

    assert rows.select("source", "computing_ns").rows() == [("reported", 230_903_720)]


@pytest.mark.parametrize(
    "name", ["pair/test.json.gz", "two-ranks/sampled_rank-1.json.gz", "rocm.json.gz"]
)
def test_gpu_computing_is_the_union_of_the_kernels(name):
    rows = tables_of(EXPORTED / "gpu" / name, BREAKDOWN)[BREAKDOWN]

    expected = pl.read_csv(DATA / "expected/gpu_breakdown.csv").filter(file=name)
    union_us = expected["union_of_non_nccl_kernels_us"].item()
    assert rows["computing_ns"].sum() / 1000 == pytest.approx(union_us, abs=0.05)


def test_selecting_a_step_does_not_change_its_row():
    path = EXPORTED / "gpu/nccl.json.gz"

    selected = tables_of(path, BREAKDOWN, select={"steps": [5]})[BREAKDOWN]

    assert selected.equals(tables_of(path, BREAKDOWN)[BREAKDOWN].filter(step=5))
    assert selected["between_steps_ns"].item() > 0


@pytest.mark.parametrize("form", ["text", "db"])
def test_transfers_alone_give_the_vendors_communication_figures(form):
    needs = (COLLECTIVES, TRANSFERS, REPORTED_TIMES, REPORTED_LINKS)
    path = EXPORTED / "two-ranks" / form / "level1/rank0_ascend_pt"
    found = tables_of(path, COLLECTIVE_TIMES, *needs)
    tables = {table: table.conform(found[table]) for table in needs}
    hidden = {table: table.empty() for table in (REPORTED_TIMES, REPORTED_LINKS)}

    given = communication(tables | hidden, None, context_of())

    for ours, theirs, key in (
        (COLLECTIVE_TIMES, REPORTED_TIMES, ["collective_id"]),
        (LINKS, REPORTED_LINKS, ["kind", "source", "target"]),
    ):
        computed, reported = (one.sort(key) for one in (given[ours], tables[theirs]))
        assert computed.height == reported.height > 0
        for column in computed.drop("stalled_ns", "transfer_ns", strict=False).columns:
            expected = reported[column].to_list()
            close = pytest.approx(expected, abs=20) if column.endswith("_ns") else expected
            assert computed[column].to_list() == close, column


def test_flops_from_shapes_agree_with_the_cube_counter():
    tables = tables_of(EXPORTED / "lone-files/kernel_details.csv", EFFICIENCY, COUNTERS)

    rows = tables[EFFICIENCY].filter(flops_from="shapes").join(tables[COUNTERS], on="kernel_id")
    ratios = rows["flops"] / rows["aic_cube_fops"]
    assert len(ratios) > 0
    assert ratios.is_between(0.85, 1.0).all()
