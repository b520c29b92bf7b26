"""Every output gives the same computing, transfer, waiting and idle time, for every input."""

from statistics import fmean

import polars as pl
import pytest

import npuflow
from npuflow._cli.console import show_summary
from pipeline.config.loading import load_config
from pipeline.execute import runner
from pipeline.storage.stored_tables import StoredTables
from stages.model.messages import say
from stages.model.messages.number_text import time_text
from stages.model.tables.account import STATES
from stages.simulate import EFFECTS, Fault, Job, write_job
from stages.sinks.report.run_jobs import JOBS_LISTED
from stages.sources.find import find_profiles
from tests.support import DATA, needs_shared
from tests.support.report import Read

DEVICE_STEP = ["profile", "device", "step"]
COLUMNS = [f"{state}_ns" for state in STATES]
TABLES = ["segments", "step_time", "jobs", "rank_steps", "findings"]
STAGES = ["op_tree", "advisor", "cluster", "report", {"parquet": {"tables": TABLES}}]
COSTS_OF_FINDINGS = {
    ("exposed_communication", "transfer"): pl.col("transfer_ns"),
    ("exposed_communication", "waiting"): pl.col("waiting_ns"),
    ("exposed_communication", "unsplit"): pl.col("unsplit_ns"),
    ("device_idle", "host"): pl.col("idle_host_ns"),
    ("device_idle", "wait"): pl.col("idle_stream_ns"),
}
JOBS_PRINTED = 3
NOT_PROFILES = ("msprof-op",)
COMPARED_AS = {
    "computing": "computing",
    "transfer": "transmit",
    "waiting": "wait",
    "unsplit": "unsplit",
    "idle": "idle",
}


def shared_inputs():
    """Each case's folder; or its parts, where they are separate runs or forms of one run."""
    patterns = [
        *(f"{group}/*" for group in ("raw", "oracle", "oracle-next", "cases", "more-real")),
        *("exported/old-*", "exported/four-ranks-partial", "exported/two-ranks/*/*"),
        *("exported/gpu/*", "exported/lone-files/*"),
    ]
    for path in sorted(path for pattern in patterns for path in DATA.glob(pattern)):
        if path.suffix != ".md" and path.name not in NOT_PROFILES:
            parts = [path / name for name in ("dump", "base", "other") if (path / name).is_dir()]
            yield from (str(one.relative_to(DATA)) for one in parts or [path])


def mean_step(rows):
    """Each state's mean, worked out here and not by the code under test."""
    if rows["step"].count():
        rows = rows.drop_nulls("step")
    if not rows["is_partial"].all():
        rows = rows.filter(~pl.col("is_partial"))
    return {state: fmean(rows[f"{state}_ns"]) for state in STATES}


def texts_of(mean):
    """The account's word for each state that took time, and that time as it is printed."""
    return {
        say(f"account.state.{state}", "en"): time_text(round(time_ns))
        for state, time_ns in mean.items()
        if round(time_ns)
    }


def by_device_step(rows, columns):
    return {row[:3]: row[3:] for row in rows.select(*DEVICE_STEP, *columns).rows()}


def check_segments(tables):
    duration = pl.col("duration_ns")
    sums = (
        tables["segments"]
        .group_by(DEVICE_STEP)
        .agg(duration.filter(state=state).sum().alias(f"{state}_ns") for state in STATES)
    )
    step_time = tables["step_time"]
    summed = step_time.filter(source="events")
    assert by_device_step(sums, COLUMNS) == by_device_step(summed, COLUMNS)
    assert step_time["step_ns"].to_list() == step_time[COLUMNS].sum_horizontal().to_list()


def check_cluster(tables, means):
    columns = ["step_ns", *COLUMNS]
    in_jobs = by_device_step(tables["step_time"].drop_nulls("job"), columns)
    assert by_device_step(tables["rank_steps"].drop_nulls("idle_ns"), columns) == in_jobs
    stated = dict(tables["jobs"].select("job", "step_ns").rows())
    for job, mean in means.items():
        assert stated[job] == pytest.approx(sum(mean.values()), abs=len(STATES))


def check_findings(tables):
    for finding in tables["findings"].to_dicts():
        own = tables["step_time"].filter(
            pl.col("device").eq_missing(finding["device"]), profile=finding["profile"]
        )
        if not own["is_partial"].all():
            own = own.filter(~pl.col("is_partial"))
        if (cost := COSTS_OF_FINDINGS.get((finding["rule"], finding["cause"]))) is not None:
            assert finding["cost_ns"] == own.select(cost.sum()).item(), finding["title"]
        elif finding["rule"] == "device_idle":
            explained = own["idle_host_ns"].sum() + own["idle_stream_ns"].sum()
            assert finding["cost_ns"] <= own["idle_ns"].sum() - explained, finding["title"]


