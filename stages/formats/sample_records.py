"""The layouts of system samples, mstx messages, and CANN's memory and fusion records.

A `time_us` counts from the moment when the clocks were read. Where a family has two layouts, they
are by the collection format of `info.json`.
"""

from stages.formats.cann_records import layout

MEMORY_USED = {
    version: layout(32, time_us=time, event=(4, "<u4"), ddr=(16, "<u8"), hbm=(24, "<u8"))
    for version, time in (("1.0", (0, "<u4")), ("2.0", (8, "<i8")))
}
MODULE_MEMORY = layout(24, module=(0, "<u4"), tick=(8, "<i8"), reserved=(16, "<i8"))

_EVENT_COUNT = layout(24, time_us=(0, "<i8"), count=(8, "<u8"), event=(16, "<u4"), part=(20, "<u4"))
_EVENT_AND_PART = {"event": (8, "<u4"), "part": (12, "<u4")}
HBM = {
    "1.0": _EVENT_COUNT,
    "2.0": layout(32, **_EVENT_AND_PART, count=(16, "<u8"), time_ns=(24, "<i8")),
}
LLC = {
    "1.0": _EVENT_COUNT,
    "2.0": layout(24, **_EVENT_AND_PART, count=(4, "<u4"), time_ns=(16, "<i8")),
}
DDR = layout(20, time_us=(0, "<u4"), count=(4, "<u4"), event=(8, "<u4"), master=(16, "<u4"))
QOS = layout(64, tick=(16, "<i8"), rates=(24, ("<u4", 10)))
PCIE = layout(96, monotonic_ns=(0, "<i8"), min_max_mean=(12, ("<u4", (7, 3))))
L2_CACHE = layout(
    72, stream=(2, "<u2"), task=(4, "<u2"), wide_task=(2, "<u4"), counters=(8, ("<u8", 8))
)
CORE_SAMPLE = layout(
    96,
    mode=(0, "u1"),  # 0 in padding
    counters=(8, ("<u8", 8)),
    cycles=(72, "<u8"),
    monotonic_ns=(80, "<i8"),
    core=(89, "u1"),
)
CORE_SAMPLE_V6 = layout(
    112,
    mode=(0, "u1"),
    counters=(8, ("<u8", 10)),
    cycles=(88, "<u8"),
    tick=(96, "<i8"),
    core=(105, "u1"),
)

# The thread and the time in the common header of an mstx record mean nothing.
MSTX = layout(
    256,
    magic=(0, "<u2"),
    api=(24, "<u2"),  # 0 msproftx, 1 mstx
    segment=(26, "<u2"),
    process=(36, "<u4"),
    thread=(40, "<u4"),
    category=(44, "<u4"),
    event=(48, "<u4"),
    payload_type=(52, "<i4"),
    payload=(56, "<u8"),
    tick=(64, "<i8"),
    end=(72, "<i8"),
    mark_id=(80, "<i8"),
    domain=(88, "<u8"),
    message_type=(96, "<i4"),
    message=(100, ("u1", (1, 156))),  # two axes, so that a record's bytes stay side by side
)

_HEAD = {"magic": (0, "<u2"), "thread": (8, "<u4"), "tick": (16, "<i8")}
POOL_EVENT = layout(
    256,
    **_HEAD,
    address=(24, "<u8"),
    size_bytes=(32, "<i8"),
    name=(40, "<u8"),
    allocated_bytes=(48, "<i8"),
    reserved_bytes=(56, "<i8"),
    device=(64, "<i4"),
)
MAX_FUSED = 8
FUSION = layout(
    256,
    **_HEAD,
    name=(24, "<u8"),
    count=(32, "<u4"),
    sizes=(36, ("<i8", 5)),
    originals=(76, ("<u8", MAX_FUSED)),
)
GRAPH_NAME = layout(256, **_HEAD, name=(24, "<u8"), graph=(32, "<u4"), model=(36, "<u4"))
