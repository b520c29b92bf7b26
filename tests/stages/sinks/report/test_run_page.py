import polars as pl
import pytest

import npuflow
from pipeline.problems import PROBLEMS
from stages.model.tables.account import STEP_TIME
from stages.model.tables.advice import ADVICE, CHECKS, EVIDENCE
from stages.model.tables.cluster import JOBS, LINK_MATRIX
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
    step_time,
    write_trace,
)


def ms(*values):
    return [value * MS for value in values]


def advice(*findings):
    numbered = [one | {"fix_order": order} for order, one in enumerate(findings, 1)]
    return rows(ADVICE, pl.DataFrame(numbered))


def test_the_first_screen_and_the_idle_section_show_the_mean_of_the_account(tmp_path):
    steps = step_time(
        step=[1, 2],
        computing_ns=ms(10, 30),
        transfer_ns=ms(10, 10),
        waiting_ns=ms(40, 40),
        idle_ns=ms(30, 30),
        idle_host_ns=ms(10, 30),
    )

    page = Read(report_of(tmp_path, {STEP_TIME: steps}))

    first = page.text["overview"]
    assert "communication-bound: the device only communicates for 50% of its 100.00 ms" in first
    assert "Computing 20.00 ms 20.0% Transfer 10.00 ms 10.0% Waiting for other ranks 40.00" in first
    assert "Idle 30.00 ms 30.0% Waiting for the host 20.00 ms 20.0% Other gaps 10.00 ms" in first
    assert [row[:2] for row in page.rows["idle"][1:]] == [
        ["Waiting for the host", "20.00 ms"],
        ["Other gaps", "10.00 ms"],
    ]


def test_without_launch_times_idle_time_has_no_cause(tmp_path):
    page = Read(report_of(tmp_path, {STEP_TIME: step_time(idle_ns=ms(10))}))

    assert "Idle 10.00 ms 100.0% Cause not recorded 10.00 ms" in page.text["overview"]


def test_what_is_not_in_the_mean_is_named(tmp_path):
    steps = step_time(
        computing_ns=ms(10, 900, 7),
        rank=[0, 1, 0],
        device=[0, 1, 5],
        step=[1, None, 1],
        job=[0, 0, None],
    )
    outside = rows(PROBLEMS, kind=["kernels_outside_steps"], count=3, severity="note", path="a")

    page = Read(report_of(tmp_path, {STEP_TIME: steps, PROBLEMS: outside}, ranks=3))

    first = page.text["overview"]
    assert "of its 10.00 ms" in first
    assert "Left out for marking no steps: 1 device." in first
    assert "Left out for having no kernel: 1 profile." in first
    assert "Left out for being in no job, and listed under Jobs: 1 device." in first
    assert "after the last are left out: 3." in first
    assert page.rows["jobs"][2][:4] == ["Device 5 of p0", "1", "1", "7.00 ms"]


def test_a_capture_with_no_kernel_says_that_first(tmp_path):
    first = Read(report_of(tmp_path, {})).text["overview"]

    assert "Where did the step go? The capture has no kernel" in first


def unrelated_captures(count):
    """Job N is one profile whose only kernel takes N + 1 ms in each of two steps."""
    jobs = pl.DataFrame({"rank": range(count), "job": range(count)})
    time = (pl.col("job") + 1) * MS
    subjects = pl.DataFrame({"subject": ["device", "kernel"], "name": [None, "Add"]})
    return {
        STEP_TIME: step_time(
            jobs.join(pl.DataFrame({"step": [1, 2]}), how="cross"), computing_ns=time
        ),
        TOTALS: rows(TOTALS, jobs.join(subjects, how="cross"), count=2, total_ns=2 * time, steps=2),
    }


def test_jobs_are_shown_apart_and_never_averaged(tmp_path):
    page = Read(report_of(tmp_path, unrelated_captures(2), ranks=2))

    assert "The input holds 2 separate jobs." in page.text["overview"]
    assert "Job run1 (p1) The step is compute-bound" in page.text["overview"]
    assert [row[3] for row in page.rows["jobs"][1:]] == ["1.00 ms", "2.00 ms"]
    assert [row[1] for row in page.rows["kernels"] if row[0] == "Add"] == ["1.00 ms", "2.00 ms"]
    by_step = page.charts["breakdown"]["By step"]
    assert [(view["label"], view["series"][0]["values"]) for view in by_step] == [
        ("Job run0 (p0)", [1, 1]),
        ("Job run1 (p1)", [2, 2]),
    ]
    assert not any("1.50 ms" in text for text in page.text.values())


def test_the_size_stops_growing_with_jobs(tmp_path):
    few, many = (report_of(tmp_path, unrelated_captures(n), n).read_text() for n in (120, 900))

    assert len(many) - len(few) < 1000
    assert "The first 8 of 900 jobs are shown" in many


