"""The page of one run."""

from dataclasses import replace

from pipeline.context import RunContext
from pipeline.problems import PROBLEMS
from pipeline.table import STREAMING, Scans
from stages.cluster.job_names import names_of_jobs
from stages.model.messages.number_text import shortened
from stages.model.tables.account import STEP_TIME
from stages.model.tables.advice import ADVICE
from stages.model.tables.cluster import JOBS
from stages.model.tables.rank_summary import CAPTURES
from stages.model.tables.report import MEMORY_CURVES, TOTALS
from stages.sinks.report import (
    breakdown_section,
    cluster_section,
    critical_path_section,
    host_section,
    idle_section,
    inputs_section,
    kernels_section,
    layers_section,
    memory_section,
    phases_section,
    ranges_section,
    samples_section,
    step_overview,
)
from stages.sinks.report.clips import Clips
from stages.sinks.report.device_labels import DeviceLabels
from stages.sinks.report.findings_section import AdvisorSections
from stages.sinks.report.job_totals import job_totals
from stages.sinks.report.page_model import Page, Section
from stages.sinks.report.run_jobs import RunJobs
from stages.sinks.report.wording import Wording
from stages.sinks.trace.run_tables import RunTables

_CHIPS_SHOWN = 3


def run_page(scans: Scans, context: RunContext, words: Wording) -> Page:
    profiles, problems = context.profiles, scans[PROBLEMS].collect()
    step_time = scans[STEP_TIME].collect(engine=STREAMING)
    names = names_of_jobs(scans[CAPTURES])
    jobs = RunJobs.of(step_time, profiles, names, words)
    devices = DeviceLabels(profiles, jobs.devices, words)
    overview = step_overview.overview(jobs, problems, words)
    banners = inputs_section.banners(problems, profiles, words)
    clips = Clips(RunTables.of_scans(scans, profiles), jobs, devices, words)
    sections: list[Section] = []
    checks: list[Section] = []
    if ADVICE in scans:
        advice = AdvisorSections(
            scans, sum(one.status == "done" for one in profiles), devices, names, clips, words
        )
        overview = advice.with_best_fixes(overview)
        sections, checks = [advice.findings()], [advice.checks()]
    else:
        overview = replace(overview, cards_title=words("best.title"), cards_note=words("best.off"))
    sections += [step_overview.jobs_section(jobs, words), phases_section.run_section(jobs, words)]
    if JOBS in scans:
        verdicts, clusters = cluster_section.job_sections(scans, step_time, words)
        banners, sections = [*banners, *verdicts], [*sections, *clusters]
    totals = job_totals(scans[TOTALS], jobs.in_detail)
    sections += [
        clips.section(),
        breakdown_section.section(jobs, devices, words),
        critical_path_section.section(scans, jobs, words),
        ranges_section.section(scans, jobs, words),
        layers_section.section(scans, jobs, devices, words),
        kernels_section.section(jobs, totals, devices, words),
        idle_section.section(jobs, totals, devices, words),
        host_section.section(jobs, totals, words),
        memory_section.section(scans[MEMORY_CURVES], devices, words),
        samples_section.section(scans, devices, words),
        *checks,
        inputs_section.section(problems, profiles, words),
    ]
    facts = [words.count("profile", len(profiles))]
    if jobs.means.height == 1 and (steps := jobs.listed[0].step_numbers):
        facts.append(words.numbered("step", steps))
    chips = sorted({chip for one in totals for chip in one.chips})
    facts += [shortened(chip, 40) for chip in chips[:_CHIPS_SHOWN]]
    return Page(
        inputs_section.folder_name(profiles), facts, replace(overview, banners=banners), sections
    )
