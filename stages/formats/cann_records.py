"""The layout of every binary record, as a numpy dtype. All integers are little-endian."""

from typing import Any

import numpy as np

Layout = np.dtype[np.void]

HOST_MAGIC = 0x5A5A
DEVICE_MAGIC = 0x6BD3
NONE_32 = 0xFFFFFFFF
DEVICE_BITS = 0xFFF
"""The bits of a device word that are the id. The others are the kind: 0 NPU, 1 DPU."""
PLAIN_STREAM_BITS = 0x7FF
"""The bits of a stream id, unless the dump says that ids are expanded to 15 bits."""
DESTROYED = 0xFFFF
"""The flip number of a stream that is destroyed."""


def layout(size: int, /, **fields: tuple[int, Any]) -> Layout:
    """Each field is (offset, type). Many are unaligned, and unused bytes are uninitialised."""
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype(
        {"names": list(fields), "offsets": offsets, "formats": formats, "itemsize": size}
    )


def host_layout(size: int, /, **fields: tuple[int, Any]) -> Layout:
    head = {"magic": (0, "<u2"), "level": (2, "<u2"), "type": (4, "<u4"), "thread": (8, "<u4")}
    return layout(size, **head, length=(12, "<u4"), tick=(16, "<i8"), **fields)


# The `length` of an API record is its request id, and `tick` its begin. An `end` of -1 marks a
# moment, not a span.
API = host_layout(40, end=(24, "<i8"), item=(32, "<u8"))

TASK_TRACK = host_layout(
    64,
    device=(24, "<u2"),
    stream=(26, "<u2"),
    task=(28, "<u2"),
    batch=(30, "<u2"),
    wide_task=(28, "<u4"),  # V6 chips and DPUs
    task_type=(32, "<u8"),
    kernel=(40, "<u8"),
    blocks=(48, "<u2"),  # from here, only when `length` is 40
    block_ratio=(52, "u1"),
)
NODE_INFO = host_layout(
    64,
    name=(24, "<u8"),
    task_type=(32, "<u4"),
    op_type=(36, "<u8"),
    blocks=(44, "<u2"),
    block_ratio=(46, "<u2"),
    flag=(48, "<u4"),
)
STREAM_SPEC = host_layout(64, expanded=(24, "u1"))
HCCL_OP = host_layout(
    64,
    flags=(24, "u1"),  # bit 0 relay, bit 1 retry
    dtype=(25, "u1"),
    algorithm=(26, "<u8"),
    count=(34, "<i8"),
    group=(42, "<u8"),
)
CAPTURE_STREAM = host_layout(
    64,
    status=(24, "<u2"),
    stream=(26, "<u2"),
    original=(28, "<u2"),
    model=(30, "<u2"),
    device=(32, "<u2"),
)

TENSOR_WORDS = 11
"""A tensor is its side (0 input, 1 output), format, data type and 8 dimensions."""
TENSORS_PER_RECORD = 5
TENSOR_INFO = host_layout(
    256,
    name=(24, "<u8"),
    count=(32, "<u4"),
    tensors=(36, ("<u4", (TENSORS_PER_RECORD, TENSOR_WORDS))),
)
MAX_CONTEXTS = 55
CONTEXT_INFO = host_layout(
    256, name=(24, "<u8"), count=(32, "<u4"), ids=(36, ("<u4", MAX_CONTEXTS))
)
HCCL_INFO = host_layout(
    256,
    name=(24, "<u8"),
    group=(40, "<u8"),
    source=(48, "<u4"),
    target=(52, "<u4"),
    group_size=(56, "<u4"),
    plane=(64, "<u4"),
    context=(68, "<u4"),
    notify_id=(72, "<u8"),
    estimated_us=(88, "<f8"),
    size=(112, "<i8"),
    dtype=(124, "<u4"),
    link=(128, "<u4"),
    transport=(132, "<u4"),
    rdma_type=(136, "<u4"),
)
# Its tensors follow: 3 fit in a fixed record, and any number in one of variable length.
CAPTURE_OP = host_layout(
    88,
    model=(24, "<u4"),
    device=(28, "<u4"),
    stream=(32, "<u4"),
    task=(36, "<u4"),
    task_type=(40, "<u4"),
    blocks=(44, "<u2"),
    block_ratio=(46, "<u2"),
    name=(48, "<u8"),
    op_type=(56, "<u8"),
    flag=(80, "<u4"),
    count=(84, "<u4"),
)


