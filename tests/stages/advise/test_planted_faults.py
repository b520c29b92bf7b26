"""From a simulated dump to findings. A fault's true cost is how much longer it makes the steps."""

import pytest

from stages.advise.catalogue import BUILT_IN
from stages.model.tables.advice import ADVICE, CHECKS, FINDINGS
from stages.simulate import Fault, Job, write_job
from tests.support import tables_of

EXACT, NO_TIME = (0.95, 1.05), None
# The estimate over the true cost. Wider where the rule can only bound it.
ACCURACY = {
    **dict.fromkeys(BUILT_IN, EXACT),
    **dict.fromkeys(("memory_peak", "memory_fragmentation", "memory_growth"), NO_TIME),
    "environment": NO_TIME,
    "pipe_bound": (0.7, 1),  # aims at a ratio of 0.8, which healthy kernels pass
    "dynamic_shape": (0.63, 0.7),  # the first of three steps has nothing to differ from
    "unaligned_shape": (0.7, 1),  # assumes a tenth
    "small_packets": (1, 1.3),  # counts the transfer that a large packet would need too
    "byte_alignment": (0.9, 1.1),  # assumes half, which is what the simulator takes
    "bandwidth_contention": (0.9, 0.95),  # aims at 18 GB/s, and a simulated link does 48
    "low_bandwidth": (0.6, 1),  # leaves collectives beside matmuls to bandwidth_contention
}
NEED_PEERS = (
    *("small_packets", "byte_alignment", "low_bandwidth", "bandwidth_contention"),
    *("retransmission", "exposed_communication"),
)


@pytest.mark.parametrize("rule", BUILT_IN)
def test_a_planted_fault_is_found_at_its_cost(rule, tmp_path):
    # Slowed less, the collectives beside matmuls would be hidden and cost nothing.
    size = 30 if rule == "bandwidth_contention" else None
    job = Job(data_parallel=2 if rule in NEED_PEERS else 1, faults=[Fault(kind=rule, size=size)])
    (planted,) = write_job(job, tmp_path).faults

    advice = tables_of(tmp_path, ADVICE)[ADVICE]

    found = advice.filter(rule=rule)
    assert not found.is_empty()
    if ACCURACY[rule] is NO_TIME:
        assert found["cost_ns"].is_null().all()
    else:
        low, high = ACCURACY[rule]
        assert low <= found["cost_ns"].sum() / (planted.cost_ns * job.steps) <= high
        assert advice.filter(fix_order=1)["rule"].item() == rule


@pytest.mark.parametrize("shape", [{}, {"tensor_parallel": 2, "data_parallel": 2}])
def test_a_healthy_job_is_checked_and_stays_quiet(shape, tmp_path):
    write_job(Job(**shape), tmp_path)

    tables = tables_of(tmp_path, FINDINGS, CHECKS)

    assert tables[FINDINGS]["rule"].to_list() == []
    quiet = set(tables[CHECKS].filter(status="nothing_found")["rule"])
    # Collections are recorded, so none is suspected.
    assert set(BUILT_IN) - quiet == {"suspected_collection", *([] if shape else NEED_PEERS)}


def test_a_stall_before_the_first_kernel_is_the_hosts_like_those_of_later_steps(tmp_path):
    (planted,) = write_job(Job(faults=[Fault(kind="device_idle")]), tmp_path).faults

    (finding,) = tables_of(tmp_path, FINDINGS)[FINDINGS].to_dicts()

    assert (finding["cause"], finding["steps"]) == ("host", [1, 2, 3])
    assert finding["cost_ns"] == pytest.approx(3 * planted.cost_ns, rel=0.01)


def test_a_selected_step_does_not_pay_for_the_stall_of_the_next(tmp_path):
    (planted,) = write_job(Job(faults=[Fault(kind="device_idle")]), tmp_path).faults

    (finding,) = tables_of(tmp_path, FINDINGS, select={"steps": [2]})[FINDINGS].to_dicts()

    assert finding["steps"] == [2]
    assert finding["cost_ns"] == pytest.approx(planted.cost_ns, rel=0.01)


def test_a_fault_on_one_rank_comes_before_the_waiting_that_it_causes(tmp_path):
    write_job(Job(data_parallel=2, faults=[Fault(kind="slow_dataloader", rank=1)]), tmp_path)

    advice = tables_of(tmp_path, ADVICE)[ADVICE].sort("fix_order")

    assert advice.select("rule", "ranks").row(0) == ("slow_dataloader", [1])
    waiting = advice.filter(cause="waiting").row(0, named=True)
    assert waiting["ranks"] == [0]
    assert waiting["own_cost_ns"] < 0.05 * waiting["cost_ns"]
