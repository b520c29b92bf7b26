"""Kernels that communicate, from their names to the account and the blame."""

import polars as pl
import pytest
from pydantic import ValidationError

from pipeline.config.loading import load_config
from pipeline.execute import in_memory
from stages.analyze.structure.find_collectives import find_collectives
from stages.analyze.structure.structure_options import StructureOptions
from stages.model.tables.account import STEP_TIME
from stages.model.tables.advice import ADVICE, CHECKS, FINDINGS
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.cluster import JOBS, STRAGGLERS
from stages.model.tables.communication import COLLECTIVES
from stages.model.tables.device import KERNELS
from stages.simulate import Job, write_job
from stages.sources.find import find_profiles
from tests.support import DATA, cli, context_of, needs_shared, tables_of
from tests.support.cluster import MS, analysed, collective, compute, flagged, kernel, numbered


def revised(*events, **options):
    tables = find_collectives(numbered(*events), StructureOptions(**options), context_of())
    return tables[KERNELS], tables[COLLECTIVES]


@pytest.mark.parametrize(
    ("name", "kind", "found_in"),
    [
        ("MoeDistributeDispatch", "all_to_all", "kernel"),
        ("MoeDistributeCombineAddRmsNorm", "all_to_all", "kernel"),
        ("aclnnMoeDistributeCombineV3_MoeDistributeCombineV2", "all_to_all", "kernel"),
        ("moe_distribute_dispatch_v2_0_mix_aiv", "all_to_all", "kernel"),
        ("CamMoeDispatchNormal", "all_to_all", "kernel"),
        ("MoeLowLatencyCombineV2", "all_to_all", "kernel"),
        ("NotifyDispatchA2", "all_to_all", "kernel"),
        ("void deep_ep::internode_ll::dispatch<true, 7168>(void*)", "all_to_all", "kernel"),
        ("void deep_ep::intranode::cached_notify_combine<8>(void**)", "all_to_all", "kernel"),
        ("void sglang::cross_device_reduce_2stage<half, 8>(int)", "all_reduce", "kernel"),
        ("void all_reduce_one_shot_push_kernel<half, 4u, true>(int)", "all_reduce", "kernel"),
        ("MatmulAllReduce", "all_reduce", "fused_kernel"),
        ("MatmulAllreduceAddRmsnorm", "all_reduce", "fused_kernel"),
        ("AllGatherMatmulV2", "all_gather", "fused_kernel"),
        ("MatmulReduceScatter", "reduce_scatter", "fused_kernel"),
        ("AlltoAllvGroupedMatMul", "all_to_all", "fused_kernel"),
        ("GroupedMatMulAlltoAllv", "all_to_all", "fused_kernel"),
        ("BatchMatMulReduceScatterAlltoAll", "all_to_all", "fused_kernel"),
        ("DispatchFFNCombine", "all_to_all", "fused_kernel"),
        ("FusedDeepMoe", "all_to_all", "fused_kernel"),
    ],
)
def test_listed_kernel_is_a_collective(name, kind, found_in):
    kernels, collectives = revised(kernel(name, 0, 1))

    assert collectives.select("kind", "found_in").rows() == [(kind, found_in)]
    assert kernels["role"].item() == ("collective" if found_in == "kernel" else "compute")


def test_kernels_with_like_names_stay_computing():
    names = (
        *("DispatchLayout", "MoeInitRouting", "GroupedMatmul", "ReduceAll", "GatherV2"),
        "aclnnMatmulAllReduce_CastAiCore_Cast",
        "void deep_ep::layout::get_dispatch_layout<256>(long const*)",
        "void flash::flash_fwd_mla_combine_kernel<half>(int)",
    )
    kernels, collectives = revised(*(kernel(name, n, n + 1) for n, name in enumerate(names)))

    assert collectives.is_empty()
    assert set(kernels["role"]) == {"compute"}


def test_config_extends_the_list_and_takes_kernels_off_it():
    events = kernel("MyExchange", 0, 1), kernel("MoeDistributeCombineV2", 1, 2)
    entries = [
        {"pattern": "^myexchange$", "kind": "all_gather"},
        {"pattern": "Moe", "kind": "none"},
    ]

    assert revised(*events, communicating_kernels=entries)[1]["kind"].to_list() == ["all_gather"]
    assert revised(*events, infer_collectives=False)[1].is_empty()
    with pytest.raises(ValidationError, match="not a regular expression"):
        StructureOptions(communicating_kernels=[{"pattern": "("}])


def test_helper_kernel_counts_only_if_its_collective_has_no_row():
    kernels, collectives = revised(
        collective(0, 2),
        kernel("allreduceAicpuKernel", 0.1, 1, role="in_collective"),
        kernel("allreduceAicpuKernel", 5, 6, role="in_collective"),
    )

    assert kernels["role"].to_list() == ["collective", "in_collective", "collective"]
    assert collectives.select("collective_id", "kernel_id").rows() == [(0, 0), (1, 2)]


