"""The stage contract: a plain function, its options, its tables and its scope."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from inspect import signature
from typing import Any, Literal, get_args

import polars as pl
from pydantic import BaseModel

from pipeline.context import Context
from pipeline.options import Options as Options
from pipeline.table import Table, Tables
from pipeline.windows import Windowed

Scope = Literal["chunk", "device", "profile", "run"]

Needs = Callable[[Any, Sequence[Table]], Sequence[Table]]
"""From a stage's options and the public tables that the chosen stages give, to what it needs."""


@dataclass(frozen=True, eq=False)
class Stage:
    """`function(tables, options, context)` returns the tables that it gives; a sink gives none.

    | scope   | called once per          | `tables`                          | `context`    |
    |---------|--------------------------|-----------------------------------|--------------|
    | chunk   | item that `split` lists  | that item instead                 | `Context`    |
    | device  | device in the inputs     | that device's rows                | `Context`    |
    | profile | profile                  | frames                            | `Context`    |
    | run     | run                      | lazy frames over all the profiles | `RunContext` |

    An entry point in the group `npuflow.stages` names a stage, or a tuple of parts that share
    one options model. The entry point's name is the name in a config.
    """

    function: Callable[[Any, Any, Any], Tables | None]
    needs: Sequence[Table] | Needs = ()
    gives: Sequence[Table] = ()
    scope: Scope = "profile"
    options: type[Options] = Options
    kinds: Collection[str] | None = None
    """The kinds of profile that it serves; None for all."""
    split: Callable[[Any, Context], Sequence[Any]] | None = None
    """Lists the chunks, from the options. Their tables are joined in this order."""
    _: KW_ONLY
    each_table: bool = False
    """The sink may be called for each table by itself, as soon as that table is ready."""
    stores_needs: bool = False
    """The sink stores the tables that it needs as the engine would, so the engine does not."""
    doc: str = ""
    """One line for `npuflow stages`. The default is the first line of the function's docstring."""
    all_steps: bool = False
    """Its inputs are not narrowed by `select.steps` or `select.time_ns`, for a figure that
    depends on the next step."""
    in_outline: bool | Callable[[Any], bool] = False
    """With `all_steps`: what is not selected may lack its framework ops, memory and counters, so
    that the stages before it can skip those. A function says from the options whether it may."""
    selection_needs: Sequence[Table] = ()
    """What it also needs if steps or a time are selected, to tell which records it can skip."""
    sided: bool = False
    """It needs a base and an other run."""
    as_recorded: bool = False
    """It takes tables as the profile's files have them, with no inferred steps or collectives."""
    columns: Mapping[Table, Sequence[str]] = field(default_factory=dict)
    """The only columns that it reads of these tables. It is given no others."""
    rows: Mapping[Table, pl.Expr] = field(default_factory=dict)
    """Picks the only rows that it reads of these tables. Each row is judged on its own."""
    windowed: Windowed | None = None
    """How it runs on a spilled profile. Without this, its tables are loaded whole while it runs."""

    def needs_all_in_full(self, options: Options) -> bool:
        in_outline = self.in_outline(options) if callable(self.in_outline) else self.in_outline
        return self.all_steps and not in_outline

    def __post_init__(self) -> None:
        if self.scope not in get_args(Scope):
            raise ValueError(f"scope is one of {', '.join(get_args(Scope))}, not {self.scope!r}")
        if self.scope == "chunk" and self.split is None:
            raise ValueError("a stage of chunk scope needs `split`")
        tables = [*self.gives, *(() if callable(self.needs) else self.needs)]
        check_declaration(self.function, ("tables", "options", "context"), tables, self.options)


def check_declaration(
    function: Callable[..., object],
    arguments: Sequence[str],
    tables: Sequence[object],
    options: object,
) -> None:
    """Refuse a wrong stage or rule where it is declared, so that the error has that line."""
    if not all(isinstance(table, Table) for table in tables):
        raise TypeError("`needs` and `gives` list tables, as npuflow.table(name) returns them")
    if not (isinstance(options, type) and issubclass(options, BaseModel)):
        raise TypeError("`options` is a class that derives from npuflow.Options")
    try:
        with suppress(ValueError):  # a compiled function may not tell its parameters
            signature(function, follow_wrapped=False).bind(*arguments)
    except TypeError as error:
        raise TypeError(f"the function must take ({', '.join(arguments)}): {error}") from None
