import polars as pl

from pipeline.context import RunContext
from pipeline.stage import Options
from stages.cluster.account_notice import announce_account
from stages.model.tables.account import STEP_TIME
from stages.model.tables.rank_summary import CAPTURES
from tests.support import frame
from tests.support.advice import scans_of


def announced(*rows):
    context = RunContext()
    scans = scans_of([{STEP_TIME: one} for one in rows], [STEP_TIME])
    scans[CAPTURES] = frame(CAPTURES, job=range(5), job_name=list("abcde")).lazy()
    announce_account(scans, Options(), context)
    return context.notices


def step(job, computing_ms, idle_ms):
    times = {"computing_ns": computing_ms, "idle_ns": idle_ms, "idle_host_ns": idle_ms}
    rows = frame(STEP_TIME, job=[job], device=[0], step=[1], **{k: [v] for k, v in times.items()})
    return rows.with_columns(pl.col("^.*_ns$").fill_null(0) * 10**6)


def test_the_summary_opens_with_what_bounds_the_step_and_its_split():
    (notice,) = announced(step(0, 1, 3))

    assert notice.opens
    assert notice.title.startswith("The step is host-bound")
    assert notice.lines == ["A step: computing 1.00 ms (25.0%), idle 3.00 ms (75.0%)"]


def test_jobs_are_told_apart_and_only_a_few_are_shown():
    notices = announced(*(step(job, 1, job) for job in range(5)))

    assert [one.title[:10] for one in notices] == ["Job a (r0)", "Job b (r1)", "Job c (r2)"]
    assert "2 more jobs" in notices[-1].lines[-1]


def test_a_capture_with_no_kernel_says_so_first():
    (notice,) = announced(STEP_TIME.empty())

    assert notice.opens
    assert "no kernel" in notice.title
