import polars as pl

from pipeline.stage import Options
from stages.analyze.ranges.range_time import range_time
from stages.analyze.sample_curves import POINTS, sample_curves
from stages.model.sample_metrics import UNITS
from stages.model.tables.account import OWN_STEP_TIME, STEP_TIME
from stages.model.tables.ranges import RANGES
from stages.model.tables.report import RANGE_TIME, SAMPLE_CURVES
from stages.model.tables.samples import SAMPLES
from stages.sinks.report import ranges_section
from stages.sinks.report.run_jobs import RunJobs, ShownJob
from stages.sinks.report.samples_section import CHARTS
from stages.sinks.report.wording import Wording
from tests.support.report import MS, Read, report_of, rows, run_preset, step_time, write_trace


def job_of(ranks):
    return {STEP_TIME: step_time(rank=range(ranks), step=1, computing_ns=MS)}


def curves_of(**columns):
    steps = pl.DataFrame(
        {"device": 0, "step": [7, 8], "start_ns": [0, 30 * MS], "step_ns": 30 * MS}
    )
    given = {SAMPLES: SAMPLES.conform(pl.DataFrame(columns)), OWN_STEP_TIME: steps}
    return sample_curves(given, Options(), None)[SAMPLE_CURVES]


def test_ranges_are_summed_by_name_and_a_second_device_does_not_double_them():
    collective = r"{\"count\": \"%d\",\"opName\": \"HcclAllreduce\"}"
    listed = [
        (0, "ProfilerStep#1", False, 99, 0, 99),
        (1, "rollout#1", False, 10, 0, 30),
        (1, "rollout#1", False, 10, 1, 20),
        (2, "rollout#2", False, 5, 0, 7),
        (3, "reward", False, 8, None, None),
        (4, "a mark", True, 0, None, None),
        (5, collective % 1, False, 1, 0, 2),
        (6, collective % 2, False, 1, 0, 3),
    ]
    names = ["range_id", "name", "is_mark", "duration_ns", "device", "device_duration_ns"]
    ranges = RANGES.conform(pl.DataFrame(listed, names, orient="row"))

    sums = range_time({RANGES: ranges}, Options(), None)[RANGE_TIME]

    assert sums.select("name", "count", "host_ns", "device_ns").rows() == [
        ("rollout", 2, 15, 37),
        ("reward", 1, 8, None),
        ("HcclAllreduce", 2, 2, 5),
    ]


def test_the_page_names_the_rank_that_is_longest_in_a_range(tmp_path):
    times = [10 * MS, 40 * MS, 13 * MS]
    sums = rows(RANGE_TIME, rank=[0, 1, 2], name="rollout", count=2, host_ns=times, names=1)

    page = Read(report_of(tmp_path, job_of(3) | {RANGE_TIME: sums}, ranks=3))

    spread = ["10.00 ms", "13.00 ms", "40.00 ms"]
    assert page.rows["ranges"][1] == ["rollout", "2", "21.00 ms", *spread, "1"]
    (view,) = page.charts["ranges"]["Ranges by rank"]
    assert (view["names"], view["values"], view["unit"]) == (["0", "1", "2"], [-3, 27, 0], "ms")


def test_a_profile_with_no_rank_has_the_same_name_in_the_table_and_the_map():
    sums = rows(RANGE_TIME, rank=[0, 1], name="rollout", count=2, host_ns=[MS, 4 * MS], names=1)
    sums = sums.with_columns(rank=pl.lit(None, pl.Int32))
    job = ShownJob("job", None, pl.DataFrame(), 0, ["p0", "p1"])
    words = Wording("en", {"p0": "east/worker", "p1": "west/worker"})

    section = ranges_section.section(
        {RANGE_TIME: sums.lazy()}, RunJobs(pl.DataFrame(), [job], pl.DataFrame(), 0), words
    )

    table, chart = section.blocks
    assert table.rows[0][-1].text == "west/worker"
    assert chart.views[0]["names"] == ["east/worker", "west/worker"]


def test_stacks_that_are_read_a_moment_apart_add_up_and_are_drawn_against_the_steps(tmp_path):
    curves = curves_of(
        device=0,
        metric="hbm_read_bandwidth",
        part=["0", "0", "1", "1"],
        time_ns=[20 * MS - 9, 40 * MS - 9, 20 * MS, 40 * MS],
        value=[1e9, 2e9, 3e9, 5e9],
    )

    page = Read(report_of(tmp_path, job_of(1) | {SAMPLE_CURVES: rows(SAMPLE_CURVES, curves)}))

    ((view,),) = page.charts["samples"].values()
    (line,) = view["series"]
    assert (line["x"], line["y"], view["unit"]) == ([20, 40], [4, 7], "GB/s")
    assert view["marks"] == [{"x": 0, "label": "step 7"}, {"x": 30, "label": "step 8"}]


def test_a_long_capture_of_many_ranks_gives_a_few_short_curves(tmp_path):
    curve = curves_of(metric="host_cpu_usage", part="3", time_ns=range(10_000), value=50.0)
    curves = pl.concat(curve.with_columns(rank=n, mean=float(n % 9)) for n in range(12))

    tables = job_of(12) | {SAMPLE_CURVES: rows(SAMPLE_CURVES, curves)}
    (views,) = Read(report_of(tmp_path, tables, ranks=12)).charts["samples"].values()

    assert [view["label"] for view in views] == ["rank 8", "rank 7", "rank 6", "rank 5"]
    assert views[0]["series"][0]["y"] == [50] * POINTS


def test_the_metrics_of_a_chart_have_names_and_one_unit():
    for metrics in CHARTS.values():
        assert len({UNITS[one] for one in metrics}) == 1
        names = {Wording("zh").say(f"report_samples.metric.{one}") for one in metrics}
        assert len(names) == len(metrics)


def test_a_profile_with_only_step_marks_has_neither_section(tmp_path):
    trace = write_trace(tmp_path / "a.json", {"gemm": 100})

    page = Read(run_preset("analyze", trace, tmp_path / "out"))

    assert not {"ranges", "samples"} & set(page.text)
