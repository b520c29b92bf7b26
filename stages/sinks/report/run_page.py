"""The page of one run."""

from dataclasses import replace

from pipeline.context import RunContext
from pipeline.problems import PROBLEMS
from pipeline.table import Scans
from stages.model.messages.number_text import shortened
from stages.model.tables.advice import ADVICE
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.cluster import JOBS
from stages.model.tables.report import MEMORY_CURVES, TOTALS
from stages.sinks.report import breakdown_section, cluster_section, inputs_section, memory_section
from stages.sinks.report.device_labels import DeviceLabels
from stages.sinks.report.findings_section import AdvisorSections
from stages.sinks.report.kernel_idle_host_sections import (
    RunTotals,
    host_section,
    idle_section,
    kernel_section,
)
from stages.sinks.report.page_model import Page, Section
from stages.sinks.report.wording import Wording

_CHIPS_SHOWN = 3


def run_page(scans: Scans, context: RunContext, words: Wording) -> Page:
    profiles, problems = context.profiles, scans[PROBLEMS].collect()
    times = breakdown_section.StepTimes.of(scans[BREAKDOWN])
    devices = DeviceLabels(profiles, times.devices, words)
    overview = breakdown_section.overview(times, words)
    banners = inputs_section.banners(problems, profiles, words)
    sections: list[Section] = []
    checks: list[Section] = []
    if ADVICE in scans:
        advice = AdvisorSections(
            scans, sum(one.status == "done" for one in profiles), devices, words
        )
        overview = advice.with_best_fixes(overview)
        sections, checks = [advice.findings()], [advice.checks()]
    else:
        overview = replace(overview, cards_title=words("best.title"), cards_note=words("best.off"))
    if JOBS in scans:
        verdicts, jobs = cluster_section.job_sections(scans, words)
        banners, sections = [*banners, *verdicts], [*sections, *jobs]
    sums = RunTotals.of(scans[TOTALS], times)
    sections += [
        breakdown_section.section(times, devices, words),
        kernel_section(sums, times, devices, words),
        idle_section(sums, times, devices, words),
        host_section(sums, words),
        memory_section.section(scans[MEMORY_CURVES], devices, words),
        *checks,
        inputs_section.section(problems, profiles, words),
    ]
    facts = [words.count("profile", len(profiles))]
    if steps := times.steps["step"].to_list():
        facts.append(words.numbered("step", steps))
    facts += [shortened(chip, 40) for chip in sums.chips[:_CHIPS_SHOWN]]
    return Page(
        inputs_section.folder_name(profiles), facts, replace(overview, banners=banners), sections
    )
