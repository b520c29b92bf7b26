"""Reports of made-up tables and of small traces."""

import json
from html.parser import HTMLParser

import numpy as np
import polars as pl
import yaml

import npuflow
from pipeline.context import RunContext
from pipeline.files import Files
from pipeline.problems import PROBLEMS
from pipeline.profile import Summary
from pipeline.stage import Options
from pipeline.table import IDENTITY
from stages.model.tables.account import STATES, STEP_TIME
from stages.model.tables.advice import ADVICE, CHECKS, EVIDENCE
from stages.model.tables.cluster import BLAME_CHAIN, JOBS, LINK_MATRIX, RANK_STEPS, STRAGGLERS
from stages.model.tables.rank_summary import CAPTURES
from stages.model.tables.report import MEMORY_CURVES, RANGE_TIME, SAMPLE_CURVES, TOTALS
from stages.sinks.report import cluster_section, findings_section
from stages.sinks.report.report_stage import write_report
from tests.support import ROOT
from tests.support.traces import span

MS = 1_000_000


def rows(table, frame=None, **columns):
    """Rows as a run-scope stage gets them. Rank N's profile is `pN`; the default is rank 0."""
    given = pl.DataFrame(columns) if frame is None else frame.with_columns(**columns)
    defaults = {"rank": 0, "device": 0, "job": 0}
    given = given.with_columns(**{k: v for k, v in defaults.items() if k not in given})
    given = given.with_columns(profile=pl.format("p{}", "rank"))
    identity = given.select(pl.col(name).cast(dtype) for name, dtype in IDENTITY.items())
    return identity.hstack(table.conform(given).drop(IDENTITY, strict=False))


def step_time(frame=None, **columns):
    """Rows of `step_time`. A state that is not given takes no time."""
    states = [f"{state}_ns" for state in STATES]
    given = rows(STEP_TIME, frame, **columns).with_columns(pl.col(states).fill_null(0))
    return given.with_columns(step_ns=pl.sum_horizontal(states))


def report_of(folder, tables, ranks=1, language="en"):
    """Write the report of these tables. Those that belong with them are empty."""
    needed = [STEP_TIME, TOTALS, MEMORY_CURVES, PROBLEMS, RANGE_TIME, SAMPLE_CURVES]
    for group in (findings_section.TABLES, cluster_section.TABLES):
        needed += group if set(group) & set(tables) else ()
    scans = {one: tables.get(one, rows(one, rank=[0]).clear()).lazy() for one in needed}
    numbers = range(max(ranks, 1))
    scans[CAPTURES] = pl.LazyFrame({"job": numbers, "job_name": [f"run{n}" for n in numbers]})
    profiles = [Summary(f"p{n}", f"job/p{n}", "raw", n, None, "done") for n in range(ranks)]
    context = RunContext(profiles, language, files=Files(folder))
    write_report(scans, Options(), context)
    (written,) = context.files.staged.values()
    return written.rename(folder / "report.html")


def finding(**columns):
    words = {"title": "A title", "detail": "Seen.", "advice": "Try.", "estimate": "Counted."}
    usual = {"rule": "rule", "cause": "", "priority": "high", "profile_count": 1, "fix_order": 1}
    return words | usual | {"ranks": [0], "steps": [1]} | columns


