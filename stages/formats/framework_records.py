"""The byte layouts of the `FRAMEWORK` files, in every release. All integers are little-endian.

The files have no header and state no version. Offsets count from a record's first byte.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stages.formats.cann_records import Layout, layout

FOLDER = "FRAMEWORK"
OP_RANGE_FILE = "torch.op_range"
OP_MARK_FILE = "torch.op_mark"
MEMORY_FILE = "torch.memory_usage"
GC_FILE = "torch.gc_record"
TRACER_EVENT_FILE = "torch.python_tracer_func"
TRACER_NAME_FILE = "torch.python_tracer_hash"
EARLY_MODULE_FILE = "torch.python_module_call"
"""Releases 6.0.RC1 and RC2 only. It is not read."""


def _tagged(size: int, /, **fields: tuple[int, Any]) -> Layout:
    return layout(size, tag=(0, "<u2"), length=(2, "<u4"), **fields)


HEADER = _tagged(6)
"""Precedes a record and each of its text fields. `length` does not count these bytes."""


@dataclass(frozen=True)
class Tagged:
    """A record that has a header, a fixed part, and then text fields of which `name` is first."""

    tag: int
    fixed: Layout
    fields: Mapping[str, int] = field(default_factory=dict)
    """The tag of each text field."""


def _op_range(size: int, /, **flags: tuple[int, Any]) -> Layout:
    return _tagged(
        size,
        start=(6, "<i8"),
        end=(14, "<i8"),
        sequence=(22, "<i8"),  # negative: none
        pid=(30, "<i8"),
        thread=(38, "<i8"),
        end_thread=(46, "<i8"),
        forward_thread=(54, "<i8"),  # 0 on a forward op
        **flags,
    )


_SCOPED_OP = _op_range(64, scope=(62, "u1"), is_async=(63, "u1"))
OP_RANGE_RC2 = Tagged(
    1,
    _op_range(63, is_async=(62, "u1")),
    {"name": 3, "dtypes": 4, "shapes": 5, "stack": 6, "modules": 7},
)
OP_RANGE_RC3 = Tagged(
    1, _SCOPED_OP, {"name": 3, "dtypes": 4, "shapes": 5, "stack": 8, "modules": 9}
)
OP_RANGE = Tagged(1, _SCOPED_OP, {"name": 2, "dtypes": 3, "shapes": 4, "stack": 8, "modules": 9})
OP_RANGES = (OP_RANGE_RC2, OP_RANGE_RC3, OP_RANGE)
"""Up to release 6.0.RC2; 6.0.RC3; from 6.0.0."""

USER_SCOPE = 7
"""PyTorch's `RecordScope` of a `record_function` range."""

EMPTY_TENSOR, MALLOC_WORKSPACE = ALLOCATOR_RANGES = ("empty_tensor", "malloc_workspace")
"""The ranges that torch_npu opens around an allocation, whichever op it is for."""

ENQUEUE_START, ENQUEUE_END, DEQUEUE_START, DEQUEUE_END = range(4)
_MARK = _tagged(
    46,
    time=(6, "<i8"),
    kind=(14, "<i8"),
    correlation=(22, "<i8"),  # 0 on an enqueue's start
    thread=(30, "<i8"),
    pid=(38, "<i8"),
)
OP_MARK = Tagged(2, _MARK, {"name": 1})
OP_MARKS = (Tagged(1, _MARK, {"name": 2}), OP_MARK)
"""Before release 6.0.0, and from it."""

NPU = 20
"""PyTorch's device type."""
ALLOCATE, FREE, FREE_BLOCK = range(3)
CACHING_ALLOCATOR, WORKSPACE = range(2)
INTERNAL_ALLOCATOR = 0


def _memory(size: int, /, **middle: tuple[int, Any]) -> Layout:
    return _tagged(
        size,
        address=(6, "<i8"),
        time=(14, "<i8"),
        size=(22, "<i8"),  # negative on release
        allocated=(30, "<i8"),
        reserved=(38, "<i8"),
        **middle,
        thread=(size - 16, "<i8"),
        pid=(size - 8, "<i8"),
    )


_ACTIVE = {
    "active": (46, "<i8"),
    "stream": (54, "<i8"),
    "device_type": (62, "i1"),
    "device": (63, "u1"),
}
MEMORY_USAGE = Tagged(
    3, _memory(83, **_ACTIVE, component=(64, "u1"), event=(65, "u1"), allocator=(66, "u1"))
)
_WITH_ALLOCATOR = _memory(82, **_ACTIVE, event=(64, "u1"), allocator=(65, "u1"))
MEMORY_USAGES = (
    Tagged(1, _memory(64, device_type=(46, "i1"), device=(47, "u1"))),
    Tagged(1, _memory(81, **_ACTIVE, event=(64, "u1"))),
    Tagged(1, _WITH_ALLOCATOR),
    Tagged(3, _WITH_ALLOCATOR),
    MEMORY_USAGE,
)
"""Releases 5.0; 6.0.RC1; 6.0.RC2 and RC3; 6.0.0 and 7.0.0; from 7.1.0."""

GC_RECORD = layout(24, thread=(0, "<i8"), start=(8, "<i8"), end=(16, "<i8"))
"""These records have no header. `thread` holds the pid."""

PYTHON_CALL, PYTHON_RETURN, C_CALL, C_RETURN = range(4)
TRACER_EVENT = layout(
    33, time=(0, "<i8"), thread=(8, "<i8"), pid=(16, "<i8"), key=(24, "<u8"), kind=(32, "u1")
)
"""These records have no header."""

MODULE_SEPARATOR = "######"
"""A module's name in the tracer is its class, this, and the id of the object."""
_KEYED = _tagged(14, key=(6, "<u8"))
TRACER_NAME = Tagged(4, _KEYED, {"name": 1})
TRACER_NAMES = (Tagged(1, _KEYED, {"name": 2}), TRACER_NAME)
"""Release 6.0.RC3, and from 6.0.0."""
