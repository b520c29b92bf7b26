"""The stage contract: a plain function, its options, its tables and its scope."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from pipeline.context import Context
from pipeline.table import Table, Tables

Scope = Literal["chunk", "device", "profile", "run"]


class Options(BaseModel):
    """Base of every options model: frozen, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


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
    each_table: bool = False
    """Call a sink once for each table that it needs, as soon as that table is ready."""
    doc: str = ""
    """One line for `npuflow stages`. The default is the first line of the function's docstring."""
