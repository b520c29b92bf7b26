"""The real stages on a simulated job."""

import re

import pytest
import yaml

import npuflow
from pipeline.config_file import load_config
from pipeline.planner import Plan
from stages.simulate import Job, with_tasks, write_job
from tests.support import ROOT, cli
from tests.support.engine import forget_packages, results


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job") / "dump"
    write_job(with_tasks(Job(data_parallel=2), 200), folder)
    return folder


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def test_export_is_the_same_on_threads_and_on_processes(job, tmp_path):
    for kind in ("threads", "local"):
        done = cli("export", job, "-o", tmp_path / kind, "--set", f"executor.kind={kind}")
        assert done.returncode == 0, done.stderr

    assert sum(name.endswith("op_summary.csv") for name in results(tmp_path / "local")) == 2
    assert results(tmp_path / "local") == results(tmp_path / "threads")


@pytest.mark.parametrize(
    ("name", "written"),
    [("raw-stages", "findings"), ("one-rank", "breakdown"), ("many-ranks", "stragglers")],
)
def test_example_config_runs(job, tmp_path, name, written):
    done = cli("run", ROOT / f"configs/{name}.yaml", "-i", job, "-o", tmp_path)

    assert done.returncode == 0, done.stderr
    assert (tmp_path / f"csv/{written}.csv").is_file()


@pytest.mark.parametrize("page", ["config.md", "batch-jobs.md"])
def test_configs_in_the_docs_are_valid(page):
    configs = [{"stages": ["csv"], **yaml.safe_load(text)} for text in blocks(page, "yaml")]

    assert [Plan(load_config(config)) for config in configs]


def test_stage_in_the_docs_works(job, toys):
    page = "adding-a-stage.md"
    (toys.site / "long_kernels.py").write_text(blocks(page, "python")[0])
    [entry_points] = toys.site.glob("*/entry_points.txt")
    line = blocks(page, "toml")[0].splitlines()[1].replace('"', "")
    entry_points.write_text(f"[npuflow.stages]\n{line}\n")
    forget_packages()

    result = npuflow.run(yaml.safe_load(blocks(page, "yaml")[0]), input=job, output=toys.output)

    long = (result.tables["kernels"]["duration_ns"] >= 50_000).sum()
    assert 0 < result.tables["long_kernels"].height == long
    assert (toys.output / "csv/long_kernels.csv").is_file()
