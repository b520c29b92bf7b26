"""The faults that can be planted. Each says what becomes of an op of the healthy step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from stages.simulate import ops
from stages.simulate.model import COPY_BATCH, LOAD_BATCH, STATE
from stages.simulate.ops import GIB, MIB, MS, US, Kind, Op, Pipes, Stream, vector


class Dose(NamedTuple):
    size: float
    op_type: str
    compute_ns: int
    """The kernel time of the stage's healthy step."""
    step: int
    """Known only to an effect that is `by_step`."""


Rewrite = Callable[[Op, Dose], Sequence[Op]]


@dataclass(frozen=True)
class Effect:
    """`where` is the place of a fault that names none.

    `all` is every rank, `rank` the last rank and `stage` the last stage. `job` is every rank too,
    but cannot be narrowed, because all ranks of a group must run the same collectives. `moving` is
    another copy of the model in each step.
    """

    size: float
    doc: str
    rewrite: Rewrite
    where: Literal["all", "job", "rank", "stage", "moving"] = "all"
    environment: Mapping[str, str] = field(default_factory=dict)
    by_step: bool = False


def _each(chosen: Callable[[Op], bool], change: Callable[[Op, float], Sequence[Op]]) -> Rewrite:
    return lambda op, dose: change(op, dose.size) if chosen(op) else [op]


def _first(extra: Callable[[float], Sequence[Op]]) -> Rewrite:
    """At the start of a step the device has nothing queued, so it loses all of the host's delay."""
    return _each(lambda op: op == COPY_BATCH, lambda op, size: [*extra(size), op])


def _is_kernel(op: Op) -> bool:
    return op.kind == Kind.KERNEL


def _is_collective(op: Op) -> bool:
    return op.kind == Kind.COLLECTIVE


def _is_bucket(op: Op) -> bool:
    return op.role == "dp"


def _of_type(op_type: str) -> Callable[[Op], bool]:
    return lambda op: op.op_type == op_type


def _slower(op: Op, share: float) -> list[Op]:
    return [replace(op, device_ns=round(op.device_ns * (1 + share)))]


def _throttled(op: Op, times: float) -> list[Op]:
    return [replace(op, link_speed=op.link_speed / (1 + times))]


def _stall(op: Op, dose: Dose) -> list[Op]:
    return [ops.pause(dose.size * dose.compute_ns), op] if op == COPY_BATCH else [op]


def _slow_op(op: Op, dose: Dose) -> list[Op]:
    return _slower(op, dose.size) if op.op_type == dose.op_type else [op]


def _small(framework: str, op_type: str) -> Op:
    return vector(f"aten::{framework}", f"aclnn{op_type}", op_type, STATE)


def _unfused_norm(op: Op, _: float) -> list[Op]:
    parts = {"pow": "Pows", "mean": "ReduceMean", "add": "Adds", "rsqrt": "Rsqrt", "mul": "Mul"}
    return [_small(framework, op_type) for framework, op_type in parts.items()]


def _with_small_kernels(op: Op, milliseconds: float) -> list[Op]:
    parts = {"neg": "Neg", "exp": "Exp", "abs": "Abs", "sqrt": "Sqrt"}
    pipes, device_ns = Pipes(vec=0.1, mte2=0.9, mte3=0.4), round(milliseconds * MS / len(parts))
    return [op, *(replace(_small(*one), pipes=pipes, device_ns=device_ns) for one in parts.items())]


def _with_batch_norms(op: Op, milliseconds: float) -> list[Op]:
    statistics = _small("batch_norm_stats", "BatchNormStats")
    names = ("SyncBatchNorm", *statistics.framework)
    return [op, replace(statistics, framework=names, device_ns=round(milliseconds * MS))]


def _on_ai_cpu(milliseconds: float) -> list[Op]:
    index = vector("aten::index_put_", "aclnnIndexPutImpl", "IndexPut", STATE)
    device_ns, name = round(milliseconds * MS), "aclnnIndexPutImpl_IndexPut_IndexPut"
    return [replace(index, name=name, core="AI_CPU", blocks=1, pipes=None, device_ns=device_ns)]


