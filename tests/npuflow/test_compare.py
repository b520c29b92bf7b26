import json

import openpyxl
import polars as pl
import pytest
from typer.testing import CliRunner

from npuflow import compare
from npuflow._cli.app import app
from pipeline.errors import ConfigError, ProfileError
from stages.compare.compare_options import KINDS
from stages.model.mean_step import mean_steps
from stages.model.tables.account import STEP_TIME
from stages.model.tables.comparison import COMPARE_OVERALL
from stages.model.tables.device import KERNELS
from stages.simulate import Fault, Job, write_job
from tests.support import cli, tables_of
from tests.support.compare import write_trace

STEP = {"aten::mm": 500, "=aten::add": 400}


@pytest.fixture
def base(tmp_path):
    return write_trace(tmp_path / "base.json", *[STEP] * 3)


@pytest.fixture
def slower(tmp_path):
    return write_trace(tmp_path / "slower.json", *[STEP | {"aten::mm": 600}] * 5)


def invoke(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


def test_the_command_explains_a_slowdown_and_fails_its_gate(base, slower, tmp_path):
    out = tmp_path / "out"

    done = cli("compare", base, slower, "-o", out, "--fail-over", "5%")

    assert done.returncode == 4, done.stderr
    assert "from 1.000 ms to 1.100 ms (+10.00%)" in done.stdout
    waterfall = pl.read_csv(out / "csv/compare_waterfall.csv")
    assert waterfall.select("cause", "diff_ns").row(0) == ("mm_kernel", 100_000)
    assert pl.read_parquet(out / "tables/compare_overall/*.parquet")["diff_ns"][0] == 100_000
    assert all(path.is_file() for path in (out / "csv").iterdir())
    book = openpyxl.load_workbook(out / "comparison.xlsx")
    step = [cell.value for cell in book["OverallMetrics"][3]]
    assert (step[0], step[1], step[4], step[7], step[8]) == ("Step Time", 1, 1.1, 0.1, 1.1)
    vendors, accounts = (
        [cell.value.strip() for cell in book[sheet]["A"][2:]]
        for sheet in ("OverallMetrics", "StepTime")
    )
    assert ("Free Time" in vendors, "Idle" in vendors) == (True, False)
    assert ("Free Time" in accounts, "Idle" in accounts) == (False, True)
    name = book["OperatorCompare"]["B4"]
    assert (name.value, name.data_type) == ("=aten::add", "s")


def test_the_vendors_flags_are_accepted(base, slower, tmp_path):
    out = tmp_path / "out"
    flags = "--base_step 1 --comparison_step 4 --enable_operator_compare --enable_kernel_compare "
    flags += "--use_kernel_type --use_input_shape --max_kernel_num 5 --gpu_flow_cat ac2g --force"
    paths = ["-bp", base, "-d", slower, "--output_path", out]

    done = invoke(*paths, *flags.split(), "--op_name_map", "{'aten::mm': 'mm'}")

    assert done.exit_code == 0
    assert pl.read_csv(out / "csv/compare_operators.csv")["name"][0] == "mm"
    assert pl.read_csv(out / "csv/compare_sides.csv")["steps"].to_list() == [1, 4]
    assert openpyxl.load_workbook(out / "comparison.xlsx").sheetnames == [
        *("OperatorCompareStatistic", "OperatorCompare", "KernelTypeCompare", "About")
    ]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--fail-over", "0.05"], "as in 5%"),
        (["--op-name-map", "a:b"], "not a dict of names"),
        (["--base-step", "9"], "It has 1, 2, 3"),
        (["third.json"], "takes two paths, BASE and OTHER, not 3"),
    ],
)
def test_a_wrong_command_line_is_explained(base, tmp_path, more, message):
    with pytest.raises(ConfigError, match=message):
        invoke(base, base, "-o", tmp_path / "out", *more)


def test_an_empty_word_is_not_taken_for_the_working_folder(base, tmp_path):
    done = cli("compare", "", base, "-o", "out", cwd=tmp_path)

    assert (done.returncode, "empty" in done.stderr) == (2, True)