def _stars(size: int, **fields: tuple[int, Any]) -> Layout:
    """`head` has the function in bits 0-5, a rolling count in 6-9 and the SQE type in 10-15."""
    ids = {"stream": (4, "<u2"), "task": (6, "<u2"), "wide_task": (4, "<u4")}
    return layout(size, head=(0, "<u2"), magic=(2, "<u2"), **ids, **fields)


STARS_LOG = _stars(
    64, tick=(8, "<i8"), subtask_type=(16, "u1"), context=(18, "<u2"), ffts=(20, "<u2")
)
STARS_LOG_V6 = _stars(32, tick=(8, "<i8"))
FFTS_PMU = _stars(
    128,
    subtask_type=(16, "u1"),
    flags=(17, "u1"),  # bit 2 overflow
    context=(18, "<u2"),
    ffts=(20, "<u2"),  # bit 0 the core kind of a block, bits 13-15 the FFTS type
    cycles=(32, "<u8"),
    counters=(48, ("<u8", 8)),
    start=(112, "<i8"),
    end=(120, "<i8"),
)
FFTS_PMU_V6 = _stars(
    128,
    cycles=(8, "<u8"),
    flags=(17, "u1"),  # bit 0 main core, bit 1 mix, bit 2 overflow
    core_kind=(20, "u1"),
    counters=(32, ("<u8", 10)),
    start=(112, "<i8"),
    end=(120, "<i8"),
)
HWTS_LOG = layout(
    64,
    head=(0, "u1"),  # bits 0-2: 0 start, 1 end
    sqe_type=(1, "u1"),
    magic=(2, "<u2"),
    task=(6, "<u2"),
    tick=(8, "<i8"),
    stream=(16, "<u4"),
)
TASK_START, TASK_END, SUBTASK_START, SUBTASK_END = TASK_LOG_FUNCTIONS = (0, 1, 34, 35)
"""The functions, in a task log's `head`, of the records that time a task."""

TASK_LOGS = {
    "stars": ("stars_soc", STARS_LOG),
    "stars_v6": ("stars_soc", STARS_LOG_V6),
    "hwts": ("hwts", HWTS_LOG),
}
"""For each scheduler, the name of its task log's files and the layout of their records."""
AICORE_PMU = layout(
    128,
    head=(0, "u1"),
    magic=(2, "<u2"),
    task=(6, "<u2"),
    cycles=(16, "<u8"),
    counters=(32, ("<u8", 8)),
    stream=(96, "<u4"),
)

# What a ts_track record holds after `tick` depends on its tag.
TS_TRACK = layout(
    40,
    mode=(0, "u1"),
    tag=(1, "u1"),
    length=(2, "<u2"),
    tick=(8, "<i8"),
    stream=(16, "<u2"),  # tags 12, 14 and 15
    task=(18, "<u2"),  # tags 12 and 15
    wide_task=(16, "<u4"),  # tag 15 on V6 chips
    state_type=(20, "<u2"),  # tag 12, task state
    state=(22, "u1"),
    flip_number=(18, "<u2"),  # tag 14, flip
    flip_task=(22, "<u2"),
    blocks=(20, "<u2"),  # tag 15, block count
    block_ratio=(22, "<u2"),
    index=(16, "<i8"),  # tag 10, step mark
    model=(24, "<i8"),
    mark=(36, "<u2"),
    mark_stream=(32, "<u2"),
    mark_task=(34, "<u2"),
    mark_v6=(32, "<u2"),
    mark_stream_v6=(34, "<u2"),
    mark_task_v6=(36, "<u4"),
)
LPM = layout(
    888,
    count=(0, "<u4"),
    kind=(4, "<u4"),
    slots=(8, (layout(16, tick=(0, "<i8"), value=(8, "<u4")), 55)),
)
