"""Real profiles, and the figures that msprof-analyze 26.2.0 gives for them."""

from functools import cache

import polars as pl
import polars.selectors as cs
import pytest

from pipeline.config.loading import load_config
from pipeline.execute.in_memory import compute
from stages.model.tables.comparison import COMPARISON
from stages.sources.find import find_profiles
from tests.support import DATA, needs_shared

pytestmark = needs_shared

CASES = ["text_level0", "text_level1", "db_level0", "db_level1"]
SIDES = [("base", "base"), ("other", "comparison")]
GPU = DATA / "exported/gpu"


def rank(case, number):
    return DATA / "exported/two-ranks" / case.replace("_", "/") / f"rank{number}_ascend_pt"


@cache
def compared(base, other):
    config = load_config({"stages": ["compare"]}, input={"base": base, "other": other})
    tables = compute(config, find_profiles, COMPARISON).tables
    return {table.name.removeprefix("compare_"): tables[table] for table in COMPARISON}


def ours(case, kind):
    return compared(rank(case, 0), rank(case, 1))[kind].with_columns(cs.categorical().cast(str))


def vendor(case, sheet):
    path = DATA / "expected" / case / f"compare_{sheet}.csv"
    return pl.read_csv(path, infer_schema_length=None, null_values="INF")


def assert_agree(mine, theirs, keys, columns, tolerance):
    """`columns` maps the end of the vendor's column to ours and the divisor to its unit."""
    joined = theirs.join(mine.rename(lambda n: n if n in keys else f"our_{n}"), keys, "left")
    assert joined.height == theirs.height > 0
    for side, their_side in SIDES:
        for name, (own, divisor) in columns.items():
            error = (pl.col(f"our_{side}_{own}") / divisor - pl.col(f"{their_side}_{name}")).abs()
            wrong = joined.filter((error > tolerance).fill_null(True))
            assert wrong.select(*keys, f"our_{side}_{own}", f"{their_side}_{name}").rows() == []


@pytest.mark.parametrize("case", CASES)
def test_overall_equals_the_vendors(case):
    theirs = vendor(case, "overall").rename({"category": "label"})
    faults = "^(Wait|Transmit|Other|[Gg]roup.*|Free)$"
    if case.startswith("db"):
        faults += "|E2E Time|Free Time"  # it widens them to tasks that are no kernels
    else:
        faults += r"|^Vector$|No Trans"  # it files the two DSA kernels under Other
    if case == "db_level0":
        faults += r"|^Cube$|^Vector$|No Trans"  # it files four types of MIX_AIV kernel under Cube
    theirs = theirs.filter(~pl.col("label").str.contains(faults))

    assert_agree(ours(case, "overall"), theirs, ["label"], {"ms": ("ns", 1e6)}, 0.0005)
    if case != "text_level0":
        counted = theirs.filter(pl.col("depth") > 0)
        assert_agree(ours(case, "overall"), counted, ["label"], {"count": ("calls", 1)}, 0)


PER_CALL = {
    "total_us": ("ns", 1e3),
    "avg_us": ("mean_ns", 1e3),
    "max_us": ("max_ns", 1e3),
    "min_us": ("min_ns", 1e3),
    "calls": ("calls", 1),
}


@pytest.mark.parametrize("case", ["text_level1", "db_level1"])
def test_kernels_equal_the_vendors(case):
    cores = vendor(case, "kernel_type").rename({"type": "op_type", "core": "task_type"})
    shapes = vendor(case, "kernel").rename({"type": "op_type"})
    shapes = shapes.filter(~pl.col("op_type").str.starts_with("hcom_"))
    shapes = shapes.with_columns(pl.col("input_shapes").str.strip_chars('"').replace("N/A", ""))
    by_shape = ours(case, "kernel_shapes").with_columns(pl.col("input_shapes").fill_null(""))

    # By core it reads op_statistic.csv, which sums durations finer than a nanosecond.
    assert_agree(ours(case, "kernel_cores"), cores, ["op_type", "task_type"], PER_CALL, 0.01)
    assert_agree(by_shape, shapes, ["op_type", "input_shapes"], PER_CALL, 0.006)
    assert by_shape.height == shapes.height


@pytest.mark.parametrize("case", CASES)
def test_operators_pair_as_the_vendors_do(case):
    mine = ours(case, "operator_pairs")
    theirs = vendor(case, "operator").rename({"order": "place"})

    names = mine.select("base_name", "other_name").rows()
    assert names == theirs.select("base_name", "comparison_name").rows()
    if case.startswith("text"):  # from a database, it leaves out copies
        # It adds the collectives, which this op launches.
        reduces = "torch::autograd::AccumulateGrad$"
        # Of the two copies that each bias gradient makes, it has only the first.
        reduces += "|ConvolutionBackward0$"
        theirs = theirs.filter(~pl.col("base_name").str.contains(reduces))
        assert_agree(mine, theirs, ["place"], {"device_us": ("ns", 1e3)}, 0.05)
        statistic = vendor(case, "operator_statistic").filter(~pl.col("name").str.contains(reduces))
        columns = {"device_ms": ("ns", 1e6), "calls": ("calls", 1)}
        assert_agree(ours(case, "operators"), statistic, ["name"], columns, 0.0001)


