"""Chooses the report's clips: the findings' worst instances, typical steps and pipelines."""

from collections.abc import Sequence
from dataclasses import dataclass

from stages.model.tables.device import KERNELS
from stages.sinks.report.clip_context import ClipContext
from stages.sinks.report.clip_data import drawn
from stages.sinks.report.clip_lanes import ALL_TABLES, cut_lanes
from stages.sinks.report.device_labels import DeviceLabels
from stages.sinks.report.finding_clips import instance_plan
from stages.sinks.report.page_model import Clip, Section
from stages.sinks.report.run_jobs import RunJobs
from stages.sinks.report.step_clips import StepPlans
from stages.sinks.report.wording import Row, Wording
from stages.sinks.trace import moments
from stages.sinks.trace.findings_lane import numbered_findings
from stages.sinks.trace.moments import Moment, Moments
from stages.sinks.trace.run_tables import RunTables

TABLES = (*ALL_TABLES, *moments.TABLES)

INSTANCES_CLIPPED = (3,) * 6 + (1,) * 18
"""How many clips each finding has, from the best to fix. Later findings have none."""
JOBS_CLIPPED = 2


@dataclass(frozen=True)
class InstanceClip:
    moment: Moment
    when: str
    clip: Clip


class Clips:
    """Cuts all clips at once, so that a profile is read once however many of them show it."""

    def __init__(self, run: RunTables, jobs: RunJobs, labels: DeviceLabels, words: Wording) -> None:
        self._run, self._words = run, words
        self._context = ClipContext(run, labels, words)
        self._moments = Moments(run)
        has_timeline = KERNELS in run.tables
        findings = numbered_findings(run) if has_timeline else []
        instances = [
            (finding["fix_order"], moment, instance_plan(self._context, finding, moment, place))
            for finding, limit in zip(findings, INSTANCES_CLIPPED, strict=False)
            for place, moment in enumerate(self._moments.of(finding, limit), 1)
        ]
        shown_jobs = jobs.listed[:JOBS_CLIPPED] if has_timeline else []
        step_plans, is_named = StepPlans(self._context), len(jobs.listed) > 1
        steps = [plan for job in shown_jobs for plan in step_plans.of_job(job, is_named)]
        plans = [*(plan for _, _, plan in instances), *steps]
        cut = cut_lanes(run, [part.view for plan in plans for part in plan.parts])

        self._of_steps = [drawn(plan, cut, words) for plan in steps]
        self._of_findings: dict[int, list[InstanceClip]] = {}
        for number, moment, plan in instances:
            if clip := drawn(plan, cut, words):
                when = self._context.when(moment) or words.say("clips.show")
                self._of_findings.setdefault(number, []).append(InstanceClip(moment, when, clip))

    def section(self) -> Section:
        title, lead = (self._words.say(f"clips.section.{key}") for key in ("title", "lead"))
        return Section("timeline", title, self._of_steps, lead)

    def of_finding(self, finding: Row) -> Sequence[InstanceClip]:
        return self._of_findings.get(finding["fix_order"], [])

    def when_of_evidence(self, row: Row) -> str | None:
        """When a row of `evidence` began, in words. None if it or its device has no times."""
        if row["start_ns"] is None or row["profile"] not in self._run.profiles:
            return None
        return self._context.when(self._moments.of_evidence(row["profile"], dict(row)))

    def finding_command(self, finding: Row) -> str:
        """Empty for a finding of a profile that has no timeline."""
        profile = self._run.profiles.get(finding["profile"])
        has_timeline = profile is not None and profile.rows.get(KERNELS.name)
        return self._context.command("--finding", finding["fix_order"]) if has_timeline else ""
