"""Which tables a sink writes."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from pipeline.config.model import listed
from pipeline.stage import Options
from pipeline.table import Table
from stages.model.tables import table


class TableSelection(Options):
    tables: Annotated[tuple[str, ...] | None, BeforeValidator(listed)] = Field(
        None, description="Only these tables. Default: those that the chosen stages give."
    )

    def pick(self, offered: Sequence[Table]) -> list[Table]:
        if self.tables is None:
            return list(offered)
        by_name = {one.name: one for one in offered}
        return [by_name.get(name) or table(name) for name in self.tables]
