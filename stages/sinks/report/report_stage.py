"""The `report` sink: some parts sum each device and profile, and one writes the page."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.context import RunContext
from pipeline.problems import PROBLEMS
from pipeline.profile import names_by_id
from pipeline.stage import Options, Stage
from pipeline.table import Scans, Table
from stages.analyze import sample_curves
from stages.analyze.ranges import range_time
from stages.model.selection_text import selection_sentences
from stages.model.tables.account import OWN_STEP_TIME, SEGMENTS, STEP_TIME
from stages.model.tables.communication import COLLECTIVES
from stages.model.tables.comparison import COMPARE_SIDES, COMPARISON
from stages.model.tables.device import DEVICES, KERNELS
from stages.model.tables.host import MEMORY, OPS
from stages.model.tables.leaderboard import LEADERBOARD, LEADERBOARD_TABLES
from stages.model.tables.ranges import RANGES
from stages.model.tables.rank_summary import CAPTURES
from stages.model.tables.report import (
    DEVICE_TOTALS,
    MEMORY_CURVES,
    RANGE_TIME,
    SAMPLE_CURVES,
    TOTALS,
)
from stages.model.tables.samples import SAMPLES
from stages.model.tables.structure import STEP_LABELS
from stages.sinks.report import (
    clips,
    cluster_section,
    critical_path_section,
    findings_section,
    layers_section,
)
from stages.sinks.report.comparison_page import comparison_page
from stages.sinks.report.leaderboard_page import leaderboard_page
from stages.sinks.report.page_model import Banner, Text
from stages.sinks.report.profile_totals import (
    DEVICE_COLUMNS,
    PROFILE_COLUMNS,
    device_totals,
    profile_totals,
)
from stages.sinks.report.run_page import run_page
from stages.sinks.report.wording import Wording
from stages.sinks.report.write_html import write_page

_SUMMED = {RANGES: RANGE_TIME, SAMPLES: SAMPLE_CURVES}


def write_report(scans: Scans, options: Options, context: RunContext) -> None:
    """Write report.html: where the step went and what to fix, a comparison, or a leaderboard."""
    build = run_page
    if COMPARE_SIDES in scans:
        build = comparison_page
    elif LEADERBOARD in scans:
        build = leaderboard_page
    words = Wording(context.language, names_by_id(context.profiles))
    page = build(scans, context, words)
    if sentences := selection_sentences(context.chosen, context.language):
        banners = [Banner("input", Text([words.join(sentences)])), *page.overview.banners]
        page = replace(page, overview=replace(page.overview, banners=banners))
    with context.files.create("report.html") as path:
        write_page(path, page, words)


def _run_needs(options: Options, offered: Sequence[Table]) -> list[Table]:
    if COMPARE_SIDES in offered:
        return [*COMPARISON, PROBLEMS]
    if LEADERBOARD in offered:
        return [*LEADERBOARD_TABLES, PROBLEMS]
    sections = (
        *findings_section.TABLES,
        *cluster_section.TABLES,
        *layers_section.TABLES,
        *critical_path_section.TABLES,
    )
    optional = [table for table in (*sections, *clips.TABLES) if table in offered]
    optional += [sums for table, sums in _SUMMED.items() if table in offered]
    return list(dict.fromkeys([STEP_TIME, TOTALS, MEMORY_CURVES, PROBLEMS, CAPTURES, *optional]))


def _device_needs(options: Options, offered: Sequence[Table]) -> list[Table]:
    """A leaderboard must not bring in the account of time, which it does not show."""
    return [] if LEADERBOARD in offered else [KERNELS, COLLECTIVES, DEVICES, SEGMENTS, STEP_LABELS]


def _profile_needs(options: Options, offered: Sequence[Table]) -> list[Table]:
    if COMPARE_SIDES in offered or LEADERBOARD in offered:
        return []
    return [DEVICE_TOTALS, STEP_LABELS, MEMORY, *([OPS] if OPS in offered else [])]


def _range_needs(options: Options, offered: Sequence[Table]) -> list[Table]:
    return [RANGES] if RANGES in offered else []


def _sample_needs(options: Options, offered: Sequence[Table]) -> list[Table]:
    return [SAMPLES, OWN_STEP_TIME] if SAMPLES in offered else []


REPORT = (
    Stage(write_report, _run_needs, scope="run"),
    Stage(
        device_totals,
        _device_needs,
        (DEVICE_TOTALS,),
        "device",
        columns=DEVICE_COLUMNS,
    ),
    Stage(profile_totals, _profile_needs, (TOTALS, MEMORY_CURVES), columns=PROFILE_COLUMNS),
    Stage(range_time.range_time, _range_needs, (RANGE_TIME,), columns={RANGES: range_time.COLUMNS}),
    Stage(
        sample_curves.sample_curves,
        _sample_needs,
        (SAMPLE_CURVES,),
        columns={SAMPLES: sample_curves.COLUMNS, OWN_STEP_TIME: sample_curves.STEP_COLUMNS},
    ),
)
