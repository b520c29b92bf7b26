import pytest

from stages.advise.rules.fusible_sequence import _chain_text
from stages.model.tables.device import COUNTERS
from tests.support.advice import US, advised, at, calls, kernels, ops, rows, settings, steps

SYNC = "aclrtSynchronizeStreamWithTimeout"


@pytest.mark.parametrize(("waits", "costs"), [(6, {"every_launch": 60}), (5, {})])
def test_waiting_after_more_than_half_of_the_launches_fires(waits, costs):
    result = advised(
        kernels(*(at("Add", 1_000 * n, 990) for n in range(10))),
        calls(
            *(at("launch", 1_000 * n - 5, 2, level="node") for n in range(10)),
            *(at(SYNC, 1_000 * n, 992) for n in range(waits)),
        ),
    )

    assert result.costs_us("stream_sync") == costs


def test_a_wait_for_an_event_counts_once_though_two_levels_record_it():
    result = advised(
        kernels(*(at("Add", 1_000 * n, 990) for n in range(10))),
        calls(
            *(at("launch", 1_000 * n - 5, 2, level="node") for n in range(10)),
            *(at("aclrtSynchronizeEvent", 1_000 * n, 992) for n in range(6)),
            *(at("EventSynchronize", 1_000 * n + 1, 990, level="runtime") for n in range(6)),
        ),
    )

    assert result.costs_us("stream_sync") == {"every_launch": 60}
    assert result.finding("stream_sync")["count"] == 6


def test_a_wait_costs_no_more_than_the_lead_that_the_host_lost():
    result = advised(
        kernels(*(at("Add", 1_000 * n, 200) for n in range(6))),
        calls(
            *(at("launch", -100 - n, 1, level="node") for n in range(50)),
            *(at(SYNC, 1_000 * n + 100, 100) for n in range(5)),
            at(SYNC, 9_000, 50_000),  # the profiler's own, after the last kernel
        ),
    )

    assert result.costs_us("stream_sync") == {"frequent": 500}  # 100 of each gap of 800


@pytest.mark.parametrize(("duration_us", "costs"), [(1_000, {"": 600}), (999, {})])
def test_a_long_collection_costs_the_idle_time_in_it(duration_us, costs):
    result = advised(
        ops(at("GC", 100, duration_us, kind="gc")), kernels(at("Add", 0, 500), at("Add", 5_000, 9))
    )

    assert result.costs_us("garbage_collection") == costs


def test_no_collection_means_nothing_only_if_they_were_recorded():
    assert (
        advised(settings(gc_detect_threshold="1")).status("garbage_collection") == "nothing_found"
    )
    assert "gc_detect_threshold" in advised().check("garbage_collection")["detail"]


@pytest.mark.parametrize(
    ("host", "costs"),
    [
        (calls(at("aclnnAdd", 0, 20)), {"": 300_000}),
        (calls(at("aclrtMalloc", 5_000, 4_000)), {}),
        (calls(at("aclnnAdd", 0, 20)) | ops(at("enumerate(DataLoader)", 100, 290_000)), {}),
    ],
)
def test_only_a_silent_gap_is_a_suspected_collection(host, costs):
    result = advised(host, kernels(at("Add", 0, 100), at("Add", 300_100, 100)))

    assert result.costs_us("suspected_collection") == costs


@pytest.mark.parametrize(
    ("count", "each_us", "costs"), [(20, 1, {"": 20}), (19, 1, {}), (2, 300, {"": 600})]
)
def test_compilation_fires_on_twenty_calls_or_on_costly_ones(count, each_us, costs):
    result = advised(
        calls(*(at("aclopCompileAndExecute", 100 + 300 * n, each_us) for n in range(count))),
        kernels(at("Add", 0, 100), at("Add", 9_900, 100)),
    )

    assert result.costs_us("op_compilation") == costs


@pytest.mark.parametrize(("lead_us", "costs"), [(10, {"": 20 * 60}), (5_000, {})])
def test_dispatch_is_slow_only_if_kernels_were_launched_late(lead_us, costs):
    late = (at("Add", 100 * n, 30, launch_ns=(100 * n - lead_us) * US) for n in range(21))

    assert advised(kernels(*late)).costs_us("slow_dispatch") == costs


@pytest.mark.parametrize(("count", "costs"), [(20, {"": 400}), (19, {})])
def test_sync_batch_norm_costs_the_uncovered_part_of_its_own_collectives(count, costs):
    result = advised(
        ops(*(at("SyncBatchNorm", 10 * n, 5) for n in range(count))),
        kernels(
            at("Conv2D", 0, 1_100),
            at("hcom_allGather", 1_000, 500, role="collective", op_id=3),
            at("hcom_allReduce", 1_500, 900, role="collective", launch_ns=7 * US),
        ),
    )

    assert result.costs_us("sync_batch_norm") == costs


