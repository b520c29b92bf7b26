import os
from dataclasses import replace

import polars as pl
import pytest

from pipeline.config.validation import validate
from pipeline.context import RunContext
from pipeline.errors import ConfigError
from stages.advise.advisor_options import AdvisorOptions
from stages.advise.catalogue import BUILT_IN, RULES
from stages.advise.merge_findings import merge_findings
from stages.model.messages.number_text import ranges_text
from stages.model.tables.account import STEP_TIME
from stages.model.tables.advice import ADVICE, CHECKS, FINDINGS
from stages.simulate import Fault, Job, write_job
from tests.support import ROOT, cli
from tests.support.advice import US, advised, at, calls, kernels, ops, scans_of

MERGED = (FINDINGS, CHECKS, STEP_TIME)
STALL = (
    kernels(at("Add", 0, 1_000), at("Mul", 31_000, 1_000, launch_ns=31_000 * US)),
    calls(at("aclrtFree", 1_000, 12_000)),
    ops(at("enumerate(DataLoader)", 9_000, 20_000)),
)


def test_overlapping_findings_share_the_time_out_causes_before_symptoms():
    findings = advised(*STALL).tables[FINDINGS]

    assert findings.select("rule", "cost_ns", "own_cost_ns").rows() == [
        ("device_idle", 30_000 * US, 2_000 * US),
        ("slow_dataloader", 20_000 * US, 20_000 * US),
        ("memory_ops", 12_000 * US, 8_000 * US),
    ]


@pytest.mark.parametrize("language", ["en", "zh"])
def test_an_empty_profile_is_not_checked_rather_than_clean(language):
    checks = advised(language=language).tables[CHECKS]

    assert checks["rule"].to_list() == list(RULES)
    assert set(checks["status"]) == {"not_checked"}
    assert checks["detail"].str.contains("=|ProfilerActivity|profiler_metadata").all()


def test_rules_for_the_npu_do_not_apply_to_a_gpu():
    assert advised(*STALL, platform="gpu").status("ai_cpu") == "not_applicable"


@pytest.mark.parametrize(
    ("setting", "status"),
    [
        ({"enabled": False}, "switched_off"),
        (False, "switched_off"),
        ({"min_total_us": 12_001}, "nothing_found"),
    ],
)
def test_a_rule_can_be_changed_or_switched_off(setting, status):
    result = advised(*STALL, memory_ops=setting)

    assert (result.status("memory_ops"), result.findings("memory_ops")) == (status, [])


@pytest.mark.parametrize("rule", BUILT_IN)
def test_a_rule_asks_for_every_table_that_it_reads(rule):
    others = dict.fromkeys(set(RULES) - {rule}, False)

    assert advised(*STALL, **others).status(rule) == advised(*STALL).status(rule)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"memory_op": {}}, "rules.memory_op: unknown key. Did you mean 'memory_ops'?"),
        ({"memory_ops": {"enable": False}}, "Did you mean 'enabled'?"),
        ({"memory_ops": {"min_total_us": -1}}, "rules.memory_ops.min_total_us"),
    ],
)
def test_a_mistake_in_the_rules_is_refused_with_the_nearest_spelling(rules, message):
    with pytest.raises(ConfigError) as refusal:
        validate(AdvisorOptions, {"rules": rules}, "config")

    assert message in str(refusal.value)


def test_a_rule_that_crashes_is_reported_and_the_others_still_run(monkeypatch):
    broken = replace(RULES["memory_ops"], check=lambda tables, options: 1 / 0)
    monkeypatch.setitem(RULES, "memory_ops", broken)

    result = advised(*STALL, may_fail=True)

    assert (result.status("memory_ops"), result.status("slow_dataloader")) == ("failed", "found")
    (problem,) = result.context.problems.listed()
    assert problem.severity == "damage"
    assert "'memory_ops'" in problem.detail
    assert "ZeroDivisionError" in problem.detail


def test_a_rule_that_crashes_shows_its_traceback_when_debugging(monkeypatch):
    broken = replace(RULES["memory_ops"], check=lambda tables, options: 1 / 0)
    monkeypatch.setitem(RULES, "memory_ops", broken)
    monkeypatch.setenv("NPUFLOW_DEBUG", "1")

    with pytest.raises(ZeroDivisionError):
        advised(*STALL, may_fail=True)


def test_one_finding_on_many_ranks_is_one_entry_with_the_worst_rank_and_no_sum():
    usual = advised(*STALL).tables
    worse = advised(*STALL, calls(at("aclrtFree", 1_000, 25_000))).tables
    scans = scans_of([worse if rank == 7 else usual for rank in range(500)], MERGED)
    context = RunContext()

    advice = merge_findings(scans, AdvisorOptions(), context)[ADVICE]

    assert advice.select("rule", "place", "fix_order", "cost_ns", "profile_count").rows() == [
        ("device_idle", 1, 3, 30_000 * US, 500),
        ("memory_ops", 2, 1, 25_000 * US, 500),
        ("slow_dataloader", 3, 2, 20_000 * US, 500),
    ]
    assert advice.select("rank", "mean_cost_ns").row(1) == (7, 12_026 * US)
    (notice,) = context.notices
    assert notice.rows[0][:5] == ["high", "25.00 ms", "78.1%", "0-499", "memory_ops"]
    unchecked = usual[CHECKS].filter(status="not_checked").height
    assert f"{unchecked} of {len(RULES)}" in notice.lines[-1]
    assert "garbage_collection" not in notice.lines[-1]


