"""What faults are made of: ways to choose ops of the healthy step, and to change them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from stages.simulate import ops
from stages.simulate.ops import MS, US, Kind, Op, Pipes, Stream, vector
from stages.simulate.workload import COPY_BATCH, HIDDEN, STATE


class FaultInputs(NamedTuple):
    """What a rewrite knows besides the op: the fault's settings, and facts of the step."""

    size: float
    op_type: str
    compute_ns: int
    """The kernel time of the stage's healthy step."""
    step: int
    """The step's number; meaningful only to an effect that is `by_step`."""


Rewrite = Callable[[Op, FaultInputs], Sequence[Op]]


def each(chosen: Callable[[Op], bool], change: Callable[[Op, float], Sequence[Op]]) -> Rewrite:
    """A rewrite that applies `change` to the `chosen` ops and leaves the others."""
    return lambda op, given: change(op, given.size) if chosen(op) else [op]


def first(extra: Callable[[float], Sequence[Op]]) -> Rewrite:
    """A rewrite that puts `extra` ops at the start of the step.

    The device has nothing queued there, so it idles for all the time that they take on the host.
    """
    return each(lambda op: op == COPY_BATCH, lambda op, size: [*extra(size), op])


def is_kernel(op: Op) -> bool:
    """Whether it is a kernel whose time is the rank's own."""
    return op.kind == Kind.KERNEL and not op.exchanges


def is_collective(op: Op) -> bool:
    return op.kind == Kind.COLLECTIVE


def is_gradient_bucket(op: Op) -> bool:
    return op.role == "dp"


def of_type(op_type: str) -> Callable[[Op], bool]:
    return lambda op: op.op_type == op_type


def slower(op: Op, share: float) -> list[Op]:
    return [replace(op, device_ns=round(op.device_ns * (1 + share)))]


def throttled(op: Op, times: float) -> list[Op]:
    return [replace(op, link_speed=op.link_speed / (1 + times))]


def stall(op: Op, given: FaultInputs) -> list[Op]:
    return [ops.pause(given.size * given.compute_ns), op] if op == COPY_BATCH else [op]


def slow_op(op: Op, given: FaultInputs) -> list[Op]:
    return slower(op, given.size) if op.op_type == given.op_type else [op]


def _small(framework: str, op_type: str) -> Op:
    return vector(f"aten::{framework}", f"aclnn{op_type}", op_type, STATE)


def unfused_norm(op: Op, _: float) -> list[Op]:
    parts = {"pow": "Pows", "mean": "ReduceMean", "add": "Adds", "rsqrt": "Rsqrt", "mul": "Mul"}
    return [_small(framework, op_type) for framework, op_type in parts.items()]


def with_mask(op: Op, milliseconds: float) -> list[Op]:
    parts = {"ones": "OnesLike", "triu": "Triu"}
    device_ns = round(milliseconds * MS / len(parts))
    return [*(replace(_small(*one), device_ns=device_ns) for one in parts.items()), op]


def with_small_kernels(op: Op, milliseconds: float) -> list[Op]:
    parts = {"neg": "Neg", "exp": "Exp", "abs": "Abs", "sqrt": "Sqrt"}
    pipes, device_ns = Pipes(vec=0.1, mte2=0.9, mte3=0.4), round(milliseconds * MS / len(parts))
    return [op, *(replace(_small(*one), pipes=pipes, device_ns=device_ns) for one in parts.items())]


def with_batch_norms(op: Op, milliseconds: float) -> list[Op]:
    statistics = _small("batch_norm_stats", "BatchNormStats")
    names = ("SyncBatchNorm", *statistics.framework)
    return [op, replace(statistics, framework=names, device_ns=round(milliseconds * MS))]


def on_ai_cpu(milliseconds: float) -> list[Op]:
    index = vector("aten::index_put_", "aclnnIndexPutImpl", "IndexPut", STATE)
    device_ns, name = round(milliseconds * MS), "aclnnIndexPutImpl_IndexPut_IndexPut"
    return [replace(index, name=name, core="AI_CPU", blocks=1, pipes=None, device_ns=device_ns)]


def compiled(op: Op, milliseconds: float) -> list[Op]:
    return [replace(op, api="aclopCompileAndExecute", call_ns=round(milliseconds * MS))]


def tiny_kernels(milliseconds: float) -> list[Op]:
    shapes = [(64 * count,) for count in range(1, 41)]
    kernels = (vector("aten::mul_", "aclnnInplaceMuls", "Muls", shape) for shape in shapes)
    return [replace(op, python_ns=round(milliseconds * MS)) for op in kernels]


def reshaped(op: Op, given: FaultInputs) -> list[Op]:
    if not is_kernel(op):
        return [op]
    (first, *rest), *others = op.inputs
    inputs = ((first + 128 * given.step, *rest), *others)
    return [replace(op, dynamic=True, inputs=inputs, call_ns=op.call_ns + round(given.size * MS))]


def odd_shapes(op: Op, share: float) -> list[Op]:
    (rows, inner), (_, columns) = op.inputs
    return slower(replace(op, inputs=((rows, inner - 8), (inner - 8, columns))), share)


def few_blocks(op: Op, blocks: float) -> list[Op]:
    count = min(max(round(blocks), 1), 0xFFFF)
    waves = -(-count // op.blocks)
    return [replace(op, blocks=count, device_ns=op.device_ns * waves * op.blocks // count)]


def underused(op: Op, share: float) -> list[Op]:
    pipes = op.pipes and Pipes(*(ratio / (1 + share) for ratio in op.pipes))
    return slower(replace(op, pipes=pipes), share)


def clocked_down(op: Op, share: float) -> list[Op]:
    return slower(replace(op, mhz=max(round(op.mhz / (1 + share)), 1)), share)


def split(op: Op, pieces: float) -> list[Op]:
    count = min(max(round(pieces), 1), 1024)
    return [replace(op, size_bytes=max(op.size_bytes // count // 512, 1) * 512)] * count


def unaligned(op: Op, times: float) -> list[Op]:
    return throttled(replace(op, size_bytes=op.size_bytes + 2 * ops.ELEMENT_BYTES), times)


def beside_a_matmul(op: Op, times: float) -> list[Op]:
    return [*throttled(op, times), ops.matmul(512, HIDDEN, HIDDEN), ops.wait_for(op.stream)]


def not_overlapped(op: Op, times: float) -> list[Op]:
    size_bytes = max(round(op.size_bytes * times / 512), 1) * 512
    return [replace(op, size_bytes=size_bytes), ops.wait_for(Stream.DATA)]


def allocation(size_bytes: float, *, leaks: bool = False) -> list[Op]:
    return [replace(ops.host("aten::empty", 6 * US), allocates=round(size_bytes), leaks=leaks)]