def test_helper_kernel_that_ends_before_its_collective_begins_is_no_second_one():
    kernels, collectives = revised(
        kernel("allreduceAicpuKernel", 0, 1, role="in_collective"), collective(3, 5)
    )

    assert kernels["role"].to_list() == ["in_collective", "collective"]
    assert collectives.height == 1


def test_helper_kernels_that_run_ahead_of_their_collectives_do_not_count():
    helpers = (kernel("allreduceAicpuKernel", n, n + 0.5, role="in_collective") for n in (0, 5))

    _, collectives = revised(*helpers, collective(3, 5.2), collective(5.3, 6))

    assert collectives["found_in"].to_list() == [None, None]


def test_fused_op_is_known_by_its_helper_and_keeps_the_group_of_its_own_row():
    kernels, collectives = revised(
        kernel("NewOpMc2AicpuKernel", 0, 4.1, role="in_collective"),
        kernel("NewOp", 0.1, 4),
        collective(1, 3.9, "tp", "other", name="NewOpMc2AicpuKernel_123_0_1"),
        collective(1.1, 3.8, "dp"),
    )

    assert kernels["role"].to_list() == ["in_collective", "compute", "in_collective", "collective"]
    assert collectives.select("group", "kernel_id", "found_in").rows() == [
        ("tp", 1, "fused_kernel"),
        ("dp", 3, None),
    ]


def test_kernel_with_an_hcom_row_of_its_own_counts_once():
    _, collectives = revised(
        kernel("MoeDistributeDispatch", 0, 2), collective(0.1, 2, "ep", "all_to_all")
    )

    assert collectives.select("group", "duration_ns").rows() == [("ep", 2 * MS)]


def job_with(name, computing_ms=(4, 4, 6, 4), world_size=4):
    """Each step: computing, then a kernel that ends 1 ms after the last rank has come."""
    ranks = {}
    for rank, own in enumerate(computing_ms):
        events = []
        for step in range(4):
            now = step * 7
            # The stream differs from step to step, as it does between graphs.
            waits = kernel(name, now + own, now + 7, step, stream=rank * step)
            events += [compute(now, now + own, step), waits]
        ranks[rank] = numbered(*events, ahead_ms=rank * 7000, world_size=world_size)
    return analysed(ranks)


def step_of(found, rank):
    names = ("computing_ns", "transfer_ns", "waiting_ns", "unsplit_ns", "fused_ns")
    rows = found["step_time"].filter(rank=rank).select(pl.col(names) / MS)
    return rows.unique().rows()


def test_ranks_wait_in_a_dispatch_for_a_straggler():
    found = job_with("MoeDistributeDispatchV2")

    assert flagged(found) == {2: "slow_kernels"}
    assert found["jobs"]["gain_ns"].item() == 2 * MS
    assert step_of(found, 0) == [(4, 1, 2, 0, 0)]


@pytest.mark.parametrize("world_size", [4, None])
def test_fused_kernel_waits_for_as_long_as_it_exceeds_the_quickest_rank(world_size):
    found = job_with("MatmulAllReduce", world_size=world_size)
    segments = found["segments"].filter(rank=0, step=0).sort("start_ns")

    assert flagged(found) == {2: "slow_kernels"}
    assert (step_of(found, 0), step_of(found, 2)) == ([(5, 0, 2, 0, 1)], [(7, 0, 0, 0, 1)])
    assert segments.select("state", pl.col("duration_ns") / MS).rows() == [
        ("computing", 4),
        ("waiting", 2),
        ("computing", 1),
    ]


def test_healthy_job_says_what_its_fused_kernels_may_hide():
    found = job_with("DispatchFFNCombine", (4, 4, 4, 4))

    assert found["jobs"]["verdict"].item() == "healthy"
    assert "3.00 ms of a step is in kernels that both compute" in found["lines"][-1]


def test_lone_profile_counts_a_fused_kernel_as_computing_and_says_so(tmp_path):
    (path := tmp_path / "kernel_details.csv").write_text(
        "Step Id,Device_id,Name,Type,Accelerator Core,Start Time(us),Duration(us)\n"
        "1,0,MatmulAllReduce,MatmulAllReduce,MIX_AIC,1000,300\n"
        "1,0,MoeDistributeCombine,MoeDistributeCombine,MIX_AIV,1300,100\n"
    )
    tables = {one.name: rows for one, rows in tables_of(path, STEP_TIME, BREAKDOWN).items()}

    times = tables["step_time"].select("computing_ns", "fused_ns", "unsplit_ns")
    assert times.rows() == [(300_000, 300_000, 100_000)]
    assert tables["breakdown"]["computing_ns"].item() == 400_000
    assert "fused_kernels" in tables["problems"]["kind"]


