import polars as pl
import pytest

from pipeline.errors import ProfileError
from stages.model.tables.communication import COLLECTIVES, GROUPS
from stages.model.tables.device import DEVICES, KERNELS, TASKS
from stages.model.tables.host import API, HOST_OPS, MEMORY, SETTINGS, STEPS
from tests.support import DATA, needs_shared, tables_of
from tests.support.traces import EPOCH_NS, EPOCH_US, kineto_tables, problems_of, span


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace.json"


def kernel(name, start_us, number, cat="kernel", args=None):
    ids = {"device": 2, "stream": 7, "correlation": number}
    return span(name, start_us, 10, cat, pid=2, tid=7, args=ids | (args or {}))


def launch(start_us, number, name="cudaLaunchKernel", cat="cuda_runtime"):
    return span(name, start_us, 4, cat, args={"correlation": number})


@pytest.mark.parametrize(
    "categories",
    [
        ("user_annotation", "cpu_op", "cuda_runtime", "kernel", "gpu_memcpy"),
        ("Operator", "Operator", "Runtime", "Kernel", "Memcpy"),
    ],
)
def test_a_kernel_has_the_step_and_the_innermost_op_of_its_launch(trace, categories):
    mark, op, call, compute, copy = categories
    events = [
        kernel("void at::native::fill<4>(int)", 150, 1, compute, {"grid": [4, 3, 1]}),
        kernel("unlaunched", 170, 2, compute),
        kernel("Memcpy HtoD", 180, 3, copy),
        span("ProfilerStep#1", 0, 99, mark),
        span("ProfilerStep#2", 100, 99, mark),
        span("ProfilerStep#1", 150, 10, "gpu_user_annotation", pid=2, tid=7),
        span("aten::zeros", 10, 50, op, args={"Input Dims": [[8, 3], [], [3]]}),
        span("aten::empty", 10, 10, op, args={"Input type": ["float", ""]}),
        launch(20, 1, cat=call),
    ]

    tables, _ = kineto_tables(trace, events)

    columns = ("op_type", "step", "op_id", "launch_ns", "block_num", "wait_ns")
    assert tables[KERNELS].select(columns).rows() == [
        ("fill", 1, 1, EPOCH_NS + 20_000, 12, 0),
        ("unlaunched", 2, None, None, None, 10_000),
    ]
    assert tables[HOST_OPS].select("kind", "input_shapes", "input_dtypes").rows()[:3] == [
        ("step", None, None),
        ("op", "8,3;;3", None),
        ("op", None, "float;"),
    ]
    assert tables[TASKS]["role"].to_list() == ["compute", "compute", "copy"]
    assert tables[STEPS]["step"].to_list() == [1, 2]
    assert tables[API].select("name", "step").rows() == [("cudaLaunchKernel", 1)]


def test_oddities_are_counted_and_add_no_kernel(trace):
    events = [
        launch(0, 1, "cudaGraphLaunch"),
        kernel("first", 20, 1),
        kernel("second", 30, 1),
        launch(10, 2),
        launch(15, 3, "cudaEventQuery"),
        kernel("Stream Sync", 40, 4, "cuda_sync"),
        kernel("timeless", 0, 5) | {"ts": 0},
    ]

    tables, context = kineto_tables(trace, events)

    assert tables[TASKS]["name"].to_list() == ["first", "second"]
    assert problems_of(context) == {
        ("graph_launched_tasks", "note"): 2,
        ("launches_without_kernel", "note"): 1,
        ("sync_events", "note"): 1,
        ("no_time", "note"): 1,
    }


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("ncclKernel_AllReduce_RING_LL_Sum_float(ncclWork)", ["all_reduce"]),
        ("void ncclDevKernel_ReduceScatter_Sum_bf16_RING_LL(x)", ["reduce_scatter"]),
        ("_Z29ncclDevKernel_AllGather_RINGP11ncclDevComm", ["all_gather"]),
        ("ncclDevKernel_SendRecv(ncclDevComm*)", ["send_receive"]),
        ("void rccl_main_kernel<false>(ncclDevComm*)", ["other"]),
        ("void at::native::copy<c10d::NCCLBuffer>(int)", []),
    ],
)
def test_collectives_are_told_by_the_name_of_the_function(trace, name, kinds):
    tables, _ = kineto_tables(trace, [kernel(name, 0, 1)])

    assert tables[COLLECTIVES]["kind"].to_list() == kinds
    assert tables[KERNELS]["role"].to_list() == ["collective" if kinds else "compute"]


MESSAGE = {
    "Collective name": "recv",
    "Process Group Name": "5",
    "Process Group Ranks": "[0, 8, ..., 32]",
    "Group size": 5,
    "In msg nelems": 100,
    "dtype": "BFloat16",
    "Src Rank": 8,
}


