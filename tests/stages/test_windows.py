"""A spilled dump gives the same files, counts and problems, whatever the size of its windows."""

import json
import random
import shutil

import polars as pl
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import npuflow
from stages.simulate import Job, write_job
from tests.support import DATA, ROOT, needs_shared
from tests.support.dumps import TRACK, Dump, counted, ops

MORE_TABLES = ["api", "collectives", "transfers", "flips"]
SMALL = {"layers": 1, "steps": 2, "microbatches": 1, "data_parallel": 2}
JOBS = {
    "wraps": Job(**SMALL, first_task_id=65_520, slice_bytes=9_999),
    "two devices at level 2": Job(**SMALL, devices=2, level=2),
    "level 0": Job(**SMALL, level=0, framework=False),
}
ORACLE = sorted(DATA.glob("oracle*/*/dump"))


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@pytest.fixture(autouse=True)
def raise_faults(monkeypatch):
    monkeypatch.setenv("NPUFLOW_DEBUG", "1")


def exported(dump, output, window_rows=None, preset="export", **more):
    """All that a run gives, by name. For a dump that is refused, the message."""
    config = yaml.safe_load((ROOT / "configs" / f"{preset}.yaml").read_text())
    if preset == "export":
        config["stages"][-1] = {
            "parquet": {"tables": [*config["stages"][-1]["parquet"]["tables"], *MORE_TABLES]}
        }
    config |= {"prefer": "raw", "executor": {"window_rows": window_rows}, **more}
    shutil.rmtree(output, ignore_errors=True)
    try:
        npuflow.run(config, input=dump, output=output)
    except npuflow.ProfileError as error:
        return {"error": str(error)}
    files = {str(path.relative_to(output)): path for path in output.glob("[ct]*/**/*.*")}
    return {
        "profiles": json.loads((output / "manifest.json").read_text())["profiles"],
        **{name: path.read_bytes() for name, path in files.items() if path.suffix == ".csv"},
        **{
            name: pl.read_parquet(path).write_json()
            for name, path in files.items()
            if path.suffix == ".parquet"
        },
    }


def assert_same(dump, folder, *sizes, **more):
    """Returns the problems."""
    whole = exported(dump, folder / "whole", **more)
    for size in sizes:
        spilled = exported(dump, folder / "spilled", size, **more)
        assert [name for name in whole | spilled if whole.get(name) != spilled.get(name)] == []
    return None if "error" in whole else pl.read_csv(whole["csv/problems.csv"])


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("job") / "job" for name in JOBS}
    for name, job in JOBS.items():
        write_job(job, folders[name])
    return {name: next(folder.glob("*rank0*")) for name, folder in folders.items()}


@pytest.mark.parametrize("name", JOBS)
@seeded(2)
@given(size=st.integers(40, 600))
def test_simulated_dump(simulated, tmp_path, name, size):
    assert assert_same(simulated[name], tmp_path, size) is not None


@needs_shared
@pytest.mark.parametrize("dump", ORACLE, ids=lambda dump: dump.parent.name)
def test_oracle_case(dump, tmp_path):
    """Each case draws its own sizes, so that the cases together try many."""
    draw = random.Random(dump.parent.name).randint

    assert assert_same(dump, tmp_path, draw(30, 120), draw(121, 1500)) is not None


@needs_shared
@pytest.mark.parametrize("dump", ORACLE, ids=lambda dump: dump.parent.name)
def test_analysis_of_an_oracle_case(dump, tmp_path):
    size = random.Random(dump.parent.name).randint(60, 600)

    assert assert_same(dump, tmp_path, size, preset="analyze") is not None


@pytest.mark.parametrize("name", JOBS)
@seeded(1)
@given(size=st.integers(200, 600))
def test_analysis_of_a_simulated_dump(simulated, tmp_path, name, size):
    assert assert_same(simulated[name], tmp_path, size, preset="analyze") is not None


def test_analysis_of_a_job_with_faults_and_experts(tmp_path):
    faults = [{"kind": kind} for kind in ("ai_cpu", "stream_sync")]
    write_job(Job(**SMALL, expert_parallel=2, faults=faults), tmp_path / "job")
    dump = next((tmp_path / "job").glob("*rank0*"))

    assert assert_same(dump, tmp_path, 500, preset="analyze") is not None