def check_terminal(printed, means):
    for mean in list(means.values())[:JOBS_PRINTED]:
        for word, time in texts_of(mean).items():
            assert f"{word} {time}" in printed
    if not means:
        assert "no kernel" in printed


def check_report(page, means):
    if not means:
        assert "The capture has no kernel" in page.text["overview"]
    elif len(means) == 1:
        for word, time in texts_of(means[min(means)]).items():
            assert f"{word.capitalize()} {time}" in page.text["overview"]
    else:
        headings, *rows = page.rows["jobs"]
        for mean, row in zip(list(means.values())[:JOBS_LISTED], rows, strict=False):
            shown = dict(zip(map(str.lower, headings), row, strict=True))
            assert texts_of(mean).items() <= shown.items()
        assert len(rows) >= min(len(means), JOBS_LISTED)


def check_comparison(path, output, step_time):
    stages = [{"compare": {"kinds": ["overall"]}}, {"parquet": {"tables": ["compare_overall"]}}]
    result = npuflow.run({"stages": stages}, input={"base": path, "other": path}, output=output)
    stated = dict(result.tables["compare_overall"].select("metric", "base_ns").rows())
    compared = {state: stated.get(metric) or 0 for state, metric in COMPARED_AS.items()}
    assert compared == pytest.approx(mean_step(step_time), abs=1)


def check_all_outputs(path, output, capsys):
    config = load_config({"stages": STAGES}, input=path, output=output)
    show_summary(runner.run(config, find_profiles, runner.Watcher()))
    tables = StoredTables(output)
    step_time = tables["step_time"]
    jobs = step_time.drop_nulls("job").sort("job").partition_by("job", as_dict=True)
    means = {job: mean_step(rows) for (job,), rows in jobs.items()}

    check_segments(tables)
    check_report(Read(output / "report.html"), means)
    if means:
        check_comparison(path, output.with_name("compared"), step_time)
    check_cluster(tables, means)
    check_findings(tables)
    check_terminal(capsys.readouterr().out, means)


@pytest.mark.parametrize("fault", EFFECTS)
def test_all_outputs_agree_on_a_simulated_fault(fault, tmp_path, capsys):
    ranks = "pipeline_parallel" if EFFECTS[fault].where == "stage" else "data_parallel"
    sizes = {ranks: 2, "expert_parallel": 1 + EFFECTS[fault].takes_from_group}
    job = Job(**sizes, steps=2, layers=1, microbatches=1, faults=[Fault(kind=fault)])
    write_job(job, tmp_path / "job")

    check_all_outputs(tmp_path / "job", tmp_path / "out", capsys)


@needs_shared
@pytest.mark.parametrize("name", list(shared_inputs()))
def test_all_outputs_agree_on_a_shared_profile(name, tmp_path, capsys):
    check_all_outputs(DATA / name, tmp_path / "out", capsys)


def test_all_outputs_agree_where_ranks_wait_in_fused_kernels(tmp_path, capsys):
    for rank, own_us in enumerate((1000, 1000, 1500, 1000)):
        lines = ["Step Id,Device_id,Name,Type,Accelerator Core,Start Time(us),Duration(us)"]
        for turn in range(12):
            step, now = 1 + turn // 4, 10**9 + turn * 2500
            kernels = (
                ("MatMulV3", now, own_us),
                ("MatmulAllReduce", now + own_us, 2000 - own_us),
                ("MoeDistributeCombine", now + 2000, 500),
            )
            lines += [f"{step},{rank},{name},{name},MIX_AIC,{at},{us}" for name, at, us in kernels]
        worker = tmp_path / "job" / f"rank{rank}_ascend_pt"
        (worker / "ASCEND_PROFILER_OUTPUT").mkdir(parents=True)
        (worker / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv").write_text("\n".join(lines))
        (worker / f"profiler_info_{rank}.json").write_text(f'{{"rank_id": {rank}}}')

    check_all_outputs(tmp_path / "job", tmp_path / "out", capsys)

    times = StoredTables(tmp_path / "out")["step_time"].filter(rank=0)
    assert times.select("computing_ns", "waiting_ns").unique().rows() == [(6_000_000, 2_000_000)]
