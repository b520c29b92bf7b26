import pytest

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


def test_the_last_to_arrive_is_blamed_though_the_clocks_are_seconds_apart():
    found = analysed(data_parallel(*[(100, 100, 130, 100)] * 3))

    assert flagged(found) == {2: "slow_kernels"}
    assert by_rank(found, "delay_caused_ns") == [0, 0, 3 * 30 * MS, 0]
    assert by_rank(found, "wait_ns") == [30 * MS, 30 * MS, 0, 30 * MS]
    assert by_rank(found, "gain_ns") == [0, 0, 30 * MS, 0]
    assert by_rank(found, "clock_offset_ns") == [0, 7000 * MS, 14000 * MS, 21000 * MS]
    assert found["lines"] == [
        "Rank 2 is a straggler: slow kernels. Fixing it alone would gain 30.00 ms a step (22.7%)."
    ]


def test_two_ranks_are_enough():
    assert flagged(analysed(data_parallel((150, 100), (151, 101)))) == {0: "slow_kernels"}


def test_of_two_late_ranks_one_alone_gains_only_down_to_the_other():
    found = analysed(data_parallel(*[(100, 150, 100, 130, 100)] * 3))

    assert flagged(found) == {1: "slow_kernels", 3: "slow_kernels"}
    assert by_rank(found, "gain_ns") == [0, 20 * MS, 0, 0, 0]
    assert found["what_if"].filter(fix="late_ranks")["gain_ns"].item() == 50 * MS


def test_lateness_that_moves_is_uneven_work_and_no_bad_machine():
    found = analysed(data_parallel((160, 100, 100), (100, 160, 100), (100, 100, 160)))

    assert flagged(found) == {}
    assert by_rank(found, "cause") == ["uneven_work"] * 3
    assert dict(found["what_if"].select("fix", "gain_ns").rows()) == {
        "late_ranks": 60 * MS,
        "even_work": 40 * MS,  # all at the mean of 120
    }


def test_one_bad_step_makes_no_straggler():
    assert flagged(analysed(data_parallel((100, 100), (300, 100), (100, 100), (100, 100)))) == {}


@pytest.mark.parametrize(("language", "word"), [("en", "healthy"), ("zh", "正常")])
def test_a_healthy_job_is_called_healthy(language, word):
    found = analysed(data_parallel((100, 101), (101, 100), (100, 102)), language)

    assert found["jobs"]["verdict"].to_list() == ["healthy"]
    assert word in found["lines"][0]


def test_blame_passes_through_a_rank_that_is_late_only_because_it_waited():
    def rank(computing, met, tensor, data):
        return rank_tables(
            compute(0, computing),
            collective(computing, met, tensor),
            compute(met, met + 10),
            collective(met + 10, 163, data),
        )

    found = analysed(
        {
            0: rank(150, 151, "tp0", "dp0"),
            1: rank(100, 151, "tp0", "dp1"),
            2: rank(100, 101, "tp1", "dp0"),
            3: rank(100, 101, "tp1", "dp1"),
        }
    )

    assert by_rank(found, "delay_caused_ns") == [150 * MS, 0, 0, 0]
    chain = found["blame_chain"].sort("rank").select("rank", "waited_for", "culprit", "hops")
    assert chain.rows() == [(1, 0, 0, 1), (2, 0, 0, 1), (3, 1, 0, 2)]


def test_idle_time_before_a_collective_is_a_stalled_host():
    def rank(pause):
        return rank_tables(
            compute(0, 50), compute(50 + pause, 100 + pause), collective(100 + pause, 142)
        )

    found = analysed({0: rank(0), 1: rank(40), 2: rank(0)})

    assert flagged(found) == {1: "stalled_host"}
    assert by_rank(found, "gain_ns") == [0, 40 * MS, 0]


def test_ranks_that_idle_at_an_untraced_barrier_are_victims():
    waiting = rank_tables(compute(0, 100), collective(161, 163))
    late = rank_tables(compute(0, 160), collective(160.5, 163))

    found = analysed({0: late, 1: waiting, 2: waiting})

    assert flagged(found) == {0: "slow_kernels"}
    assert by_rank(found, "gain_ns")[0] == pytest.approx(60 * MS, rel=0.02)


