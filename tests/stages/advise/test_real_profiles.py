import json
import shutil

import pytest

from stages.model.tables.account import STEP_TIME
from stages.model.tables.advice import ADVICE, CHECKS, EVIDENCE, FINDINGS
from stages.model.tables.analysis import BREAKDOWN
from tests.support import DATA, needs_shared, tables_of

pytestmark = needs_shared

OURS = {
    "environment_variables": "environment",
    "ai_core_vector": "pipe_bound",
    "operator_no_bound": "pipe_bound",
}


def rank0(form, level):
    return DATA / f"exported/two-ranks/{form}/level{level}/rank0_ascend_pt"


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("form", ["text", "db"])
def test_we_find_what_the_vendor_finds_and_the_largest_costs_too(form, level):
    expected = DATA / f"expected/{form}_level{level}/advisor_rank0.json"
    theirs = json.loads(expected.read_text())["fired"]

    tables = tables_of(rank0(form, level), FINDINGS, EVIDENCE, CHECKS, BREAKDOWN)

    findings, evidence = tables[FINDINGS], tables[EVIDENCE]
    # One step cannot show a shape change, so the vendor's dynamic_shape is a false alarm.
    assert {OURS.get(rule, rule) for rule in theirs} - set(findings["rule"]) <= {"dynamic_shape"}
    assert "dynamic_shape" not in findings["rule"]
    assert "failed" not in tables[CHECKS]["status"]

    def names(rule):
        return sorted(evidence.filter(rule=rule)["name"])

    assert names("affinity_api") == theirs["affinity_api"]["apis"]
    unaligned = theirs.get("byte_alignment", {"ops": []})["ops"]
    assert names("byte_alignment") == [one["name"] for one in unaligned]
    if "environment_variables" in theirs:
        assert names("environment") == theirs["environment_variables"]["variables"]

    step = tables[BREAKDOWN].row(0, named=True)
    costliest = findings.drop_nulls("cost_ns").sort("cost_ns").row(-1, named=True)
    assert costliest["rule"] == "exposed_communication"
    assert costliest["cause"] == ("waiting" if level else "unsplit")
    exposed_ns = findings.filter(rule="exposed_communication")["cost_ns"].sum()
    assert exposed_ns == pytest.approx(step["not_overlapped_ns"], abs=1_000)
    idle_ns = step["step_ns"] - step["computing_ns"] - step["not_overlapped_ns"]
    # Causes under 1% of the step are not listed.
    assert 0.94 * idle_ns < findings.filter(rule="device_idle")["cost_ns"].sum() <= idle_ns
    assert findings["own_cost_ns"].sum() < step["step_ns"]


def test_a_partial_job_is_told_of_its_transfer_as_the_account_has_it():
    tables = tables_of(DATA / "exported/four-ranks-partial", FINDINGS, STEP_TIME)

    transfer = tables[FINDINGS].filter(cause="transfer").sort("rank")["cost_ns"]
    assert transfer.to_list() == tables[STEP_TIME].sort("rank")["transfer_ns"].to_list()
    assert transfer.mean() == pytest.approx(93e6, rel=0.02)
    assert not tables[FINDINGS]["advice"].str.contains("faster network").any()


def test_freeing_memory_long_after_the_only_kernel_costs_nothing():
    assert tables_of(DATA / "raw/910b-l1-eye/dump", FINDINGS)[FINDINGS].is_empty()


def test_a_real_scalar_bound_kernel_is_found():
    findings = tables_of(DATA / "raw/910b-l1-div/dump", FINDINGS)[FINDINGS]

    assert findings.filter(cause="scalar").select("count", "priority").rows() == [(510, "high")]


def test_swapping_a_short_gelu_does_not_lead_a_host_bound_step():
    advice = tables_of(DATA / "more-real/mlp-cann9", ADVICE)[ADVICE].sort("fix_order")

    assert advice["rule"][0] == "slow_dispatch"
    assert advice.filter(rule="affinity_api")["share"].item() < 0.01


def test_memory_calls_planted_in_a_real_trace(tmp_path):
    profile = shutil.copytree(rank0("text", 1), tmp_path / "rank0", copy_function=shutil.copyfile)
    trace = profile / "ASCEND_PROFILER_OUTPUT/trace_view.json"
    events = json.loads(trace.read_bytes())
    model = next(one for one in events if one["name"] == "AscendCL@aclrtMemcpyAsync")
    planted = [("aclMallocMemInner", 4_000)] * 3 + [("aclrtFree", 9_999), ("aclrtMalloc", 50_000)]
    for name, duration_us in planted:
        args = model["args"] | {"id": name, "connection_id": 10**6}
        events.append(model | {"name": f"AscendCL@{name}", "dur": duration_us, "args": args})
    trace.write_text(json.dumps(events))

    finding = tables_of(profile, FINDINGS)[FINDINGS].filter(rule="memory_ops").row(0, named=True)

    assert (finding["priority"], finding["count"], finding["steps"]) == ("high", 4, [50])
    assert finding["detail"].startswith("aclrtMalloc ×1: 50.00 ms, aclMallocMemInner ×3: 12.00 ms.")


def test_one_short_real_allocation_is_no_finding():
    checks = tables_of(DATA / "exported/old-2024", CHECKS)[CHECKS]

    assert checks.filter(rule="memory_ops")["status"].to_list() == ["nothing_found"]


def test_that_allocation_is_seen_under_a_lower_threshold():
    stages = [{"advisor": {"rules": {"memory_ops": {"min_total_us": 70}}}}]

    findings = tables_of(DATA / "exported/old-2024", FINDINGS, stages=stages)[FINDINGS]

    finding = findings.filter(rule="memory_ops").row(0, named=True)
    assert finding["detail"].startswith("aclMallocMemInner ×1: 72.8 µs.")
    assert finding["priority"] == "low"


def test_the_slow_data_loader_of_a_gpu_run_is_found_and_its_fix_is_seen():
    findings = tables_of(DATA / "exported/gpu/resnet50-2021", FINDINGS)[FINDINGS]

    best = findings.sort("own_cost_ns", descending=True, nulls_last=True)
    assert best["rule"][0] == "slow_dataloader"
    assert findings["profile"].n_unique() == 2
    assert findings.filter(rule="slow_dataloader").height == 1
