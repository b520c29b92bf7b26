"""The simulated job obeys the rules that make its answers worth testing against."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pipeline.errors import ConfigError
from stages.model.tables.communication import COLLECTIVES, GROUPS, TRANSFERS
from stages.model.tables.device import KERNELS
from stages.model.tables.host import STEPS
from stages.simulate import Fault, Job, simulate, with_tasks
from stages.simulate.sizing import device_tasks

END = pl.col("start_ns") + pl.col("duration_ns")
PARALLEL = {"tensor_parallel": 2, "pipeline_parallel": 3, "data_parallel": 2, "microbatches": 4}


@pytest.fixture(scope="module")
def tables():
    return simulate(Job(**PARALLEL, ranks_per_host=3, clock_skew_ns=0)).tables


def test_tables_have_the_declared_columns(tables):
    for table, frame in tables.items():
        assert frame.columns[:2] == ["profile", "rank"]
        table.check(frame.drop("profile", "rank"), "simulate")


def test_groups_follow_megatrons_order(tables):
    groups = tables[GROUPS].filter(rank=7).select("role", "ranks")

    assert groups.rows() == [("tp", [6, 7]), ("dp", [5, 7]), ("pp", [3, 7, 11])]


def test_kernels_of_a_stream_follow_their_launch_and_one_another(tables):
    kernels = tables[KERNELS].filter(role="compute")

    assert kernels.select((pl.col("start_ns") > pl.col("launch_ns")).all()).item()
    assert kernels.select((pl.col("start_ns") > END.shift().over("rank")).all()).item()


def test_host_runs_ahead_of_the_device(tables):
    lead_ns = tables[KERNELS].select((pl.col("start_ns") - pl.col("launch_ns")).median()).item()

    assert lead_ns > 50_000_000


def test_kernels_run_inside_their_step(tables):
    steps = tables[STEPS].select("rank", "step", first="start_ns", last=END)
    kernels = tables[KERNELS].filter(role="compute").join(steps, ["rank", "step"], how="left")

    assert kernels.filter(pl.col("start_ns") > pl.col("first"), pl.col("last") > END).equals(
        kernels
    )


def test_all_reduce_ends_on_both_ranks_at_once_after_the_last_has_come(tables):
    matched = (
        tables[COLLECTIVES]
        .filter(kind="all_reduce")
        .group_by("group", "sequence")
        .agg(ranks=pl.len(), ends=END.n_unique(), shortest=pl.col("duration_ns").min())
    )

    assert matched.select("ranks", "ends").unique().rows() == [(2, 1)]
    assert matched["shortest"].min() > 650_000  # 32 MiB at 48 GB/s is 699 us


def test_every_send_ends_with_its_receive(tables):
    ends = tables[COLLECTIVES].with_columns(end=END).sort("end", "rank")
    sends = ends.filter(kind="send").select("rank", "peer", "end")
    receives = ends.filter(kind="receive").select(rank="peer", peer="rank", end="end")

    assert len(sends) == 4 * 2 * 2 * 4 * 3  # pipelines, boundaries, ways, microbatches, steps
    assert_frame_equal(sends, receives, check_row_order=False)


def test_first_of_three_stages_runs_two_microbatches_ahead(tables):
    kinds = tables[COLLECTIVES].filter(pl.col("peer").is_not_null(), rank=0, step=1)

    assert "".join(kind[0] for kind in kinds.sort("launch_ns")["kind"]) == "sssrsrrr"


def test_transfers_fill_their_collective(tables):
    keys = ["rank", "collective_id"]
    summed = tables[TRANSFERS].group_by(keys).agg(pl.col("duration_ns").sum()).sort(keys)

    assert tables[TRANSFERS]["duration_ns"].min() > 0
    assert_frame_equal(summed, tables[COLLECTIVES].select(*keys, "duration_ns"))


def test_only_traffic_between_hosts_goes_by_rdma():
    transfers = simulate(Job(data_parallel=4, ranks_per_host=2)).tables[TRANSFERS]
    links = transfers.filter(pl.col("size_bytes") > 0).select("source", "target", "link")

    assert sorted(links.unique().rows()) == [
        (0, 1, "HCCS"),
        (1, 2, "ROCE"),
        (2, 3, "HCCS"),
        (3, 0, "ROCE"),
    ]


def test_ranks_of_a_host_share_a_clock_and_hosts_do_not():
    job = Job(data_parallel=4, ranks_per_host=2, clock_skew_ns=5_000_000)
    ends = simulate(job).tables[COLLECTIVES].filter(sequence=0).select(END).to_series()

    assert ends[0] == ends[1] != ends[2] == ends[3]
    assert abs(ends[0] - ends[2]) <= 10_000_000


def test_seed_fixes_the_job():
    first, again, other = (simulate(Job(seed=seed)).tables[KERNELS] for seed in (1, 1, 2))

    assert first.equals(again)
    assert not first["duration_ns"].equals(other["duration_ns"])


def test_fault_that_adds_ops_leaves_the_jitter_of_the_others():
    faulty = simulate(Job(faults=[Fault(kind="ai_cpu")])).tables[KERNELS]
    others = faulty.filter(pl.col("task_type") != "AI_CPU")

    assert others["duration_ns"].equals(simulate(Job()).tables[KERNELS]["duration_ns"])


@pytest.mark.parametrize("tasks", [2_000, 40_000])
def test_job_grows_to_about_the_tasks_asked_for(tasks):
    job = with_tasks(Job(), tasks)

    assert device_tasks(simulate(job).job_events) == pytest.approx(tasks, rel=0.15)


def test_growing_keeps_what_was_given():
    job = with_tasks(Job(steps=2, layers=1), 500)

    assert (job.steps, job.layers) == (2, 1)
    assert job.microbatches > 2


def test_job_past_the_limit_is_refused():
    with pytest.raises(ConfigError, match="too large"):
        simulate(Job(steps=10**12))
