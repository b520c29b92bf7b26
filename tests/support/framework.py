"""A worker's folder with hand-packed `FRAMEWORK` files.

The bytes are packed here, field by field, and not through the layouts that are under test.
"""

import json
import struct

from pipeline.context import Context
from pipeline.profile import Profile
from pipeline.stage import Options
from stages.decode.framework.framework_stage import framework
from stages.model.tables.raw import STEP_MARKS
from stages.model.tables.samples import CANN_MEMORY

PID = 4242
TICK = 5_000_000_000
"""The counter at the start of the capture. It runs at 100 MHz, so a tick is 10 ns."""
MONOTONIC = 70_000_000_000
EPOCH = 1_700_000_000_000_000_000


def tagged(tag, body):
    return struct.pack("<HI", tag, len(body)) + body


def text(tag, value):
    return tagged(tag, value if isinstance(value, bytes) else value.encode()) if value else b""


def op(
    name, start, end, thread=1, release="6.0.0", sequence=-1, forward=0, zero=TICK, scope=0, **texts
):
    fixed = struct.pack(
        "<3q4Q", zero + start, zero + end, sequence, PID, thread, thread, forward
    ) + bytes([0] if release == "RC2" else [scope, 0])
    tags = {"RC2": (3, 4, 5, 6), "RC3": (3, 4, 5, 8), "6.0.0": (2, 3, 4, 8)}[release]
    values = (name, texts.get("dtypes"), texts.get("shapes"), texts.get("stack"))
    return tagged(1, fixed + b"".join(map(text, tags, values)))


def mark(kind, time, correlation, thread, name="aclnnMm", tags=(2, 1)):
    fixed = struct.pack("<q4Q", TICK + time, kind, correlation, thread, PID)
    return tagged(tags[0], fixed + text(tags[1], name))


def job(correlation, queued, start, end, thread=1, **more):
    """The four marks of a job that thread 9 launches."""
    return (
        mark(0, queued, 0, thread, **more)
        + mark(1, queued + 1, correlation, thread, **more)
        + mark(2, start, correlation, 9, **more)
        + mark(3, end, correlation, 9, **more)
    )


def memory(
    time,
    address,
    size,
    total,
    length=77,
    event=None,
    device_type=20,
    component=0,
    thread=1,
    index=3,
):
    event = int(size < 0) if event is None else event
    middle = {
        58: [device_type, index],
        75: [device_type, index, event],
        76: [device_type, index, event, 0],
        77: [device_type, index, component, event, 0],
    }[length]
    active = b"" if length == 58 else struct.pack("<2q", total + 1, 77)
    head = struct.pack("<5q", address, TICK + time, size, total, 4096)
    body = head + active + bytes(middle) + struct.pack("<2Q", thread, PID)
    return tagged(3 if length > 75 else 1, body)


def call(kind, time, key=0, thread=1):
    return struct.pack("<4QB", TICK + time, thread, PID, key, kind)


def tracer_name(key, name):
    return tagged(4, struct.pack("<Q", key) + text(1, name))


def write_worker(folder, start_info=None, end_info=None, frequency="100", cntvct_diff=0, **files):
    """`files` are the contents of `FRAMEWORK/torch.*`. The dump has only its host's metadata."""
    host = folder / "PROF_000001_1_A" / "host"
    host.mkdir(parents=True)
    info = {"platform_version": "5", "CPU": [{"Frequency": frequency}]}
    (host / "info.json").write_text(json.dumps(info))
    (host / "sample.json").write_text("{}")
    begin = {"collectionTimeBegin": EPOCH // 1000, "clockMonotonicRaw": MONOTONIC}
    (host / "start_info").write_text(json.dumps(begin))
    (host / "host_start.log").write_text(
        f"clock_monotonic_raw: {MONOTONIC}\ncntvct: {TICK}\ncntvct_diff: {cntvct_diff}\n"
    )
    if start_info is not None:
        (folder / "profiler_info.json").write_text(
            json.dumps({"start_info": start_info, "end_info": end_info})
        )
    (folder / "FRAMEWORK").mkdir()
    for name, records in files.items():
        (folder / "FRAMEWORK" / f"torch.{name}").write_bytes(b"".join(records))
    return Context(Profile(folder, "raw", host.parent))


def decode_worker(folder, marks=None, **contents):
    """The stage's tables, and the problems as (kind, count, severity)."""
    context = write_worker(folder, **contents)
    tables = framework(
        {
            CANN_MEMORY: CANN_MEMORY.empty(),
            STEP_MARKS: STEP_MARKS.empty() if marks is None else marks,
        },
        Options(),
        context,
    )
    return tables, [(one.kind, one.count, one.severity) for one in context.problems.listed()]
