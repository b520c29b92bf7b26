import polars as pl
import pytest

import npuflow
from pipeline.problems import PROBLEMS
from stages.model.tables.advice import ADVICE, CHECKS, EVIDENCE
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.cluster import JOBS, RANK_STEPS
from stages.model.tables.report import TOTALS
from tests.support import DATA, needs_shared
from tests.support.report import (
    MS,
    Read,
    finding,
    large_job,
    report_of,
    rows,
    run_preset,
    write_trace,
)


def breakdown(computing, exposed, free, **columns):
    times = {"computing_ns": computing, "not_overlapped_ns": exposed, "free_ns": free}
    given = rows(
        BREAKDOWN, **{name: [ms * MS for ms in one] for name, one in times.items()}, **columns
    )
    return given.with_columns(span_ns=pl.sum_horizontal(*times))


def advice(*findings):
    numbered = [one | {"fix_order": order} for order, one in enumerate(findings, 1)]
    return rows(ADVICE, pl.DataFrame(numbered))


def test_the_parts_add_up_to_the_marked_step_and_hidden_communication_is_not_among_them(tmp_path):
    steps = breakdown([10, 30], [50, 50], [10, 10], step=[1, 2], step_ns=100 * MS, overlapped_ns=MS)

    first = Read(report_of(tmp_path, {BREAKDOWN: steps})).text["overview"]

    assert "A step takes 100.00 ms, and 50% of it is exposed communication." in first
    assert "Computing 20.00 ms 20.0%" in first
    assert "Idle 30.00 ms 30.0% Start and end of the step 20.00 ms 20.0%" in first
    # With no launch times, the gaps are not put down to any cause.
    assert "Cause not recorded 10.00 ms" in first


def test_work_in_no_step_stays_out_of_the_mean_and_is_named(tmp_path):
    steps = breakdown([10, 7, 900], [0, 0, 0], [0, 0, 0], rank=[0, 0, 1], step=[1, None, None])

    first = Read(report_of(tmp_path, {BREAKDOWN: steps}, ranks=2)).text["overview"]

    assert "A step takes 10.00 ms" in first
    assert "Left out for marking no steps: 1 device." in first
    assert "Kernels outside the steps are left out: 7.00 ms a device." in first


def test_the_devices_of_one_rank_are_told_apart(tmp_path):
    steps = breakdown([1, 2, 3], [0, 0, 0], [0, 0, 0], rank=[1, 0, 0], device=[2, 1, 0], step=1)

    page = Read(report_of(tmp_path, {BREAKDOWN: steps}, ranks=2))

    (bars,) = page.charts["breakdown"]["By rank"]
    assert (bars["labels"], bars["series"][0]["values"]) == (["0:0", "0:1", "1"], [3, 2, 1])


def test_a_kernel_of_one_device_is_averaged_over_all_of_them(tmp_path):
    totals = rows(
        TOTALS,
        rank=[0, 1, 1],
        subject=["device", "device", "kernel"],
        name=[None, None, "Add"],
        count=[None, None, 12],
        total_ns=[None, None, 24 * MS],
        steps=3,
    )

    table = Read(report_of(tmp_path, {TOTALS: totals}, ranks=2)).rows["kernels"]

    assert table == [
        ["Type", "Time a step", "Share", "Calls a step", "Mean"],
        ["Add", "4.00 ms", "100.0%", "2", "2.00 ms"],
    ]


def test_the_best_things_to_fix_count_shared_time_once(tmp_path):
    found = advice(
        finding(title="Loader", cost_ns=40 * MS, own_cost_ns=40 * MS, share=0.4),
        finding(title="Idle", cost_ns=50 * MS, own_cost_ns=10 * MS, share=0.5),
        finding(title="Symptom", cost_ns=30 * MS, own_cost_ns=0, share=0.3),
        finding(title="Setting", cost_ns=None, own_cost_ns=None, share=None),
    )

    text = Read(report_of(tmp_path, {ADVICE: found})).text

    assert "Loader 40.0% 40.00 ms lost" in text["overview"]
    assert "Idle 10.0% 10.00 ms lost" in text["overview"]
    assert "Setting No time can be put on it." in text["overview"]
    assert "Symptom" not in text["overview"]
    assert "Symptom 30.00 ms 30.0%" in text["findings"]


def test_a_finding_on_500_ranks_is_one_entry_with_the_evidence_of_the_worst(tmp_path):
    found = advice(finding(rank=7, ranks=list(range(500)), profile_count=500, cost_ns=MS))
    evidence = rows(
        EVIDENCE,
        rank=[6, 7],
        rule="rule",
        cause="",
        place=1,
        name=["other", "worst"],
        start_ns=1_736_408_883_000_000_007,
        call_stack="/src/model.py(3): forward\n/src/main.py(9): train",
    )

    page = Read(report_of(tmp_path, {ADVICE: found, EVIDENCE: evidence}, ranks=512))

    assert page.text["findings"].count("A title ranks 0-499") == 1
    ((name, start, stack),) = page.rows["findings"][1:]
    assert (name, start) == ("worst", "1736408883000000.007")
    assert stack.startswith("model.py(3): forward")
    assert stack.endswith("/src/main.py(9): train")


def test_a_rule_that_was_not_checked_is_apart_from_one_that_found_nothing(tmp_path):
    checks = rows(
        CHECKS,
        rank=[0, 0, 0, 0, 1],
        rule=["a", "b", "c", "d", "d"],
        subject=["Packets", "Links", "Loader", "Sync", "Sync"],
        status=["not_checked", "not_checked", "nothing_found", "nothing_found", "found"],
        detail=["Record at level 1.", "Record at level 1.", None, None, None],
    )

    text = Read(report_of(tmp_path, {CHECKS: checks}, ranks=2)).text

    unchecked, _, quiet = text["checks"].partition("Checked, and nothing found (1)")
    assert "Not checked (2)" in unchecked
    assert "Links, Packets Record at level 1. 1 / 2" in unchecked
    assert quiet.strip() == "Rule Profiles Loader 1 / 2"
    assert "lacks the data for 2 rules" in text["overview"]


