"""The section Host: each job's framework ops by their own time on the host."""

from collections.abc import Sequence

from stages.sinks.report.job_totals import CALLS, SHARE, TIME, JobTotals
from stages.sinks.report.page_model import Section
from stages.sinks.report.page_tables import Field
from stages.sinks.report.run_jobs import RunJobs
from stages.sinks.report.wording import Wording


def section(jobs: RunJobs, totals: Sequence[JobTotals], words: Wording) -> Section:
    """`totals` are those of the jobs that are shown in detail."""
    fields = Field("name", "name", "op"), TIME, SHARE, *CALLS
    blocks = jobs.blocks_apart([[one.table(words, "op", "ops", *fields)] for one in totals])
    return Section("host", words("section.host"), blocks, jobs.detail_note(words))
