from functools import cache

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stages.cluster.analyse_jobs import GIVES
from stages.model.tables.cluster import RANK_STATISTIC
from stages.simulate import Fault, Job, write_job
from tests.support import DATA, cli, needs_shared, tables_of

TWO_RANKS = DATA / "exported" / "two-ranks"


def cluster_of(path, *more, **options):
    found = tables_of(path, *GIVES, *more, stages=[{"cluster": options}])
    return {table.name: rows for table, rows in found.items()}


def expected(case, name):
    return pl.read_csv(
        DATA / "expected" / case / f"{name}.csv", schema_overrides={"group": pl.String}
    )


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster") / "job"
    faults = [Fault(kind="stalled_host", rank=1)]
    write_job(Job(pipeline_parallel=2, data_parallel=2, faults=faults), folder)
    return folder


def test_the_command_names_the_straggler_of_raw_dumps(dumps, tmp_path):
    (config := tmp_path / "run.yaml").write_text("version: 1\nstages: [cluster, csv]\n")

    done = cli("run", config, "-i", dumps, "-o", tmp_path / "out")

    assert done.returncode == 0, done.stderr
    assert "Rank 1 is a straggler: a stalled host." in done.stdout
    ranks = pl.read_csv(tmp_path / "out" / "csv" / "stragglers.csv")
    assert ranks["is_straggler"].to_list() == [True, False, False, False]


def test_one_step_at_a_time_gives_the_same_as_all_at_once(dumps):
    whole, stepwise = cluster_of(dumps), cluster_of(dumps, batch_collectives=1)

    for name in ("jobs", "stragglers", "rank_steps", "what_if", "cluster_collectives"):
        assert_frame_equal(whole[name], stepwise[name])


def test_two_devices_of_each_process_are_judged_apart(tmp_path):
    faults = [Fault(kind="slow_kernels", rank=2)]
    write_job(Job(data_parallel=3, devices=2, faults=faults), tmp_path / "job")

    ranks = cluster_of(tmp_path / "job")["stragglers"]

    assert len(ranks) == 6
    assert sorted(ranks.filter("is_straggler").select("rank", "device").rows()) == [(2, 4), (2, 5)]


@cache
def two_ranks(case):
    return cluster_of(TWO_RANKS.joinpath(*case.split("_")), RANK_STATISTIC)


@needs_shared
@pytest.mark.parametrize("case", ["text_level0", "text_level1", "db_level0", "db_level1"])
def test_step_times_are_the_vendors(case):
    theirs = expected(case, "cluster_step_trace_time")
    theirs = theirs.rename({"communication_not_overlapped": "not_overlapped"})
    for name in ("computing", "communication", "overlapped", "not_overlapped", "free", "bubble"):
        ours = two_ranks(case)["rank_steps"][f"{name}_ns"] / 1e3
        assert ours.to_list() == pytest.approx(theirs[name].to_list(), abs=0.5)


@needs_shared
@pytest.mark.parametrize("case", ["text_level1", "db_level1"])
def test_links_are_the_vendors(case):
    found = two_ranks(case)

    links = expected(case, "cluster_communication_matrix").filter(op="Total Op Info")
    ours = found["link_matrix"]
    assert ours.select("source", "target", "link").rows() == links["src", "dst", "transport"].rows()
    assert ours["gb_s"].to_list() == pytest.approx(links["gb_per_s"].to_list(), rel=1e-4)
    # No file states the job's size, but the links name all eight ranks.
    assert found["jobs"]["verdict", "missing_ranks"].rows() == [("unknown", [2, 3, 4, 5, 6, 7])]
    # Both ranks stand still for most of their collectives, so they wait for one of the others.
    assert found["jobs"]["missing_wait_ns"].item() > found["jobs"]["step_ns"].item() / 2


@needs_shared
def test_waits_and_statistics_are_the_vendors():
    found = two_ranks("db_level1")

    summary = expected("db_level1", "cluster_time_summary")
    # The vendor counts the wait that both ranks share, for the other six, as transmission.
    stages = (
        summary["communicationWaitStageTime"] + summary["communicationTransmitStageTime"]
    ) * 1e3
    ours = found["rank_steps"]["wait_ns"] + found["rank_steps"]["transit_ns"]
    assert ours.to_list() == pytest.approx(stages.to_list())
    top = expected("db_level1", "hccl_sum_top").sort("OpName")
    assert (
        found["cluster_collectives"].sort("name")["transit_ns", "max_ns", "last_rank"].rows()
        == top["MinNs", "MaxNs", "MinRank"].rows()
    )
    figures = ["count", "mean_ns", "std_ns", "min_ns", "q1_ns", "median_ns", "q3_ns", "max_ns"]
    for subject, recipe in (("kernel", "compute_op_sum"), ("collective", "hccl_sum")):
        for table, scope in (("cluster_statistic", "all"), ("rank_statistic", "per_rank")):
            theirs = expected("db_level1", f"{recipe}_{scope}").sort("SumNs", "Count", "MinNs")
            theirs = theirs.select("Count", "^.*Ns$").drop("SumNs").fill_null(0)
            ours = found[table].filter(subject=subject).sort("total_ns", "count", "min_ns")
            assert ours[figures].fill_null(0).to_numpy() == pytest.approx(theirs.to_numpy())


@needs_shared
def test_a_real_pipeline_with_only_summaries_for_half_its_ranks():
    found = cluster_of(DATA / "exported" / "four-ranks-partial")

    assert found["stage_steps"]["ranks"].to_list() == [[0, 1], [2, 3]]
    assert found["jobs"].select("verdict", "unmatched").row(0) == ("overloaded_stage", 0)
    assert set(found["what_if"]["cause"].drop_nulls()) == {"overloaded_stage"}