@pytest.mark.parametrize("level", ["level0", "level1"])
def test_the_text_and_the_database_of_one_job_compare_alike(level):
    tables = compared(rank(f"text_{level}", 0), rank(f"db_{level}", 0))

    # They are two captures, so times differ a little. Sizes, shapes and counts do not.
    pairs = tables["operator_pairs"]
    for column in ("name", "bytes", "input_shapes", "input_dtypes"):
        assert pairs[f"base_{column}"].to_list() == pairs[f"other_{column}"].to_list()
    assert set(tables["memory"]["diff_bytes"]) == {0}
    assert tables["operators"].filter(name="aten::to")["other_ns"].item() > 800_000
    assert pairs.filter(~pl.col("ratio").is_between(0.5, 2).fill_null(False)).is_empty()
    for kind in ("kernels", "kernel_shapes", "operators", "modules", "collectives", "transfers"):
        assert tables[kind]["base_calls"].to_list() == tables[kind]["other_calls"].to_list()


def test_a_convolutions_backward_pass_has_the_copies_that_the_vendor_misses():
    name = "autograd::engine::evaluate_function: ConvolutionBackward0"
    theirs = vendor("text_level1", "operator_statistic").filter(name=name)["base_device_ms"].item()

    mine = ours("text_level1", "operators").filter(name=name)["base_ns"].item()

    assert mine - theirs * 1e6 == pytest.approx(3140 + 2620 + 2800 + 2820 + 2340, abs=100)


# From a database, it gives CANN's allocations to whichever op is open on another thread.
@pytest.mark.parametrize("case", ["text_level0", "text_level1"])
def test_memory_equals_the_vendors(case):
    columns = {"mb": ("bytes", 2**20), "held_ms": ("held_ns", 1e6), "calls": ("calls", 1)}

    assert_agree(ours(case, "memory"), vendor(case, "memory_statistic"), ["name"], columns, 0.005)


@pytest.mark.parametrize("case", ["text_level0", "text_level1"])
def test_host_calls_equal_the_vendors(case):
    mine, theirs = ours(case, "api").filter(layer="framework"), vendor(case, "api")
    columns = {"total_ms": ("ns", 1e6), "self_ms": ("self_ns", 1e6), "calls": ("calls", 1)}

    assert_agree(mine, theirs, ["name"], columns, 0.0051)
    assert mine.height == theirs.height


@pytest.mark.parametrize("case", ["text_level0", "text_level1"])
def test_modules_equal_the_vendors(case):
    module = pl.col("module")
    backward = module.str.contains("BACKWARD")
    theirs = (
        vendor(case, "module")
        .group_by(
            phase=pl.when(backward).then(pl.lit("backward")).otherwise(pl.lit("forward")),
            path=module.str.replace(r"^/(\[ BACKWARD \]/)? ?", "").str.replace_all("/ ", "/"),
        )
        .agg(cs.ends_with("_us").sum())
    )
    # It lacks a copy in each convolution's backward pass.
    theirs = theirs.filter((pl.col("phase") == "forward") | ~pl.col("path").str.contains("Conv2d"))
    columns = {"self_us": ("self_ns", 1e3), "total_us": ("ns", 1e3)}

    assert_agree(ours(case, "modules"), theirs, ["phase", "path"], columns, 0.02)


@pytest.mark.parametrize("case", ["text_level0", "text_level1", "db_level1"])
def test_collectives_equal_the_vendors(case):
    theirs = vendor(case, "communication").with_columns(kind=pl.lit("all_reduce"), name="base_task")

    assert_agree(ours(case, "collectives"), theirs.head(1), ["kind"], PER_CALL, 0.005)
    if theirs.height > 1:
        assert_agree(ours(case, "transfers"), theirs[1:], ["kind", "name"], PER_CALL, 0.02)


@pytest.mark.parametrize("path", [rank("text_level1", 0).parent, GPU / "pair/test.json.gz"])
def test_a_run_against_itself_differs_nowhere(path):
    for kind, rows in compared(path, path).items():
        for column in rows.select(cs.starts_with("diff_")):
            assert set(column) <= {0}, kind
        assert "only_in" not in rows or not rows["only_in"].count()


@pytest.mark.parametrize(
    "base", [rank("text_level0", 1), GPU / "resnet50-2021/num-workers-4.json.gz"]
)
def test_swapping_unlike_sides_mirrors_every_table(base):
    there, back = compared(base, rank("db_level1", 0)), compared(rank("db_level1", 0), base)

    for kind in there.keys() - {"sides", "notes"}:
        figures = cs.starts_with("base_", "other_", "diff_")
        mirrored = back[kind].select(
            cs.starts_with("base_").name.replace("^base", "other"),
            cs.starts_with("other_").name.replace("^other", "base"),
            -cs.starts_with("diff_"),
        )
        rows = there[kind].select(figures)
        assert sorted(rows.rows(), key=repr) == sorted(mirrored[rows.columns].rows(), key=repr), (
            kind
        )
    assert there["waterfall"]["diff_ns"].sum() == there["overall"]["diff_ns"][0]


def test_the_text_and_the_database_of_one_capture_have_the_same_kernels():
    dump = DATA / "raw/910b-l0-qwen/dump"

    tables = compared(next(dump.rglob("kernel_details.csv")), next(dump.iterdir()))

    assert tables["kernels"]["base_calls"].sum() > 1000
    assert set(tables["kernels"]["diff_ns"]) == {0}
