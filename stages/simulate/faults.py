"""The faults that can be planted. Each says what becomes of an op of the healthy step."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from stages.simulate import experts, ops, rewrites
from stages.simulate.ops import GIB, MIB, MS, Kind, Op
from stages.simulate.rewrites import (
    Rewrite,
    each,
    first,
    is_collective,
    is_gradient_bucket,
    is_kernel,
    of_type,
)
from stages.simulate.workload import LOAD_BATCH


@dataclass(frozen=True)
class Effect:
    """A kind of fault: its default `size`, and how it rewrites the ops.

    `where` is its place if the user names none. `all` is every rank, `rank` the last rank and
    `stage` the last stage. `job` is every rank too, but cannot be narrowed, because all ranks of a
    group must run the same collectives. `moving` is another copy of the model in each step.
    """

    size: float
    doc: str
    rewrite: Rewrite
    where: Literal["all", "job", "rank", "stage", "moving"] = "all"
    environment: Mapping[str, str] = field(default_factory=dict)
    by_step: bool = False
    records_collections: bool = True
    takes_from_group: bool = False
    """Whether the ranks that share its experts lose what the rank gains, in equal parts."""


_SLOW_KERNELS = each(is_kernel, rewrites.slower)

EFFECTS: dict[str, Effect] = {
    "slow_kernels": Effect(0.3, "Kernels take this share longer.", _SLOW_KERNELS, "rank"),
    "stalled_host": Effect(
        0.3, "The host stops for this share of a step's kernel time.", rewrites.stall, "rank"
    ),
    "slow_link": Effect(
        9,
        "What the rank sends takes this many times longer.",
        each(is_collective, rewrites.throttled),
        "rank",
    ),
    "overloaded_stage": Effect(
        0.4, "A stage's kernels take this share longer.", _SLOW_KERNELS, "stage"
    ),
    "uneven_work": Effect(
        0.3,
        "In each step, another copy of the model computes this share longer.",
        _SLOW_KERNELS,
        "moving",
    ),
    "popular_expert": Effect(
        0.6,
        "The rank's experts get this share more tokens, which the others of its group lose.",
        each(lambda op: op.is_routed, experts.with_more_tokens),
        "rank",
        takes_from_group=True,
    ),
    "slow_op": Effect(0.2, "Kernels of `op_type` take this share longer.", rewrites.slow_op),
    "memory_ops": Effect(
        20,
        "`aclrtMalloc` takes this many ms a step.",
        first(lambda ms: [ops.runtime_call("aclrtMalloc", ms * MS / 4)] * 4),
    ),
    "stream_sync": Effect(
        0.1,
        "The host waits for every kernel, and needs this many ms to go on.",
        each(is_kernel, lambda op, ms: [op, ops.SYNCHRONIZE, ops.pause(ms * MS)]),
        environment={"ASCEND_LAUNCH_BLOCKING": "1"},
    ),
    "garbage_collection": Effect(
        30,
        "Python collects garbage for this many ms a step.",
        first(lambda ms: [Op(Kind.GC, call_ns=round(ms * MS))]),
    ),
    "suspected_collection": Effect(
        300,
        "The host stops for this many ms a step, as in a collection that was not recorded.",
        first(lambda ms: [ops.pause(ms * MS)]),
        records_collections=False,
    ),
    "op_compilation": Effect(
        3, "Every kernel is compiled first, for this many ms.", each(is_kernel, rewrites.compiled)
    ),
    "slow_dispatch": Effect(
        0.8,
        "A step begins with 40 tiny kernels, and the host needs this many ms for each.",
        first(rewrites.tiny_kernels),
    ),
    "sync_batch_norm": Effect(
        0.5,
        "A `SyncBatchNorm` of this many ms follows each residual add.",
        each(of_type("Add"), rewrites.with_batch_norms),
    ),
    "affinity_api": Effect(
        1,
        "RMS norm is five small ops. It has no size.",
        each(of_type("RmsNorm"), rewrites.unfused_norm),
    ),
    "kernel_sequence": Effect(
        2,
        "Each attention builds its causal mask first, for this many ms.",
        each(of_type("FlashAttentionScore"), rewrites.with_mask),
    ),
    "fusible_sequence": Effect(
        1,
        "Four memory-bound kernels, of this many ms in all, follow each residual add.",
        each(of_type("Add"), rewrites.with_small_kernels),
    ),
    "slow_dataloader": Effect(
        40,
        "A batch takes this many ms to load.",
        each(lambda op: op == LOAD_BATCH, lambda op, ms: [replace(op, call_ns=round(ms * MS))]),
    ),
    "ai_cpu": Effect(
        15, "An op runs on the AI CPU for this many ms a step.", first(rewrites.on_ai_cpu)
    ),
    "dynamic_shape": Effect(
        3,
        "Shapes are new in every step, so the host tiles each kernel for this many ms.",
        rewrites.reshaped,
        by_step=True,
    ),
    "block_count": Effect(
        20,
        "Matmuls have this many blocks, for 24 cores.",
        each(of_type("MatMulV3"), rewrites.few_blocks),
    ),
    "pipe_bound": Effect(
        0.6,
        "Matmuls take this share longer, with no pipe kept busy.",
        each(of_type("MatMulV3"), rewrites.underused),
    ),
    "unaligned_shape": Effect(
        0.15,
        "The inner axis of matmuls is no multiple of 256, and they take this share longer.",
        each(of_type("MatMulV3"), rewrites.odd_shapes),
    ),
    "frequency_drop": Effect(
        0.25,
        "The core clock drops, so that kernels take this share longer.",
        each(lambda op: op.pipes is not None, rewrites.clocked_down),
    ),
    "small_packets": Effect(
        128,
        "Each all-reduce is cut into this many.",
        each(lambda op: op.role in ("tp", "dp"), rewrites.split),
        "job",
    ),
    "byte_alignment": Effect(
        1,
        "Transfers are no multiple of 512 bytes, and take this many times longer.",
        each(is_collective, rewrites.unaligned),
        "job",
    ),
    "low_bandwidth": Effect(
        9, "Every transfer takes this many times longer.", each(is_collective, rewrites.throttled)
    ),
    "bandwidth_contention": Effect(
        3,
        "Gradient all-reduces meet a matmul, take this many times longer, and are waited for.",
        each(is_gradient_bucket, rewrites.beside_a_matmul),
    ),
    "retransmission": Effect(
        4300,
        "Gradient all-reduces go by RDMA, and stall for this many ms.",
        each(
            is_gradient_bucket, lambda op, ms: [replace(op, by_rdma=True, stall_ns=round(ms * MS))]
        ),
        "rank",
    ),
    "environment": Effect(
        0.01,
        "Debug logging is on and caches are off: each kernel costs the host this many ms more.",
        each(is_kernel, lambda op, ms: [replace(op, call_ns=op.call_ns + round(ms * MS))]),
        environment={
            "ASCEND_GLOBAL_LOG_LEVEL": "0",
            "ACLNN_CACHE_LIMIT": "100",
            "HOST_CACHE_CAPACITY": "0",
            "PYTORCH_NPU_ALLOC_CONF": "",
        },
    ),
    "exposed_communication": Effect(
        10,
        "Gradient buckets are this many times their size, and nothing runs beside them.",
        each(is_gradient_bucket, rewrites.not_overlapped),
        "job",
    ),
    "device_idle": Effect(
        60,
        "The host does nothing that is recorded for this many ms a step.",
        first(lambda ms: [ops.pause(ms * MS)]),
    ),
    "memory_peak": Effect(
        38,
        "A buffer of this many GiB lives for a moment of each step.",
        first(lambda gib: rewrites.allocation(gib * GIB)),
    ),
    "memory_fragmentation": Effect(
        24,
        "The allocator holds this many GiB that it cannot hand out.",
        lambda op, given: [replace(op, fragmented_bytes=round(given.size * GIB))],
        environment={"PYTORCH_NPU_ALLOC_CONF": ""},
    ),
    "memory_growth": Effect(
        512,
        "This many MiB a step are never freed.",
        first(lambda mib: rewrites.allocation(mib * MIB, leaks=True)),
    ),
}