@pytest.mark.parametrize(("kind", "word"), [("Single", "above 0"), ("Multi", "prefetch_factor")])
def test_a_slow_fetch_costs_the_time_that_the_device_waited(kind, word):
    name = f"enumerate(DataLoader)#_{kind}ProcessDataLoaderIter.__next__"
    result = advised(
        ops(at(name, 0, 10_000), at(name, 20_000, 9_999)),
        kernels(at("Add", 0, 3_000), at("Add", 40_000, 10)),
    )

    assert result.costs_us("slow_dataloader") == {"": 7_000}
    assert word in result.finding("slow_dataloader")["advice"]


def test_a_profile_with_no_fetch_says_nothing_of_its_data_loading():
    assert advised(ops(at("aten::add", 0, 9))).status("slow_dataloader") == "not_checked"


def test_a_host_call_does_not_pay_for_idle_time_with_a_kernel_queued():
    result = advised(
        ops(at("enumerate(DataLoader)", 0, 20_000)),
        kernels(at("Add", 0, 100, launch_ns=0), at("Mul", 20_000, 100, launch_ns=5_000 * US)),
    )

    assert result.costs_us("slow_dataloader") == {"": 4_900}


def test_host_times_move_to_a_device_clock_that_is_behind():
    # Both kernels seem to start 500 µs before their launch, so the fetch really fills their gap.
    result = advised(
        ops(at("enumerate(DataLoader)", 1_500, 10_000)),
        kernels(
            at("Add", 0, 1_000, launch_ns=500 * US), at("Mul", 11_000, 900, launch_ns=11_500 * US)
        ),
    )

    assert result.costs_us("slow_dataloader") == {"": 10_000}
    assert result.evidence("slow_dataloader", "start_ns") == [(1_500 * US,)]


@pytest.mark.parametrize(("value", "is_blamed"), [("true", True), ("false", False)])
def test_stack_recording_is_blamed_only_if_it_was_on(value, is_blamed):
    late = (at("Add", 100 * n, 30, launch_ns=100 * n * US) for n in range(21))
    stated = settings(with_stack=value, **{"env.TASK_QUEUE_ENABLE": "2"})

    advice = advised(kernels(*late), stated).finding("slow_dispatch")["advice"]

    assert ("stack" in advice) == is_blamed
    assert "TASK_QUEUE_ENABLE" not in advice


def test_swapping_one_op_for_another_saves_none_of_the_hosts_time():
    result = advised(ops(at("aten::gelu", 100, 800)), kernels(at("Add", 0, 9), at("Gelu", 900, 9)))

    assert result.costs_us("affinity_api") == {"": 0}


def aten(*names, start_us=0, **columns):
    return [at(f"aten::{name}", start_us + 10 * n, 8, **columns) for n, name in enumerate(names)]


@pytest.mark.parametrize(
    ("host", "replacements"),
    [
        (aten("matmul", "mul", "softmax", "dropout", "matmul"), ["npu_fusion_attention"]),
        (aten("relu", "pow", "mean", "add", "rsqrt", "mul"), ["npu_rms_norm"]),
        (aten("chunk", "gelu", "mul"), ["npu_geglu"]),
        (aten("add", "relu", "layer_norm"), []),
        ([*aten("add", "layer_norm"), at("aten::empty", 2, 3)], ["npu_add_layer_norm"]),
        ([*aten("add"), *aten("layer_norm", start_us=10, thread=2)], []),
        ([at("aten::linear", -5, 50), *aten("matmul", "add")], []),
        ([at("autograd::engine::evaluate_function: X", -5, 50), *aten("gelu")], []),
        ([*aten("transpose", "view"), *aten("relu", start_us=50, kernel_count=1)], []),
        ([at("Optimizer.step#AdamW.step", 0, 9)], ["NpuFusedAdamW"]),
        ([at("Optimizer.step#NpuFusedAdamW.step", 0, 9)], []),
    ],
)
def test_replacements_match_the_outermost_ops_of_one_thread(host, replacements):
    names = advised(ops(*host)).evidence("affinity_api", "name")

    assert [name.rpartition(".")[2] for (name,) in names] == replacements


def test_a_replacement_saves_all_kernels_but_matmuls_and_the_longest_other():
    result = advised(
        ops(*aten("matmul", "mul", "softmax", "matmul")),
        kernels(
            at("Relu", 0, 100),
            at("MatMulV2", 100, 500, op_id=0),
            at("Mul", 600, 70, op_id=1),
            at("Softmax", 670, 200, op_id=2),
            at("MatMulV2", 870, 500, op_id=3),
        ),
    )

    assert result.costs_us("affinity_api") == {"": 70}
    assert result.evidence("affinity_api", "cost_ns") == [(70 * US,)]