@needs_shared
def test_analysis_of_a_real_export(tmp_path):
    export = DATA / "exported" / "old-2023"

    assert assert_same(export, tmp_path, 500, preset="analyze") is not None


def test_comparison(simulated, tmp_path):
    sides = {"base": simulated["wraps"], "other": simulated["level 0"]}

    assert assert_same(sides, tmp_path, 500, preset="compare") is not None


def test_selected_steps_and_devices(simulated, tmp_path):
    dump, select = simulated["two devices at level 2"], {"steps": [2], "devices": [1]}

    assert assert_same(dump, tmp_path, 200, select=select) is not None


@seeded(8)
@given(data=st.data())
def test_dump_with_records_lost_repeated_or_out_of_order(simulated, tmp_path, data):
    dump = tmp_path / "dump"
    shutil.rmtree(dump, ignore_errors=True)
    shutil.copytree(simulated["level 0" if data.draw(st.booleans()) else "wraps"], dump)
    kinds = {"*task_track*": 64, "*api_event*": 40, "stars_soc*": 64, "*node_basic*": 64}
    kind = data.draw(st.sampled_from(sorted(kinds)))
    slices = [path for path in dump.rglob(kind) if path.suffix != ".done"]
    slices.sort(key=lambda path: int(path.name.rpartition("_")[2]))
    content = b"".join(path.read_bytes() for path in slices)
    cuts = st.lists(st.integers(0, len(content) // kinds[kind]), min_size=2, max_size=2)
    start, stop = (at * kinds[kind] for at in sorted(data.draw(cuts)))
    head, middle, tail = content[:start], content[start:stop], content[stop:]
    changes = [head + tail, head + middle + middle + tail, middle + head + tail]
    for path in list(dump.rglob(kind)):
        path.unlink()
    for path in slices[:1]:
        path.write_bytes(data.draw(st.sampled_from(changes)))

    assert_same(dump, tmp_path, data.draw(st.integers(60, 400)))


def test_flip_moves_back_over_tasks_of_earlier_windows(tmp_path):
    dump = Dump()
    for place, task in enumerate([0, 1, 65_533, 65_534, 0, 1, 2]):
        dump.op(f"op{place}", task, 1000 + 100 * place, 1050 + 100 * place)
    dump.flip(1700, task=3)

    assert_same(dump.write(tmp_path), tmp_path, 1, 2, 3)

    tasks = pl.read_parquet(tmp_path / "spilled/tables/tasks/*.parquet")
    assert tasks["batch_id"].to_list() == [0, 0, 0, 0, 1, 1, 1]


def test_replays_of_overlapping_runs_in_launches_that_overlap(tmp_path):
    dump = ops(4)
    dump.span(5, 38, thread=8, name="long")
    dump.track(36, 9, stream=3, thread=8)
    dump.node(7, "long", thread=8)
    for start in (2000, 2010, 2100):
        dump.run(start, start + 50, 9, stream=3)
        dump.pmu(start + 45, 9, cycles=start, stream=3)

    assert_same(dump.write(tmp_path), tmp_path, 1, 4)

    kernels = pl.read_parquet(tmp_path / "spilled/tables/kernels/*.parquet")
    assert kernels.filter(name="long")["duration_ns"].to_list() == [500, 500, 500]


def test_damage_that_only_several_windows_together_show(tmp_path):
    dump = Dump()
    for task in range(12):
        start = 1000 + 100 * task
        end = {2: 900_000, 7: start - 5}.get(task, start + 50)
        dump.op(f"op{task}", task, start, end)
        if task < 6:
            dump.pmu(start + 40, task, cycles=10)

    problems = assert_same(dump.write(tmp_path), tmp_path, 1, 3)

    assert counted(problems, "damage") == {"overlong_kernels": 1, "bad_time": 1, "lost_records": 5}


@pytest.mark.parametrize("lost", [TRACK, "host/data/aging.api_event", "device_0/data/stars_soc"])
def test_dump_that_lacks_a_file(tmp_path, lost):
    dump = ops(6).write(tmp_path)
    for path in dump.glob(f"{lost}*"):
        path.unlink()

    assert assert_same(dump, tmp_path, 4) is None
