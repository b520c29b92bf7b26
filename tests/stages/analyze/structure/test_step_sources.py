import json
import shutil

import numpy as np
import polars as pl
import pytest

from pipeline.config.loading import load_config
from pipeline.errors import ConfigError
from pipeline.execute.in_memory import compute
from pipeline.execute.runner import Watcher, run
from pipeline.plan.shard import Shard
from pipeline.problems import PROBLEMS
from pipeline.storage.stored_tables import StoredTables
from stages.analyze.structure.annotations import step_ranges
from stages.analyze.structure.find_steps import FIND_STEPS
from stages.analyze.structure.partial_steps import partial_steps
from stages.model.mean_step import mean_steps, phase_steps
from stages.model.tables.account import STEP_TIME
from stages.model.tables.advice import FINDINGS
from stages.model.tables.analysis import BREAKDOWN, IDLE_GAPS
from stages.model.tables.cluster import JOBS, STRAGGLERS
from stages.model.tables.communication import COLLECTIVES
from stages.model.tables.comparison import COMPARE_NOTES, COMPARE_OVERALL, COMPARE_PHASES
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import API, HOST_OPS, OPS, STEPS
from stages.model.tables.ranges import MARKED_RANGES
from stages.simulate.serving import ServingJob, write_serving_job
from stages.sources.find import find_profiles
from tests.support import DATA, cli, frame, needs_shared, tables_of, through
from tests.support.traces import span

REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"
DECODE, PREFILL = "execute_context_0(0)_generation_8(8)", "execute_context_1(900)_generation_0(0)"


def write_trace(path, steps, rank=0, is_slow=False, ahead_us=0):
    """A step is the name of its range or None, its gemms' microseconds, and how many of its four
    blocks ran. A block is a gemm and an all-reduce, in which a quick rank waits for 200 µs."""
    events, now = [], ahead_us
    message = {"Collective name": "allreduce", "Process Group Name": "0", "Group size": 2}

    def launch(name, duration, **args):
        nonlocal now
        link = {"correlation": len(events) + 1}
        events.append(span("aten::mm", now + 1, 8, "cpu_op"))
        events.append(span("cudaLaunchKernel", now + 2, 4, "cuda_runtime", args=link))
        place = {"device": rank, "stream": 7}
        events.append(span(name, now + 10, duration, "kernel", 0, 7, link | place | args))
        now += duration

    for name, gemm_us, blocks in steps:
        start = now
        for _ in range(blocks):
            launch("gemm", gemm_us + 200 * is_slow)
            launch(REDUCE, 100 + 200 * (not is_slow), **message)
        if name:
            events.append(span(name, start, now - start, "user_annotation"))
    path.parent.mkdir(exist_ok=True)
    header = {"distributedInfo": {"rank": rank, "world_size": 2}, "schemaVersion": 1}
    path.write_text(json.dumps({**header, "traceEvents": events}))
    return path


def marked(*blocks, first=5):
    return [(f"ProfilerStep#{n}", 700, count) for n, count in enumerate(blocks, first)]


def unmarked(*blocks):
    return [(None, 700, count) for count in blocks]


def with_structure(path, *tables, select=None, **options):
    stages = [{"structure": options}, "segments"]
    return tables_of(path, *tables, stages=stages, select=select or {})


def step_sizes(tables, **where):
    rows = tables[KERNELS].filter(**where) if where else tables[KERNELS]
    return dict(rows.group_by("step").len().rows())


@pytest.mark.parametrize(
    ("name", "phases"),
    [
        (DECODE, ["decode"]),
        (PREFILL, ["prefill"]),
        ("execute_context_2(900)_generation_10(10)", ["mixed"]),
        ("execute_new_0_cached_7", ["decode"]),
        ("step[EXTEND bs=2 toks=900]", ["prefill"]),
        ("step[DECODE bs=206 g_sq=206 g_sk=210944]", ["decode"]),
        ("step[TARGET_VERIFY bs=4]", ["decode"]),
        ("step[MIXED bs=4]", ["mixed"]),
        ("step[DRAFT_EXTEND bs=4]", []),
        ("prepare input", [None]),
        ("step 12", [None]),
        ("Optimizer.step#SGD.step", []),
    ],
)
def test_the_engines_spellings(name, phases):
    ops = frame(HOST_OPS, name=[name], start_ns=[0], duration_ns=[5])
    assert step_ranges(ops)["phase"].to_list() == phases


