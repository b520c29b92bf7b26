"""The `xlsx` sink."""

from pipeline.context import Notice, RunContext
from pipeline.stage import Options, Stage
from pipeline.table import Scans
from stages.model.messages import say
from stages.model.tables.comparison import COMPARISON
from stages.sinks.xlsx.comparison_sheets import sheets_of
from stages.sinks.xlsx.workbook import write_workbook

WORKBOOK = "comparison.xlsx"


def write_xlsx(scans: Scans, options: Options, context: RunContext) -> None:
    """Write a comparison as comparison.xlsx, with the sheets of msprof-analyze and more."""
    tables = {table: scan.collect() for table, scan in scans.items()}
    with context.files.create(WORKBOOK) as path:
        cut_short = write_workbook(path, sheets_of(tables), context.language)
    if cut_short:
        title = say("terminal.workbook.cut", context.language, file=WORKBOOK)
        context.notices.append(Notice(title, cut_short))


XLSX = Stage(write_xlsx, COMPARISON, scope="run")
