"""Builds small profiles to compare: as tables, and as Kineto traces."""

import json
from pathlib import Path

import polars as pl

from pipeline.context import Context, RunContext
from pipeline.profile import Profile
from pipeline.table import identify
from stages.analyze.breakdown import BREAKDOWN_STAGE
from stages.analyze.op_tree import OP_TREE
from stages.analyze.segments import OWN_ACCOUNT
from stages.compare.compare_options import CompareOptions
from stages.compare.compare_stage import COMPARE, compare_runs
from stages.compare.kernel_gate import reduce_compared_calls
from stages.compare.profile_sums import profile_needs, sum_profile
from stages.model.tables.account import OWN_STEP_TIME, STEP_TIME
from stages.model.tables.device import KERNELS
from stages.model.tables.host import HOST_OPS, STEPS
from stages.model.tables.platform import PLATFORM
from stages.model.tables.structure import STEP_LABELS
from tests.support import frame, through, with_kinds


class Compared:
    """Two sides, each one profile or a list. A profile is tables, a `platform` and a `job`."""

    def __init__(self, base, other, language="en", **options):
        options, parts = CompareOptions(**options), []
        for side, profiles in (("base", base), ("other", other)):
            for rank, given in enumerate(profiles if isinstance(profiles, list) else [profiles]):
                reduced = _reduced(given, side, options)
                name = f"{side}{rank}"
                parts.append({t: identify(reduced[t], name, rank, side, True) for t in reduced})
        scans = {table: pl.concat(part[table] for part in parts).lazy() for table in parts[0]}
        self.context = RunContext(language=language)
        self.tables = compare_runs(scans, options, self.context)
        for table, rows in self.tables.items():
            table.check(rows, "compare")

    def __getitem__(self, kind):
        return next(rows for t, rows in self.tables.items() if t.name == f"compare_{kind}")

    def by_key(self, kind, *columns):
        """From the table's first column to these."""
        rows = self[kind].select(self[kind].columns[0], *columns).iter_rows()
        return {key: values[0] if len(values) == 1 else tuple(values) for key, *values in rows}

    @property
    def notes(self):
        return self["notes"]["kind"].to_list()


def _reduced(given, side, options):
    path, tables = Path(side), dict(given)
    context = Context(Profile(path, "text", path, side=side))
    tables[PLATFORM] = frame(PLATFORM, platform=[tables.pop("platform", "npu")])

    job = tables.pop("job", 0)

    def taken(needs):
        return {table: tables.get(table, table.empty()) for table in needs}

    tables = through((OP_TREE, *BREAKDOWN_STAGE, *OWN_ACCOUNT, COMPARE[0]), tables, context)
    step_time = STEP_TIME.conform(tables[OWN_STEP_TIME].with_columns(job=job))
    sums = sum_profile(taken(profile_needs(options, ())), options, context)
    calls = reduce_compared_calls(taken([KERNELS, STEP_LABELS]), options, context)
    return {**sums, **calls, STEP_TIME: step_time}


def kernels(*rows, **columns):
    """From (op type, start, duration)."""
    types, starts, durations = map(list, zip(*rows, strict=True))
    own = {
        "device": 0,
        "kernel_id": list(range(len(rows))),
        "name": types,
        "op_type": types,
        "task_type": "AI_VECTOR_CORE",
        "role": ["collective" if name.startswith("hcom") else "compute" for name in types],
    }
    return with_kinds(frame(KERNELS, start_ns=starts, duration_ns=durations, **(own | columns)))


def looped(*steps, between=10, **columns):
    """Each step is a dict from op type to duration. Its kernels run back to back."""
    rows, numbers, marks, now = [], [], [], 0
    for number, durations in enumerate(steps, 1):
        marks.append((number, now, sum(durations.values()) + between))
        for name, duration in durations.items():
            rows.append((name, now, duration))
            numbers.append(number)
            now += duration
        now += between
    number, start, duration = map(list, zip(*marks, strict=True))
    return {
        KERNELS: kernels(*rows, step=numbers, **columns),
        STEPS: frame(STEPS, step=number, start_ns=start, duration_ns=duration),
    }


def called(*calls, **columns):
    """Ops of one thread. A call is (name, the time of its kernel) or (name, [calls inside]).

    A name that starts with # is an annotation. `columns` are those of `host_ops`.
    """
    ops, launched, now = [], [], 0

    def add(name, inside):
        nonlocal now
        op = {"op_id": len(ops), "name": name.lstrip("#"), "start_ns": now, "thread": 1}
        kind = "module" if name.startswith("nn.Module") else "op"
        ops.append(op := op | {"kind": "annotation" if name.startswith("#") else kind})
        now += 1000
        if isinstance(inside, list):
            for call in inside:
                add(*call)
        elif inside:
            launched.append((f"kernel of {name}", now, inside, op["op_id"]))
        now += 1000
        op["duration_ns"] = now - op["start_ns"]

    for call in calls:
        add(*call)
    return {
        HOST_OPS: frame(HOST_OPS, **pl.DataFrame(ops).to_dict(as_series=False), **columns),
        KERNELS: kernels(*(row[:3] for row in launched), op_id=[row[3] for row in launched]),
    }


def write_trace(path, *steps):
    """A GPU trace. Each step maps an op to the microseconds of its kernel, and idles for 100."""
    events, now = [], 1_000_000

    def add(category, name, start, duration, pid=1, **args):
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": 7, "args": args}
        events.append({**event, "ts": start, "dur": duration})

    for number, durations in enumerate(steps, 1):
        add("user_annotation", f"ProfilerStep#{number}", now, sum(durations.values()) + 100)
        for name, duration in durations.items():
            link = len(events)
            add("cpu_op", name, now + 1, 4)
            add("cuda_runtime", "cudaLaunchKernel", now + 2, 2, correlation=link)
            add(
                "kernel",
                f"{name}_kernel",
                now + 5,
                duration,
                0,
                correlation=link,
                device=0,
                stream=7,
            )
            now += duration
        now += 100
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path