def test_a_wait_that_kernels_hide_gains_nothing():
    def rank(issue):
        return rank_tables(
            compute(0, 100), collective(issue, 62, "bucket", stream=2), collective(100, 102)
        )

    found = analysed({0: rank(20), 1: rank(60)})

    assert by_rank(found, "wait_ns") == [40 * MS, 0]
    assert by_rank(found, "gain_ns") == [0, 0]
    assert found["jobs"]["verdict"].item() == "healthy"


def drained_pipelines(slow_ms):
    """Two pipelines of two stages, whose last stages idle until their first are done."""

    def first(replica, backward):
        return rank_tables(
            compute(0, 50),
            collective(50, 51, f"pp{replica}", "send", peer=replica + 2),
            collective(51, 152, f"pp{replica}", "receive", peer=replica + 2),
            compute(152, 152 + backward),
            collective(152 + backward, 154 + slow_ms, "dp0"),
        )

    def last(replica, backward):
        return rank_tables(
            collective(0, 51, f"pp{replica}", "receive", peer=replica),
            compute(51, 151),
            collective(151, 152, f"pp{replica}", "send", peer=replica),
            collective(152 + backward, 154 + slow_ms, "dp1"),
        )

    return {0: first(0, slow_ms), 1: first(1, 50), 2: last(0, slow_ms), 3: last(1, 50)}


def test_a_stage_that_idles_until_its_pipeline_has_drained_is_a_victim():
    found = analysed(drained_pipelines(150))

    assert flagged(found) == {0: "slow_kernels"}
    assert by_rank(found, "gain_ns") == [100 * MS, 0, 0, 0]


@pytest.mark.parametrize("kinds", [("send", "receive"), ("send_receive", "send_receive")])
def test_a_heavy_stage_is_found_from_sends_with_no_peer_and_is_no_straggler(kinds):
    send, receive = kinds

    def first(replica):
        return rank_tables(
            compute(0, 50),
            collective(50, 51, f"pp{replica}", send),
            collective(51, 202, f"pp{replica}", receive),
            compute(202, 252),
            collective(252, 254, "dp0"),
        )

    def last(replica):
        return rank_tables(
            collective(0, 51, f"pp{replica}", receive),
            compute(51, 201),
            collective(201, 202, f"pp{replica}", send),
            collective(202, 204, "dp1"),
            ahead_ms=9000,
        )

    found = analysed({0: first(0), 1: first(1), 2: last(0), 3: last(1)})

    assert by_rank(found, "stage") == [0, 0, 1, 1]
    assert by_rank(found, "cause") == [None, None, "overloaded_stage", "overloaded_stage"]
    assert flagged(found) == {}
    assert found["what_if"].select("fix", "ranks", "gain_ns").row(0) == ("stage", [2, 3], 50 * MS)
    # Of the first stage's 150 ms, a balanced pipeline would wait 100 too.
    assert by_rank(found, "delay_caused_ns") == [0, 0, 50 * MS, 50 * MS]


def test_missing_ranks_and_unmatched_collectives_are_reported_and_the_rest_is_judged():
    ranks = data_parallel(*[(100, 100, 100, 100, 140)] * 2)
    del ranks[1], ranks[2]
    ranks[0] = rank_tables(
        compute(0, 100),
        collective(100, 142),
        compute(142, 242, 2),
        collective(242, 284, step=2),
        collective(284, 285, "alone", step=2),
    )

    found = analysed(ranks)

    assert flagged(found) == {4: "slow_kernels"}
    assert found["jobs"].select("missing_ranks", "matched", "unmatched").row(0) == ([1, 2], 6, 1)
    assert found["problems"]["missing_ranks"].detail == "No profile of ranks 1-2."
    assert found["problems"]["unmatched_collectives"].count == 1


def test_ranks_of_two_jobs_are_not_matched_though_their_groups_have_one_name():
    def rank(period):
        return rank_tables(
            *(collective(n * period, n * period + 1) for n in range(1, 4)), compute(0, period)
        )

    found = analysed({0: rank(100), 1: rank(170)})

    assert found["jobs"]["rank_count", "verdict"].rows() == [(1, "unknown")] * 2
    assert flagged(found) == {}


def test_a_lone_rank_has_a_row_and_no_verdict():
    found = analysed({3: rank_tables(compute(0, 10), collective(10, 12))})

    assert found["stragglers"].select("rank", "is_straggler", "cause").rows() == [(3, False, None)]
    assert (found["lines"], found["problems"]) == ([], {})
