"""A verdict says only what the evidence supports."""

import polars as pl
import pytest

from pipeline.profile import Summary
from scripts.benchmarks.blame import run_trial, seeded_job, tables_by_rank
from stages.cluster.cluster_options import ClusterOptions
from stages.cluster.link_matrix import link_matrix
from stages.model.tables.analysis import BREAKDOWN, REPORTED_BREAKDOWN
from stages.model.tables.device import KERNELS
from stages.model.tables.rank_summary import CAPTURES, TRAFFIC
from stages.simulate import Fault, Job, simulate
from tests.support import frame
from tests.support.cluster import (
    MS,
    analysed,
    by_rank,
    collective,
    compute,
    data_parallel,
    flagged,
    rank_tables,
)


def verdict(found):
    return found["jobs"]["verdict", "unknown_reason"].row(0)


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize(
    ("world_size", "expected"),
    [
        (2, ("healthy", None)),
        (None, ("unknown", "no_world_size")),
        (4, ("unknown", "may_wait_for_missing")),
    ],
)
def test_long_communication_is_healthy_only_if_all_ranks_are_seen(world_size, expected, language):
    ranks = data_parallel(*[(100, 100)] * 2, transit_ms=80, world_size=world_size)

    found = analysed(ranks, language)

    assert verdict(found) == expected
    assert found["lines"][0].startswith(("There is no verdict", "无法")) == (world_size != 2)


@pytest.mark.parametrize(
    ("world_size", "expected"), [(3, ("unknown", "failed_profile")), (2, ("healthy", None))]
)
def test_a_failed_profile_may_be_of_the_rank_at_fault(world_size, expected):
    failed = Summary("rank2", "rank2", "raw", 2, None, "failed")

    found = analysed(data_parallel((100, 100), world_size=world_size), profiles=[failed])

    assert verdict(found) == expected


def test_a_job_with_many_unmatched_collectives_is_not_called_healthy():
    def rank(group):
        events = compute(0, 100), collective(100, 101), collective(101, 102, group)
        return rank_tables(*events, world_size=2)

    assert verdict(analysed({0: rank("a"), 1: rank("b")})) == ("unknown", "many_unmatched")


def test_two_equally_late_ranks_are_stragglers_though_neither_gains_alone():
    found = analysed(data_parallel(*[(100, 150, 100, 150, 100)] * 3))

    assert flagged(found) == {1: "slow_kernels", 3: "slow_kernels"}
    assert found["jobs"]["verdict", "gain_ns"].row(0) == ("slow_kernels", 50 * MS)


@pytest.mark.parametrize("slow", [(120, 100), (120, 120)])
def test_a_slow_rank_that_nobody_waits_for_is_no_straggler(slow):
    steps = [(*slow, *(200 if n == late else 100 for n in range(6))) for late in range(4)]

    found = analysed(data_parallel(*steps))

    assert flagged(found) == {}
    assert verdict(found) == ("uneven_work", None)


def test_a_rank_that_lags_at_no_cost_still_comes_first():
    trial = run_trial(seeded_job(80008, "stalled_host"))  # a pipeline bubble hides it

    assert trial.is_first
    assert trial.gain_ns < 0.001 * trial.step_ns


def test_a_rank_with_a_trimmed_kernel_list_does_not_make_its_peer_a_straggler():
    ranks = data_parallel(*[(100, 100)] * 3, world_size=2)
    short = pl.when(role="compute").then(10 * 10**6).otherwise("duration_ns")
    kernels = ranks[0][KERNELS].with_columns(duration_ns=short)
    totals = pl.DataFrame({"step": [1, 2, 3]}).with_columns(
        device=kernels["device"][0], computing_ns=100 * 10**6, not_overlapped_ns=2 * 10**6
    )
    ranks[0] |= {
        KERNELS: kernels,
        REPORTED_BREAKDOWN: REPORTED_BREAKDOWN.conform(totals),
        BREAKDOWN: BREAKDOWN.conform(
            totals.with_columns(computing_ns=10 * 10**6, source=pl.lit("events"))
        ),
    }

    found = analysed(ranks)

    assert verdict(found) == ("healthy", None)
    assert by_rank(found, "excess_computing_ns") == [0, 0]


def test_causes_are_ranked_by_fixes_that_keep_the_work():
    faults = [
        Fault(kind="uneven_work", size=0.3),
        Fault(kind="overloaded_stage", stage=1, size=0.42),
    ]
    job = Job(data_parallel=8, pipeline_parallel=2, microbatches=2, steps=4, faults=faults)

    found = analysed(tables_by_rank(simulate(job)))

    gains = dict(found["what_if"]["fix", "gain_ns"].rows())
    assert gains["stage"] > gains["even_work"] > gains["balanced_stages"]
    assert found["jobs"]["verdict", "gain_ns"].row(0) == ("uneven_work", gains["even_work"])
    assert found["lines"][0].startswith("Work is uneven")


@pytest.mark.parametrize(("size_bytes", "slow"), [(96, []), (2**24, [2])])
def test_a_link_is_judged_only_if_it_carried_enough(size_bytes, slow):
    ends = {"source": [0, 1, 2], "target": [1, 2, 0]}
    traffic = frame(
        TRAFFIC,
        **ends,
        **{f"{end}_rank": ranks for end, ranks in ends.items()},
        transit_ns=[MS, MS, 9 * MS],
    ).with_columns(
        device=pl.lit(0, pl.Int32),
        size_bytes=size_bytes,
        profile=pl.lit("p", pl.Categorical),
        rank=0,
    )
    captures = frame(CAPTURES, profile=["p"], rank=[0], device=[0], job=[0], rank_index=[0])

    matrix, _, _ = link_matrix(traffic, captures, ClusterOptions())

    assert matrix.filter("is_slow")["source"].to_list() == slow
    assert matrix["typical_gb_s"].null_count() == (0 if slow else 3)


def test_small_messages_beside_large_ones_do_not_make_like_links_look_slow():
    ends = {"source": [0, 1] * 2, "target": [1, 0] * 2}
    traffic = frame(
        TRAFFIC,
        **ends,
        **{f"{end}_rank": ranks for end, ranks in ends.items()},
        kind=["all_reduce"] * 2 + ["broadcast"] * 2,
        size_bytes=[2**24] * 2 + [96] * 2,
        transit_ns=[MS] * 2 + [9 * MS] * 2,
    ).with_columns(device=pl.lit(0, pl.Int32), profile=pl.lit("p", pl.Categorical), rank=0)
    captures = frame(CAPTURES, profile=["p"], rank=[0], device=[0], job=[0], rank_index=[0])

    matrix, _, _ = link_matrix(traffic, captures, ClusterOptions())

    assert (matrix["gb_s"] / matrix["typical_gb_s"]).to_list() == pytest.approx([1, 1])
