"""The layouts of what the AI CPU and the DPU report, and of a group's list of streams."""

from typing import Any

from stages.formats.cann_records import Layout, host_layout, layout

LEVEL = 6000
OP_TIMES, QUEUE_READ, INPUT_WAIT = 0, 1, 3
COMMUNICATION_TURN, COMPUTE_TURN = 4, 5
ONE_SUBTASK, OP_INFO, FLIP, FIRST_OR_LAST, TWO_SUBTASKS = 6, 10, 11, 12, 13

RECORD = host_layout(256, whole=(0, "V256"))
"""Any record of `aicpu.data`. Its `type` picks the layout of `whole` from `LAYOUTS`."""


def _ids(at: int, prefix: str = "") -> dict[str, tuple[int, Any]]:
    """A stream id and a task id. On V6 chips the two words are one task id."""
    words = {"stream": (at, "<u2"), "task": (at + 2, "<u2"), "wide_task": (at, "<u4")}
    return {prefix + name: field for name, field in words.items()}


def _subtask(at: int) -> dict[str, tuple[int, Any]]:
    """The fields that the AI CPU's and the DPU's sub-tasks share."""
    return {
        "name": (at, "<u8"),
        "group": (at + 16, "<u8"),
        "source": (at + 24, "<u4"),
        "target": (at + 28, "<u4"),
        "group_size": (at + 32, "<u4"),
        "notify_id": (at + 40, "<u8"),
        "size": (at + 80, "<i8"),
    }


def _enums(at: int, width: int = 1) -> dict[str, tuple[int, Any]]:
    names = ("reduce_op", "dtype", "link", "transport", "rdma_type")
    return {name: (at + place * width, f"<u{width}") for place, name in enumerate(names)}


def _entry(at: int) -> Layout:
    """A sub-task. Its `tick` is when it was issued, and a `group` of 0 marks an empty slot."""
    ids = {"task": (at + 88, "<u2"), "wide_task": (at + 88, "<u4"), "stream": (at + 96, "<u2")}
    return layout(256, **_subtask(at), tick=(at + 48, "<i8"), **ids, **_enums(at + 100))


ENTRIES = (_entry(24), _entry(140))
"""The two slots of a `TWO_SUBTASKS` record, whose own tick is 0."""

_TICK = (16, "<i8")
LAYOUTS = {
    # The times in microseconds are of the AI CPU's own clock, and serve only for differences.
    OP_TIMES: layout(
        256,
        **_ids(24),
        tick=(40, "<i8"),
        compute_start_us=(48, "<i8"),
        copy_start_us=(56, "<i8"),
        copy_end_us=(64, "<i8"),
        end_tick=(80, "<i8"),
        submitted_tick=(96, "<i8"),
        finished_tick=(120, "<i8"),
        dispatch_us=(132, "<u4"),
    ),
    QUEUE_READ: layout(
        256, monotonic_ns=_TICK, action=(24, "S16"), source=(40, "S64"), depth=(112, "<i8")
    ),
    INPUT_WAIT: layout(
        256, kind=(24, "<u4"), depth=(32, "<i8"), start_us=(40, "<i8"), end_us=(48, "<i8")
    ),
    COMMUNICATION_TURN: layout(256, ticks=(24, ("<i8", 7)), **_ids(92), turn=(98, "u1")),
    COMPUTE_TURN: layout(256, ticks=(24, ("<i8", 3)), **_ids(60), turn=(66, "u1")),
    # What older releases write for a sub-task: the host's `hccl_info`, and then the ids.
    ONE_SUBTASK: layout(
        256,
        tick=_TICK,
        name=(24, "<u8"),
        group=(40, "<u8"),
        source=(48, "<u4"),
        target=(52, "<u4"),
        group_size=(56, "<u4"),
        notify_id=(72, "<u8"),
        size=(112, "<i8"),
        **_enums(120, 4),
        task=(140, "<u2"),
        wide_task=(140, "<u4"),
        stream=(144, "<u2"),
    ),
    OP_INFO: layout(
        256,
        tick=_TICK,
        flags=(24, "u1"),  # bit 0 relay, bit 1 retry
        dtype=(25, "u1"),
        algorithm=(26, "<u8"),
        count=(34, "<i8"),
        group=(42, "<u8"),
        stream=(54, "<u2"),
        task=(56, "<u2"),
        wide_task=(56, "<u4"),
    ),
    FLIP: layout(256, tick=_TICK, **_ids(24), number=(28, "<u2")),
    FIRST_OR_LAST: layout(256, tick=_TICK, **_ids(24), **_ids(28, "sub_"), which=(32, "<u2")),
}

PHASES = {
    COMMUNICATION_TURN: (
        *("StartServer", "TaskWaitRequest", "TaskOrchestration"),
        *("TaskLaunch", "TaskExecute", "Finalize"),
    ),
    COMPUTE_TURN: ("WaitCompute", "Compute"),
}
"""The vendor's names for the time between each of a turn's `ticks` and the next."""

MAX_WORK_STREAMS = 8
GROUP_STREAMS = host_layout(
    256,
    group=(24, "<u8"),
    rank=(36, "<u4"),
    kernel_stream=(44, "<u4"),
    count=(48, "<u4"),
    work_streams=(52, ("<u4", MAX_WORK_STREAMS)),  # slots past `count` keep old ids
)

# In the DPU's records both times are host ticks, and `tick` is the end.
DPU_TRACK = host_layout(
    64, dpu=(24, "<u2"), stream=(26, "<u2"), task=(28, "<u4"), start=(40, "<i8")
)
DPU_SUBTASK = host_layout(
    256,
    **_subtask(24),
    start=(72, "<i8"),
    task=(112, "<u4"),
    kernel_task=(116, "<u4"),
    stream=(120, "<u2"),
    plane=(122, "<u2"),
    device=(124, "<u2"),
    dpu=(126, "<u2"),
    **_enums(128),
)