def test_every_table_follows_annotated_steps_but_the_breakdown(tmp_path):
    steps = [(PREFILL, 2000, 4), ("execute_context_0(0)_generation_0(0)", 0, 0), (DECODE, 700, 4)]
    path = write_trace(tmp_path / "a.json", steps)
    following = (KERNELS, COLLECTIVES, TASKS, API, OPS, STEP_TIME)
    tables = with_structure(path, *following, STEPS, BREAKDOWN, IDLE_GAPS)
    assert tables[STEPS].select("step", "source", "phase", "is_partial").rows() == [
        (1, "annotations", "prefill", False),
        (2, "annotations", "decode", False),
    ]
    assert step_sizes(tables) == {1: 8, 2: 8}
    for table in following:
        assert set(tables[table]["step"]) == {1, 2}, table
    assert tables[BREAKDOWN]["step"].to_list() == [None]


def test_kernels_after_an_engines_range_belong_to_its_step(tmp_path):
    path = write_trace(tmp_path / "a.json", [(DECODE, 700, 3), *unmarked(1)] * 2 + unmarked(5))
    assert step_sizes(with_structure(path, KERNELS)) == {1: 8, 2: 8, None: 10}


@pytest.mark.parametrize(
    ("options", "expected", "source"),
    [
        ({}, {5: 8, 6: 8}, "marks"),
        ({"step_kernel": "gemm"}, dict.fromkeys(range(1, 9), 2), "kernel"),
        ({"step_annotation": "Step#6"}, {None: 8, 6: 8}, "annotations"),
        ({"step_window": {"start_ms": 1, "end_ms": 4}}, {None: 10, 1: 6}, "window"),
        ({"step_kernel": "absent"}, {5: 8, 6: 8}, "marks"),
    ],
)
def test_a_boundary_in_the_config_overrides_the_marks(tmp_path, options, expected, source):
    path = write_trace(tmp_path / "a.json", marked(4, 4))
    tables = with_structure(path, KERNELS, STEPS, **options)
    assert step_sizes(tables) == expected
    assert set(tables[STEPS]["source"]) == {source}
    is_noted = "step_boundary_not_found" in tables[PROBLEMS]["kind"]
    assert is_noted == (options.get("step_kernel") == "absent")


def test_two_boundaries_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="only one of"):
        with_structure(tmp_path, KERNELS, step_kernel="a", step_annotation="b")


def test_export_and_the_switch_infer_nothing(tmp_path):
    path = write_trace(tmp_path / "a.json", [(DECODE, 700, 4)] * 3)
    assert step_sizes(with_structure(path, KERNELS, infer_steps=False)) == {None: 24}
    assert cli("export", path, "-o", tmp_path / "out").returncode == 0
    assert StoredTables(tmp_path / "out")["kernels"]["step"].count() == 0


@pytest.fixture
def mixed_job(tmp_path):
    """Rank 1 is slow and has no marks."""
    write_trace(tmp_path / "job/rank0.json", marked(4, 4, 4))
    write_trace(tmp_path / "job/rank1.json", unmarked(4, 4, 4), 1, is_slow=True)
    return tmp_path / "job"


def test_a_rank_without_marks_takes_the_steps_of_its_job(mixed_job):
    tables = tables_of(mixed_job, STRAGGLERS, JOBS, STEPS, KERNELS)
    assert step_sizes(tables, rank=1) == {5: 8, 6: 8, 7: 8}
    assert set(tables[STEPS].filter(rank=1)["source"]) == {"other_ranks"}
    assert tables[STRAGGLERS].filter("is_straggler")["rank"].to_list() == [1]
    assert step_sizes(with_structure(mixed_job, KERNELS, select={"steps": [6]})) == {6: 16}


def test_a_rank_whose_capture_began_later_gets_the_same_numbers(tmp_path):
    write_trace(tmp_path / "rank0.json", marked(4, 4, 4))
    write_trace(tmp_path / "rank1.json", unmarked(2, 4), 1, is_slow=True, ahead_us=6000)
    tables = with_structure(tmp_path, KERNELS, STEPS)
    assert step_sizes(tables, rank=1) == {6: 4, 7: 8}
    assert tables[STEPS].filter(rank=1)["is_partial"].to_list() == [True, False]


def test_a_rank_of_another_job_takes_no_steps(tmp_path):
    write_trace(tmp_path / "rank0.json", marked(4, 4, 4))
    write_trace(tmp_path / "rank1.json", [(None, 1900, 12)], 1)
    assert step_sizes(with_structure(tmp_path, KERNELS), rank=1) == {None: 24}


