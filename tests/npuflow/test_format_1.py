"""A config and an output folder of format version 1, as release 0.1.0 wrote it.

They stand for what users have on disk, so they are never made again. The input was synthetic, and
report.html is left out for its size.
"""

import json
import shutil

import pytest

import npuflow
from pipeline.config.loading import load_config
from pipeline.plan.planner import Plan
from pipeline.storage.stored_tables import StoredTables
from stages.simulate import Job, write_job
from tests.support import ROOT, cli
from tests.support.engine import results

PROFILE = "synthetic_rank0_ascend_pt"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "old")


def manifest(output):
    return json.loads((output / "manifest.json").read_text())


def test_its_config_and_the_one_in_its_manifest_are_accepted(old):
    written = Plan(load_config(old / "run.yaml"))
    resolved = Plan(load_config(manifest(old / "out")["config"]))

    assert written.options()["decode"].chunk_size == 1 << 20
    assert resolved.options()["decode"] == written.options()["decode"]


def test_its_tables_are_read(old):
    [profile] = manifest(old / "out")["profiles"]

    done = cli("sql", old / "out", "-f", "csv", "SELECT profile, COUNT(*) FROM kernels GROUP BY 1")

    assert done.stdout.splitlines()[1:] == [f"{PROFILE},{profile['rows']['kernels']}"]
    assert StoredTables(old / "out")["kernels"].height == profile["rows"]["kernels"] > 0


@pytest.mark.parametrize("name", [PROFILE, "another"])
def test_run_into_it_gives_a_clean_run_s_results_and_keeps_its_layout(old, name):
    write_job(Job(steps=2, layers=1, microbatches=1), old / "job")
    (old / "job" / PROFILE).rename(old / "job" / name)
    before, files = manifest(old / "out"), results(old / "out")
    (old / "out/notes.txt").write_text("mine")

    result = npuflow.run(old / "run.yaml")

    clean = npuflow.run(old / "run.yaml", output=old / "clean")
    assert result.exit_code == 0
    assert result.tables["kernels"]["profile"].unique().to_list() == [name]
    assert results(old / "out") == {**results(clean.output), "notes.txt": b"mine"}
    # Other tables were only kept for the report, which may come to read less.
    asked = load_config(old / "run.yaml").stages["parquet"]["tables"]
    promised = [one for one in files if one.startswith("csv/") or one.split("/")[1] in asked]
    assert {one.replace(PROFILE, name) for one in promised} <= results(clean.output).keys()
    after = manifest(old / "out")
    assert before.keys() <= after.keys()
    assert before["profiles"][0].keys() <= after["profiles"][0].keys()
