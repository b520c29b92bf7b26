"""Where each task of the host lies among the model, node and communication spans."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pipeline.table import Tables
from stages.algorithms.arrays import Flags, Ints, pick
from stages.assemble.span_levels import SpanLevel
from stages.model.cann_enums import HCCL_LEVEL, MODEL_LEVEL, NODE_LEVEL
from stages.model.tables import raw
from stages.model.task_roles import KERNEL_CORES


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
        return self.track["runtime_type"].is_in(runtime_types).to_numpy()
