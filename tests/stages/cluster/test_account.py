"""The split by other ranks, and the cluster's figures beside those of the account."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from scripts.benchmarks.blame import tables_by_rank
from stages.cluster.analyse_jobs import GIVES
from stages.model.tables.account import STATES, STEP_TIME
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.communication import GROUPS, TRANSFERS
from stages.model.tables.device import KERNELS
from stages.model.tables.rank_summary import DEVICE_STEPS
from stages.simulate import Fault, Job, simulate, write_job
from tests.support import DATA, frame, needs_shared, tables_of
from tests.support.cluster import MS, analysed, collective, compute, data_parallel, rank_tables

FIGURES = ["step_ns", *(f"{state}_ns" for state in STATES)]


def split_ms(found):
    times = found["step_time"].sort("rank", "step")
    return times.select(pl.col("transfer_ns", "waiting_ns", "unsplit_ns") / MS).rows()


def test_the_shortest_stay_is_the_transfer_if_every_rank_has_a_profile():
    found = analysed(data_parallel((100, 130), world_size=2))

    assert split_ms(found) == [(2, 30, 0), (2, 0, 0)]
    own = found["segments"].filter(rank=0).sort("start_ns")
    assert own["state"].to_list() == ["computing", "waiting", "transfer"]
    assert found["cluster_collectives"]["transfer_ns"].to_list() == [2 * MS]


@pytest.mark.parametrize("world_size", [None, 3])
def test_nothing_is_split_if_a_rank_may_be_missing(world_size):
    found = analysed(data_parallel((100, 130), world_size=world_size))

    assert split_ms(found) == [(0, 0, 32), (0, 0, 2)]
    assert found["cluster_groups"]["transit_ns"].to_list() == [None]
    assert found["cluster_collectives"]["transfer_ns", "gb_s"].rows() == [(None, None)]


def test_a_group_that_is_whole_is_split_though_the_job_is_not():
    groups = frame(GROUPS, group=["pair", "world"], ranks=[[0, 1], [0, 1, 2, 3]])

    def rank(ms):
        events = compute(0, ms), collective(ms, 21, "pair"), collective(21, 30)
        return {**rank_tables(*events), GROUPS: groups}

    assert split_ms(analysed({0: rank(10), 1: rank(20)})) == [(1, 10, 9), (1, 0, 9)]


def test_a_profile_with_totals_only_is_split_as_its_collectives_are():
    ranks = data_parallel((100, 130), world_size=2)
    totals = {"computing_ns": [100 * MS], "not_overlapped_ns": [16 * MS], "source": ["reported"]}
    ranks[0] |= {
        KERNELS: KERNELS.empty(),
        BREAKDOWN: frame(BREAKDOWN, device=[0], step=[1], **totals),
    }

    assert split_ms(analysed(ranks))[0] == (1, 15, 0)


@pytest.mark.parametrize("without", [TRANSFERS, None])
def test_the_tables_of_a_pipeline_agree_with_its_segments(without):
    faults = [Fault(kind="stalled_host", rank=1)]
    ranks = tables_by_rank(simulate(Job(data_parallel=2, pipeline_parallel=2, faults=faults)))

    found = analysed(
        {r: {t: rows for t, rows in own.items() if t is not without} for r, own in ranks.items()}
    )

    times = found["step_time"].sort("rank", "step").select("rank", "step", *FIGURES)
    duration = pl.col("duration_ns")
    sums = (
        found["segments"]
        .group_by("rank", "step")
        .agg(
            step_ns=duration.sum(),
            **{f"{one}_ns": duration.filter(pl.col("state") == one).sum() for one in STATES},
        )
    )
    assert_frame_equal(sums.sort("rank", "step"), times)
    assert_frame_equal(found["rank_steps"].select(times.columns), times)
    assert times["unsplit_ns"].sum() == 0
    assert found["jobs"]["step_ns"].item() == pytest.approx(times["step_ns"].mean(), abs=3)


def test_the_ranks_of_a_job_at_level_0_tell_what_its_links_tell_at_level_1(tmp_path):
    def waiting(level):
        job = Job(data_parallel=2, level=level, faults=[Fault(kind="slow_kernels", rank=1)])
        write_job(job, tmp_path / str(level))
        times = tables_of(tmp_path / str(level), STEP_TIME)[STEP_TIME]
        assert times["unsplit_ns"].sum() == 0
        return times["waiting_ns"].sum()

    assert waiting(0) == pytest.approx(waiting(1), rel=0.05)


def real(path):
    found = tables_of(DATA / path, *GIVES, STEP_TIME)
    return {table.name: rows for table, rows in found.items()}


@needs_shared
def test_two_of_eight_ranks_wait_for_the_others():
    group = real("exported/two-ranks/text/level1")["cluster_groups"].row(0, named=True)

    assert group["transit_ns"] == pytest.approx(4 * MS, abs=2 * MS)
    assert group["wait_ns"] == pytest.approx(97 * MS, abs=3 * MS)


@needs_shared
@pytest.mark.parametrize("form", ["text", "db"])
def test_two_ranks_at_level_0_are_not_known_to_be_the_whole_job(form):
    found = real(f"exported/two-ranks/{form}/level0")

    assert found["jobs"]["verdict", "unknown_reason"].rows() == [("unknown", "no_world_size")]
    assert found["step_time"]["transfer_ns", "waiting_ns"].rows() == [(0, 0), (0, 0)]


@needs_shared
def test_two_replicas_are_two_healthy_jobs():
    jobs = real("cases/two-replicas")["jobs"]

    assert jobs["verdict", "step_count", "step_ns"].rows() == [
        ("healthy", 4, 4_400_000),
        ("healthy", 4, 8_400_000),
    ]


def test_a_selected_step_starts_where_its_account_does(tmp_path):
    write_job(Job(data_parallel=2, layers=2, steps=3), tmp_path)

    found = tables_of(tmp_path, STEP_TIME, DEVICE_STEPS, select={"steps": [2]})

    account, own = (found[table].sort("rank") for table in (STEP_TIME, DEVICE_STEPS))
    assert own["step", "start_ns", "busy_ns"].rows() == (
        account["step", "start_ns", "computing_ns"].rows()
    )
