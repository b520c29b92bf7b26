"""Writes the records of a dump's `host/data` folder."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stages.algorithms.arrays import Ints, places
from stages.formats import cann_records
from stages.formats.cann_records import NONE_32, TENSOR_WORDS, TENSORS_PER_RECORD, Layout
from stages.model import cann_enums
from stages.model.cann_enums import ACL_LEVEL, HCCL_LEVEL, NODE_LEVEL, RUNTIME_LEVEL
from stages.simulate.expected_tables import ALGORITHM
from stages.simulate.job_events import LaunchTimes, Rows, firsts_after_flips, has_task, of_kind
from stages.simulate.ops import ELEMENT_BYTES, Kind, Op
from stages.simulate.program import Program
from stages.simulate.record_encoding import (
    HOST_TICKS,
    LAUNCH_THREAD,
    MAIN_THREAD,
    host_ticks,
    merged,
    name_hash,
    number_of,
    records,
    threads,
)
from stages.simulate.subtasks import PARTS, subtasks_of
from stages.simulate.topology import groups_of, spacing

# The part of CANN's type dictionary that is the same in every dump: level and type, by name.
_TYPES = {
    "KERNEL_AICORE": (RUNTIME_LEVEL, 0),
    "KERNEL_AICPU": (RUNTIME_LEVEL, 1),
    "EVENT_WAIT": (RUNTIME_LEVEL, 3),
    "MEMCPY_ASYNC": (RUNTIME_LEVEL, 5),
    "FFTS_PLUS": (RUNTIME_LEVEL, 52),
    "KERNEL_AIVEC": (RUNTIME_LEVEL, 66),
    "FLIP_TASK": (RUNTIME_LEVEL, cann_enums.FLIP_TASK),
    "KERNEL_MIX_AIC": (RUNTIME_LEVEL, 108),
    "task_track": (RUNTIME_LEVEL, 802),
    "expand_stream_spec": (RUNTIME_LEVEL, 804),
    "KernelLaunchWithHandle": (RUNTIME_LEVEL, 1005),
    "master": (HCCL_LEVEL, 65537),
    "hccl_info": (HCCL_LEVEL, 65539),
    "node_basic_info": (NODE_LEVEL, 0),
    "tensor_info": (NODE_LEVEL, 1),
    "context_id_info": (NODE_LEVEL, 4),
    "launch": (NODE_LEVEL, 5),
    "hccl_op_info": (NODE_LEVEL, 10),
}
_TASK_TYPES: dict[str | Kind, str] = {
    "AI_CORE": "KERNEL_AICORE",
    "AI_VECTOR_CORE": "KERNEL_AIVEC",
    "MIX_AIC": "KERNEL_MIX_AIC",
    "AI_CPU": "KERNEL_AICPU",
    "COMMUNICATION": "FFTS_PLUS",
    Kind.COPY: "MEMCPY_ASYNC",
    Kind.WAIT: "EVENT_WAIT",
}
_API_FAMILIES = {"aclop": 1, "aclrt": 3, "aclnn": 5, "hcom_": 7}
_BFLOAT16 = number_of(cann_enums.HCCL_DATA_TYPES, "BFP16")


def _kernel_name(op: Op) -> str:
    return f"{op.op_type}_bf16_high_performance_0" if op.kind == Kind.KERNEL else ""


def _tensor_words(op: Op) -> list[list[int]]:
    nd, bfloat16 = number_of(cann_enums.FORMATS, "ND"), number_of(cann_enums.DATA_TYPES, "DT_BF16")
    return [
        [side, nd, bfloat16, *shape, *[0] * (TENSOR_WORDS - 3 - len(shape))]
        for side, shapes in enumerate((op.inputs, op.outputs))
        for shape in shapes
    ]


def _host_records(layout: Layout, kind: str, events: Rows, time_ns: Ints, /, **fields: Any) -> Rows:
    """One record of type `kind` per event, at `time_ns`, on the thread that launches tasks."""
    level, number = _TYPES[kind]
    head = {"magic": cann_records.HOST_MAGIC, "level": level, "type": number}
    place = {"thread": threads(events, LAUNCH_THREAD), "tick": host_ticks(time_ns)}
    return records(layout, len(events), **{**head, **place, **fields})


def _api_records(kind: str, events: Rows, times: tuple[Ints, Ints], /, **fields: Any) -> Rows:
    return _host_records(
        cann_records.API, kind, events, times[0], end=host_ticks(times[1]), **fields
    )


class HostRecords:
    """Encodes any rank's events. The arrays have one entry per op of the program."""

    def __init__(self, program: Program) -> None:
        self.program, column = program, program.column
        apis = sorted({op.api for op in program.ops} - {""})
        self.api_types = {api: _API_FAMILIES[api[:5]] << 16 | n for n, api in enumerate(apis, 1)}
        self.api = column(lambda op: self.api_types.get(op.api, 0))
        self.name = column(lambda op: name_hash(op.name), "u8")
        self.op_type = column(lambda op: name_hash(op.op_type), "u8")
        self.kernel = column(lambda op: name_hash(_kernel_name(op)), "u8")
        self.core = column(lambda op: number_of(cann_enums.OP_TASK_TYPES, op.core or "INVALID"))
        self.task_type = column(
            lambda op: _TYPES[_TASK_TYPES[op.core or op.kind]][1] if op.kind >= Kind.KERNEL else 0
        )
        self.blocks = column(lambda op: op.blocks)
        self.ratio = column(lambda op: op.mix_blocks // max(op.blocks, 1))
        self.dynamic = column(lambda op: op.dynamic or op.kind == Kind.COLLECTIVE, bool)
        self.elements = column(lambda op: op.size_bytes // ELEMENT_BYTES)
        self.group_size = column(lambda op: spacing(program.job, op.role)[1])
        self.tensor_count = column(lambda op: len(op.inputs + op.outputs))
        pages = -(-int(self.tensor_count.max()) // TENSORS_PER_RECORD)
        words = np.zeros((len(program.ops), pages * TENSORS_PER_RECORD, TENSOR_WORDS), "u4")
        for number in np.flatnonzero(self.tensor_count):
            words[number, : self.tensor_count[number]] = _tensor_words(program.ops[number])
        self.tensors = words.reshape(-1, pages, TENSORS_PER_RECORD, TENSOR_WORDS)
        names = {text for op in program.ops for text in (op.name, op.op_type, _kernel_name(op))}
        self.names = sorted((names | {part.name for part in PARTS} | {ALGORITHM}) - {""})

    def dictionaries(self, rank: int) -> Iterator[tuple[str, str]]:
        names = [*self.names, *(group.name for group in groups_of(self.program.job, rank))]
        yield "unaging.additional.hash_dic", "".join(f"{name_hash(n)}:{n}\n" for n in names)
        types = {**_TYPES, **{api: (ACL_LEVEL, number) for api, number in self.api_types.items()}}
        lines = [f"{level}_{number}:{name}\n" for name, (level, number) in types.items()]
        lines.append(f"{HCCL_LEVEL}_{_TYPES['context_id_info'][1]}:context_id_info\n")
        yield "unaging.additional.type_info_dic", "".join(lines)

    def files(self, events: Rows) -> Iterator[tuple[str, Rows]]:
        """Each file's name, less its slice number, and its records."""
        tasks = events.compress(has_task(events))
        nodes = tasks.compress(of_kind(tasks, Kind.KERNEL, Kind.COLLECTIVE))
        collectives = nodes[nodes["kind"] == Kind.COLLECTIVE]
        subtasks = subtasks_of(self.program, collectives)
        spec = _host_records(
            cann_records.STREAM_SPEC, "expand_stream_spec", events[:1], events["call"][:1]
        )
        spec["tick"], spec["length"], spec["expanded"] = HOST_TICKS, 4, 1
        yield "unaging.compact.expand_stream_spec", spec
        yield "aging.api_event.data", self._api(events, tasks, nodes, collectives)
        yield "aging.compact.task_track", self._task_track(tasks)
        yield (
            "aging.additional.context_id_info",
            self._contexts(nodes, collectives, subtasks.counts),
        )
        yield "aging.compact.hccl_op_info", self._collective_info(collectives)
        if self.program.job.level == 0:
            return
        # The prefix of the file is all that says whether an op's shapes are static.
        dynamic = self.dynamic[nodes["op"]]
        for prefix, part in (
            ("unaging", nodes.compress(~dynamic)),
            ("aging", nodes.compress(dynamic)),
        ):
            yield f"{prefix}.compact.node_basic_info", self._node_info(part)
            yield f"{prefix}.additional.tensor_info", self._tensor_info(part)
        owners = collectives[subtasks.owner]
        yield (
            "aging.additional.hccl_info",
            _host_records(
                cann_records.HCCL_INFO,
                "hccl_info",
                owners,
                LaunchTimes(owners).task(),
                length=120,
                name=subtasks.column(lambda part: name_hash(part.name), "u8"),
                group=owners["group"],
                source=owners["source"],
                target=owners["target"],
                group_size=self.group_size[owners["op"]],
                context=subtasks.context,
                size=subtasks.size_bytes,
                dtype=subtasks.column(lambda part: _BFLOAT16 if part.has_payload else NONE_32),
                link=subtasks.column(
                    lambda part: number_of(cann_enums.HCCL_LINKS, part.link, NONE_32)
                ),
                transport=subtasks.column(
                    lambda p: number_of(cann_enums.HCCL_TRANSPORTS, p.transport)
                ),
                rdma_type=subtasks.column(
                    lambda part: number_of(cann_enums.RDMA_TYPES, part.rdma_type, NONE_32)
                ),
            ),
        )

    def _api(self, events: Rows, tasks: Rows, nodes: Rows, collectives: Rows) -> Rows:
        direct = events[~has_task(events) & (self.api[events["op"]] > 0)]
        spans = [
            _api_records(
                "launch",
                direct,
                (direct["call"], direct["returned"]),
                level=ACL_LEVEL,
                type=self.api[direct["op"]],
                thread=threads(direct, MAIN_THREAD),
            ),
            _api_records(
                "launch",
                tasks,
                LaunchTimes(tasks).api(),
                level=ACL_LEVEL,
                type=self.api[tasks["op"]],
            ),
            _api_records("launch", nodes, LaunchTimes(nodes).node(), item=self.name[nodes["op"]]),
            _api_records(
                "master",
                collectives,
                LaunchTimes(collectives).innermost(),
                item=self.name[collectives["op"]],
            ),
        ]
        if self.program.job.level == 2:
            kernels = nodes[nodes["kind"] == Kind.KERNEL]
            spans.append(
                _api_records("KernelLaunchWithHandle", kernels, LaunchTimes(kernels).innermost())
            )
        return merged(spans, "end")

    def _task_track(self, tasks: Rows) -> Rows:
        def track(rows: Rows, earlier_ns: int, **fields: Any) -> Rows:
            time_ns = LaunchTimes(rows).task() - earlier_ns
            ids = {name: rows[name] for name in ("device", "stream", "batch")}
            return _host_records(
                cann_records.TASK_TRACK, "task_track", rows, time_ns, **ids, **fields
            )

        ops, wrapped = tasks["op"], firsts_after_flips(tasks)
        types, kernels = self.task_type[ops], self.kernel[ops]
        parts = [
            track(tasks, 0, length=24, task=tasks["task"], task_type=types, kernel=kernels),
            track(wrapped, 500, length=24, task_type=cann_enums.FLIP_TASK),
        ]
        return merged(parts, "tick")

    def _contexts(self, nodes: Rows, collectives: Rows, counts: Ints) -> Rows:
        """`context_id_info` records: the one context of a mix kernel, or a collective's range."""
        parts = [
            _host_records(
                cann_records.CONTEXT_INFO,
                "context_id_info",
                rows,
                LaunchTimes(rows).task(),
                length=232,
                level=level,
                name=self.name[rows["op"]],
                count=count,
            )
            for rows, level, count in (
                (nodes[self.ratio[nodes["op"]] > 0], NODE_LEVEL, 1),
                (collectives, HCCL_LEVEL, 2),
            )
        ]
        parts[1]["ids"][:, 1] = counts - 1
        return merged(parts, "tick")

    def _collective_info(self, collectives: Rows) -> Rows:
        return _host_records(
            cann_records.HCCL_OP,
            "hccl_op_info",
            collectives,
            LaunchTimes(collectives).node()[1],
            length=26,
            dtype=_BFLOAT16,
            algorithm=name_hash(ALGORITHM),
            count=self.elements[collectives["op"]],
            group=collectives["group"],
        )

    def _node_info(self, nodes: Rows) -> Rows:
        ops = nodes["op"]
        return _host_records(
            cann_records.NODE_INFO,
            "node_basic_info",
            nodes,
            LaunchTimes(nodes).node()[1],
            length=28,
            name=self.name[ops],
            task_type=self.core[ops],
            op_type=self.op_type[ops],
            blocks=self.blocks[ops],
            block_ratio=self.ratio[ops],
        )

    def _tensor_info(self, nodes: Rows) -> Rows:
        pages = -(-self.tensor_count[nodes["op"]] // TENSORS_PER_RECORD)
        rows, page = np.repeat(nodes, pages), places(pages)
        left = self.tensor_count[rows["op"]] - page * TENSORS_PER_RECORD
        return _host_records(
            cann_records.TENSOR_INFO,
            "tensor_info",
            rows,
            LaunchTimes(rows).node()[1],
            length=232,
            name=self.name[rows["op"]],
            count=np.minimum(left, TENSORS_PER_RECORD),
            tensors=self.tensors[rows["op"], page],
        )
