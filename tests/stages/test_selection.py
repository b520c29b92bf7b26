"""Selecting steps or a time window gives the rows that the whole run has for them."""

import json

import polars as pl
import pytest

import npuflow
from stages.simulate import Job, write_job
from tests.support import DATA, needs_shared
from tests.support.dumps import Dump, ops, wall
from tests.support.selection import run, steps_as_in_whole, window_as_in_whole, window_between

SMALL = {"layers": 1, "steps": 4, "microbatches": 1, "data_parallel": 2}
JOBS = {
    "wraps": Job(**SMALL, first_task_id=65_400, slice_bytes=9_999),
    "two devices at level 2": Job(**SMALL, devices=2, level=2),
    "level 0": Job(**SMALL, level=0),
    "inferred steps": Job(**SMALL, framework=False),
}
ORACLE = sorted(DATA.glob("oracle*/*/dump"))
EXPORTS = [
    "exported/two-ranks/text/level1",
    "exported/two-ranks/db/level1",
    "cases/serving-steps/base",
]


@pytest.fixture(autouse=True)
def raise_faults(monkeypatch):
    monkeypatch.setenv("NPUFLOW_DEBUG", "1")


@pytest.fixture(scope="module", params=JOBS)
def simulated(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("selection")
    write_job(JOBS[request.param], folder / "job")
    rank = next((folder / "job").glob("*rank0*"))
    return rank, run(rank, folder / "whole")


@pytest.mark.parametrize(("steps", "window_rows"), [([1], None), ([3], 400), ([2, 4], None)])
def test_steps_of_a_simulated_dump(simulated, tmp_path, steps, window_rows):
    rank, whole = simulated

    part = steps_as_in_whole(whole, rank, tmp_path, steps, window_rows=window_rows)

    assert 0 < len(part["kernels"]) < len(whole["kernels"])


@pytest.mark.parametrize("window_rows", [None, 400])
def test_steps_that_a_window_cuts_are_partial(simulated, tmp_path, window_rows):
    rank, whole = simulated
    window = window_between(whole, 0.125, 0.625)  # from the middle of step 1 to that of step 3

    part = window_as_in_whole(whole, rank, tmp_path, window, window_rows=window_rows)

    labels = dict(part["step_time"].select("step", "is_partial").rows())
    assert labels == {1: True, 2: False, 3: True}
    assert labels.items() <= dict(part["steps"].select("step", "is_partial").rows()).items()
    per_device = part["step_time"].group_by("device").agg(pl.col("step_ns").sum())
    assert set(per_device["step_ns"]) == {window[1] - window[0]}


@needs_shared
@pytest.mark.parametrize("dump", ORACLE, ids=lambda dump: dump.parent.name)
def test_oracle_case(dump, tmp_path):
    whole, spilled = run(dump, tmp_path), ORACLE.index(dump) % 4 == 0
    more = {"window_rows": 290 if spilled else None}

    part = window_as_in_whole(whole, dump, tmp_path, window_between(whole, 0.3, 0.7), **more)

    assert len(part["kernels"]) > 0
    if len(steps := whole["kernels"]["step"].drop_nulls().unique().sort()):
        steps_as_in_whole(whole, dump, tmp_path, [steps[len(steps) // 2]], **more)


@needs_shared
@pytest.mark.parametrize("name", EXPORTS)
def test_export_or_trace(name, tmp_path):
    source = DATA / name
    whole = run(source, tmp_path, prefer=None)
    step = whole["kernels"]["step"].drop_nulls().max()

    part = window_as_in_whole(whole, source, tmp_path, window_between(whole, 0.2, 0.4), prefer=None)

    assert 0 < len(part["kernels"]) < len(whole["kernels"])
    steps_as_in_whole(whole, source, tmp_path, [step], prefer=None)


def test_window_is_the_same_time_on_all_ranks_of_an_analysis(tmp_path):
    write_job(Job(**SMALL), tmp_path / "job")
    window = window_between(
        run(tmp_path / "job", tmp_path / "whole", ["wait_time", "parquet"]), 0.1, 0.8
    )

    result = npuflow.run(
        "analyze",
        input=tmp_path / "job",
        output=tmp_path / "out",
        settings={"select.time_ns": window},
    )

    lengths = result.tables["step_time"].group_by("rank").agg(pl.col("step_ns").sum())
    assert dict(lengths.rows()) == dict.fromkeys((0, 1), window[1] - window[0])
    assert result.exit_code == 0
    counted = result.tables["rank_statistic"].filter(subject="kernel")["count"].sum()
    in_whole_steps = result.tables["kernels"].filter(pl.col("step").is_in([2, 3]), role="compute")
    assert counted == len(in_whole_steps)


def test_window_with_no_whole_step_says_so_and_gives_no_verdict(tmp_path):
    write_job(Job(**SMALL), tmp_path / "job")
    whole = run(tmp_path / "job", tmp_path / "whole", ["wait_time", "parquet"])
    settings = {"select.time_ns": window_between(whole, 0.3, 0.6)}

    result = npuflow.run(
        "analyze", input=tmp_path / "job", output=tmp_path / "out", settings=settings
    )

    assert result.tables["jobs"]["verdict", "unknown_reason"].rows() == [
        ("unknown", "partial_steps")
    ]
    assert result.tables["replay_gains"].is_empty()
    assert "No step is whole" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("has_kernels", [True, False])
def test_window_may_end_in_a_gap_or_hold_only_the_work_of_the_host(tmp_path, has_kernels):
    write_job(Job(layers=4, steps=2, microbatches=1), tmp_path / "job")
    whole = run(tmp_path / "job", tmp_path / "whole")
    gaps = whole["segments"].filter(state="idle")
    gap = gaps.row(len(gaps) // 3 if has_kernels else 0, named=True)
    window = [whole["steps"]["start_ns"][0], gap["start_ns"] + gap["duration_ns"] - 1]
    settings = {"select.time_ns": window}

    result = npuflow.run(
        "analyze", input=tmp_path / "job", output=tmp_path / "out", settings=settings
    )

    assert result.exit_code == 0
    assert (
        result.tables["segments"]["kernel_id"][-1]
        == len(result.tables["kernels"])
        == gap["kernel_id"]
    )
    assert bool(len(result.tables["kernels"])) == has_kernels


def test_rank_that_starts_no_kernel_in_the_window_stays_in_its_job(tmp_path):
    write_job(Job(**SMALL), tmp_path / "job")
    whole = run(tmp_path / "job", tmp_path / "whole", ["wait_time", "parquet"])
    longest = whole["kernels"].filter(rank=0).sort("duration_ns").row(-1, named=True)
    window = [longest["start_ns"] + 1, longest["start_ns"] + 1000]
    settings = {"select.time_ns": window}

    tables = npuflow.run(
        "analyze", input=tmp_path / "job", output=tmp_path / "out", settings=settings
    ).tables

    assert tables["kernels"].filter(rank=0).is_empty()
    assert tables["step_time"]["rank", "job"].rows() == [(0, 0), (1, 0)]
    assert tables["jobs"]["rank_count", "verdict"].rows() == [(2, "unknown")]


def compare_in(window, base, other, output, **options):
    config = {"stages": [{"compare": options}], "select": {"time_ns": list(window)}}
    return npuflow.run({**config, "input": {"base": base, "other": other}}, output=output)


def test_comparison_of_parts_of_steps_says_so_and_refuses_the_gate(tmp_path):
    sides = [tmp_path / "base", tmp_path / "other"]
    for side in sides:
        write_job(Job(layers=1, steps=2, microbatches=1), side)
    window = window_between(run(sides[0], tmp_path / "whole", ["wait_time", "parquet"]), 0.3, 0.7)

    notes = compare_in(window, *sides, tmp_path / "out").tables["compare_notes"]

    assert notes["kind"].to_list().count("no_whole_step") == 2
    with pytest.raises(npuflow.ProfileError, match="holds no whole step of the base side"):
        compare_in(window, *sides, tmp_path / "out", fail_over="5%")


def test_window_that_misses_a_side_of_a_comparison_is_refused_with_its_times(tmp_path, monkeypatch):
    monkeypatch.delenv("NPUFLOW_DEBUG")
    base, other = ops(5).write(tmp_path / "base"), ops(2).write(tmp_path / "other")

    with pytest.raises(npuflow.ConfigError, match=f"nothing in the other side .* to {wall(1100)},"):
        compare_in((wall(1300), wall(1500)), base, other, tmp_path / "out")


@pytest.mark.parametrize("language", ["en", "zh"])
def test_terminal_and_report_name_the_selection(tmp_path, language):
    dump, window = ops(5).write(tmp_path), [wall(1100), wall(1300)]
    named = f"{window[0]} {'to' if language == 'en' else '至'} {window[1]} ns"

    def shown(**select):
        settings = {"select": select, "language": language}
        result = npuflow.run("analyze", input=dump, output=tmp_path / "out", settings=settings)
        report = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
        texts = (result._repr_html_(), npuflow.open(tmp_path / "out")._repr_html_(), report)
        return [named in text for text in texts]

    assert shown(time_ns=window) == [True] * 3
    assert shown() == [False] * 3


@pytest.mark.parametrize("window_rows", [None, 100])
def test_steps_are_inferred_from_the_counters_outside_a_window_too(tmp_path, window_rows):
    """`mine` has a type that tells no kind. Only its counters show that it multiplies matrices."""
    dump, names = Dump(), ["cast", "mine", "add", "mine", "mul", "mine", "relu", "sum"] * 8
    for task, name in enumerate(names):
        start = 10_000 + 100 * task + 300 * (task // 8)
        dump.op(name, task, start, start + 50, op_type="Mine" if name == "mine" else "Add")
        dump.pmu(start + 50, task, 1000, (500 if name == "mine" else 0,) * 8)
    dump = dump.write(tmp_path)
    whole = run(dump, tmp_path / "whole")
    window = window_between(whole, 0.4, 0.55)

    part = window_as_in_whole(whole, dump, tmp_path / "part", window, window_rows=window_rows)

    assert part["kernels"]["step"].unique().sort().to_list() == [4, 5]


def test_window_holds_its_start_and_not_its_end(tmp_path):
    dump = ops(5).write(tmp_path)  # they start at ticks 1000, 1100, ...

    tables = run(dump, tmp_path / "out", time_ns=[wall(1100), wall(1300)])

    assert tables["kernels"].select("name", "kernel_id", "wait_ns").rows() == [
        ("op1", 1, 500),
        ("op2", 2, 500),
    ]
    assert tables["op_statistic"]["count"].sum() == 2
    assert tables["step_time"].select("step_ns", "computing_ns").rows() == [(2000, 1000)]


@pytest.mark.parametrize("window_rows", [None, 100])
def test_window_that_holds_nothing_is_refused_with_the_times_there_are(tmp_path, window_rows):
    dump = ops(5).write(tmp_path)
    in_microseconds = [wall(1100) // 1000, wall(1300) // 1000]

    with pytest.raises(
        npuflow.ConfigError, match=f"nothing in the input .* to {wall(1400)}, in nano"
    ):
        run(dump, tmp_path / "out", window_rows=window_rows, time_ns=in_microseconds)


@pytest.mark.parametrize(
    ("value", "message"),
    [(5, "write .from, to."), ([1.5, 2], "whole nanoseconds"), ([7, 7], "must be after the first")],
)
def test_malformed_window_is_refused(tmp_path, value, message):
    with pytest.raises(npuflow.ConfigError, match=f"select.time_ns: .*{message}"):
        run(tmp_path, tmp_path / "out", time_ns=value)


def test_another_window_is_not_taken_for_an_earlier_result(tmp_path):
    dump, output = ops(5).write(tmp_path), tmp_path / "out"

    def kernels_and_reuse(last_tick):
        select = {"time_ns": [wall(1000), wall(last_tick)]}
        npuflow.run(
            {"stages": ["wait_time", "parquet"], "select": select}, input=dump, output=output
        )
        (profile,) = json.loads((output / "manifest.json").read_text())["profiles"]
        return profile["rows"]["kernels"], profile["reused"]

    assert [kernels_and_reuse(tick) for tick in (1200, 1200, 1300)] == [
        (2, False),
        (2, True),
        (3, False),
    ]
