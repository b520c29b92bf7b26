"""Finds the span, or API call, that a host record belongs to.

Host records do not refer to each other. Each belongs to the span of its thread that holds its time.
`outermost` and `innermost` give a row of `spans` for each record, or -1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from pipeline.table import Tables
from stages.algorithms.arrays import (
    Array,
    Flags,
    Ints,
    SpanIndex,
    filtered,
    is_one_of,
    order_by,
    pick,
)
from stages.model.cann_enums import HCCL_LEVEL, MODEL_LEVEL, NODE_LEVEL
from stages.model.tables import raw
from stages.model.task_roles import KERNEL_CORES

MAX_NESTING = 16
"""Launches nest two deep in practice. Records in a deeper one go to the span around it."""


@dataclass(frozen=True)
class SpanLevel:
    """The spans of one level. `layers[d]` has the rows of `spans` at depth d, and their index."""

    spans: pl.DataFrame
    layers: list[tuple[Ints, SpanIndex]]

    @classmethod
    def of(cls, every: pl.DataFrame, level: int) -> "SpanLevel":
        spans = filtered(every, (every["level"] == level) & (every["tick"] != every["end"]))
        threads, begins, ends = (spans[name].to_numpy() for name in ("thread", "tick", "end"))
        rest = order_by(threads, begins)
        if level != NODE_LEVEL:
            rest = _without_overlaps(rest, threads, begins, ends)
        layers: list[tuple[Ints, SpanIndex]] = []
        while len(rest) and len(layers) < MAX_NESTING:
            nested = ends[rest] <= _latest_earlier_end(threads[rest], ends[rest])
            rows, rest = rest[~nested], rest[nested]
            rows = rows[order_by(begins[rows])]
            layers.append((rows, SpanIndex(threads[rows], begins[rows], ends[rows])))
        return cls(spans, layers)

    def outermost(self, records: pl.DataFrame) -> Ints:
        return self._holding(records, self.layers[:1])

    def innermost(self, records: pl.DataFrame) -> Ints:
        return self._holding(records, self.layers)

    def last_of(self, records: pl.DataFrame, spans: Ints, first: bool = False) -> Ints:
        """For each span, the row of its latest record, or of its `first`. `spans` has each
        record's.

        The result has one extra entry, -1, so that it can be indexed with -1 for no span.
        """
        ticks = records["tick"].to_numpy()
        ticks = -ticks if first else ticks
        latest = np.full(self.spans.height + 1, np.iinfo(np.int64).min)
        np.maximum.at(latest, spans, ticks)
        tied = np.flatnonzero(ticks == latest[spans])
        rows = np.full(len(latest), -1)
        rows[spans[tied]] = tied
        # Of records with one tick, the order of the file decides.
        (np.minimum if first else np.maximum).at(rows, spans[tied], tied)
        rows[-1] = -1
        return rows

    @staticmethod
    def _holding(records: pl.DataFrame, layers: list[tuple[Ints, SpanIndex]]) -> Ints:
        threads, ticks = records["thread"].to_numpy(), records["tick"].to_numpy()
        if not layers:
            return np.full(len(ticks), -1)
        (rows, layer), *deeper = layers
        found = pick(rows, layer.holding(threads, ticks, "right"), -1)
        for rows, layer in deeper:
            inside = layer.holding(threads, ticks, "right")
            np.copyto(found, rows[inside], where=inside >= 0)
        return found


def _latest_earlier_end(threads: Array, ends: Array) -> Ints:
    """For spans in order of thread and begin: the latest end of those before it on its thread."""
    reach = np.empty(len(ends), np.int64)
    breaks = np.flatnonzero(threads[1:] != threads[:-1]) + 1
    for first, stop in zip([0, *breaks], [*breaks, len(ends)], strict=True):
        reach[first : first + 1] = -1
        np.maximum.accumulate(ends[first : stop - 1], out=reach[first + 1 : stop])
    return reach


def _without_overlaps(rows: Ints, threads: Array, begins: Array, ends: Array) -> Ints:
    """The vendor drops a span that overlaps or touches the last one that it kept."""
    for _ in range(MAX_NESTING):
        clear: Flags = begins[rows] > _latest_earlier_end(threads[rows], ends[rows])
        if clear.all():
            return rows
        kept_until = _latest_earlier_end(threads[rows], np.where(clear, ends[rows], -1))
        rows = rows[begins[rows] > kept_until]
    return rows


@dataclass(frozen=True)
class HostTree:
    """`model`, `node` and `call` have, for each row of `track`, its span of that level, or -1."""

    track: pl.DataFrame
    models: SpanLevel
    nodes: SpanLevel
    calls: SpanLevel
    """HCCL's calls, each of which sends one task."""
    model: Ints
    node: Ints
    call: Ints
    is_compute: Flags

    @classmethod
    def of(cls, tables: Tables) -> "HostTree":
        track = tables[raw.BATCHED_HOST]
        levels = [
            SpanLevel.of(tables[raw.SPANS], one) for one in (MODEL_LEVEL, NODE_LEVEL, HCCL_LEVEL)
        ]
        models, nodes, calls = levels
        model, node, call = (level.innermost(track) for level in levels)
        launches_op = (nodes.spans["type"] != "step_info") & ~nodes.spans["name"].cat.starts_with(
            "Lccl"
        )
        kind = track["runtime_type"]
        is_kernel = (kind.cat.starts_with("KERNEL") | (kind == "STARS_COMMON")).to_numpy()
        is_graph = (kind == "FFTS_PLUS").to_numpy() & (call < 0)
        is_compute = pick(launches_op.to_numpy(), node, False) & (is_kernel | is_graph)
        return cls(track, models, nodes, calls, model, node, call, is_compute)

    @property
    def is_bare(self) -> Flags:
        """Tasks that are neither the work of an op's launch nor sent by an HCCL call."""
        return ~self.is_compute & (self.call < 0)

    @cached_property
    def is_bare_kernel(self) -> Flags:
        return self.is_bare & self.has_type(*KERNEL_CORES)

    @property
    def is_subtask(self) -> Flags:
        return (self.call >= 0) & (self.node >= 0)

    def has_type(self, *runtime_types: str) -> Flags:
        return is_one_of(self.track["runtime_type"], *runtime_types)
