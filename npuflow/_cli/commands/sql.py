"""`npuflow sql`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from npuflow._cli.streams import log


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def command(
    output: Annotated[Path, typer.Argument(metavar="DIR", help="The output folder of a run.")],
    query: Annotated[str, typer.Argument(help="A SELECT, SHOW TABLES or DESCRIBE name.")],
    format: Annotated[Format, typer.Option("-f", "--format", help="How to print.")] = Format.TABLE,
) -> None:
    """Query the tables of a finished run."""
    from npuflow._cli.sql_output import PRINTERS
    from npuflow._cli.sql_query import run_query
    from pipeline.storage.store import MANIFEST

    PRINTERS[format](run_query(output, query))
    if not (output / MANIFEST).exists():
        log(
            f"npuflow: {output}: has no {MANIFEST}, so its run has not finished and profiles may "
            "be missing from this answer. Run it again, without --shard."
        )