def large_job(ranks, steps, slow):
    """Rank `slow` computes for 90 ms, not 60; the others wait, and its link is ten times slower."""
    everyone = pl.DataFrame({"rank": np.arange(ranks)})
    rank, is_slow = pl.col("rank"), pl.col("rank") == slow

    def either(of_slow, of_others):
        of_slow = pl.lit(of_slow, pl.Int64) if isinstance(of_slow, int) else of_slow
        return pl.when(is_slow).then(of_slow).otherwise(of_others)

    times = everyone.join(pl.DataFrame({"step": np.arange(steps)}), how="cross").with_columns(
        computing_ns=either(90 * MS, 60 * MS + rank * 7919 % 1000 * 1000),
        delay_caused_ns=either(30 * MS * (ranks - 1), 0),
        step_ns=100 * MS,
    )
    rest = 98 * MS - pl.col("computing_ns")
    waited_for = pl.when(rank // 8 == slow // 8).then(slow).otherwise(slow // 8 * 8 + rank % 8)
    kernels = everyone.join(pl.DataFrame({"kernel": np.arange(41)}), how="cross")
    advice = finding(ranks=list(range(ranks)), profile_count=ranks, cost_ns=MS, own_cost_ns=MS)
    return {
        STEP_TIME: step_time(times.with_columns(waiting_ns=rest, idle_ns=2 * MS)),
        RANK_STEPS: rows(RANK_STEPS, times),
        JOBS: rows(
            JOBS,
            name="run0",
            rank_count=[ranks],
            step_count=steps,
            step_ns=100 * MS,
            verdict="slow_kernels",
            matched=ranks * steps,
            unmatched=0,
        ),
        STRAGGLERS: rows(
            STRAGGLERS,
            everyone.sort(~is_slow, rank),
            is_straggler=is_slow,
            cause=either(pl.lit("slow_kernels"), None),
            gain_ns=either(30 * MS, 0),
            delay_caused_ns=either(30 * MS * (ranks - 1), 0),
        ),
        BLAME_CHAIN: rows(
            BLAME_CHAIN,
            everyone.filter(~is_slow),
            waited_for=waited_for,
            culprit=slow,
            hops=1 + (waited_for != slow),
            wait_ns=30 * MS,
        ),
        LINK_MATRIX: rows(
            LINK_MATRIX,
            pl.concat(everyone.with_columns(target=(rank + hop) % ranks) for hop in (1, 512)),
            source=rank,
            link=pl.lit("RDMA"),
            size_bytes=2**30,
            gb_s=either(2.0, 20.0),
            typical_gb_s=20.0,
            is_slow=is_slow,
        ),
        TOTALS: rows(
            TOTALS,
            kernels,
            subject=pl.when(kernel=0).then(pl.lit("device")).otherwise(pl.lit("kernel")),
            name=pl.format("Kernel{}", "kernel"),
            count=steps,
            total_ns=steps * MS,
            max_ns=MS,
            steps=steps,
        ),
        MEMORY_CURVES: rows(
            MEMORY_CURVES,
            everyone,
            measure=pl.lit("allocated"),
            peak_bytes=either(2**31, 2**30),
            times_ns=pl.lit([0, MS]),
            values=pl.concat_list(0, either(2**31, 2**30)),
        ),
        ADVICE: rows(ADVICE, pl.DataFrame([advice])),
        EVIDENCE: rows(
            EVIDENCE, everyone, rule=pl.lit("rule"), cause=pl.lit(""), place=1, duration_ns=MS
        ),
        CHECKS: rows(
            CHECKS,
            everyone,
            **{name: pl.lit("quiet") for name in ("rule", "subject")},
            status=pl.lit("nothing_found"),
            detail=pl.format("seen on {}", rank),
        ),
    }


def write_trace(path, kernels, steps=2, rank=None, step_us=10_000):
    """A Kineto trace. In each step, an op of each name launches a kernel of that name,
    with the given length in µs, every 2 ms."""
    events = []
    for step in range(steps):
        events.append(span(f"ProfilerStep#{step}", step * step_us, step_us, "user_annotation"))
        for index, (name, length) in enumerate(kernels.items()):
            start = step * step_us + index * 2_000
            launch = {"correlation": start + 1}
            events += [
                span(name, start + 10, 80, "cpu_op"),
                span("cudaLaunchKernel", start + 50, 10, "cuda_runtime", args=launch),
                span(
                    name, start + 100, length, "kernel", 0, 7, launch | {"device": 0, "stream": 7}
                ),
            ]
    header = {} if rank is None else {"distributedInfo": {"rank": rank}}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"schemaVersion": 1, **header, "traceEvents": events}))
    return path


def run_preset(name, source, output, **config):
    preset = yaml.safe_load((ROOT / f"configs/{name}.yaml").read_text())
    npuflow.run(preset | {"input": source, "output": output} | config)
    return output / "report.html"


class Read(HTMLParser):
    """A report without a browser: each section's text, table rows and charts, by its id."""

    def __init__(self, path):
        super().__init__()
        self.text, self.rows, self.charts = {}, {}, {}
        self._section = self._row = None
        self.feed(path.read_text().partition("<body>")[2].partition("</main>")[0])
        self.text = {name: " ".join(" ".join(parts).split()) for name, parts in self.text.items()}

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if tag == "section":
            self._section = name = attrs["id"]
            self.text[name], self.rows[name], self.charts[name] = [], [], {}
        elif tag == "tr":
            self.rows[self._section].append([])
        elif tag in ("td", "th"):
            self._row = self.rows[self._section][-1]
            self._row.append("")
        elif "data-views" in attrs:
            self.charts[self._section][attrs["aria-label"]] = json.loads(attrs["data-views"])

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._row = None

    def handle_data(self, data):
        if self._section:
            self.text[self._section].append(data)
        if self._row:
            self._row[-1] += data.strip()
