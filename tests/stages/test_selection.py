"""Selecting steps or a time window gives the rows that the whole run has for them."""

import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import npuflow
from stages.simulate import Job, write_job

SMALL = {"layers": 1, "steps": 4, "microbatches": 1, "data_parallel": 2}
JOBS = {
    "wraps": Job(**SMALL, first_task_id=65_400, slice_bytes=9_999),
    "two devices at level 2": Job(**SMALL, devices=2, level=2),
    "level 0": Job(**SMALL, level=0),
    "inferred steps": Job(**SMALL, framework=False),
}
BY_START = ("kernels", "tasks", "api", "ops", "ranges", "collectives", "aicpu_ops")
BY_STEP = (
    *(*BY_START, "counters", "transfers", "collective_times", "efficiency", "memory", "links"),
    *("steps", "breakdown", "idle_gaps", "segments", "step_time"),
)
STAGES = [
    *("framework", "structure", "ranges", "op_tree", "statistics", "breakdown", "efficiency"),
    *("communication", "segments", "parquet"),
]


@pytest.fixture(autouse=True)
def raise_faults(monkeypatch):
    monkeypatch.setenv("NPUFLOW_DEBUG", "1")


def run(source, output, stages=STAGES, window_rows=None, prefer="raw", **select):
    """Each stored table by name, and the damage."""
    shutil.rmtree(output, ignore_errors=True)
    executor = {"window_rows": window_rows, "kind": "threads"}
    config = {"stages": stages, "prefer": prefer, "select": select, "executor": executor}
    npuflow.run(config, input=source, output=output)
    tables = {
        folder.name: pl.concat(map(pl.read_parquet, sorted(folder.glob("*.parquet"))))
        for folder in (output / "tables").iterdir()
    }
    return {**tables, "damage": tables["problems"].filter(severity="damage")}


def assert_same(found, wanted, name):
    try:
        assert_frame_equal(found, wanted, categorical_as_str=True, check_exact=True)
    except AssertionError as error:
        raise AssertionError(f"{name}: {error}") from error


def assert_steps_are_as_in_whole(whole, source, output, steps, **more):
    part = run(source, output, steps=steps, **more)
    for name in whole.keys() & BY_STEP:
        assert_same(part[name], whole[name].filter(pl.col("step").is_in(steps)), name)
    assert_same(part["damage"], whole["damage"], "damage")
    return part


@pytest.fixture(scope="module", params=JOBS)
def simulated(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("selection")
    write_job(JOBS[request.param], folder / "job")
    rank = next((folder / "job").glob("*rank0*"))
    return rank, run(rank, folder / "whole")


@pytest.mark.parametrize(("steps", "window_rows"), [([1], None), ([3], 150), ([2, 4], None)])
def test_steps_of_a_simulated_dump(simulated, tmp_path, steps, window_rows):
    rank, whole = simulated
    part = assert_steps_are_as_in_whole(whole, rank, tmp_path, steps, window_rows=window_rows)
    assert 0 < len(part["kernels"]) < len(whole["kernels"])
