"""The list of what to fix, on simulated jobs with a fault that only the cluster analysis names."""

import polars as pl
import pytest

from stages.model.messages.number_text import time_text
from stages.model.tables.account import STEP_TIME
from stages.model.tables.advice import ADVICE, EVIDENCE, FINDINGS
from stages.model.tables.cluster import WHAT_IF
from stages.simulate import Fault, Job, write_job
from tests.support import tables_of


def analysed(folder, *faults, **shape):
    write_job(Job(faults=faults, **shape or {"data_parallel": 4}), folder)
    wanted = (ADVICE, EVIDENCE, FINDINGS, WHAT_IF, STEP_TIME)
    tables = tables_of(folder, *wanted, stages=["advisor", "cluster"])
    return tables[ADVICE].filter(fix_order=1).row(0, named=True), tables


def test_a_slow_rank_leads_with_its_slow_kernels_and_the_waiting_is_folded_under_it(tmp_path):
    first, tables = analysed(tmp_path, Fault(kind="slow_kernels", rank=2))

    assert (first["rule"], first["cause"], first["ranks"]) == ("cluster", "slow_kernels", [2])
    assert first["gain_ns"] == tables[WHAT_IF].filter(fix="rank")["gain_ns"].item()
    worst = tables[EVIDENCE].filter(rule="cluster", place=1).row(0, named=True)
    assert (worst["rank"], worst["name"]) == (2, "MatMulV3")
    assert "MatMulV3" in first["detail"]
    waiting = tables[ADVICE].filter(cause="waiting").row(0, named=True)
    assert (waiting["folded_under"], waiting["gain_ns"]) == (1, None)
    assert "all ranks" not in waiting["advice"]


def test_a_stalled_host_takes_the_advice_of_the_ranks_own_finding(tmp_path):
    first, tables = analysed(tmp_path, Fault(kind="slow_dataloader", rank=1))

    assert (first["cause"], first["ranks"]) == ("stalled_host", [1])
    loader = tables[ADVICE].filter(rule="slow_dataloader").row(0, named=True)
    assert (loader["folded_under"], loader["advice"]) == (1, first["advice"])
    assert loader["title"] in first["detail"]


def test_an_overloaded_stage_is_priced_by_spreading_its_work_and_names_its_kernels(tmp_path):
    fault = Fault(kind="overloaded_stage")

    first, tables = analysed(tmp_path, fault, pipeline_parallel=2, data_parallel=2)

    assert first["cause"] == "overloaded_stage"
    assert first["gain_ns"] == tables[WHAT_IF].filter(fix="balanced_stages")["gain_ns"].item()
    assert tables[EVIDENCE].filter(rule="cluster")["name"][0] in first["detail"]


@pytest.mark.parametrize(("kind", "rank"), [("slow_link", 1), ("uneven_work", None)])
def test_other_causes_lead_too(kind, rank, tmp_path):
    first, _ = analysed(tmp_path, Fault(kind=kind, rank=rank))

    assert (first["rule"], first["cause"]) == ("cluster", kind)
    assert first["gain_share"] > 0.03


def test_the_words_of_a_finding_tie_its_gain_to_the_jobs_mean_step(tmp_path):
    fault = Fault(kind="overloaded_stage")

    _, tables = analysed(tmp_path, fault, pipeline_parallel=2, layers=2)

    waiting = tables[ADVICE].filter(cause="waiting").row(0, named=True)
    mean_ns = round(tables[STEP_TIME]["waiting_ns"].mean())
    assert waiting["detail"].startswith(
        f"This takes {time_text(mean_ns)} of the job's mean step, and the gain leaves out "
        f"{time_text(mean_ns - waiting['gain_ns'])} that other findings explain. On rank 0,"
    )


def test_communication_that_only_other_ranks_can_split_is_found_as_the_account_has_it(tmp_path):
    _, tables = analysed(tmp_path, Fault(kind="slow_kernels", rank=1), data_parallel=2, level=0)

    found = tables[FINDINGS].filter(rule="exposed_communication", rank=0)
    steps = tables[STEP_TIME].filter(rank=0)
    assert "waiting" in found["cause"]
    for cause, cost_ns in found.select("cause", "cost_ns").rows():
        assert cost_ns == steps[f"{cause}_ns"].sum()
        instances = tables[EVIDENCE].filter(rank=0, cause=cause)
        assert 0 < instances.select(pl.col("cost_ns").sum()).item() <= cost_ns
