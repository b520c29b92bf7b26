import pytest

from stages.model.tables.analysis import REPORTED_BREAKDOWN
from stages.model.tables.statistics import REPORTED_API
from tests.support.advice import US, advised, at, calls, kernels, ops, rows, settings, steps


@pytest.mark.parametrize(
    "name",
    ["aclMallocMemInner", "aclrtFreePhysical", "aclrtFree", "aclrtMalloc", "aclrtMallocPhysical"],
)
@pytest.mark.parametrize(("second_us", "status"), [(5_000, "found"), (4_999.999, "nothing_found")])
def test_fires_when_one_name_reaches_ten_milliseconds(name, second_us, status):
    result = advised(calls(at(name, 0, 5_000), at(name, 6_000, second_us)))

    assert result.status("memory_ops") == status


def test_names_are_summed_apart_and_matched_whole():
    result = advised(
        calls(
            at("aclrtFree", 0, 9_000),
            at("aclrtMalloc", 10_000, 9_000),
            at("aclrtFreeHost", 20_000, 50_000),
        )
    )

    assert result.status("memory_ops") == "nothing_found"


@pytest.mark.parametrize(
    ("step_us", "priority"),
    [(240_000, "high"), (240_001, "medium"), (400_000, "medium"), (400_001, "low")],
)
def test_priority_is_the_largest_sum_over_the_step(step_us, priority):
    slow = calls(at("aclrtFree", 0, 12_000), at("aclMallocMemInner", 20_000, 11_000), step=1)

    assert advised(slow, steps(step_us)).finding("memory_ops")["priority"] == priority


def test_priority_is_high_when_no_step_is_known():
    result = advised(calls(at("aclrtFree", 0, 10_000)), kernels(at("Add", 0, 9_000_000)))

    assert result.finding("memory_ops")["priority"] == "high"


def test_a_call_after_the_last_kernel_of_a_capture_with_no_steps_is_no_finding():
    result = advised(calls(at("aclrtFree", 490_000, 20_000)), kernels(at("Eye", 0, 200)))

    assert result.status("memory_ops") == "nothing_found"


def test_expandable_segments_are_not_advised_when_they_are_on():
    stated = settings(**{"env.PYTORCH_NPU_ALLOC_CONF": "expandable_segments:True"})

    finding = advised(calls(at("aclrtMalloc", 0, 10_000)), stated).finding("memory_ops")

    assert "PYTORCH_NPU_ALLOC_CONF" not in finding["advice"]


def test_the_sums_and_the_duration_cover_the_same_steps():
    slow = calls(
        at("aclrtFree", 0, 6_000, step=1),
        at("aclrtFree", 150_000, 6_000, step=2),
        at("aclrtFree", 400_000, 90_000),
    )

    finding = advised(slow, steps(150_000, 150_000)).finding("memory_ops")

    # 12 of 300 ms: not 12 of 150, and not 102 of 300.
    assert (finding["priority"], finding["count"], finding["steps"]) == ("medium", 2, [1, 2])


def test_cost_is_the_idle_time_and_counts_nested_calls_once():
    result = advised(
        calls(at("aclrtMalloc", 1_000, 12_000), at("aclMallocMemInner", 1_500, 11_000)),
        kernels(at("Add", 0, 9_000), at("Mul", 14_000, 1_000)),
    )

    assert result.costs_us("memory_ops") == {"": 4_000}


@pytest.mark.parametrize(
    ("name", "has", "lacks"),
    [
        ("aclMallocMemInner", "expandable_segments", "empty_cache"),
        ("aclrtFreePhysical", "empty_cache", "expandable_segments"),
    ],
)
@pytest.mark.parametrize("language", ["en", "zh"])
def test_advice_differs_for_allocations_and_frees(name, has, lacks, language):
    advice = advised(calls(at(name, 0, 10_000)), language=language).finding("memory_ops")["advice"]

    assert has in advice
    assert lacks not in advice
    assert advice.isascii() == (language == "en")


def test_evidence_is_the_worst_calls_with_the_stack_of_the_op_around_them():
    result = advised(
        calls(at("aclrtFree", 10, 4_000), at("aclrtFree", 5_000, 7_000)),
        ops(
            at("outer", 0, 20_000, call_stack="train.py(1)"),
            at("inner", 4_900, 8_000, call_stack="cache.py(2)"),
            at("elsewhere", 4_950, 8_000, call_stack="other.py(3)", thread=2),
        ),
    )

    assert result.evidence("memory_ops", "start_ns", "call_stack") == [
        (5_000 * US, "cache.py(2)"),
        (10 * US, "train.py(1)"),
    ]


def test_launches_alone_prove_nothing():
    check = advised(calls(at("launch", 0, 5), level="node")).check("memory_ops")

    assert check["status"] == "not_checked"
    assert "Level1" in check["detail"]


def test_totals_stand_in_for_a_timeline_and_cost_no_more_than_the_idle_time():
    total = {"level": "acl", "name": "aclrtFree", "count": 7, "total_ns": 30_000 * US}
    times = {"computing_ns": 80_000 * US, "not_overlapped_ns": 0, "free_ns": 20_000 * US}

    result = advised(rows(REPORTED_API, total), rows(REPORTED_BREAKDOWN, times, device=0))

    assert result.costs_us("memory_ops", "own_cost_ns") == {"": 20_000}
    assert result.costs_us("device_idle", "own_cost_ns") == {"unexplained": 0}
    assert result.finding("memory_ops")["count"] == 7


def test_a_process_with_two_devices_reports_it_once():
    result = advised(
        calls(at("aclrtFree", 0, 10_000)),
        kernels(
            *(at("Add", 0, 9_000, device=0), at("Add", 10_000, 9, device=0)),
            *(at("Add", 0, 2_000, device=1), at("Add", 10_000, 9, device=1)),
        ),
    )

    finding = result.finding("memory_ops")
    assert (finding["device"], finding["cost_ns"]) == (1, 8_000 * US)


def test_a_gpu_trace_gets_its_own_variable():
    result = advised(calls(at("cudaMalloc", 0, 10_000), level="runtime"), platform="gpu")

    assert "PYTORCH_CUDA_ALLOC_CONF" in result.finding("memory_ops")["advice"]
