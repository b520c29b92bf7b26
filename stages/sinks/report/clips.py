"""Chooses the report's clips: the findings' worst instances, typical steps and pipelines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import polars as pl

from pipeline.table import Table
from stages.advise.cluster_verdicts import RULE as CLUSTER_RULE
from stages.advise.rules.exposed_and_idle_time import COMMUNICATION_STATES, EXPOSED
from stages.model.messages.number_text import shortened, time_text
from stages.model.tables.account import SEGMENTS
from stages.model.tables.cluster import JOBS
from stages.model.tables.critical_path import CRITICAL_PATH
from stages.model.tables.device import KERNELS
from stages.model.tables.host import PHASES
from stages.sinks.report.clip_data import ClipPlan, Part, drawn
from stages.sinks.report.clip_lanes import (
    ALL_TABLES,
    DEVICE_TABLES,
    MOST_ROWS,
    Lost,
    View,
    cut_lanes,
    rows_per_ns,
)
from stages.sinks.report.device_labels import DeviceLabels
from stages.sinks.report.page_model import Clip, Section
from stages.sinks.report.run_jobs import RunJobs, ShownJob
from stages.sinks.report.wording import Row, Wording
from stages.sinks.trace import moments
from stages.sinks.trace.findings_lane import numbered_findings
from stages.sinks.trace.moments import Moment, Moments
from stages.sinks.trace.run_tables import Device, RunTables

TABLES = (*ALL_TABLES, *moments.TABLES)

INSTANCES_CLIPPED = (3,) * 6 + (1,) * 18
"""How many clips each finding has, from the best to fix. Later findings have none."""
JOBS_CLIPPED = 2
STAGES_SHOWN = 16

_INSTANCE_DETAIL = 200
_STEP_DETAIL = 1_200
_STAGE_DETAIL = 500
_LEAST_MARGIN_NS = 100_000
_WAITING = ("waiting", "unsplit")


@dataclass(frozen=True)
class InstanceClip:
    moment: Moment
    when: str
    clip: Clip


class Clips:
    """Cuts all clips at once, so that a profile is read once however many of them show it."""

    def __init__(self, run: RunTables, jobs: RunJobs, labels: DeviceLabels, words: Wording) -> None:
        self._run, self._labels, self._words = run, labels, words
        self._moments = Moments(run)
        self._step_starts: dict[Device, dict[int | None, int]] = {}
        has_timeline = KERNELS in run.tables
        findings = numbered_findings(run) if has_timeline else []
        instances = [
            (finding["fix_order"], moment, self._instance_plan(finding, moment, place))
            for finding, limit in zip(findings, INSTANCES_CLIPPED, strict=False)
            for place, moment in enumerate(self._moments.of(finding, limit), 1)
        ]
        shown_jobs = jobs.listed[:JOBS_CLIPPED] if has_timeline else []
        steps = [plan for job in shown_jobs for plan in self._job_plans(job, len(jobs.listed) > 1)]
        plans = [*(plan for _, _, plan in instances), *steps]
        cut = cut_lanes(run, [part.view for plan in plans for part in plan.parts])

        self._of_steps = [drawn(plan, cut, words) for plan in steps]
        self._of_findings: dict[int, list[InstanceClip]] = {}
        for number, moment, plan in instances:
            if clip := drawn(plan, cut, words):
                when = self._when(moment) or words.say("clips.show")
                self._of_findings.setdefault(number, []).append(InstanceClip(moment, when, clip))

    def section(self) -> Section:
        title, lead = (self._words.say(f"clips.section.{key}") for key in ("title", "lead"))
        return Section("timeline", title, self._of_steps, lead)

    def of_finding(self, finding: Row) -> Sequence[InstanceClip]:
        return self._of_findings.get(finding["fix_order"], [])

    def when_of_evidence(self, row: Row) -> str | None:
        """Such as `45.51 ms into step 50`. None if the row or its device has no times."""
        if row["start_ns"] is None or row["profile"] not in self._run.profiles:
            return None
        return self._when(self._moments.of_evidence(row["profile"], dict(row)))

    def finding_command(self, finding: Row) -> str:
        """Empty for a finding of a profile that has no timeline."""
        profile = self._run.profiles.get(finding["profile"])
        has_timeline = profile is not None and profile.rows.get(KERNELS.name)
        return self._command("--finding", finding["fix_order"]) if has_timeline else ""

    def _command(self, *choice: object) -> str:
        """The sentence that gives the `npuflow timeline` command for these flags."""
        line = " ".join(map(str, ["npuflow timeline . -o timeline.json", *choice]))
        return self._words.say("clips.command", command=line)

    def _when(self, moment: Moment) -> str | None:
        zero_ns = self._zero_ns(moment.device, moment.step)
        if zero_ns is None:
            return None
        has_step = moment.step is not None and moment.step in self._step_starts[moment.device]
        offset_ns = moment.start_ns - zero_ns
        key = f"clips.{'before' if offset_ns < 0 else 'into'}_{'step' if has_step else 'capture'}"
        return self._words.say(key, offset=abs(offset_ns), step=moment.step)

    def _zero_ns(self, device: Device, step: int | None) -> int | None:
        """When the step began on the device; for work in no step, when the first one did."""
        if device not in self._step_starts:
            rows = self._run.steps_of(device).select("step", "start_ns").drop_nulls("start_ns")
            self._step_starts[device] = dict(rows.rows())
        starts = self._step_starts[device]
        start_ns = starts.get(step, min(starts.values(), default=None))
        return None if start_ns is None else self._run.from_device(device, start_ns)

    def _name(self, device: Device) -> str:
        rank = self._run.profiles[device.profile].rank
        return self._labels.name({"profile": device.profile, "rank": rank, "device": device.number})

    def _bounded(
        self, devices: Sequence[Device], tables: Sequence[Table], start_ns: int, end_ns: int
    ) -> tuple[int, list[str]]:
        """The clip's end, and a note if that is sooner than asked for."""
        length_ns = end_ns - start_ns
        for device in devices:
            if density := rows_per_ns(self._run, device, tables):
                length_ns = min(length_ns, ceil(MOST_ROWS / density))
        is_short = length_ns < end_ns - start_ns
        return start_ns + length_ns, [self._words.say("clips.shortened", time=length_ns)] * is_short

    def _instance_plan(self, finding: Row, moment: Moment, place: int) -> ClipPlan:
        words, wait = self._words, moment.wait
        first_ns = min(moment.start_ns, wait.start_ns) if wait else moment.start_ns
        last_ns = max(moment.end_ns, wait.end_ns) if wait else moment.end_ns
        margin_ns = max((last_ns - first_ns) // 4, _LEAST_MARGIN_NS)
        start_ns = first_ns - margin_ns
        end_ns, notes = self._bounded(moment.devices, ALL_TABLES, start_ns, last_ns + margin_ns)

        def part(device: Device, label: str, tables: tuple[Table, ...]) -> Part:
            is_own = device == moment.device
            kernel_id = moment.kernel_id if is_own else None
            lost = _lost(finding, moment, device)
            view = View(device, start_ns, end_ns, tables, _INSTANCE_DETAIL, kernel_id, lost)
            return Part(label, view, moment.cost_ns if is_own else None)

        if wait is None:
            parts = [part(moment.device, self._name(moment.device), ALL_TABLES)]
        else:
            late = "late_of_profiled" if self._lacks_ranks(finding["job"]) else "late"
            parts = [
                part(device, words.say(f"clips.{role}", who=self._name(device)), tables)
                for device, role, tables in (
                    (wait.late, late, ALL_TABLES),
                    (wait.waiting, "waiting", DEVICE_TABLES),
                )
            ]
            notes.append(words.say("clips.aligned"))
        with_path = self._run.steps_with_path(finding["job"])
        if with_path and moment.step not in with_path:
            notes.append(words.say("clips.path_elsewhere", steps=words.numbered("step", with_path)))
        length = time_text(moment.end_ns - moment.start_ns) * (moment.end_ns > moment.start_ns)
        name = shortened(moment.name or "")
        if finding["rule"] == CLUSTER_RULE and moment.place is not None:
            name = words.say("clips.longest", name=name)
        title = " · ".join(filter(None, [name, length, self._when(moment)]))
        zero_ns = self._zero_ns(moment.device, moment.step)
        zero_ns = moment.start_ns if zero_ns is None else zero_ns
        return ClipPlan(f"clip-{finding['fix_order']}-{place}", title, parts, zero_ns, notes)

    def _lacks_ranks(self, job: int | None) -> bool:
        rows = self._run.of_run(JOBS).filter(job=pl.lit(job)).select("missing_ranks").collect()
        return any(rows["missing_ranks"].to_list())

    def _job_plans(self, job: ShownJob, is_named: bool) -> Iterator[ClipPlan]:
        words = self._words
        steps = job.steps.filter(pl.col("step_ns") > 0, source="events").drop_nulls("start_ns")
        named = f" · {job.name}" * is_named
        if steps.is_empty():
            return
        phases: list[str | None] = [one for one in PHASES if one in steps["phase"]]
        for phase in phases or [None]:
            rows = self._typical_step(steps if phase is None else steps.filter(phase=phase))
            row = rows.row((rows.height - 1) // 2, named=True)
            key = "capture" if row["step"] is None else "phase" if phase else "step"
            phase_name = phase and words.say(f"account.phase.{phase}")
            title = words.say(f"clips.section.{key}", step=row["step"], phase=phase_name)
            labelled = [(self._name(_device(row)), row)]
            on_path = rows.row(rows["path_ns"].arg_max() or 0, named=True)
            if on_path["path_ns"] > row["path_ns"]:
                who = self._name(_device(on_path))
                labelled.append((words.say("clips.section.on_path", who=who), on_path))
            yield self._step_plan(title + named, labelled, ALL_TABLES, _STEP_DETAIL, [])
        yield from self._pipeline_plan(self._typical_step(steps), named)

    def _typical_step(self, step_time: pl.DataFrame) -> pl.DataFrame:
        """The rows of the step of median length, by rising computing time. If some steps have a
        critical path, it is one of those; `path_ns` is each device's part of that path."""
        key = ["profile", "device", "step"]
        rows = step_time.join(self._path_time, key, "left", nulls_equal=True)
        rows = rows.with_columns(pl.col("path_ns").fill_null(0))
        lengths = rows.group_by("step").agg(pl.col("step_ns").mean(), pl.col("path_ns").sum())
        distance = (pl.col("step_ns") - pl.col("step_ns").quantile(0.5, "lower")).abs()
        step = lengths.sort(pl.col("path_ns") == 0, distance, "step")["step"][0]
        rows = rows.filter(pl.col("step").eq_missing(step))
        return rows.sort("computing_ns", pl.col("profile").cast(pl.String), "device")

    @cached_property
    def _path_time(self) -> pl.DataFrame:
        pieces = self._run.of_run(CRITICAL_PATH).group_by("profile", "device", "step")
        return pieces.agg(path_ns=pl.col("duration_ns").sum()).collect()

    def _pipeline_plan(self, step: pl.DataFrame, named: str) -> Iterator[ClipPlan]:
        words = self._words
        stages = self._run.ranks.select("job", "rank", "stage").drop_nulls()
        firsts = step.join(stages, ["job", "rank"]).sort(
            "stage", -pl.col("path_ns"), "rank", "device"
        )
        firsts = firsts.unique("stage", keep="first", maintain_order=True)
        if firsts.height < 2:
            return
        labelled = [
            (
                words.say("clips.section.stage", stage=row["stage"], who=self._name(_device(row))),
                row,
            )
            for row in firsts.head(STAGES_SHOWN).to_dicts()
        ]
        is_aligned = all(self._run.ahead_ns(row["profile"]) is not None for _, row in labelled)
        notes = ["section.bubbles", "aligned" if is_aligned else "unaligned"]
        notes += ["section.first_stages"] * (firsts.height > STAGES_SHOWN)
        notes = [
            words.say(f"clips.{key}", shown=STAGES_SHOWN, total=firsts.height) for key in notes
        ]
        title = words.say("clips.section.pipeline") + named
        yield self._step_plan(title, labelled, (SEGMENTS, CRITICAL_PATH), _STAGE_DETAIL, notes)

    def _step_plan(
        self,
        title: str,
        labelled: Sequence[tuple[str, Row]],
        tables: tuple[Table, ...],
        detail: int,
        notes: Sequence[str],
    ) -> ClipPlan:
        """One step, from its rows of `step_time`, each with the label of its device."""
        rows = [row for _, row in labelled]
        starts = [self._run.from_device(_device(row), row["start_ns"]) for row in rows]
        start_ns = min(starts)
        last_ns = max(start + row["step_ns"] for start, row in zip(starts, rows, strict=True))
        end_ns, cut_short = self._bounded(list(map(_device, rows)), tables, start_ns, last_ns)
        parts = [
            Part(label, View(_device(row), start_ns, end_ns, tables, detail))
            for label, row in labelled
        ]
        ranks = ",".join(str(row["rank"]) for row in rows if row["rank"] is not None)
        choice = [f"--ranks {ranks}"] * bool(ranks)
        choice += [f"--steps {rows[0]['step']}"] * (rows[0]["step"] is not None)
        return ClipPlan("", title, parts, start_ns, [*notes, *cut_short, self._command(*choice)])


def _device(row: Row) -> Device:
    return Device(row["profile"], row["device"])


def _lost(finding: Row, moment: Moment, device: Device) -> Lost | None:
    """What to mark on one of the devices of a moment's clip."""
    if device != moment.device:
        is_waiting = moment.wait and moment.wait.waiting == device
        return (
            Lost(moment.start_ns, moment.wait.end_ns, _WAITING)
            if moment.wait and is_waiting
            else None
        )
    is_state = finding["rule"] == EXPOSED and finding["cause"] in COMMUNICATION_STATES
    return Lost(moment.start_ns, moment.end_ns, (finding["cause"],) * is_state)