def test_a_link_that_moved_a_few_bytes_is_not_the_slowest(tmp_path):
    links = rows(
        LINK_MATRIX,
        source=[0, 1],
        target=[1, 0],
        size_bytes=[96, 2**30],
        gb_s=[0.01, 18.0],
        typical_gb_s=[None, 20.0],
        is_slow=False,
    )
    tables = large_job(2, 1, slow=0) | {LINK_MATRIX: links}

    page = Read(report_of(tmp_path, tables, ranks=2))

    listed = [row for row in page.rows["job-0"] if row[-1] in ("96 B", "1.00 GiB")]
    assert listed == [
        ["1", "0", "18.00 GB/s", "90.0%", "1.00 GiB"],
        ["0", "1", "0.01 GB/s", "", "96 B"],
    ]
    assert page.charts["job-0"]["Link matrix"][0]["values"] == [90]


def test_the_devices_of_one_rank_are_told_apart(tmp_path):
    steps = step_time(computing_ns=ms(1, 2, 3), rank=[1, 0, 0], device=[2, 1, 0], step=1)

    page = Read(report_of(tmp_path, {STEP_TIME: steps}, ranks=2))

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

    steps = step_time(rank=[0, 1], step=1, computing_ns=MS)

    table = Read(report_of(tmp_path, {TOTALS: totals, STEP_TIME: steps}, ranks=2)).rows["kernels"]

    assert table == [
        ["Type", "Time a step", "Share", "Calls a step", "Mean"],
        ["Add", "4.00 ms", "100.0%", "2", "2.00 ms"],
    ]


def test_the_best_things_to_fix_count_shared_time_once(tmp_path):
    found = advice(
        finding(title="Loader", cost_ns=80 * MS, gain_ns=40 * MS, gain_share=0.4),
        finding(title="Idle", cost_ns=90 * MS, gain_ns=10 * MS, gain_share=0.1),
        finding(title="Setting"),
        finding(title="Symptom", cost_ns=30 * MS, own_cost_ns=0, folded_under=1),
    )

    text = Read(report_of(tmp_path, {ADVICE: found})).text

    assert "Loader 40.0% 40.00 ms a step" in text["overview"]
    assert "Idle 10.0% 10.00 ms a step" in text["overview"]
    assert "Setting No time can be put on it." in text["overview"]
    assert "Symptom" not in text["overview"]
    assert "high Loader 40.00 ms 40.0%" in text["findings"]
    assert text["findings"].index("part Symptom What was seen") < text["findings"].index("Idle")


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
    times = step_time(rank=[0, 1], computing_ns=MS).with_columns(rank=pl.lit(None, pl.Int32))
    jobs = rows(JOBS, rank_count=[2], step_ns=MS, verdict="unknown", unknown_reason="no_match")

    page = Read(report_of(tmp_path, {JOBS: jobs, STEP_TIME: times}, ranks=2))

    view = page.charts["job-0"]["Ranks by step"][0]
    assert (view["columns"], view["lines"]) == (["p0", "p1"], ["all"])


def test_the_first_screen_says_why_a_verdict_is_unknown(tmp_path):
    jobs = rows(
        JOBS, rank_count=[2], step_ns=MS, verdict="unknown", unknown_reason="failed_profile"
    )

    page = Read(report_of(tmp_path, {JOBS: jobs}, ranks=2))

    assert "There is no verdict: a profile could not be read" in page.text["overview"]


def test_a_profile_that_failed_is_on_the_first_screen_and_the_rest_is_shown(tmp_path):
    write_trace(tmp_path / "job/rank0.json", {"gemm": 1500}, rank=0)
    broken = write_trace(tmp_path / "job/rank1.json", {"gemm": 1500}, rank=1)
    broken.write_text(broken.read_text().partition("[")[0] + '[{"ph": "X", "name')

    page = Read(run_preset("analyze", tmp_path / "job", tmp_path / "out"))

    assert "could not be read" in page.text["overview"]
    assert "of its 10.00 ms" in page.text["overview"]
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
        ("exported/two-ranks/db/level1", "The step is communication-bound", "memory"),
        ("exported/four-ranks-partial", "The mean of", "job-0"),
        ("exported/lone-files/kernel_details.csv", "Cause not recorded", "kernels"),
        ("exported/gpu/cpu-only.json.gz", "no time on a device", "host"),
        ("exported/gpu/rocm.json.gz", "1 device", "kernels"),
        ("raw/910b-l0-qwen/dump", "of its 24.98 ms", "idle"),
    ],
)
def test_real_profiles_with_any_subset_of_the_tables(tmp_path, source, answer, section):
    page = Read(run_preset("analyze", DATA / source, tmp_path))

    assert answer in page.text["overview"]
    assert section in page.text