def _compiled(op: Op, milliseconds: float) -> list[Op]:
    return [replace(op, api="aclopCompileAndExecute", call_ns=round(milliseconds * MS))]


def _tiny_kernels(milliseconds: float) -> list[Op]:
    shapes = [(64 * count,) for count in range(1, 41)]
    kernels = (vector("aten::mul_", "aclnnInplaceMuls", "Muls", shape) for shape in shapes)
    return [replace(op, python_ns=round(milliseconds * MS)) for op in kernels]


def _reshaped(op: Op, dose: Dose) -> list[Op]:
    if not _is_kernel(op):
        return [op]
    (first, *rest), *others = op.inputs
    inputs = ((first + 128 * dose.step, *rest), *others)
    return [replace(op, dynamic=True, inputs=inputs, call_ns=op.call_ns + round(dose.size * MS))]


def _odd_shapes(op: Op, share: float) -> list[Op]:
    (rows, inner), (_, columns) = op.inputs
    return _slower(replace(op, inputs=((rows, inner - 8), (inner - 8, columns))), share)


def _few_blocks(op: Op, blocks: float) -> list[Op]:
    count = min(max(round(blocks), 1), 0xFFFF)
    waves = -(-count // op.blocks)
    return [replace(op, blocks=count, device_ns=op.device_ns * waves * op.blocks // count)]


def _underused(op: Op, share: float) -> list[Op]:
    pipes = op.pipes and Pipes(*(ratio / (1 + share) for ratio in op.pipes))
    return _slower(replace(op, pipes=pipes), share)


def _clocked_down(op: Op, share: float) -> list[Op]:
    return _slower(replace(op, mhz=max(round(op.mhz / (1 + share)), 1)), share)


def _split(op: Op, pieces: float) -> list[Op]:
    count = min(max(round(pieces), 1), 1024)
    return [replace(op, size_bytes=max(op.size_bytes // count // 512, 1) * 512)] * count


def _unaligned(op: Op, times: float) -> list[Op]:
    return _throttled(replace(op, size_bytes=op.size_bytes + 2 * ops.ELEMENT_BYTES), times)


def _not_overlapped(op: Op, times: float) -> list[Op]:
    size_bytes = max(round(op.size_bytes * times / 512), 1) * 512
    return [replace(op, size_bytes=size_bytes), ops.wait_for(Stream.DATA)]


def _allocation(size_bytes: float, *, leaks: bool = False) -> list[Op]:
    return [replace(ops.host("aten::empty", 6 * US), allocates=round(size_bytes), leaks=leaks)]


_SLOW_KERNELS = _each(_is_kernel, _slower)

EFFECTS: dict[str, Effect] = {
    "slow_kernels": Effect(0.3, "Kernels take this share longer.", _SLOW_KERNELS, "rank"),
    "stalled_host": Effect(
        0.3, "The host stops for this share of a step's kernel time.", _stall, "rank"
    ),
    "slow_link": Effect(
        9,
        "What the rank sends takes this many times longer.",
        _each(_is_collective, _throttled),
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
    "slow_op": Effect(0.2, "Kernels of `op_type` take this share longer.", _slow_op),
    "memory_ops": Effect(
        20,
        "`aclrtMalloc` takes this many ms a step.",
        _first(lambda ms: [ops.runtime_call("aclrtMalloc", ms * MS / 4)] * 4),
    ),
    "stream_sync": Effect(
        0.1,
        "The host waits for every kernel, and needs this many ms to go on.",
        _each(_is_kernel, lambda op, ms: [op, ops.SYNCHRONIZE, ops.pause(ms * MS)]),
        environment={"ASCEND_LAUNCH_BLOCKING": "1"},
    ),
    "garbage_collection": Effect(
        30,
        "Python collects garbage for this many ms a step.",
        _first(lambda ms: [Op(Kind.GC, call_ns=round(ms * MS))]),
    ),
    "suspected_collection": Effect(
        300,
        "The host stops for this many ms a step, as in a collection that was not recorded.",
        _first(lambda ms: [ops.pause(ms * MS)]),
    ),
    "op_compilation": Effect(
        3, "Every kernel is compiled first, for this many ms.", _each(_is_kernel, _compiled)
    ),
    "slow_dispatch": Effect(
        0.8,
        "A step begins with 40 tiny kernels, and the host needs this many ms for each.",
        _first(_tiny_kernels),
    ),
    "sync_batch_norm": Effect(
        0.5,
        "A `SyncBatchNorm` of this many ms follows each residual add.",
        _each(_of_type("Add"), _with_batch_norms),
    ),
    "affinity_api": Effect(
        1, "RMS norm is five small ops. It has no size.", _each(_of_type("RmsNorm"), _unfused_norm)
    ),
    "fusible_sequence": Effect(
        1,
        "Four memory-bound kernels, of this many ms in all, follow each residual add.",
        _each(_of_type("Add"), _with_small_kernels),
    ),
    "slow_dataloader": Effect(
        40,
        "A batch takes this many ms to load.",
        _each(lambda op: op == LOAD_BATCH, lambda op, ms: [replace(op, call_ns=round(ms * MS))]),
    ),
    "ai_cpu": Effect(15, "An op runs on the AI CPU for this many ms a step.", _first(_on_ai_cpu)),
    "dynamic_shape": Effect(
        3,
        "Shapes are new in every step, so the host tiles each kernel for this many ms.",
        _reshaped,
        by_step=True,
    ),
    "block_count": Effect(
        20,
        "Matmuls have this many blocks, for 24 cores.",
        _each(_of_type("MatMulV3"), _few_blocks),
    ),
    "pipe_bound": Effect(
        0.6,
        "Matmuls take this share longer, with no pipe kept busy.",
        _each(_of_type("MatMulV3"), _underused),
    ),
    "unaligned_shape": Effect(
        0.15,
        "The inner axis of matmuls is no multiple of 256, and they take this share longer.",
        _each(_of_type("MatMulV3"), _odd_shapes),
    ),
    "frequency_drop": Effect(
        0.25,
        "The core clock drops, so that kernels take this share longer.",
        _each(lambda op: op.pipes is not None, _clocked_down),
    ),
    "small_packets": Effect(
        128,
        "Each all-reduce is cut into this many.",
        _each(lambda op: op.role in ("tp", "dp"), _split),
        "job",
    ),
    "byte_alignment": Effect(
        1,
        "Transfers are no multiple of 512 bytes, and take this many times longer.",
        _each(_is_collective, _unaligned),
        "job",
    ),
    "low_bandwidth": Effect(
        9, "Every transfer takes this many times longer.", _each(_is_collective, _throttled)
    ),
    "bandwidth_contention": Effect(
        5,
        "Gradient all-reduces, which run beside matmuls, take this many times longer.",
        _each(_is_bucket, _throttled),
    ),
    "retransmission": Effect(
        4300,
        "Gradient all-reduces go by RDMA, and stall for this many ms.",
        _each(_is_bucket, lambda op, ms: [replace(op, by_rdma=True, stall_ns=round(ms * MS))]),
        "rank",
    ),
    "environment": Effect(
        0.01,
        "Debug logging is on and caches are off: each kernel costs the host this many ms more.",
        _each(_is_kernel, lambda op, ms: [replace(op, call_ns=op.call_ns + round(ms * MS))]),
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
        _each(_is_bucket, _not_overlapped),
        "job",
    ),
    "device_idle": Effect(
        60,
        "The host does nothing that is recorded for this many ms a step.",
        _first(lambda ms: [ops.pause(ms * MS)]),
    ),
    "memory_peak": Effect(
        38,
        "A buffer of this many GiB lives for a moment of each step.",
        _first(lambda gib: _allocation(gib * GIB)),
    ),
    "memory_fragmentation": Effect(
        24,
        "The allocator holds this many GiB that it cannot hand out.",
        lambda op, dose: [replace(op, strands=round(dose.size * GIB))],
        environment={"PYTORCH_NPU_ALLOC_CONF": ""},
    ),
    "memory_growth": Effect(
        512,
        "This many MiB a step are never freed.",
        _first(lambda mib: _allocation(mib * MIB, leaks=True)),
    ),
}
