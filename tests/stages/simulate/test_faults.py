import polars as pl
import pytest
from pydantic import ValidationError

from pipeline.errors import ConfigError
from stages.model.tables.communication import COLLECTIVES, TRANSFERS
from stages.model.tables.device import KERNELS
from stages.simulate import EFFECTS, Fault, Job, simulate
from tests.support import ROOT

MS = 1_000_000
COST_NO_TIME = {"environment", "memory_peak", "memory_fragmentation", "memory_growth"}


def with_fault(kind, job=None, **fault):
    return simulate(Job(**job or {"data_parallel": 2}, faults=[Fault(kind=kind, **fault)]))


def computing(answers, *keys):
    kernels = answers.tables[KERNELS].filter(role="compute")
    return kernels.group_by(keys).agg(pl.col("duration_ns").sum()).sort(keys)


@pytest.mark.parametrize("kind", EFFECTS)
def test_cost_is_what_the_step_gains_without_the_fault(kind):
    job = {"data_parallel": 2, "expert_parallel": 1 + EFFECTS[kind].takes_from_group}
    answers = with_fault(kind, job)
    [planted] = answers.faults

    healthy = simulate(Job(**job))
    assert planted.cost_ns == pytest.approx(answers.step_ns - healthy.step_ns, abs=1)
    assert (planted.cost_ns > MS) == (kind not in COST_NO_TIME)


@pytest.mark.parametrize("kind", ["memory_ops", "garbage_collection", "ai_cpu", "device_idle"])
def test_delay_at_the_start_of_a_step_is_lost_whole(kind):
    [planted] = with_fault(kind, {"jitter": 0}, size=25).faults

    assert planted.cost_ns == pytest.approx(25 * MS, abs=MS // 10)


def test_slow_rank_computes_longer_and_the_others_wait_for_it():
    answers = with_fault("slow_kernels", {"data_parallel": 3, "jitter": 0}, rank=1, size=0.5)
    first, slow, last = computing(answers, "rank")["duration_ns"]
    waits = answers.tables[COLLECTIVES].filter(sequence=0)["duration_ns"]

    assert answers.faults[0].ranks == (1,)
    assert first == last == pytest.approx(slow / 1.5, rel=1e-4)
    assert waits[0] == waits[2] > 20 * waits[1]


def test_slow_link_lengthens_the_transfers_of_its_rank_alone():
    answers = with_fault("slow_link", {"data_parallel": 2, "jitter": 0}, rank=0, size=3)
    copies = answers.tables[TRANSFERS].filter(name="Reduce_Inline", collective_id=0)

    # 64 MiB at 12 and at 48 GB/s, and 10 us to start.
    assert copies["duration_ns"].to_list() == pytest.approx([5_602_405, 1_408_101], abs=20)


def test_uneven_work_is_on_another_copy_in_each_step():
    answers = with_fault("uneven_work", {"data_parallel": 3, "jitter": 0})
    by_step = computing(answers, "step", "rank")
    slowest = by_step.filter(pl.col("duration_ns") == pl.col("duration_ns").max())

    assert slowest["step"].to_list() == [1, 2, 3]
    assert sorted(slowest["rank"]) == [0, 1, 2]


def test_overloaded_stage_is_the_last_unless_one_is_named():
    job = {"pipeline_parallel": 3, "data_parallel": 2}

    assert with_fault("overloaded_stage", job).faults[0].ranks == (4, 5)
    assert with_fault("overloaded_stage", job, stage=1).faults[0].ranks == (2, 3)


def test_slow_op_slows_its_type_and_no_other():
    slow = computing(with_fault("slow_op", {"seed": 3}, op_type="SwiGlu"), "op_type")
    healthy = computing(simulate(Job(seed=3)), "op_type")
    ratios = dict(zip(slow["op_type"], slow["duration_ns"] / healthy["duration_ns"], strict=True))

    assert ratios.pop("SwiGlu") == pytest.approx(1.2, rel=1e-3)
    assert set(ratios.values()) == {1}


def test_fault_that_a_worse_one_hides_costs_nothing():
    faults = [Fault(kind="slow_kernels", rank=rank, size=0.2 + 0.3 * rank) for rank in (0, 1)]
    answers = simulate(Job(data_parallel=2, jitter=0, faults=faults))
    healthy_ns = computing(simulate(Job(jitter=0)), "step")["duration_ns"][0]

    assert answers.faults[0].cost_ns == 0
    assert answers.faults[1].cost_ns == pytest.approx(0.3 * healthy_ns, rel=0.01)


def test_rank_that_alone_synchronises_keeps_in_step_with_its_group():
    answers = with_fault("stream_sync", {"tensor_parallel": 2, "jitter": 0}, rank=1)
    lead = (pl.col("start_ns") - pl.col("launch_ns")).median()
    ahead = answers.tables[KERNELS].group_by("rank").agg(lead).sort("rank")["start_ns"]

    assert ahead[0] > 10 * MS > 100 * ahead[1]


def test_fault_with_nothing_to_act_on_is_refused():
    with pytest.raises(ConfigError, match="slow_link changes nothing"):
        with_fault("slow_link", {"data_parallel": 1})


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"kind": "slow_kernel"}, "Did you mean 'slow_kernels'"),
        ({"kind": "slow_kernels", "rank": 2}, "the last rank is 1"),
        ({"kind": "slow_kernels", "stage": 1}, "the last stage is 0"),
        ({"kind": "slow_kernels", "rank": 0, "stage": 0}, "not both"),
        ({"kind": "small_packets", "rank": 0}, "fault of the whole job"),
    ],
)
def test_fault_that_does_not_fit_is_refused(fault, message):
    with pytest.raises(ValidationError, match=message):
        Job(data_parallel=2, faults=[fault])


def test_manual_has_every_fault_and_option_as_the_code_does():
    manual = (ROOT / "docs/simulator.md").read_text("utf-8")

    for kind, effect in EFFECTS.items():
        assert f"| `{kind}` | {effect.where} | {effect.size:g} | {effect.doc} |" in manual
    for name, field in Job.model_fields.items():
        assert f"| `{name}` |" in manual
        assert field.description in manual
