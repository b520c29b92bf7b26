"""An op: one thing that the host does, and the device task that it launches, if any."""

from dataclasses import dataclass, replace
from enum import IntEnum
from math import prod
from typing import Literal, NamedTuple

Shape = tuple[int, ...]
Role = Literal["tp", "dp", "pp"]

US, MS = 1_000, 1_000_000
MIB, GIB = 1 << 20, 1 << 30

CUBE_CORES, VECTOR_CORES, RATED_MHZ = 24, 48, 1800
_FLOP_PER_NS = 280_000
_MEMORY_BYTES_PER_NS = 1_200
_KERNEL_START_NS = 2 * US


class Kind(IntEnum):
    """What an op does. `KERNEL` and all later kinds launch a device task."""

    NOTHING = 0  # pads the program of a rank that a fault leaves alone
    HOST = 1
    GC = 2
    SYNC = 3  # the host waits for the compute stream
    KERNEL = 4
    COPY = 5
    WAIT = 6  # the compute stream waits for another
    COLLECTIVE = 7


class Stream(IntEnum):
    COMPUTE = 2
    TENSOR = 8
    DATA = 9
    RECEIVE = 10
    SEND_FORWARD = 11
    SEND_BACKWARD = 12


class Pipes(NamedTuple):
    """The share of a kernel's cycles in which each pipe is busy."""

    mac: float = 0.0
    vec: float = 0.0
    scalar: float = 0.1
    mte1: float = 0.0
    mte2: float = 0.0
    mte3: float = 0.0
    fixpipe: float = 0.0


@dataclass(frozen=True)
class Op:
    kind: Kind
    framework: tuple[str, ...] = ()
    """The framework's ops around it, outermost first."""
    api: str = ""
    python_ns: int = 8 * US
    """Host time before the call, in which nothing is recorded."""
    call_ns: int = 24 * US

    name: str = ""
    op_type: str = ""
    core: str = ""
    device_ns: int = 0
    stream: Stream = Stream.COMPUTE
    awaits: Stream = Stream.COMPUTE
    blocks: int = 0
    mix_blocks: int = 0
    inputs: tuple[Shape, ...] = ()
    outputs: tuple[Shape, ...] = ()
    dynamic: bool = False
    pipes: Pipes | None = None
    mhz: int = RATED_MHZ
    exchanges: bool = False
    """Whether the kernel exchanges tokens, and so waits for the ranks that share its experts."""
    is_routed: bool = False
    """Whether the kernel works on the tokens that were routed to the rank's experts."""

    role: Role | None = None
    peer: int = 0
    """How many stages further on the other end of a send or a receive is."""
    size_bytes: int = 0
    link_speed: float = 1.0
    """The share of its link's bandwidth that the rank gets."""
    by_rdma: bool = False
    """Whether it goes through the network even within a host."""
    stall_ns: int = 0
    """Added to the transfer, as when packets are sent again."""

    allocates: int = 0
    leaks: bool = False
    fragmented_bytes: int = 0
    """Bytes that the allocator has reserved and cannot hand out."""


NOTHING = Op(Kind.NOTHING, python_ns=0, call_ns=0)
ELEMENT_BYTES = 2
"""Every tensor is bfloat16."""


def _bytes(shapes: tuple[Shape, ...]) -> int:
    return ELEMENT_BYTES * sum(map(prod, shapes))


def vector(framework: str, api: str, op_type: str, *inputs: Shape, output: Shape = ()) -> Op:
    """A kernel of the vector cores, whose time follows from the bytes that it touches."""
    outputs = (output or inputs[0],)
    return Op(
        Kind.KERNEL,
        (framework,),
        api,
        name=f"{api}_{op_type}AiCore_{op_type}",
        op_type=op_type,
        core="AI_VECTOR_CORE",
        device_ns=_KERNEL_START_NS + _bytes(inputs + outputs) // _MEMORY_BYTES_PER_NS,
        blocks=VECTOR_CORES,
        inputs=inputs,
        outputs=outputs,
        pipes=Pipes(vec=0.86, mte2=0.45, mte3=0.2),
        allocates=_bytes(outputs),
    )


def matmul(rows: int, inner: int, columns: int) -> Op:
    inputs = ((rows, inner), (inner, columns))
    return replace(
        vector("aten::mm", "aclnnMatmul", "MatMulV3", *inputs, output=(rows, columns)),
        name="aclnnMatmul_MatMulV3Common_MatMulV3",
        core="AI_CORE",
        device_ns=_KERNEL_START_NS + 2 * rows * inner * columns // _FLOP_PER_NS,
        blocks=CUBE_CORES,
        pipes=Pipes(mac=0.92, mte1=0.55, mte2=0.62, fixpipe=0.08),
    )


def attention(framework: str, op_type: str, tokens: int, width: int, products: int) -> Op:
    """A mix kernel. It multiplies `products` pairs of matrices, at half the cubes' speed."""
    heads = (1, width // 128, tokens, 128)
    return replace(
        vector(framework, f"aclnn{op_type}", op_type, heads, heads, heads),
        name=f"aclnn{op_type}_{op_type}_{op_type}",
        core="MIX_AIC",
        device_ns=4 * products * tokens * tokens * width // _FLOP_PER_NS,
        blocks=CUBE_CORES,
        mix_blocks=VECTOR_CORES,
        pipes=Pipes(mac=0.83, vec=0.85, mte1=0.4, mte2=0.45, mte3=0.2, fixpipe=0.25),
    )


def host(framework: str, call_ns: float) -> Op:
    return Op(Kind.HOST, (framework,), call_ns=round(call_ns))


def runtime_call(api: str, call_ns: float) -> Op:
    return Op(Kind.HOST, api=api, call_ns=round(call_ns))


def pause(python_ns: float) -> Op:
    return Op(Kind.HOST, python_ns=round(python_ns), call_ns=0)


def collective(name: str, role: Role, stream: Stream, size_bytes: int, peer: int = 0) -> Op:
    """`name` is HCCL's word for it, such as `allReduce`."""
    framework = {"receive": "recv", "send": "send"}.get(name, f"{name.lower()}_")
    return Op(
        Kind.COLLECTIVE,
        (f"c10d::{framework}", f"Hccl{name.capitalize()}"),
        f"hcom_{name}_",
        call_ns=60 * US,
        name=f"hcom_{name}_",
        op_type=f"hcom_{name}_",
        core="COMMUNICATION",
        stream=stream,
        role=role,
        peer=peer,
        size_bytes=size_bytes,
    )


def wait_for(stream: Stream) -> Op:
    return Op(Kind.WAIT, ("wait_event",), "aclrtStreamWaitEvent", device_ns=20, awaits=stream)


SYNCHRONIZE = Op(Kind.SYNC, api="aclrtSynchronizeStreamWithTimeout", call_ns=5 * US)
