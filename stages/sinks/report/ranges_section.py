"""The section on the ranges that the program marks: their time, and how the ranks differ."""

import polars as pl

from pipeline.table import STREAMING, Scans
from stages.analyze.ranges.range_time import NAMES_KEPT, SIDES, across_ranks, beyond_median
from stages.model.tables.report import RANGE_TIME
from stages.sinks.report.heat_maps import range_map
from stages.sinks.report.page_model import Block, Section
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.run_jobs import RunJobs
from stages.sinks.report.wording import Wording

RANGES_MAPPED = 12


def section(scans: Scans, jobs: RunJobs, words: Wording) -> Section:
    blocks: list[Block | None] = []
    if RANGE_TIME in scans and (rows := scans[RANGE_TIME].collect(engine=STREAMING)).height:
        of_jobs = (rows.filter(pl.col("profile").is_in(job.hosts)) for job in jobs.in_detail)
        blocks = jobs.blocks_apart(_blocks(own, words) for own in of_jobs)
    title, lead = (words.say(f"report_samples.ranges.{key}") for key in ("section", "lead"))
    return Section("ranges", title, blocks, words.join([lead, jobs.detail_note(words)]))


def _blocks(rows: pl.DataFrame, words: Wording) -> list[Block | None]:
    def say(key: str) -> str:
        return words.say(f"report_samples.ranges.{key}")

    def figure(column: str, style: str = "time") -> Field:
        return Field(column, style, title=say(column), bar=column == "host_ns")

    if rows.is_empty():
        return []
    by_name = across_ranks(rows)
    shown = by_name.head(NAMES_KEPT).with_columns(who=words.rank_or_profile)
    fields = [figure("name", "name"), figure("count", "count"), *map(figure, SIDES)]
    notes = [words.cut(shown.height, max(by_name.height, *rows["names"]), "ranges")]
    if rows["profile"].n_unique() == 1:
        return [page_table(words, say("title"), shown, fields, words.join(notes))]
    if (shown["profile_count"] < rows["profile"].n_unique()).any():
        fields.append(figure("profile_count", "count"))
    fields += [*map(figure, ("least_ns", "median_ns", "most_ns")), figure("who", "word")]
    mapped = by_name.filter(pl.col("profile_count") > 1).head(RANGES_MAPPED)
    return [
        page_table(words, say("title"), shown, fields, words.join([say("ranks"), *notes])),
        range_map(beyond_median(rows), mapped, {side: say(side) for side in SIDES}, words),
    ]