def merged(*ranks):
    context = RunContext()
    advice = merge_findings(scans_of(ranks, MERGED), AdvisorOptions(), context)[ADVICE]
    return advice.sort("fix_order"), context.notices[0]


def test_a_symptom_is_folded_under_its_cause_and_the_gain_is_per_step():
    work = kernels(
        at("Add", 0, 1_000, step=1), at("Mul", 31_000, 1_000, step=2, launch_ns=31_000 * US)
    )
    fetch = ops(at("enumerate(DataLoader)", 1_000, 29_900))

    advice, notice = merged(advised(work, fetch).tables)

    assert advice.select("rule", "gain_ns", "folded_under").rows() == [
        ("slow_dataloader", 14_950 * US, None),
        ("device_idle", None, 1),
    ]
    assert [row[:3] for row in notice.rows] == [["high", "14.95 ms", "93.4%"]]


@pytest.mark.parametrize(("other_step_us", "gain_us"), [(30_000, 8_000), (16_000, 6_000)])
def test_a_gain_is_its_share_of_the_jobs_mean_step(other_step_us, gain_us):
    stalled = advised(*STALL).tables
    busy = advised(kernels(at("Add", 0, other_step_us))).tables

    advice, _ = merged(stalled, busy)

    # The stalled device loses 8 ms of its 32. Beside a step of 16 ms, that is a quarter of 24 ms.
    gain_ns, share = advice.filter(rule="memory_ops").select("gain_ns", "gain_share").row(0)
    assert gain_ns == gain_us * US
    assert share == pytest.approx(gain_us / ((32_000 + other_step_us) / 2))


def test_the_findings_of_two_jobs_are_not_merged():
    first = advised(*STALL).tables
    second = first | {STEP_TIME: first[STEP_TIME].with_columns(pl.col("job") + 1)}

    advice, _ = merged(first, second)

    assert advice.filter(rule="memory_ops").select("job", "ranks").rows() == [(0, [0]), (1, [1])]


def test_finding_nothing_with_rules_unchecked_does_not_read_as_healthy():
    advice, notice = merged(advised(kernels(at("Add", 0, 100))).tables)

    assert advice.is_empty()
    assert "not everything could be checked" in notice.title


def test_ranks_are_listed_as_ranges():
    assert ranges_text([0, 1, 2, 3, 7]) == "0-3, 7"
    assert ranges_text(range(0, 20, 2), limit=4) == "0, 2, 4, 6, … (10)"


def with_rule(folder, source):
    """An environment in which a package with this source provides a rule."""
    (folder / "my_rules.py").write_text(source)
    info = folder / "my_rules-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-rules\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[npuflow.rules]\nlong_kernels = my_rules:LONG_KERNELS\n"
    )
    return os.environ | {"PYTHONPATH": str(folder)}


def test_a_rule_that_cannot_be_imported_is_blamed_and_not_the_advisor(tmp_path):
    done = cli("stages", "advisor", env=with_rule(tmp_path, "def broken(:"))

    assert done.returncode == 2
    assert done.stderr.startswith("npuflow: rule 'long_kernels' cannot be imported")


def test_the_rule_in_the_docs_runs_from_another_package(tmp_path):
    page = (ROOT / "docs/rules.md").read_text(encoding="utf-8")
    environment = with_rule(tmp_path, page.split("```python\n")[1].split("```")[0])
    write_job(Job(faults=[Fault(kind="ai_cpu", size=15)]), tmp_path / "dump")
    (tmp_path / "run.yaml").write_text(
        "input: dump\noutput: out\nlanguage: zh\n"
        "stages: [{advisor: {rules: {long_kernels: {min_ms: 14}}}}, csv]\n"
    )

    done = cli("run", tmp_path / "run.yaml", env=environment)

    assert done.returncode == 0, done.stderr
    assert "AI CPU 上执行" in done.stdout
    findings = pl.read_csv(tmp_path / "out/csv/findings.csv")
    own = findings.filter(rule="long_kernels").row(0, named=True)
    assert (own["count"], own["steps"]) == (3, "1;2;3")
    assert own["cost_ns"] == findings.filter(rule="ai_cpu")["cost_ns"].item()


def test_the_docs_describe_every_rule():
    page = (ROOT / "docs/rules.md").read_text(encoding="utf-8")

    assert [rule for rule in BUILT_IN if f"| `{rule}` |" not in page] == []
