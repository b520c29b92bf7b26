"""The link-level tasks of a collective, which run one after another on its main plane."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stages.algorithms.arrays import Ints, places
from stages.simulate.job_events import Rows
from stages.simulate.op_timing import sent_bytes
from stages.simulate.ops import US, Stream
from stages.simulate.program import Program
from stages.simulate.topology import spacing


class Part(NamedTuple):
    """One link-level task in the fixed sequence that a kind of collective runs."""

    name: str
    transport: str
    link: str | None
    until: str
    """The time field of its collective, such as `moved`, that it ends `after_ns` after."""
    after_ns: int = 0
    has_payload: bool = False
    rdma_type: str | None = None


def _wait(until: str, after_ns: int = 0) -> Part:
    return Part("Notify_Wait", "LOCAL", None, until, after_ns)


def _copy(name: str) -> Part:
    return Part(name, "SDMA", "HCCS", "moved", has_payload=True)


def _notify(until: str, after_ns: int) -> Part:
    return Part("RDMASend", "RDMA", "ROCE", until, after_ns, rdma_type="RDMA_SEND_NOTIFY")


_MEET = (Part("Notify_Record", "SDMA", None, "start", 1 * US), _wait("met"))
# An RDMA send only rings a doorbell. The data moves during the waits for the answers.
_POST = (
    Part("RDMASend", "RDMA", "ROCE", "met", US, True, "RDMA_SEND_PAYLOAD"),
    _notify("met", 2 * US),
)
_ACKNOWLEDGE = (_wait("moved", -2 * US), _notify("moved", -US))
_FINISH = (_wait("moved"), _wait("end"))

# In pairs, for SDMA and RDMA: of an all-reduce, of a send and of a receive.
_RECIPES = (
    (*_MEET, _copy("Reduce_Inline"), _wait("end")),
    (*_MEET, *_POST, *_ACKNOWLEDGE, *_FINISH),
    (*_MEET, _copy("Memcpy"), _wait("end")),
    (*_MEET, *_POST, *_FINISH),
    (*_MEET, _wait("end")),
    (*_MEET, _wait("end")),
)
PARTS = [part for recipe in _RECIPES for part in recipe]
_LENGTHS = np.array([len(recipe) for recipe in _RECIPES])


class Subtasks(NamedTuple):
    """The link-level tasks of some collectives. Arrays have one entry per task.

    `owner` is the row of its collective, `context` its number within that, and `part` its index in
    `PARTS`.
    """

    counts: Ints
    """One entry per collective: how many tasks it has."""
    owner: Ints
    context: Ints
    part: Ints
    start: Ints
    end: Ints
    size_bytes: Ints

    def column(self, value: Callable[[Part], Any], dtype: DTypeLike = np.int64) -> NDArray[Any]:
        return np.array([value(part) for part in PARTS], dtype)[self.part]


def subtasks_of(program: Program, collectives: Rows) -> Subtasks:
    pairs = program.column(lambda op: 2 if op.stream == Stream.RECEIVE else bool(op.peer))
    recipes = 2 * pairs[collectives["op"]] + collectives["by_rdma"]
    counts = _LENGTHS[recipes]
    owner, context = np.repeat(np.arange(len(counts)), counts), places(counts)
    part = (np.cumsum(_LENGTHS) - _LENGTHS)[recipes][owner] + context
    marks = ("start", "met", "moved", "end")
    until, after_ns, has_payload = np.array(
        [(marks.index(one.until), one.after_ns, one.has_payload) for one in PARTS]
    )[part].T
    end = np.stack([collectives[mark] for mark in marks])[until, owner] + after_ns
    start = np.where(context == 0, collectives["start"][owner], np.roll(end, 1))
    sizes = program.column(lambda op: sent_bytes(op, spacing(program.job, op.role)[1]))
    size_bytes = sizes[collectives["op"]][owner] * has_payload
    return Subtasks(counts, owner, context, part, start, end, size_bytes)