def test_shards_and_reruns_redo_only_what_other_ranks_change(mixed_job, tmp_path):
    config = load_config(
        {"stages": ["segments", "parquet"]}, input=mixed_job, output=tmp_path / "out"
    )

    def rerun():
        reused = [one.reused for one in run(config, find_profiles, Watcher()).outcomes]
        steps = StoredTables(tmp_path / "out")["step_time"].filter(rank=1)["step"]
        return reused, steps.to_list()

    for index in range(2):
        run(config, find_profiles, Watcher(), Shard(index, 2))
    assert rerun() == ([True, False], [5, 6, 7])
    assert rerun() == ([True, True], [5, 6, 7])
    write_trace(mixed_job / "rank0.json", marked(4, 4, 4, first=20))
    assert rerun() == ([False, False], [20, 21, 22])
    (mixed_job / "rank0.json").unlink()
    assert rerun()[1] == [None]


def test_rank_in_an_archive_is_unpacked_again_to_take_steps(mixed_job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    archive = shutil.make_archive(folder / "job", "gztar", mixed_job)
    config = load_config({"stages": ["segments", "parquet"]}, input=archive, output=folder / "out")
    run(config, find_profiles, Watcher(), Shard(1, 2))

    run(config, find_profiles, Watcher())

    assert StoredTables(folder / "out")["step_time"].filter(rank=1)["step"].to_list() == [5, 6, 7]


def test_simulated_ranks_that_start_in_different_steps_agree_on_the_numbers(tmp_path):
    job = ServingJob(tensor_parallel=4, steps=12, layers=2, cut=True, seed=1)
    truth = write_serving_job(job, tmp_path)
    assert truth.group_by("rank").agg(pl.col("step").min())["step"].n_unique() > 1
    found = with_structure(tmp_path, STEPS)[STEPS].filter(~pl.col("is_partial"))
    pairs = found.join(truth, ["rank", "start_ns"], suffix="_true")
    assert len(pairs) == len(found) >= 4 * 8
    assert (pairs["step"] - pairs["step_true"]).n_unique() == 1
    assert pairs["phase"].to_list() == pairs["phase_true"].to_list()


def test_a_cut_step_is_in_no_mean_and_no_share(tmp_path):
    path = write_trace(tmp_path / "a.json", [*marked(4, 4), ("ProfilerStep#7", 3000, 1)])
    tables = tables_of(path, FINDINGS, STEP_TIME)
    assert tables[STEP_TIME]["is_partial"].to_list() == [False, False, True]
    assert mean_steps(tables[STEP_TIME])["step_ns"].item() == 4_005_000
    (finding,) = tables[FINDINGS].filter(rule="exposed_communication").to_dicts()
    assert (finding["steps"], finding["cost_ns"]) == ([5, 6], 8 * 300_000)


def test_each_phase_has_its_own_median_and_p99():
    times = [10] * 197 + [50, 70, 90] + [1000, 3000]
    rows = frame(
        STEP_TIME,
        step=range(202),
        step_ns=times,
        computing_ns=times,
        phase=["decode"] * 200 + ["prefill"] * 2,
    ).with_columns(profile=pl.lit("a"))
    assert phase_steps(rows).select("phase", "step_count", "median_ns", "p99_ns").rows() == [
        ("prefill", 2, 2000, 3000),
        ("decode", 200, 10, 50),
    ]


def compared(base, other, **options):
    stages = [{"compare": {"fail_over": "5%", **options}}]
    config = load_config({"stages": stages}, input={"base": base, "other": other})
    result = compute(config, find_profiles, [COMPARE_OVERALL])
    return result.tables, any(notice.fails_gate for notice in result.context.notices)


def served(path, prefills, prefill_us=3000, decode_us=700):
    return write_trace(path, [(DECODE, decode_us, 4)] * 20 + [(PREFILL, prefill_us, 4)] * prefills)


@pytest.mark.parametrize(
    ("change", "fails"),
    [({}, False), ({"prefill_us": 3300}, True), ({"decode_us": 800}, True)],
)
def test_the_gate_holds_each_phase_against_itself(tmp_path, change, fails):
    tables, failed = compared(
        served(tmp_path / "a.json", 1), served(tmp_path / "b.json", 6, **change)
    )
    assert failed == fails
    assert "one_phase" in tables[COMPARE_NOTES]["kind"]
    assert tables[COMPARE_PHASES].select("phase", "base_steps", "other_steps").rows() == [
        ("prefill", 1, 6),
        ("decode", 20, 20),
    ]


def test_the_gate_leaves_out_a_cut_step_and_says_so(tmp_path):
    base = write_trace(tmp_path / "a.json", marked(4, 4, 4, 1))
    tables, failed = compared(base, write_trace(tmp_path / "b.json", marked(4, 4, 4)))
    assert not failed
    assert tables[COMPARE_OVERALL]["diff_ns"][0] == 0
    assert tables[COMPARE_NOTES]["kind"].to_list() == ["partial_steps"]


def test_the_terminal_and_the_report_give_each_phase(tmp_path):
    assert cli("simulate", "--serving", "-o", tmp_path / "job", "--steps", 15).returncode == 0
    result = cli("analyze", tmp_path / "job", "-o", tmp_path / "out")
    assert result.returncode == 0
    decodes = pl.read_parquet(tmp_path / "job/answers/steps.parquet").filter(rank=0, phase="decode")
    assert f"decode ({len(decodes)}): median" in result.stdout
    assert "Step time by phase" in (tmp_path / "out/report.html").read_text()


@needs_shared
@pytest.mark.parametrize("case", ["serving-steps", "cut-last-step"])
def test_shared_cases_show_no_change(case):
    tables, failed = compared(DATA / "cases" / case / "base", DATA / "cases" / case / "other")
    assert not failed
    assert tables[COMPARE_OVERALL]["ratio"][0] == pytest.approx(1, abs=0.001)


def partial_of(*steps):
    """A step is a text with one letter for each kernel."""
    symbols = np.frombuffer("".join(steps).encode(), np.uint8).astype(np.int64)
    return partial_steps(symbols, np.repeat(np.arange(len(steps)), [*map(len, steps)]))


def training(microbatches):
    return "z" + "forwardbackward" * 4 * microbatches + "UP"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([training(4), training(4) + "LOGGING", training(4)], []),
        ([training(4), training(4), training(3)], []),
        ([training(3), training(4), training(4)], []),
        ([training(4), training(4), training(4)[:181]], [2]),
        ([training(4)[61:], training(4), training(4)], [0]),
    ],
)
def test_a_short_step_is_partial_only_if_it_was_cut(steps, expected):
    assert partial_of(*steps) == expected


