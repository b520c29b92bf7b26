import pytest

from pipeline.config.loading import load_config
from pipeline.errors import ConfigError
from pipeline.plan.planner import Plan
from tests.support.engine import forget_packages


def names(nodes):
    return [node.name for node in nodes]


def test_prerequisites_are_added_and_ordered_by_their_tables(toys):
    plan = Plan(toys.load("stages=[total]"))

    assert names(plan.for_kind("raw").nodes) == ["numbers", "sums"]
    assert names(plan.run_nodes) == ["total"]


def test_stage_that_nothing_needs_is_not_run(toys):
    plan = Plan(toys.load("stages=[sums, parquet: {tables: numbers}]"))

    assert names(plan.for_kind("raw").nodes) == ["numbers", "parquet"]


def test_prerequisite_for_one_kind_is_added_for_that_kind_alone(toys):
    plan = Plan(toys.load("stages=[raw_only]"))

    assert list(plan.options()) == ["raw_only"]
    assert names(plan.for_kind("raw").nodes) == ["numbers", "raw_only"]
    assert names(plan.for_kind("text").nodes) == []


@pytest.mark.parametrize(
    "stages", [["advisor", "cluster"], ["cluster", "advisor"], ["report"]], ids=" ".join
)
def test_decoders_own_tables_are_written_whichever_maker_was_added_first(stages):
    plan = Plan(load_config({"stages": [*stages, "parquet"]}))

    sinks = [node for node in plan.for_kind("raw").nodes if node.name == "parquet"]
    written = {table.name for node in sinks for table in node.needs}
    assert {"dpu_kernels", "flips"} <= written


def test_listed_stage_stands_in_for_the_usual_maker(toys):
    assert names(Plan(toys.load("stages=[rival, total]")).for_kind("raw").nodes)[-1] == "rival"


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ("[sums, rival, total]", "'sums' and 'rival' both give the table 'sums'"),
        ("[loop, sums, total]", "need each other's tables: "),
        ("[parquet: {tables: kernel}]", "stages.parquet: .* Did you mean 'kernels'"),
    ],
)
def test_graph_that_cannot_run_is_refused_before_anything_is_written(toys, stages, message):
    with pytest.raises(ConfigError, match=message):
        toys.run(f"stages={stages}")

    assert not toys.output.exists()


def test_package_that_fails_to_import_is_named(toys):
    (toys.site / "toy_stages.py").write_text("1 / 0")

    with pytest.raises(ConfigError, match="imported from toy_stages:ADD_ALL: ZeroDivisionError"):
        Plan(toys.load())


def test_package_cannot_take_the_name_of_another_s_stage(toys):
    [entry_points] = toys.site.glob("*/entry_points.txt")
    entry_points.write_text(entry_points.read_text() + "parquet = toy_stages:LIST\n")
    forget_packages()

    with pytest.raises(ConfigError, match="two packages provide a stage 'parquet'"):
        Plan(toys.load())


def test_revisions_follow_one_another_and_what_they_need_sees_the_first_version(toys):
    toys.run("stages=[revise, recorded_listing, total, parquet]")

    # Rank 0 has 1 to 4, which add up to 10.
    assert toys.table("numbers").filter(rank=0)["value"].to_list() == [22, 24, 26, 28]
    assert toys.total() == 60
    [listing, *_] = sorted(toys.output.glob("listing/*/numbers.csv"))
    assert listing.read_text().split()[1:] == ["0,1,1", "0,2,2", "1,1,3", "1,2,4"]


def test_steps_are_selected_by_their_revised_numbers(toys):
    toys.run("stages=[revise, parquet: {tables: numbers}]", "select.steps=[12]")

    assert toys.table("numbers").filter(rank=0)["step"].to_list() == [12, 12]


def test_a_revision_of_a_table_that_nothing_needs_is_not_run(toys):
    plan = Plan(toys.load("stages=[revise, total]"))

    assert names(plan.for_kind("raw").nodes) == ["numbers", "sums"]
