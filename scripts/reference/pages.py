"""The generated pages of the manual."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

from pipeline.errors import ExitCode
from pipeline.options import Key
from scripts.reference import python_names, settings
from stages.model.messages import messages
from stages.model.tables import public_tables

ROOT = Path(__file__).parents[2]

_GENERATED = "<!-- Written by `python -m scripts.reference`. Edit the code, not this page. -->"


def reference() -> str:
    return _page(
        "# Reference",
        "This page and [Tables](tables.md) list what is public, and later releases keep it "
        "working. Everything else is private, the packages `pipeline` and `stages` too.",
        "[Commands](#commands) · [Exit codes](#exit-codes) · [Environment](#environment) · "
        "[Config keys](#config-keys) · [Stages](#stages) · [Python](#python)",
        "## Commands",
        *_commands(),
        "## Exit codes",
        _table(["Code", "Meaning"], _exit_codes()),
        "## Environment",
        _table(["Variable", "Effect"], ((f"`{n}`", t) for n, t in settings.ENVIRONMENT.items())),
        "## Config keys",
        "[Config](config.md) describes the file. A dot stands for a key under another.",
        _keys(settings.config_keys()),
        "## Stages",
        *_stages(),
        "## Python",
        "[Python](python.md), [Adding a stage](adding-a-stage.md) and [Rules](rules.md) show these "
        "in use. Packages register stages and rules in the entry point groups `npuflow.stages` and "
        "`npuflow.rules`.",
        *_names(python_names.exported()),
        "## Objects that npuflow hands out",
        "They are not imported or made by users, and only these members are public.",
        *_names(python_names.handed_out()),
    )


def tables() -> str:
    listed, kinds = public_tables().values(), messages("report_problems", "en")
    index = (
        (f"[`{one.name}`](#{one.name})", one.doc, ", ".join(f"`{name}`" for name in one.made_by))
        for one in listed
    )
    sections = []
    for one in listed:
        rows = ((f"`{c.name}`", str(one.schema[c.name]), c.doc) for c in one.columns)
        sections += [f"## {one.name}", one.doc, _table(["Column", "Type", "Meaning"], rows)]
    return _page(
        "# Tables",
        "A run stores its tables as `OUT/tables/<table>/*.parquet`. `npuflow sql`, polars, pandas "
        "and DuckDB read them.",
        "Every table starts with `profile` (Categorical) and `rank` (Int32), and in a comparison "
        "with `side` too (`base` or `other`). They are null in a row that is of no one profile. "
        "Times are nanoseconds, moments count from the Unix epoch, and unknown is null. "
        "A column such as `ranks` is a list, and one such as `rank_count` a number.",
        _table(["Table", "One row for", "Stage"], index),
        *sections,
        "## Kinds of problem",
        "The values of `problems.kind`. Some go on with `:` and the name of a table or a rule. "
        "[Inputs](inputs.md), [Raw dumps](raw-dumps.md) and "
        "[Exported profiles](exported-profiles.md) say more of those that come from reading.",
        _table(["Kind", "Meaning"], ((f"`{kind}`", title) for kind, title in kinds.items())),
    )


PAGES: dict[str, Callable[[], str]] = {"docs/reference.md": reference, "docs/tables.md": tables}


def _commands() -> Iterator[str]:
    for words, command in settings.commands().items():
        shown = [one for one in command.params if not one.hidden]
        arguments = [_value(one) for one in shown if not settings.is_flag(one)]
        yield f"### {words}"
        yield command.help + (f" It takes `{' '.join(arguments)}`." if arguments else "")
        yield _table(["Argument", "Meaning"], map(_parameter, shown))
        if hidden := [f"`{flag}`" for one in command.params if one.hidden for flag in one.opts]:
            yield f"Accepted, with no effect: {', '.join(hidden)}."


def _parameter(parameter: Any) -> tuple[str, str]:
    if not settings.is_flag(parameter):
        return f"`{_value(parameter)}`", parameter.help
    flags = ", ".join(f"`{flag}`" for flag in parameter.opts)
    spelled = flags if parameter.is_flag else f"{flags[:-1]} {_value(parameter)}`"
    notes = ["Required."] if parameter.required else []
    if isinstance(default := parameter.default, Enum):
        notes += [_one_of(one.value for one in type(default)), f"Default: `{default.value}`."]
    return spelled, " ".join([parameter.help, *notes])


def _value(parameter: Any) -> str:
    return str(parameter.metavar or parameter.name.upper())


def _exit_codes() -> Iterator[tuple[str, str]]:
    for one in python_names.members(ExitCode):
        yield str(ExitCode[one.name].value), one.doc
    yield "130, 143", "Stopped by Ctrl-C or SIGTERM."


def _stages() -> Iterator[str]:
    stages = list(settings.stages())
    yield _table(["Stage", "Does"], ((f"`{name}`", doc) for name, doc, _ in stages))
    for name, _, options in stages:
        if options:
            yield f"### Options of {name}"
            # Every rule has this one.
            own = [one for one in options if not one.path.endswith(".enabled")]
            yield _keys(own)
            if len(own) < len(options):
                yield "`rules.<id>.enabled: false`, or `rules.<id>: false`, switches a rule off."


def _keys(keys: Iterable[Key]) -> str:
    def row(key: Key) -> tuple[str, str, str]:
        default = "required" if key.default is None else key.default and f"`{key.default}`"
        unsaid = len(key.choices) > 1 and any(f"`{c}`" not in key.description for c in key.choices)
        choices = _one_of(key.choices) if unsaid else ""
        return f"`{key.path}`", default, f"{choices} {key.description}"

    return _table(["Key", "Default", "Meaning"], map(row, keys))


def _one_of(choices: Iterable[str]) -> str:
    return f"Values: {', '.join(f'`{choice}`' for choice in choices)}."


def _names(names: Iterable[python_names.Name]) -> Iterator[str]:
    for one in names:
        yield f"### `{one.name}`"
        if one.signature:
            yield f"```text\n{one.signature}\n```"
        yield one.doc
        if one.members:
            yield _table(["Member", "Meaning"], ((f"`{m.spelled}`", m.doc) for m in one.members))


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(_cell, cells))} |"

    return "\n".join([line(heads), "|---" * len(heads) + "|", *map(line, rows)])


def _cell(text: str) -> str:
    # Outside backticks, <table> would be HTML.
    text = re.sub(r"(`.*?`)|<", lambda found: found[1] or "&lt;", " ".join(text.split()))
    return text.replace("|", "\\|")


def _page(*blocks: str) -> str:
    return "\n\n".join(filter(None, [_GENERATED, *blocks])) + "\n"