def test_with_no_advisor_the_page_does_not_say_that_nothing_was_found(tmp_path):
    source = write_trace(tmp_path / "trace.json", {"gemm": 1500})

    npuflow.run({"stages": ["report"]}, input=source, output=tmp_path / "out")

    page = Read(tmp_path / "out/report.html")
    assert "The advisor did not run." in page.text["overview"]
    assert "checks" not in page.text
    assert page.rows["kernels"][1][0] == "gemm"


def test_one_slow_rank_in_4096_keeps_its_cell_and_its_name(tmp_path):
    path = report_of(tmp_path, large_job(4096, 40, slow=2731), ranks=4096)

    page = Read(path)

    assert "Rank 2731 is a straggler: slow kernels." in page.text["overview"]
    assert "slow kernels rank 2731" in page.text["job-0"]
    assert "in turn, waiting for ranks 2728-2730, 2732-2735 ranks 0-2, 4-10," in page.text["job-0"]
    assert "3,577 ranks, 30.00 ms a step" in page.text["job-0"]
    assert "A cell covers 16 ranks and 2 steps" in page.text["job-0"]
    assert "50 of 8,192 are shown" in page.text["job-0"]
    heat = next(v for v in page.charts["job-0"]["Ranks by step"] if v["label"] == "Computing")
    assert max(zip(heat["values"], heat["names"], strict=True)) == (90, "2731")
    links = page.charts["job-0"]["Link matrix"][0]
    assert min(zip(links["values"], links["names"], strict=True)) == (10, "2731 → 2732 (RDMA)")
    assert page.charts["memory"]["Device memory over time"][0]["label"].startswith("rank 2731")
    (bars,) = page.charts["breakdown"]["By rank"]
    assert max(zip(bars["series"][0]["values"], bars["names"], strict=True)) == (90, "2731")
    assert "2731" in [row[0] for row in page.rows["breakdown"]]


def test_the_size_stops_growing_with_ranks_and_steps(tmp_path):
    sizes = [
        report_of(tmp_path, large_job(ranks, steps, slow=5), ranks).stat().st_size
        for ranks, steps in ((1024, 128), (4096, 256))
    ]

    assert sizes[1] < 1.02 * sizes[0]


def test_the_order_of_the_rows_does_not_change_a_byte(tmp_path):
    tables = large_job(300, 3, slow=5)
    first = report_of(tmp_path, tables, 300).read_bytes()
    shuffled = {
        table: own if table.run_wide else own.sample(fraction=1, shuffle=True, seed=1)
        for table, own in tables.items()
    }

    assert report_of(tmp_path, shuffled, 300).read_bytes() == first


def test_a_job_with_no_ranks_and_no_steps_is_shown_by_profile(tmp_path):
    times = rows(RANK_STEPS, rank=[0, 1], computing_ns=MS).with_columns(rank=pl.lit(None, pl.Int32))
    jobs = rows(JOBS, rank_count=[2], step_ns=MS, verdict="unknown")

    page = Read(report_of(tmp_path, {JOBS: jobs, RANK_STEPS: times}, ranks=2))

    (view,) = page.charts["job-0"]["Ranks by step"]
    assert (view["columns"], view["lines"]) == (["p0", "p1"], ["all"])


def test_a_profile_that_failed_is_on_the_first_screen_and_the_rest_is_shown(tmp_path):
    write_trace(tmp_path / "job/rank0.json", {"gemm": 1500}, rank=0)
    broken = write_trace(tmp_path / "job/rank1.json", {"gemm": 1500}, rank=1)
    broken.write_text(broken.read_text().partition("[")[0] + '[{"ph": "X", "name')

    page = Read(run_preset("analyze", tmp_path / "job", tmp_path / "out"))

    assert "could not be read" in page.text["overview"]
    assert "A step takes 10.00 ms" in page.text["overview"]
    assert str(broken) in page.text["input"]


def test_notes_of_one_kind_are_one_row_with_a_title_in_the_language(tmp_path):
    kinds = ["aged_out", "aged_out", "my_own_kind"]
    problems = rows(PROBLEMS, path=["a", "b", "a"], kind=kinds, count=[2, 3, 1], severity="note")

    table = Read(report_of(tmp_path, {PROBLEMS: problems}, language="zh")).rows["input"]

    assert table[1:3] == [
        ["数据已被采集工具老化删除", "aged_out", "5", "2"],
        ["My own kind", "my_own_kind", "1", "1"],
    ]


@needs_shared
@pytest.mark.parametrize(
    ("source", "answer", "section"),
    [
        ("exported/two-ranks/db/level1", "64% of it is exposed communication", "memory"),
        ("exported/four-ranks-partial", "The mean of", "job-0"),
        ("exported/lone-files/kernel_details.csv", "Cause not recorded", "kernels"),
        ("exported/gpu/cpu-only.json.gz", "no time on a device", "host"),
        ("exported/gpu/rocm.json.gz", "1 device", "kernels"),
        ("raw/910b-l0-qwen/dump", "The capture spans 74.94 ms", "idle"),
    ],
)
def test_real_profiles_with_any_subset_of_the_tables(tmp_path, source, answer, section):
    page = Read(run_preset("analyze", DATA / source, tmp_path))

    assert answer in page.text["overview"]
    assert section in page.text