def test_vendors_files_are_those_of_an_export(tmp_path):
    write_job(Job(data_parallel=2, expert_parallel=2, steps=1, layers=1), tmp_path / "job")
    cli("export", tmp_path / "job", "-o", tmp_path / "exported")
    cli("analyze", tmp_path / "job", "-o", tmp_path / "analysed")

    files = list((tmp_path / "exported").glob("csv/*/*.csv"))
    assert any("MoeDistributeDispatchV2" in one.read_text() for one in files)
    for one in files:
        twin = tmp_path / "analysed" / one.relative_to(tmp_path / "exported")
        assert twin.read_bytes() == one.read_bytes()


@needs_shared
@pytest.mark.parametrize("case", ["moe-dispatch", "custom-allreduce"])
def test_shared_case_has_its_straggler(case):
    tables = tables_of(DATA / "cases" / case, JOBS, STRAGGLERS, STEP_TIME)

    stragglers = tables[STRAGGLERS].filter("is_straggler").select("rank", "cause", "gain_ns")
    assert stragglers.rows() == [(2, "slow_kernels", pytest.approx(2 * MS, rel=0.01))]
    assert set(tables[STEP_TIME].filter(rank=0)["computing_ns"]) == {4 * MS}


def test_straggler_is_found_where_a_dispatch_is_one_kernel_to_send_and_one_to_receive():
    """DeepEP's low-latency mode. The ranks do not end the sending kernel together."""
    name, ranks = "void deep_ep::internode_ll::dispatch<true, 7168>(void*)", {}
    for rank, own in enumerate((0.4, 0.4, 0.6, 0.4)):
        events = []
        for turn in range(160):
            now, step = turn * 0.7, turn // 40
            sent = now + own + 0.02
            events += [compute(now, now + own, step), kernel(name, now + own, sent, step)]
            events.append(kernel(name, sent, now + 0.7, step))
        ranks[rank] = numbered(*events, ahead_ms=rank * 7000, world_size=4)

    found = analysed(ranks)

    assert flagged(found) == {2: "slow_kernels"}
    assert found["jobs"]["gain_ns"].item() == pytest.approx(8 * MS, rel=0.02)
    assert step_of(found, 0) == [pytest.approx((16, 4, 8, 0, 0), abs=0.01)]


def test_helper_kernels_of_a_graph_count_although_an_eager_collective_follows():
    helpers = (kernel("allreduceAicpuKernel", n, n + 0.5, role="in_collective") for n in range(4))

    _, collectives = revised(*helpers, collective(4, 5))

    assert collectives["found_in"].to_list() == ["kernel", "kernel", "kernel", None]


def write_job_with(folder, name, stays_us):
    """Two steps of 10 ms, in which each rank computes and then stays in the kernel `name`."""
    header = "Step Id,Device_id,Name,Type,Accelerator Core,Start Time(us),Duration(us)\n"
    for rank, stay in enumerate(stays_us):
        output = folder / f"rank{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT"
        output.mkdir(parents=True)
        rows = [
            f"{step},{rank},MatMul,MatMul,AI_CORE,{step * 10_000},{10_000 - stay}\n"
            f"{step},{rank},{name},{name},MIX_AIC,{(step + 1) * 10_000 - stay},{stay}\n"
            for step in (1, 2)
        ]
        (output / "kernel_details.csv").write_text(header + "".join(rows))
        (output.parent / f"profiler_info_{rank}.json").write_text(f'{{"rank_id": {rank}}}')
    return folder


def test_a_rank_that_waits_only_in_fused_kernels_gets_the_finding(tmp_path):
    job = write_job_with(tmp_path, "MatmulAllReduce", (4000, 1500))

    tables = tables_of(job, FINDINGS, CHECKS)
    alone = tables_of(job / "rank0_ascend_pt", CHECKS)

    findings, checks, lone_checks = (
        rows.filter(rule="exposed_communication")
        for rows in (tables[FINDINGS], tables[CHECKS], alone[CHECKS])
    )
    assert findings.select("rank", "cause", "cost_ns", "count").rows() == [
        (0, "waiting", 5 * MS, 2)
    ]
    assert dict(checks["rank", "status"].rows()) == {0: "found", 1: "nothing_found"}
    assert lone_checks["status"].to_list() == ["not_checked"]


def test_a_gain_that_is_the_jobs_mean_lists_every_rank_that_adds_to_it(tmp_path):
    job = write_job_with(tmp_path, "MoeDistributeDispatch", (1200, 800))

    advice = tables_of(job, ADVICE)[ADVICE].filter(rule="exposed_communication")

    assert advice.select("ranks", "profile_count", "gain_ns").rows() == [([0, 1], 2, MS)]


def test_the_list_of_fixes_calls_each_job_by_its_name(tmp_path):
    for role in ("actor_update", "rollout"):
        write_job_with(tmp_path / role, "MoeDistributeDispatch", (4000, 4000))

    config = load_config({"stages": ["cluster", "advisor"]}, input=tmp_path)
    notices = in_memory.compute(config, find_profiles, [ADVICE]).context.notices

    (fixes,) = (one for one in notices if "Job" in one.columns)
    assert {row[fixes.columns.index("Job")] for row in fixes.rows} == {"actor_update", "rollout"}
