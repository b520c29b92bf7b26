"""Configs, a user's code and an output folder, as release 0.2.0 took and wrote them.

They stand for what users have on disk, so they are never made again. The folder is the whole
output of analyze.yaml on the synthetic job below. It is packed because its many small Parquet
files repeat each other.
"""

import json
import shutil

import polars as pl
import pytest

import npuflow
from pipeline.config.loading import load_config
from pipeline.plan.planner import Plan
from stages.simulate import Fault, Job, write_job
from tests.support import ROOT, cli
from tests.support.engine import results

JOB = Job(
    data_parallel=2, steps=2, layers=1, microbatches=1, faults=[Fault(kind="slow_kernels", rank=1)]
)


@pytest.fixture
def old(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/release-0.2", tmp_path / "old")
    shutil.unpack_archive(folder / "out.tar.xz", folder)
    return folder


def test_every_table_opens_with_its_rows(old):
    profiles = json.loads((old / "out/manifest.json").read_text())["profiles"]

    result = npuflow.open(old / "out")

    heights = {name: table.height for name, table in result.tables.items()}
    assert (result.exit_code, len(heights)) == (0, 54)
    for name in ("kernels", "tasks", "api", "ops", "long_kernels"):
        assert heights[name] == sum(one["rows"][name] for one in profiles) > 0
    assert result.scan("step_time").select(pl.len()).collect().item() == 4


def test_its_summary_and_timings_are_read(old):
    result = npuflow.open(old / "out")

    summary = result._repr_html_()

    assert "the device computes for 86% of its 60.54 ms" in summary
    assert "168 kernels, 8 collectives" in summary
    assert "Rank 1: slow kernels hold up the other ranks" in summary
    assert {"decode", "cluster"} <= set(result.timings.labels())


def test_it_is_queried(old):
    query = "SELECT rank, cause FROM stragglers WHERE is_straggler"

    assert cli("sql", old / "out", "-f", "csv", query).stdout.split()[1:] == ["1,slow_kernels"]


def test_its_first_finding_is_drawn_with_every_lane(old):
    cli("timeline", old / "out", "-o", old / "trace.json", "--finding", "1")

    events = json.loads((old / "trace.json").read_text())["traceEvents"]
    drawn = {one["cat"] for one in events if one["ph"] == "X"}
    assert drawn >= {
        "step",
        "op",
        "api",
        "range",
        "kernel",
        "collective",
        "task",
        "segment",
        "path",
    }
    assert any(one["name"].startswith("1. Rank 1: slow kernels") for one in events)
    assert any(one["ph"] == "C" for one in events)


def test_the_config_in_its_manifest_is_accepted(old):
    text = (old / "out/manifest.json").read_text().replace("/srv/", f"{old}/")

    options = Plan(load_config(json.loads(text)["config"])).options()

    assert options["layers"].slow_ratio == 1.3


def test_run_into_it_gives_a_clean_run_s_results_and_keeps_its_files(old):
    write_job(JOB, old / "job")
    before = results(old / "out")

    result = npuflow.run(old / "analyze.yaml")

    clean = npuflow.run(old / "analyze.yaml", output=old / "clean")
    assert result.exit_code == 0
    assert results(old / "out") == results(clean.output)
    assert before.keys() <= results(clean.output).keys()
    assert "long_kernels" in result.tables["findings"]["rule"].to_list()
    assert result.tables["long_kernels"]["duration_ns"].min() >= 1_000_000


@pytest.mark.parametrize(
    ("config", "exit_code", "written"),
    [
        ("compare.yaml", 4, ["csv/compare_overall.csv"]),
        ("leaderboard.yaml", 0, ["csv/leaderboard_variants.csv"]),
        ("export.yaml", 0, ["trace.json", "vendor/*/ASCEND_PROFILER_OUTPUT/kernel_details.csv"]),
    ],
)
def test_its_other_configs_run(old, config, exit_code, written):
    write_job(JOB, old / "job")

    result = npuflow.run(old / config)

    assert result.exit_code == exit_code
    assert [name for name in written if not any(result.output.glob(name))] == []
