"""Two real jobs whose authors published the cause: whole, in part, and with less stated."""

import subprocess
import sys

import polars as pl
import pytest

from stages.cluster.rank_summary import RANK_SUMMARY
from stages.model.tables.communication import COLLECTIVES, LINKS
from tests.support import DATA, SHARED, needs_shared, tables_of
from tests.support.cluster import analysed, flagged

pytestmark = needs_shared


def real_job(name, steps, folder):
    tool, job = SHARED / "tools/jobs_to_kineto.py", DATA / f"stragglers/trace-{name}.parquet"
    subprocess.run([sys.executable, tool, job, folder, "--steps", str(steps)], check=True)
    return tables_of(folder, *(table for table in RANK_SUMMARY.needs if table is not LINKS))


@pytest.fixture(scope="module")
def ar(tmp_path_factory):
    return real_job("AR", 12, tmp_path_factory.mktemp("ar"))


@pytest.fixture(scope="module")
def st(tmp_path_factory):
    return real_job("ST", 6, tmp_path_factory.mktemp("st"))


def part(job, *, steps=range(1, 7), missing=(), blank=()):
    """Each rank's clock is also put 7 s ahead of the last."""

    def own(table, rows, rank):
        rows = rows.filter(rank=rank).with_columns(pl.col("^start_ns$") + rank * 7 * 10**9)
        rows = rows.filter(pl.col("step").is_in(steps)) if "step" in rows else rows
        return table.conform(rows.drop(blank, strict=False))

    ranks = sorted(set(job[COLLECTIVES]["rank"]) - set(missing))
    return analysed({r: {t: own(t, rows, r) for t, rows in job.items()} for r in ranks})


@pytest.mark.parametrize(
    "change",
    [
        *({"steps": steps} for steps in (range(1, 13), [1], [2, 3], [9, 10])),
        *({"missing": [rank]} for rank in (4, 8)),
        {"blank": ["peer"]},
    ],
    ids=str,
)
def test_only_the_slowed_rank_of_ar_is_a_straggler(ar, change):
    found = part(ar, **change)

    assert flagged(found) == {0: "slow_kernels"}
    assert found["stragglers"]["gain_ns"][0] == pytest.approx(22.9e9, rel=0.1)


def test_ar_without_its_straggler_blames_nobody_and_is_not_called_healthy(ar):
    found = part(ar, missing=[0])

    assert flagged(found) == {}
    assert found["jobs"]["verdict"].item() == "unknown"


@pytest.mark.parametrize(
    "change", [{}, {"missing": [2]}, {"blank": ["peer"]}, {"blank": ["peer", "group"]}], ids=str
)
def test_the_last_stage_of_st_is_overloaded_and_no_machine_is_bad(st, change):
    found = part(st, **change)

    assert flagged(found) == {}
    assert sorted(found["stragglers"].drop_nulls("cause")["rank", "stage", "cause"].rows()) == [
        (6, 3, "overloaded_stage"),
        (7, 3, "overloaded_stage"),
    ]
