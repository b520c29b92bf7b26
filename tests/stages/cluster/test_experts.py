"""A popular expert is told from a slow machine, and priced without removing work."""

import polars as pl
import pytest
from pydantic import ValidationError

from scripts.benchmarks.experts import KINDS, run_trial, seeded_job
from stages.model.tables.advice import ADVICE
from stages.model.tables.device import KERNELS
from stages.simulate import Fault, Job, simulate, write_job
from tests.support import cli, tables_of
from tests.support.cluster import MS, analysed, by_rank, flagged, kernel, numbered

EVEN = (2, 2, 2, 2)


def moe_job(*layers_ms, other_ms=EVEN, tokens=None, exchange="MoeDistributeCombineV2"):
    """Each layer has every rank's expert time. Other kernels and two exchanges surround it."""
    events, now = [[] for _ in other_ms], 0
    for step in range(4):
        for experts_ms in layers_ms:
            for name, times in (("MatMulV3", other_ms), ("GroupedMatmul", experts_ms)):
                end = now + max(times) + 0.5
                for rank, (own, time) in enumerate(zip(events, times, strict=True)):
                    shapes = tokens and f"{tokens[rank]},64;4,64,128"
                    if time:
                        own.append(kernel(name, now, now + time, step, input_shapes=shapes))
                    own.append(kernel(exchange, now + time, end, step))
                now = end
    return analysed({rank: numbered(*own, world_size=4) for rank, own in enumerate(events)})


def verdict(found):
    return found["jobs"].select("verdict", pl.col("gain_ns") / MS).row(0)


def test_popular_expert_gains_what_an_even_share_saves():
    found = moe_job((2, 6, 2, 2))

    assert verdict(found) == ("popular_expert", 3)  # 6 less the mean of 3, not less the median
    assert by_rank(found, "cause") == [None, "popular_expert", None, None]
    assert not flagged(found)


def test_each_layer_waits_for_its_own_popular_expert_although_all_totals_are_equal():
    found = moe_job((6, 2, 2, 2), (2, 6, 2, 2), (2, 2, 6, 2), (2, 2, 2, 6))

    assert verdict(found) == ("popular_expert", 12)


def test_rank_whose_other_kernels_are_slow_too_is_a_slow_machine():
    found = moe_job((2, 3, 2, 2), other_ms=(2, 3, 2, 2))

    assert verdict(found) == ("slow_kernels", 2)
    assert "even_experts" not in found["what_if"]["fix"]


def test_slow_machine_and_popular_expert_are_both_named():
    found = moe_job((2, 3, 8, 2), other_ms=(2, 3, 2, 2))

    assert by_rank(found, "cause") == [None, "slow_kernels", "popular_expert", None]


def test_rank_with_a_larger_batch_does_not_make_the_others_experts_popular():
    found = moe_job(EVEN, other_ms=(2, 4, 2, 2))

    assert "popular_expert" not in found["what_if"]["cause"]


@pytest.mark.parametrize(
    ("tokens", "cause"), [(None, "slow_kernels"), ((100, 300, 100, 100), "popular_expert")]
)
def test_with_no_other_kernels_only_the_tokens_show_a_popular_expert(tokens, cause):
    assert verdict(moe_job((2, 6, 2, 2), other_ms=(0, 0, 0, 0), tokens=tokens))[0] == cause


def test_experts_that_are_fed_by_all_reduce_are_judged_too():
    found = moe_job((2, 6, 2, 2), exchange="cross_device_reduce_1stage")

    assert verdict(found) == ("popular_expert", 3)


@pytest.mark.parametrize("seed", range(6))
def test_simulated_cause_is_named(seed):
    trial = run_trial(seeded_job(seed, KINDS[seed % 3]))

    assert trial.is_right
    assert trial.error < 0.2


def test_simulated_popular_expert_keeps_the_total_work():
    def expert_ns(*faults):
        job = Job(data_parallel=4, expert_parallel=2, jitter=0, faults=faults)
        kernels = simulate(job).tables[KERNELS].filter(op_type="GroupedMatmul")
        return kernels.group_by("rank").agg(pl.col("duration_ns").sum()).sort("rank")[:, 1]

    ratios = expert_ns(Fault(kind="popular_expert", rank=2, size=0.5)) / expert_ns()

    assert ratios.to_list() == pytest.approx([1, 1, 1.5, 0.5], rel=0.001)
    with pytest.raises(ValidationError, match="needs expert_parallel"):
        Job(data_parallel=2, faults=[Fault(kind="popular_expert")])


def test_popular_expert_reaches_the_table_the_advice_and_the_report(tmp_path):
    fault = Fault(kind="popular_expert", rank=1, size=0.5)
    job = Job(data_parallel=2, expert_parallel=2, layers=3, microbatches=1, faults=[fault])
    write_job(job, tmp_path / "job")

    out = tmp_path / "out"
    assert cli("analyze", tmp_path / "job", "-o", out).returncode == 0

    def stored(name):
        return pl.concat(map(pl.read_parquet, sorted(out.glob(f"tables/{name}/*.parquet"))))

    load = stored("expert_load").filter(direction="forward", step=2).sort("rank", "layer")
    assert load.select("rank", "layer", "tokens", "kernel_count").rows() == [
        (rank, layer, tokens, 3) for rank, tokens in enumerate((1024, 3072)) for layer in range(3)
    ]
    first = stored("advice").sort("fix_order").row(0, named=True)
    assert (first["cause"], first["ranks"]) == ("popular_expert", [1])
    assert "3,072 tokens" in first["detail"]
    assert "The busiest rank of each layer" in (out / "report.html").read_text()


def test_waiting_for_a_popular_expert_is_not_offered_as_a_second_gain(tmp_path):
    fault = Fault(kind="popular_expert", rank=1)
    write_job(
        Job(
            data_parallel=2, expert_parallel=2, tensor_parallel=1, steps=2, layers=2, faults=[fault]
        ),
        tmp_path,
    )

    advice = tables_of(tmp_path, ADVICE, stages=["cluster", "advisor"])[ADVICE]

    verdict, waiting = (
        advice.filter(cause=one).row(0, named=True) for one in ("popular_expert", "waiting")
    )
    assert waiting["folded_under"] == verdict["fix_order"]