@pytest.mark.parametrize("on_kernel", [True, False])
def test_a_message_is_described_by_its_kernel_or_by_the_op_around_its_launch(trace, on_kernel):
    events = [
        span("record_param_comms", 0, 10, "cpu_op", args={} if on_kernel else MESSAGE),
        launch(2, 1),
        kernel("ncclDevKernel_SendRecv", 20, 1, args=MESSAGE if on_kernel else {}),
    ]

    tables, _ = kineto_tables(trace, events)

    described = tables[COLLECTIVES].select("kind", "group", "peer", "size_bytes", "kernel_id")
    assert described.rows() == [("receive", "5", 8, 200, 0)]
    assert tables[GROUPS]["ranks"].to_list() == [[0, 8, 16, 24, 32]]


def test_the_header_gives_the_rank_the_device_and_the_base_of_the_times(trace):
    tables, context = kineto_tables(
        trace,
        [kernel("k", 0, 1) | {"ts": 4458676983543.183}],
        baseTimeNanoseconds=1711964646000000000,
        distributedInfo={"rank": 3, "world_size": 8},
        deviceProperties=[{"id": n, "name": f"GPU {n}", "numSms": 108} for n in range(4)],
    )

    assert context.rank == 3
    assert tables[KERNELS]["start_ns"].to_list() == [1716423322983543183]
    assert tables[DEVICES].select("device", "chip", "cube_cores").rows() == [(2, "GPU 2", 108)]
    assert ("world_size", "8") in tables[SETTINGS].rows()


@pytest.mark.parametrize(("name", "rank"), [("job_rank-12.json", 12), ("worker7.json", None)])
def test_without_a_header_the_rank_is_that_in_the_file_name(tmp_path, name, rank):
    tables, context = kineto_tables(tmp_path / name, [span("aten::add", 0, 1, "cpu_op")])

    assert context.rank == rank
    assert tables[DEVICES].is_empty()


def test_an_old_kernel_takes_its_kind_from_the_range_around_its_launch(trace):
    around = span("nccl:all_to_all", 0, 10, "user_annotation")

    tables, _ = kineto_tables(trace, [around, launch(2, 1), kernel("ncclKernel_SendRecv", 20, 1)])

    assert tables[COLLECTIVES]["kind"].to_list() == ["all_to_all"]


def test_half_a_character_in_the_header_is_replaced(trace):
    job = {"pg_config": [{"pg_name": "a\ud800", "pg_desc": "\udc00", "ranks": [0, 1]}]}

    tables, _ = kineto_tables(trace, [kernel("add", 1, 1)], distributedInfo=job)

    assert tables[GROUPS].rows() == [("a?", "a?", "?", [0, 1])]


def test_a_trace_of_another_tool_is_refused(trace):
    with pytest.raises(ProfileError, match="has no ops, runtime calls or kernels"):
        kineto_tables(trace, [span("Paint", 0, 1, "blink")])


def test_an_allocation_ends_with_the_next_release_of_its_address(trace):
    def change(time_us, size, total, device_type=1):
        args = {"Device Type": device_type, "Device Id": 0, "Addr": 64, "Bytes": size}
        totals = {"Total Allocated": total, "Total Reserved": 4096}
        place = {"pid": 1, "tid": 1, "ts": EPOCH_US + time_us}
        return {"ph": "i", "name": "[memory]", **place, "args": args | totals}

    events = [change(1, -8, 0), change(2, 512, 512), change(3, 9, 9, 0), change(7, -512, 0)]

    tables, _ = kineto_tables(trace, [span("aten::empty", 2, 1, "cpu_op"), *events])

    kind = tables[MEMORY].partition_by("kind", as_dict=True)
    assert kind["allocation",].select("name", "size_bytes", "time_ns", "release_ns").rows() == [
        (None, 8, None, EPOCH_NS + 1000),
        ("aten::empty", 512, EPOCH_NS + 2000, EPOCH_NS + 7000),
    ]
    assert kind["sample",]["allocated_bytes"].to_list() == [0, 512, 0]


@needs_shared
@pytest.mark.parametrize(
    ("name", "kernels", "collectives", "steps"),
    [("nccl", 2700, 21, 3), ("rocm", 14, 0, 2), ("event-sync", 3, 0, 0), ("cpu-only", 0, 0, 1)],
)
def test_real_traces_give_all_their_kernels(name, kernels, collectives, steps):
    tables = tables_of(
        DATA / f"exported/gpu/{name}.json.gz", KERNELS, COLLECTIVES, STEPS, stages=["load"]
    )

    assert [len(tables[t]) for t in (KERNELS, COLLECTIVES, STEPS)] == [kernels, collectives, steps]
    assert tables[KERNELS].filter(pl.col("op_id").is_null()).is_empty()