def test_python_gives_plain_numbers_writes_nothing_and_remembers_nothing(base, slower, monkeypatch):
    monkeypatch.chdir(base.parent)

    there, back = compare(base, slower, "overall"), compare(str(slower), str(base), "overall")

    assert (there["computing"]["diff_ns"], back["computing"]["diff_ns"]) == (100_000, -100_000)
    assert json.loads(json.dumps(there, allow_nan=False)) == there
    assert sorted(base.parent.iterdir()) == [base, slower]


def test_python_leaves_out_a_figure_that_is_unknown(base):
    step = compare(base, base, "overall", base_step=1)["step"]

    assert "other_spread_ns" in step
    assert "base_spread_ns" not in step
    assert {type(value) for value in step.values()} == {int, float}


def test_python_names_the_side_and_the_cause(base, tmp_path):
    broken = tmp_path / "broken.json"
    broken.write_bytes(base.read_bytes()[:-200])

    with pytest.raises(ProfileError, match=r"(?s)other side.*broken\.json"):
        compare(base, broken)
    with pytest.raises(ProfileError, match=r"base side.*absent.*no such file"):
        compare(tmp_path / "absent", base)
    with pytest.raises(ProfileError, match=r"base side.*no data for a comparison of memory"):
        compare(base, base, "memory")
    with pytest.raises(ConfigError, match="Did you mean 'kernels'"):
        compare(base, base, "kernel")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder, job = tmp_path_factory.mktemp("jobs"), {"data_parallel": 2, "jitter": 0, "layers": 1}
    fault = Fault(kind="slow_op", op_type="MatMulV3", size=0.2)
    healthy = write_job(Job(**job), folder / "base")
    write_job(Job(**job, steps=5, faults=[fault]), folder / "other")
    return folder / "base", folder / "other", healthy


def test_a_planted_slowdown_in_raw_dumps_tops_the_waterfall_at_its_true_size(jobs):
    base, other, healthy = jobs
    per_step = healthy.tables[KERNELS].filter(op_type="MatMulV3")["duration_ns"].sum() / (2 * 3)

    cause, figures = next(iter(compare(base, other, "waterfall").items()))

    assert cause == "MatMulV3"
    assert figures["diff_ns"] == pytest.approx(0.2 * per_step, rel=0.001)


@pytest.mark.parametrize("select", [{}, {"ranks": [1]}, {"steps": [2]}])
def test_a_stalled_host_has_the_idle_time_of_the_account(jobs, tmp_path, select):
    fault = Fault(kind="stalled_host", rank=1)
    write_job(Job(data_parallel=2, layers=1, faults=[fault]), tmp_path)
    config = {"stages": ["compare"], "select": select}
    sides = {"base": jobs[0], "other": tmp_path}

    tables = tables_of(sides, COMPARE_OVERALL, **config)

    shown = dict(tables[COMPARE_OVERALL].select("metric", "other_ns").rows())
    mean = mean_steps(tables_of(tmp_path, STEP_TIME, select=select)[STEP_TIME]).row(0, named=True)
    same = {name: name for name in ("step", "computing", "unsplit", "idle", "idle_host")}
    for metric, state in (same | {"transmit": "transfer", "wait": "waiting"}).items():
        assert (shown.get(metric) or 0) == mean[f"{state}_ns"], metric
    assert shown["idle"] > 10 * shown["free"]


def test_python_warns_of_a_side_with_several_jobs(base, slower):
    with pytest.warns(UserWarning, match="The base side holds 2 separate jobs"):
        compare([base, slower], base)


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"modules", "waterfall"}))
def test_each_kind_can_be_computed_alone(jobs, kind):
    one_rank = min(path for path in jobs[0].iterdir() if path.name.endswith("ascend_pt"))

    figures = compare(one_rank, one_rank, kind)

    while isinstance(first := next(iter(figures.values())), dict):
        figures = first
    assert figures["ratio"] == 1
