"""A capture with the CPU activity alone has a `FRAMEWORK` folder and no dump."""

import json

import polars as pl
import pytest

from stages.model.tables.host import OPS, STEPS
from tests.support import cli, tables_of
from tests.support.framework import EPOCH, MONOTONIC, TICK, op

SECOND = 10**9
END = {"collectionTimeEnd": EPOCH + SECOND, "MonotonicTimeEnd": MONOTONIC + SECOND}


def write_worker(folder, activities=("CPU",), counter=True, end=END):
    start = {"syscnt_enable": counter, "freq": 100, "start_cnt": TICK, "start_monotonic": MONOTONIC}
    common = {"activities": [f"ProfilerActivity.{one}" for one in activities]}
    info = {"config": {"common_config": common}, "start_info": start, "end_info": end}
    zero = TICK if counter else MONOTONIC
    (folder / "FRAMEWORK").mkdir(parents=True)
    (folder / "profiler_info.json").write_text(json.dumps(info))
    (folder / "FRAMEWORK/torch.op_range").write_bytes(
        op("aten::mm", 20, 30, zero=zero) + op("ProfilerStep#3", 10, 50, zero=zero)
    )
    return folder


@pytest.mark.parametrize(("counter", "tick_ns"), [(True, 10), (False, 1)])
def test_times_follow_from_the_readings_in_profiler_info(tmp_path, counter, tick_ns):
    found = tables_of(write_worker(tmp_path, counter=counter), OPS, STEPS)

    assert found[STEPS].select("step", "start_ns", "duration_ns").rows() == [
        (3, EPOCH + 10 * tick_ns, 40 * tick_ns)
    ]
    assert found[OPS]["name"].to_list() == ["ProfilerStep#3", "aten::mm"]


@pytest.mark.parametrize(
    ("command", "table", "column", "expected"),
    [("export", "problems", "kind", ["cpu_only"]), ("analyze", "steps", "step", [3])],
)
def test_the_folder_is_whole(tmp_path, command, table, column, expected):
    done = cli(command, write_worker(tmp_path / "worker"), "-o", tmp_path / "out")

    assert done.returncode == 0, done.stderr
    assert pl.read_parquet(tmp_path / f"out/tables/{table}/*.parquet")[column].to_list() == expected


@pytest.mark.parametrize(
    ("worker", "cause"),
    [({"activities": ("CPU", "NPU")}, "no PROF_* dump"), ({"end": {}}, "clock readings")],
    ids=["the dump is lost", "the clock is not stated"],
)
def test_a_folder_that_lacks_something_says_what(tmp_path, worker, cause):
    done = cli("analyze", write_worker(tmp_path / "worker", **worker), "-o", tmp_path / "out")

    assert done.returncode != 0
    assert cause in " ".join((done.stdout + done.stderr).split())
