"""Small traces and text exports."""

import json
import re

from pipeline.stage import Options
from stages.load.kineto.read_kineto import load_kineto
from stages.load.text.read_text_export import load_text
from stages.model.tables.communication import GROUPS
from tests.support import context_of

EPOCH_US = 1_736_408_883_000_000
EPOCH_NS = EPOCH_US * 1000


def span(name, start_us, duration_us, cat=None, pid=1, tid=1, args=None):
    """A slice, at a time counted from `EPOCH_US`."""
    event = {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": EPOCH_US + start_us}
    return event | {"dur": duration_us, "args": args or {}} | ({"cat": cat} if cat else {})


def named(key, name, pid, tid=0):
    member = "labels" if key == "process_labels" else "name"
    return {"ph": "M", "name": key, "pid": pid, "tid": tid, "args": {member: name}}


def flow(cat, number, source, target):
    ends = (("s", source), ("f", target))
    place = ("pid", "tid", "ts")
    return [{"ph": ph, "cat": cat, "id": number, **{k: e[k] for k in place}} for ph, e in ends]


def with_epoch(text):
    """`@12.5` as that many microseconds after `EPOCH_US`."""
    return re.sub(r"@(\d+)", lambda found: str(EPOCH_US + int(found[1])), text)


def problems_of(context):
    return {(one.kind, one.severity): one.count for one in context.problems.listed()}


def kineto_tables(path, events, **header):
    """The tables of a Kineto trace of these events, and the context that it was loaded in."""
    path.write_text(json.dumps({**header, "traceEvents": events}))
    context = context_of(path, "kineto")
    return load_kineto({}, Options(), context), context


def text_tables(source, groups=None, rank=None):
    context = context_of(source, "text", rank)
    known = {GROUPS: GROUPS.empty() if groups is None else groups}
    return load_text(known, Options(), context), context