def repeated(times, period_us, each_us):
    names = ["Neg", "Exp", "Abs", "Sqrt", "MatMulV2"] * times
    return kernels(*(at(name, period_us * n, each_us) for n, name in enumerate(names)))


@pytest.mark.parametrize(("times", "costs"), [(6, {"host_bound": 6 * 3 * 90}), (5, {})])
def test_overlapping_windows_of_a_recurring_run_count_each_gap_once(times, costs):
    assert advised(repeated(times, 100, 10)).costs_us("fusible_sequence") == costs


def test_a_kernel_that_repeats_in_a_run_is_named_once_with_its_count():
    assert _chain_text(["Add", "Add", "Add", "Mul", "Add"]) == "Add ×3 → Mul → Add"


@pytest.mark.parametrize(("read_us", "costs"), [(71, {"memory_bound": 6 * 300}), (70, {})])
def test_a_memory_bound_run_could_shrink_to_its_longest_kernel(read_us, costs):
    moved = {"aiv_mte2_time_ns": read_us * US, "aiv_mte3_time_ns": 10 * US}
    counters = rows(COUNTERS, *[moved] * 30, number="kernel_id", device=0)

    assert advised(repeated(6, 100, 100), counters).costs_us("fusible_sequence") == costs


def test_idle_time_is_split_by_cause():
    result = advised(
        steps(1_000),
        kernels(
            at("Add", 100, 100, launch_ns=90 * US),
            at("Mul", 500, 100, launch_ns=450 * US),
            at("Exp", 800, 180, launch_ns=460 * US, stream=2),
            step=1,
        ),
    )

    assert result.costs_us("device_idle") == {"host": 90 + 250 + 20, "wait": 200, "other": 10 + 50}
    assert result.evidence("device_idle", "cause", "name")[0] == ("host", "Mul")


@pytest.mark.parametrize(
    ("free_us", "note"),
    [(152, "The host was in aclrtFree for 40% of it."), (37, "No recorded op or call fills a")],
)
def test_a_gap_names_the_innermost_op_or_call_that_fills_half_of_it_or_the_longest(free_us, note):
    result = advised(
        steps(1_000),
        kernels(
            at("Add", 600, 10, launch_ns=600 * US), at("Mul", 990, 10, launch_ns=990 * US), step=1
        ),
        ops(at("ProfilerStep#1", 0, 1_000, kind="step"), at("aten::to", 10, 580)),
        calls(
            at("aclrtMemcpy", 20, 300), at("aclrtMalloc", 330, 250), at("aclrtFree", 700, free_us)
        ),
    )

    first, second = result.evidence("device_idle", "name", "note")
    assert first == ("Add", "The host was in aclrtMemcpy for 50% of it.")
    assert second[1].startswith(note)


def test_the_time_before_a_kernel_with_no_launch_is_not_blamed_on_the_host():
    result = advised(steps(1_000), kernels(at("Add", 600, 300, step=1)))

    assert result.costs_us("device_idle") == {"step_edges": 700}


def test_idle_time_with_no_launches_is_not_blamed_on_anything():
    result = advised(kernels(at("Add", 0, 100), at("Mul", 500, 100)))

    assert result.costs_us("device_idle") == {"unexplained": 400}
    assert result.status("slow_dispatch") == "not_checked"


@pytest.mark.parametrize(
    ("name", "value", "priority"),
    [
        ("ASCEND_LAUNCH_BLOCKING", "1", "high"),
        ("ASCEND_LAUNCH_BLOCKING", "", None),
        ("ASCEND_GLOBAL_LOG_LEVEL", "1", "high"),
        ("ASCEND_GLOBAL_LOG_LEVEL", "3", None),
        ("ACLNN_CACHE_LIMIT", "9999", "low"),
        ("ACLNN_CACHE_LIMIT", "10000", None),
        ("HOST_CACHE_CAPACITY", "", "low"),
        ("HOST_CACHE_CAPACITY", "20", None),
        ("PYTORCH_NPU_ALLOC_CONF", "max_split_size_mb:32", "low"),
        ("PYTORCH_NPU_ALLOC_CONF", "max_split_size_mb:32,expandable_segments:True", None),
        ("HCCL_ALGO", "level0:NA", "low"),
        ("HCCL_RDMA_TC", "", None),
    ],
)
def test_each_recorded_variable_is_judged(name, value, priority):
    found = advised(settings(**{f"env.{name}": value})).findings("environment")

    assert [(one["priority"], name in one["advice"]) for one in found] == [(priority, True)] * bool(
        priority
    )


def test_a_variable_that_is_set_on_purpose_can_be_ignored():
    result = advised(settings(**{"env.HCCL_ALGO": "x"}), environment={"ignore": ["HCCL_ALGO"]})

    assert result.status("environment") == "nothing_found"
