"""The critical path and its replay: on traces worked out by hand, simulated jobs and real ones."""

import json
from dataclasses import replace

import polars as pl
import pytest

from scripts.benchmarks.replay import TOLERANCE, predictions
from stages.model.replay_gains import gain_sentence
from stages.model.tables.account import STEP_TIME
from stages.model.tables.advice import ADVICE
from stages.model.tables.critical_path import CRITICAL_PATH, REPLAY_GAINS
from stages.simulate import Fault, Job, write_job
from stages.simulate.healthy_step import healthy_step
from stages.simulate.ops import MS
from tests.support import DATA, cli, needs_shared, tables_of


def event(category, name, start, end, **args):
    times = {"ts": 1_000_000 + start, "dur": end - start}
    return {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": 1, **times, "args": args}


def trace(folder, length, kernels, calls=()):
    """One step of a GPU trace, in µs. A kernel is its name, stream, launch, start and end."""
    events = [event("user_annotation", "ProfilerStep#1", 0, length)]
    for number, (name, stream, launch, start, end) in enumerate(kernels, 1):
        events.append(
            event("kernel", name, start, end, device=0, stream=stream, correlation=number)
        )
        if launch is not None:
            call = event("cuda_runtime", "cudaLaunchKernel", launch, launch + 1, correlation=number)
            events.append(call)
    for name, start, end in calls:
        events.append(event("cpu_op" if "::" in name else "cuda_runtime", name, start, end))
    path = folder / "step.pt.trace.json"
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path


def analysed(path, **options):
    stages = ["op_tree", {"critical_path": options}]
    return tables_of(path, CRITICAL_PATH, REPLAY_GAINS, STEP_TIME, stages=stages)


def pieces(tables):
    return tables[CRITICAL_PATH].select("what", "name", pl.col("duration_ns") // 1000).rows()


def gains(tables):
    rows = tables[REPLAY_GAINS].filter(pl.col("change") != "free_kernels")
    return {name or "host": gain_ns / 1000 for name, gain_ns in rows["op_type", "gain_ns"].rows()}


def assert_pieces_sum_to_the_step(tables):
    path = tables[CRITICAL_PATH]
    sums = path.group_by("job", "step").agg(step_ns=pl.col("duration_ns").sum())
    assert len(sums) > 0
    assert sums.join(tables[STEP_TIME], sums.columns, "anti").is_empty()


def test_a_faster_kernel_gains_nothing_while_the_host_is_the_limit(tmp_path):
    kernels = [("big", 7, 10, 15, 75), ("small", 7, 100, 105, 107)]
    tables = analysed(trace(tmp_path, 200, kernels))

    assert pieces(tables) == [("host", "big", 10), ("host", "small", 90), ("host", None, 100)]
    assert gains(tables) == {"host": 138, "big": 0, "small": 0}  # 200 - 60 - 2
    assert "gain next to nothing" in gain_sentence(tables[REPLAY_GAINS], "en")


@pytest.mark.parametrize("call", ["cudaStreamSynchronize", "aten::_local_scalar_dense"])
def test_a_blocking_call_ties_the_host_to_the_device(tmp_path, call):
    kernels = [("big", 7, 10, 15, 75), ("small", 7, 100, 105, 107)]
    tables = analysed(trace(tmp_path, 200, kernels, [(call, 20, 78)]))

    assert pieces(tables) == [
        *[("host", "big", 10), ("launch", "big", 5), ("kernel", "big", 60), ("sync", call, 3)],
        *[("host", "small", 22), ("host", None, 100)],
    ]
    assert gains(tables) == {"host": 138, "big": 30, "small": 0}


def test_an_item_of_a_tensor_on_the_host_ties_nothing(tmp_path):
    kernels = [("big", 7, 10, 15, 75), ("small", 7, 100, 105, 107)]
    tables = analysed(trace(tmp_path, 200, kernels, [("aten::_local_scalar_dense", 80, 82)]))

    assert gains(tables)["big"] == 0


def test_a_pause_until_the_device_ran_dry_is_a_wait_where_no_call_shows_one(tmp_path):
    kernels = [("big", 7, 10, 15, 4015), ("small", 7, 4100, 4105, 4107)]
    kernels += [("small", 7, launch, launch + 5, launch + 7) for launch in (4110, 4120, 4130)]

    assert gains(analysed(trace(tmp_path, 4200, kernels)))["big"] == 2000


def test_a_full_queue_holds_the_host_back(tmp_path):
    # The host launches every µs until it is 600 kernels ahead, and then as each one ends.
    kernels = [
        ("big", 7, max(n + 1, 100 * (n - 599) + 6), 100 * n + 6, 100 * n + 106) for n in range(3000)
    ]
    tables = analysed(
        trace(tmp_path, 300_010, kernels, [("cudaDeviceSynchronize", 240_020, 300_008)])
    )

    assert gains(tables)["big"] == pytest.approx(150_000, rel=0.01)


def test_the_gain_ends_where_another_stream_becomes_the_limit(tmp_path):
    kernels = [("long", 7, 1, 6, 106), ("beside", 8, 2, 7, 87), ("after", 8, 3, 107, 117)]
    tables = analysed(trace(tmp_path, 120, kernels, [("cudaDeviceSynchronize", 5, 119)]))

    assert [name for what, name, _ in pieces(tables) if what == "kernel"] == ["long", "after"]
    found = gains(tables)
    assert (found["long"], found["beside"], found["after"]) == (20, 0, 5)  # 107 - 87, not 50


def test_a_profile_with_no_launch_times_has_a_path_and_no_gain(tmp_path):
    tables = analysed(trace(tmp_path, 200, [("a", 7, None, 15, 75), ("b", 7, None, 105, 107)]))

    assert [what for what, _, _ in pieces(tables)] == ["gap", "kernel", "gap", "kernel", "gap"]
    assert tables[REPLAY_GAINS]["gain_ns", "unknown_reason"].rows() == [(None, "no_launch_times")]
    assert "no launch times" in gain_sentence(tables[REPLAY_GAINS], "en")
    assert_pieces_sum_to_the_step(tables)


@pytest.fixture(scope="module")
def straggler(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    faults = (Fault(kind="slow_kernels", rank=1),)
    job = Job(tensor_parallel=2, data_parallel=2, layers=1, ranks_per_host=1, faults=faults)
    write_job(job.model_copy(update={"clock_skew_ns": 10**9}), folder)
    return folder


def test_the_path_runs_through_the_late_rank_on_its_own_clock(straggler):
    tables = analysed(straggler)

    assert_pieces_sum_to_the_step(tables)
    path = tables[CRITICAL_PATH]
    kernels = path.filter(what="kernel")
    assert kernels.filter(rank=1)["duration_ns"].sum() > 0.9 * kernels["duration_ns"].sum()
    steps = path.join(tables[STEP_TIME], ["profile", "step"], suffix="_of_step")
    assert ((steps["start_ns"] - steps["start_ns_of_step"]).abs() < 1.1 * steps["step_ns"]).all()


def test_a_job_beyond_the_budget_is_replayed_on_the_ranks_that_wait_least(straggler):
    some, none = (analysed(straggler, max_kernels=limit) for limit in (200, 10))

    assert some[CRITICAL_PATH]["rank"].unique().to_list() == [1]
    assert some[REPLAY_GAINS]["device_count"].unique().to_list() == [1]
    assert_pieces_sum_to_the_step(some)
    assert none[REPLAY_GAINS]["unknown_reason"].to_list() == ["too_large"]


@pytest.mark.parametrize(
    ("shape", "fault"),
    [({"pipeline_parallel": 2}, "slow_dataloader"), ({"tensor_parallel": 2}, "slow_dispatch")],
)
def test_gains_are_those_of_the_job_simulated_with_the_change(tmp_path, shape, fault):
    found = predictions(Job(**shape, layers=1, faults=(Fault(kind=fault),)), tmp_path)

    assert not found[0].is_small
    assert [one for one in found if one.error > TOLERANCE] == []


def test_the_terminal_and_the_report_give_the_same_sentence(tmp_path):
    path = trace(tmp_path, 200, [("big", 7, 10, 15, 75), ("small", 7, 100, 105, 107)])
    sentence = gain_sentence(analysed(path)[REPLAY_GAINS], "en")

    done = cli("analyze", path, "-o", tmp_path / "out")

    assert "(69%) if the host cost nothing" in sentence
    assert sentence in done.stdout
    assert sentence in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_the_advisor_promises_no_more_from_a_kernel_than_the_replay(tmp_path, monkeypatch):
    def with_slow_host(job, stage):
        load, copy, *rest = healthy_step(job, stage)
        return [load, copy, *(replace(one, op=replace(one.op, python_ns=8 * MS)) for one in rest)]

    monkeypatch.setattr("stages.simulate.program.healthy_step", with_slow_host)
    write_job(Job(faults=(Fault(kind="ai_cpu", size=80),)), tmp_path)

    alone = tables_of(tmp_path, ADVICE)[ADVICE].filter(rule="ai_cpu")
    tables = tables_of(tmp_path, ADVICE, REPLAY_GAINS, stages=["advisor", "critical_path"])

    limited = tables[ADVICE].filter(rule="ai_cpu").row(0, named=True)
    most_ns = tables[REPLAY_GAINS].filter(change="free_kernels")["gain_ns"].item()
    assert limited["gain_ns"] == most_ns < alone["gain_ns"].item() / 2
    assert limited["cost_ns"] == alone["cost_ns"].item()
    assert "if all kernels took no time" in limited["detail"]


@needs_shared
@pytest.mark.parametrize("name", ["raw/910b-l0-qwen/dump", "exported/two-ranks/text/level1"])
def test_a_free_host_gains_no_more_than_the_idle_time_of_a_real_profile(name):
    tables = analysed(DATA / name)

    assert_pieces_sum_to_the_step(tables)
    idle_ns = tables[STEP_TIME]["idle_ns"].mean()
    assert 0.8 * idle_ns < 1000 * gains(tables)["host"] <= idle_ns
