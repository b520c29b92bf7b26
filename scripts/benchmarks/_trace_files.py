"""Writes traces of any size, with the mix of events and arguments that real ones have."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Event = dict[str, Any]

FILE_NAMES = {"ascend": "trace_view.json", "kineto": "rank-0.pt.trace.json"}
"""For each shape of trace, the name that its profiler gives it."""

_LAUNCH_NS = 50_000
_LAUNCHES_IN_STEP = 20_000
_EPOCH_NS = 1_780_496_172_000_000_000
_PYTHON, _CANN, _HARDWARE, _OVERLAP, _MAIN, _QUEUE = 4711, 4824319, 4824480, 4824992, 4711, 4790
_OPS = ("mm", "add", "mul", "softmax", "layer_norm", "gelu", "copy_", "sum")


def _ascend_launch(op: str) -> list[Event]:
    host = {"pid": _PYTHON, "tid": _MAIN}
    queue = {"pid": _PYTHON, "tid": _QUEUE}
    cann = {"pid": _CANN, "tid": _QUEUE}
    stream = {"pid": _HARDWARE, "tid": 2}
    op_args = {"Sequence number": -1, "Fwd thread id": 0, "Input Dims": "4096,1024;\r\n1024,4096"}
    call_args = {"Thread Id": _QUEUE, "Mode": "launch", "id": "0", "connection_id": "#id#"}
    task_args = {
        "Model Id": 4294967295,
        "Task Type": "KERNEL_AIVEC",
        "Physic Stream Id": 2,
        "Task Id": "#id#",
        "Batch Id": 0,
        "Subtask Id": 4294967295,
        "connection_id": "#id#",
    }
    queued = {"correlation_id": "#id#"}

    def span(name: str, place: Event, at: str, dur: float, **more: Any) -> Event:
        return {"ph": "X", "name": name, **place, "ts": f"@{at}@", "dur": dur, **more}

    def flow(cat: str, start: tuple[Event, str], end: tuple[Event, str]) -> list[Event]:
        return [
            {"ph": ph, "bp": "e", "name": cat, "id": "#id#", **place, "ts": f"@{at}@", "cat": cat}
            for ph, (place, at) in (("s", start), ("f", end))
        ]

    return [
        span(f"aten::{op}", host, "op", 21.37, cat="cpu_op", args=op_args),
        span(f"aclnn{op}", host, "inner", 9.21, cat="cpu_op", args=op_args),
        span("Enqueue", host, "inner", 1.3, cat="enqueue", args=queued),
        span(f"Dequeue@aclnn{op}", queue, "call", 11.8, cat="dequeue", args=queued),
        span("Node@launch", cann, "call", 7.52, args={**call_args, "level": "node"}),
        span(f"aclnn{op}_{op}AiCore_{op}", stream, "task", 31.42, args=task_args),
        span("Computing", {"pid": _OVERLAP, "tid": 2}, "task", 31.42, args={}),
        span("Free", {"pid": _OVERLAP, "tid": 3}, "call", 18.58, args={}),
        *flow("async_task_queue", (host, "inner"), (queue, "call")),
        *flow("async_npu", (host, "inner"), (stream, "task")),
        *flow("HostToDevice", (cann, "call"), (stream, "task")),
    ]


def _kineto_launch(op: str) -> list[Event]:
    host, stream = {"pid": _PYTHON, "tid": _MAIN}, {"pid": 0, "tid": 7}
    op_args = {
        "External id": "#id#",
        "Record function id": 0,
        "Sequence number": "#id#",
        "Fwd thread id": 0,
        "Input Dims": [[4096, 1024], [1024, 4096]],
        "Ev Idx": "#id#",
    }
    kernel_args = {
        "External id": "#id#",
        "queued": 0,
        "device": 0,
        "context": 1,
        "stream": 7,
        "correlation": "#id#",
        "registers per thread": 40,
        "shared memory": 400,
        "blocks per SM": 4.740741,
        "warps per SM": 75.85185,
        "grid": [512, 1, 1],
        "block": [512, 1, 1],
        "est. achieved occupancy %": 75,
    }
    call_args = {"External id": "#id#", "cbid": 211, "correlation": "#id#"}
    kernel = f"void at::native::{op}_kernel<4, float, at::detail::Array<char*, 3> >(int, float*)"

    def span(cat: str, name: str, place: Event, at: str, dur: float, args: Event) -> Event:
        times = {"ts": f"#{at}#", "dur": dur}
        return {"ph": "X", "cat": cat, "name": name, **place, **times, "args": args}

    return [
        span("cpu_op", f"aten::{op}", host, "op", 21.37, op_args),
        span("cpu_op", f"aten::_{op}", host, "inner", 17.21, op_args),
        span("cuda_runtime", "cudaLaunchKernel", host, "call", 7.52, call_args),
        span("kernel", kernel, stream, "task", 31.42, kernel_args),
        {"ph": "s", "id": "#id#", **host, "ts": "#call#", "cat": "ac2g", "name": "ac2g"},
        {"ph": "f", "id": "#id#", **stream, "ts": "#task#", "cat": "ac2g", "name": "ac2g"},
    ]


def _template(events: list[Event], separator: str) -> str:
    """The events as text for `%`, since `json` would round the times through a float.

    `#field#` becomes a number, and `@field@` a string.
    """
    text = separator.join(map(json.dumps, events)).replace("%", "%%")
    for field in ("id", "op", "inner", "call", "task"):
        text = text.replace(f'"#{field}#"', f"%({field})s").replace(f"@{field}@", f"%({field})s")
    return text


def _launches(
    events_of: Callable[[str], list[Event]], step: Event, separator: str, size_bytes: int
) -> Iterator[str]:
    templates = [_template(events_of(op), separator) for op in _OPS]
    marker = _template([step], separator).replace("STEP", "%(id)s")
    number = written = 0
    while written < size_bytes:
        start = _EPOCH_NS + number * _LAUNCH_NS + number % 997
        offsets = {"op": 0, "inner": 2_011, "call": 5_023, "task": 14_047}
        times = {key: "{}.{:03}".format(*divmod(start + ns, 1000)) for key, ns in offsets.items()}
        if number % _LAUNCHES_IN_STEP == 0:
            yield marker % {**times, "id": number // _LAUNCHES_IN_STEP}
        number += 1
        yield (text := templates[number % len(templates)] % {**times, "id": number})
        written += len(text)


def write_trace(path: Path, shape: str, size_bytes: int) -> None:
    """`shape` is `ascend` or `kineto`."""
    length_us = _LAUNCH_NS * _LAUNCHES_IN_STEP // 1000 - 2
    step = {"ph": "X", "name": "ProfilerStep#STEP", "pid": _PYTHON, "tid": _MAIN, "dur": length_us}
    if shape == "kineto":
        head, separator, tail = '{"schemaVersion": 1, "traceEvents": [\n', ",\n  ", "]}"
        step |= {"cat": "user_annotation", "ts": "#op#"}
        texts = _launches(_kineto_launch, step, separator, size_bytes)
        lanes = {_PYTHON: "python"}
    else:
        head, separator, tail = "[", ", ", "]"
        texts = _launches(_ascend_launch, step | {"cat": "cpu_op", "ts": "@op@"}, ", ", size_bytes)
        lanes = {_PYTHON: "Python", _CANN: "CANN", _HARDWARE: "Ascend Hardware"}
    names = [
        {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}
        for pid, name in lanes.items()
    ]
    with path.open("w") as file:
        file.write(head + separator.join(map(json.dumps, names)))
        file.writelines(separator + text for text in texts)
        file.write(tail)
