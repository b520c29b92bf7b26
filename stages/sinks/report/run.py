"""The page of one run."""

from dataclasses import replace

from pipeline.context import RunContext
from pipeline.problems import PROBLEMS
from pipeline.table import Scans
from stages.messages.figures import shortened
from stages.sinks.report import cluster, inputs, memory, step_time, totals
from stages.sinks.report.blocks import Page, Section
from stages.sinks.report.devices import Devices
from stages.sinks.report.digest import MEMORY_CURVES, TOTALS
from stages.sinks.report.findings import Advice
from stages.sinks.report.words import Words
from stages.tables.advice import ADVICE
from stages.tables.analysis import BREAKDOWN
from stages.tables.cluster import JOBS

_CHIPS_SHOWN = 3


def run_page(scans: Scans, context: RunContext, words: Words) -> Page:
    profiles, problems = context.profiles, scans[PROBLEMS].collect()
    times = step_time.StepTimes.of(scans[BREAKDOWN])
    devices = Devices(profiles, times.devices, words)
    overview = step_time.overview(times, words)
    banners = inputs.banners(problems, profiles, words)
    sections: list[Section] = []
    checks: list[Section] = []
    if ADVICE in scans:
        advice = Advice(scans, sum(one.status == "done" for one in profiles), devices, words)
        overview, sections, checks = advice.on(overview), [advice.findings()], [advice.checks()]
    else:
        overview = replace(overview, cards_title=words("best.title"), cards_note=words("best.off"))
    if JOBS in scans:
        verdicts, jobs = cluster.of_jobs(scans, words)
        banners, sections = [*banners, *verdicts], [*sections, *jobs]
    sums = totals.Totals.of(scans[TOTALS], times)
    sections += [
        step_time.section(times, devices, words),
        totals.kernel_section(sums, times, devices, words),
        totals.idle_section(sums, times, devices, words),
        totals.host_section(sums, words),
        memory.section(scans[MEMORY_CURVES], devices, words),
        *checks,
        inputs.section(problems, profiles, words),
    ]
    facts = [words.count("profile", len(profiles))]
    if steps := times.steps["step"].to_list():
        facts.append(words.numbered("step", steps))
    facts += [shortened(chip, 40) for chip in sums.chips[:_CHIPS_SHOWN]]
    return Page(inputs.folder_name(profiles), facts, replace(overview, banners=banners), sections)
