from functools import cache

import polars as pl
import pytest

from scripts.benchmarks.blame import KINDS, run_trial, seeded_job, tables_by_rank
from stages.model.tables.communication import COLLECTIVES, GROUPS, TRANSFERS
from stages.model.tables.device import DEVICES, KERNELS
from stages.model.tables.host import STEPS
from stages.simulate import Fault, Job, simulate
from tests.support.cluster import analysed, by_rank, flagged

SLOW = 5


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS, 60)))
def test_a_planted_cause_is_named_and_its_gain_predicted(seed, kind):
    trial = run_trial(seeded_job(seed, kind, most_ranks=12))

    assert trial.is_first
    assert trial.is_named
    assert trial.error <= 0.1


def test_a_stall_while_the_pipeline_fills_is_not_taken_for_a_wait():
    # In this job, the stall ends just as the stage before is done with a microbatch.
    assert run_trial(seeded_job(70093, "stalled_host")).is_named


@cache
def job_with(kind="slow_kernels", size=0.5):
    fault = Fault(kind=kind, rank=SLOW, size=size)
    shape = {"tensor_parallel": 2, "data_parallel": 2, "pipeline_parallel": 3}
    return simulate(
        Job(**shape, microbatches=3, clock_skew_ns=10**9, ranks_per_host=4, faults=[fault])
    )


def changed(answers, *, without=(), blank=(), kept=True):
    def change(table, rows):
        rows = rows.filter(kept) if table is COLLECTIVES else rows
        return table.conform(rows.drop(blank, strict=False))

    return {
        rank: {table: change(table, rows) for table, rows in tables.items() if table not in without}
        for rank, tables in tables_by_rank(answers).items()
    }


@pytest.mark.parametrize(
    "change",
    [
        {"without": [GROUPS]},
        {"without": [GROUPS], "blank": ["peer"]},
        {"without": [GROUPS, TRANSFERS], "blank": ["peer", "group", "sequence", "size_bytes"]},
        {"without": [STEPS], "blank": ["step"]},
    ],
    ids=["no roles", "no peers", "no groups", "no steps"],
)
def test_the_answer_does_not_need_what_a_trace_may_leave_out(change):
    answers = job_with()

    found = analysed(changed(answers, **change))

    assert flagged(found) == {SLOW: "slow_kernels"}
    assert by_rank(found, "stage") == [0] * 4 + [1] * 4 + [2] * 4
    assert found["jobs"]["unmatched"].item() == 0
    steps = 3 if "step" in change.get("blank", ()) else 1
    cost_ns = steps * answers.faults[0].cost_ns
    assert found["stragglers"]["gain_ns"][0] == pytest.approx(cost_ns, rel=0.1)


@pytest.mark.parametrize("without", [[], [GROUPS]])
@pytest.mark.parametrize("missing", [0, 4, 7, 9])
def test_a_missing_victim_does_not_hide_the_straggler(missing, without):
    answers = job_with()
    ranks = changed(answers, without=without)
    del ranks[missing]

    found = analysed(ranks)

    assert flagged(found) == {SLOW: "slow_kernels"}
    assert found["stragglers"]["gain_ns"][0] == pytest.approx(answers.faults[0].cost_ns, rel=0.1)


def test_nobody_takes_the_blame_for_a_missing_straggler():
    ranks = changed(job_with())
    del ranks[SLOW]

    found = analysed(ranks)

    assert flagged(found) == {}
    assert found["jobs"].select("missing_ranks", "verdict").row(0) == ([SLOW], "unknown")
    cost_ns = job_with().faults[0].cost_ns
    assert found["jobs"]["missing_wait_ns"].item() == pytest.approx(cost_ns, rel=0.1)
    assert "is a wait for ranks with none" in found["lines"][0]
    # Its tensor-parallel partner keeps ten ranks waiting that long, but only as it waited itself.
    assert max(by_rank(found, "delay_caused_ns")) < cost_ns


@pytest.mark.parametrize("blank", [[], ["sequence"]])
def test_a_lost_collective_does_not_shift_the_rest(blank):
    ranks = changed(job_with(), blank=blank)
    ranks[4] = {**ranks[4], COLLECTIVES: ranks[4][COLLECTIVES].filter(pl.col("collective_id") != 3)}

    found = analysed(ranks)

    assert flagged(found) == {SLOW: "slow_kernels"}
    assert found["jobs"]["unmatched"].item() == 1


@pytest.mark.parametrize("without", [[], [TRANSFERS], [TRANSFERS, DEVICES]])
def test_a_slow_link_is_found_with_or_without_timed_transfers(without):
    found = analysed(changed(job_with("slow_link", 12), without=without))

    assert flagged(found) == {SLOW: "slow_link"}
    slow = found["link_matrix"].filter("is_slow")
    assert set(slow["source"]) == (set() if without else {SLOW})


def test_statistics_across_ranks_are_those_of_all_kernels_together():
    answers = job_with()
    kernels = answers.tables[KERNELS].filter(op_type="Add")["duration_ns"]

    found = analysed(changed(answers))["cluster_statistic"].filter(name="Add").row(0, named=True)

    assert (found["count"], found["total_ns"]) == (len(kernels), kernels.sum())
    assert found["std_ns"] == pytest.approx(kernels.std())
    assert found["q3_ns"] == pytest.approx(kernels.quantile(0.75, "linear"))
    assert found["slowest_rank"] == SLOW