def test_a_first_step_whose_range_was_recorded_is_whole_however_short(tmp_path):
    path = write_trace(tmp_path / "a.json", [(PREFILL, 3000, 2), *[(DECODE, 700, 4)] * 3])
    assert with_structure(path, STEPS)[STEPS]["is_partial"].to_list() == [False] * 4


def test_mstx_ranges_are_steps_with_their_own_numbers():
    starts = [10, 20, 110, 120, 210]
    kernels = frame(
        KERNELS,
        kernel_id=range(5),
        device=[0] * 5,
        name=["MatMul", "Add", "MatMul", "Cast", "MatMul"],
        role=["compute"] * 5,
        launch_ns=starts,
        start_ns=[one + 500 for one in starts],
        duration_ns=[5] * 5,
    )
    # A range has a row for each device that it ran on.
    ranges = frame(
        MARKED_RANGES,
        name=["step 7", "step 7", "dataloader", "step 8", "step 9"],
        start_ns=[0, 0, 1, 100, 200],
        duration_ns=[90, 90, 2, 90, 90],
    )

    tables = through([FIND_STEPS], {KERNELS: kernels, MARKED_RANGES: ranges})

    assert tables[KERNELS]["step"].to_list() == [7, 7, 8, 8, 9]
    assert set(tables[STEPS]["source"]) == {"annotations"}


def test_a_rank_takes_the_phases_of_an_annotated_rank_with_its_steps(tmp_path):
    steps = [(PREFILL, 2000, 4), (DECODE, 700, 4), (DECODE, 700, 4)]
    write_trace(tmp_path / "rank0.json", [(None, *one[1:]) for one in steps])
    write_trace(tmp_path / "rank1.json", steps, 1, is_slow=True)
    found = with_structure(tmp_path, STEPS)[STEPS]
    assert found.filter(rank=0)["phase"].to_list() == ["prefill", "decode", "decode"]


def test_a_mark_around_several_engine_steps_points_to_the_option_that_splits_it(tmp_path):
    path = write_trace(tmp_path / "a.json", [(DECODE, 700, 4)] * 3)
    trace = json.loads(path.read_text())
    trace["traceEvents"].append(span("ProfilerStep#0", 0, 13_000, "user_annotation"))
    path.write_text(json.dumps(trace))

    by_marks, split = (with_structure(path, KERNELS, ignore_marks=one) for one in (False, True))

    assert (step_sizes(by_marks), step_sizes(split)) == ({0: 24}, {1: 8, 2: 8, 3: 8})
    assert "steps_within_marks" in by_marks[PROBLEMS]["kind"]
    assert "steps_within_marks" not in split[PROBLEMS]["kind"]
