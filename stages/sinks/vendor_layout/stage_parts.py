"""How the parts of the `vendor_layout` stage are declared.

Each is written once, for tables that it reads a run of rows at a time. A profile that fits in
memory is one window, and nothing is spilled.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

import polars as pl
from pydantic import Field

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options, Scope, Stage
from pipeline.table import Table, Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.model.profile_kinds import CPU_ONLY, RAW
from stages.model.tables.vendor_layout import CAPTURE
from stages.sinks.vendor_layout.layout_folder import LayoutFolder

Form = Literal["text", "database", "both"]

_EVERY_ROW = 1 << 60


class LayoutOptions(Options):
    form: Form = Field("both", description="`text` (CSV and JSON), `database` (SQLite) or `both`.")


def _as_one_window(
    tables: Tables, large: Sequence[Table], context: Context
) -> tuple[Large, Tables, Windows]:
    held = {table: Spilled.held(tables[table]) for table in large}
    return held, tables, Windows(context, _EVERY_ROW, Path())


def table_part(
    make: Callable[[Large, Tables, Windows], Iterable[Tables]],
    large: Sequence[Table],
    small: Sequence[Table],
    gives: Sequence[Table],
    scope: Scope = "profile",
    *,
    all_steps: bool = True,
    kinds: Sequence[str] = (RAW,),
) -> Stage:
    """A part whose function yields the rows of the tables that it gives, a few at a time."""

    def whole(tables: Tables, options: Options, context: Context) -> Tables:
        parts = list(make(*_as_one_window(tables, large, context)))
        return {t: pl.concat([t.empty(), *(one[t] for one in parts if t in one)]) for t in gives}

    def in_windows(spilled: Large, tables: Tables, options: Options, windows: Windows) -> Given:
        found = {table: [Spilled.held(table.empty())] for table in gives}
        for part in make(spilled, tables, windows):
            for table, rows in part.items():
                found[table].append(windows.spill(rows))
        return {table: Spilled.concat(parts) for table, parts in found.items()}

    return Stage(
        whole,
        [*large, *small],
        gives,
        scope,
        LayoutOptions,
        kinds,
        all_steps=all_steps,
        as_recorded=True,
        windowed=Windowed(in_windows, large),
    )


def file_part(
    write: Callable[[LayoutFolder, Large, Tables, Windows], None],
    form: Form,
    large: Sequence[Table] = (),
    small: Sequence[Table] = (),
) -> Stage:
    """A part that writes files. It needs no table unless its `form` is asked for."""

    def needs(options: LayoutOptions, offered: Sequence[Table]) -> list[Table]:
        is_wanted = "both" in (form, options.form) or form == options.form
        return [CAPTURE, *large, *small] if is_wanted else []

    def in_windows(spilled: Large, tables: Tables, options: Options, windows: Windows) -> None:
        if tables:
            write(LayoutFolder.of(tables, windows.context), spilled, tables, windows)

    def whole(tables: Tables, options: Options, context: Context) -> None:
        if tables:
            held, _, windows = _as_one_window(tables, large, context)
            in_windows(held, tables, options, windows)

    return Stage(
        whole,
        needs,
        options=LayoutOptions,
        kinds=[RAW, CPU_ONLY],
        as_recorded=True,
        windowed=Windowed(in_windows, large),
    )
