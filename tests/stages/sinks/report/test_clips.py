"""What the report's clips hold. test_browser.py has how they behave."""

import html
import json
import re
import shutil

import numpy as np
import polars as pl
import pytest

from pipeline.profile import Summary
from stages.model.tables.account import CLOCK_SKEW, SEGMENTS, STEP_TIME
from stages.model.tables.advice import EVIDENCE
from stages.model.tables.cluster import CLUSTER_COLLECTIVES, STRAGGLERS
from stages.model.tables.communication import COLLECTIVES
from stages.model.tables.device import KERNELS
from stages.model.tables.host import OPS
from stages.simulate import Fault, Job, write_job
from stages.sinks.report.clip_lanes import ALL_TABLES, Lost, View, cut_lanes
from stages.sinks.trace.moments import Moments
from stages.sinks.trace.run_tables import Device, RunTables
from tests.support.report import Read, finding, rows, run_preset, step_time


def run_of(tables, ranks=1):
    profiles = [Summary(f"p{n}", f"job/p{n}", "raw", n, None, "done") for n in range(ranks)]
    return RunTables.of_scans({table: one.lazy() for table, one in tables.items()}, profiles)


def lanes_of(tables, start_ns, end_ns, detail=100, **view):
    view = View(Device("p0", 0), start_ns, end_ns, ALL_TABLES, detail, **view)
    return cut_lanes(run_of(tables), [view])[view]


def clips_of(report):
    """Each clip's data, by its title."""
    found = re.findall(r'data-clip="([^"]*)".*?<h3>(.*?)</h3>', report.read_text(), re.S)
    return {html.unescape(title): json.loads(html.unescape(data)) for data, title in found}


@pytest.mark.parametrize("count", [1_000, 50_000])
def test_a_clip_has_every_kernel_in_a_bounded_number_of_slices(count):
    ids = np.arange(count)
    kernels = rows(KERNELS, kernel_id=ids, start_ns=ids * 10, duration_ns=1 + ids % 7, stream=1)

    slices = lanes_of({KERNELS: kernels}, 0, count * 10, kernel_id=700).slices

    assert slices.height <= 100 + 50 + 1
    assert slices["count"].sum() == count
    assert slices.filter("is_chosen").select("start_ns", "duration_ns").rows() == [(7000, 1)]


def test_host_and_device_are_cut_on_the_common_clock():
    tables = {
        STRAGGLERS: rows(STRAGGLERS, clock_offset_ns=[1000]),
        CLOCK_SKEW: rows(CLOCK_SKEW, skew_ns=[300]),
        OPS: rows(OPS, name=["before", "op"], start_ns=[1100, 1310], duration_ns=5),
        KERNELS: rows(KERNELS, name=["kernel", "after"], start_ns=[1020, 1310], duration_ns=5),
    }

    slices = lanes_of(tables, 0, 100).slices

    assert slices.select("name", "start_ns").rows() == [("op", 10), ("kernel", 20)]


def test_only_the_waiting_within_a_collective_is_marked_as_lost():
    states = ["waiting", "computing", "waiting", "transfer"]
    segments = rows(SEGMENTS, state=states, start_ns=[0, 20, 30, 80], duration_ns=[20, 10, 50, 20])

    lanes = lanes_of({SEGMENTS: segments}, 0, 100, lost=Lost(15, 100, ("waiting",)))

    assert (lanes.marks, lanes.lost_ns) == ([(30, 80), (15, 20)], 55)


def test_of_collectives_with_one_name_the_wait_finds_its_own_late_rank():
    same = {"step": 1, "name": pl.lit("nccl"), "kind": pl.lit("all_reduce")}
    calls = pl.DataFrame({"kernel_id": [0, 1], "start_ns": [0, 500], "duration_ns": [300, 100]})
    matched = pl.DataFrame({"last_rank": [1, 2], "transit_ns": 10, "max_ns": [300, 100]})
    key = {"rule": "exposed_communication", "cause": "waiting"}
    tables = {
        STEP_TIME: step_time(rank=[0, 1, 2], step=1, source="events"),
        STRAGGLERS: rows(STRAGGLERS, rank=[0, 1, 2], clock_offset_ns=0),
        COLLECTIVES: rows(COLLECTIVES, calls, **same),
        CLUSTER_COLLECTIVES: rows(CLUSTER_COLLECTIVES, matched, **same),
        EVIDENCE: rows(EVIDENCE, calls, **same, place=pl.col("kernel_id") + 1).with_columns(
            **{name: pl.lit(value) for name, value in key.items()}
        ),
    }

    moments = Moments(run_of(tables, 3)).of(finding(**key, profile="p0", device=0), 2)

    assert [[one.profile for one in moment.devices] for moment in moments] == [
        ["p1", "p0"],
        ["p2", "p0"],
    ]


def test_a_pipeline_has_a_row_for_each_stage_and_its_verdict_a_clip(tmp_path):
    faults = [Fault(kind="slow_kernels", stage=1)]
    job = Job(pipeline_parallel=3, layers=1, faults=faults, ranks_per_host=1, clock_skew_ns=10**10)
    write_job(job, tmp_path / "job")

    report = run_preset("analyze", tmp_path / "job", tmp_path / "out")

    chart = clips_of(report)["Pipeline stages by time"]
    for part in chart["parts"]:
        states = {chart["texts"][one[4]] for one in part["lanes"][0]["slices"]}
        assert {"computing", "waiting"} <= states
    assert "path" in [lane["category"] for lane in chart["parts"][1]["lanes"]]
    labels = [part["label"] for part in chart["parts"]]
    assert labels == ["Stage 0, rank 0", "Stage 1, rank 1", "Stage 2, rank 2"]
    assert chart["end"] < 10**9  # the clocks are seconds apart
    verdict = next(iter(clips_of(report).values()))
    late, waiting = verdict["parts"]
    assert late["label"] == "rank 1: arrives last"
    assert waiting["marks"]


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_stragglers_report_says_what_its_clips_and_gains_stand_for(tmp_path, is_whole):
    faults = [Fault(kind="slow_kernels", rank=1)]
    write_job(Job(data_parallel=4, layers=1, faults=faults), tmp_path / "job")
    if not is_whole:
        shutil.rmtree(next((tmp_path / "job").glob("*rank3*")))

    text = Read(run_preset("analyze", tmp_path / "job", tmp_path / "out")).text

    assert "Mean duration" in text["findings"]
    assert "The critical path is marked only in step 2." in text["findings"]
    for caveat in ("any wait for a rank that has no profile", "are taken to gain as much"):
        assert (caveat in text["critical-path"]) != is_whole
