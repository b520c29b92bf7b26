"""`npuflow stages`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from npuflow._cli.streams import log

if TYPE_CHECKING:
    from pydantic import BaseModel

    from pipeline.stage import Stage


def command(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Only these stages.")
    ] = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of a config instead.")
    ] = False,
) -> None:
    """List the stages, with their tables and options."""
    from pipeline.config.json_schema import config_schema
    from pipeline.config.registry import describe, load_stage, options_model, registered
    from pipeline.errors import ConfigError

    stages = {}
    for name in names or sorted(registered()):
        try:
            stages[name] = load_stage(name)
        except ConfigError as error:
            if names:
                raise
            log(f"npuflow: {error}")  # one broken package hides no other
    if schema:
        described = {name: (describe(one), options_model(one)) for name, one in stages.items()}
        print(json.dumps(config_schema(described), indent=2))
        return
    for name, parts in stages.items():
        print(f"{name}: {describe(parts)}")
        for line in (*_facts(parts), *_options(options_model(parts))):
            print(f"  {line}")
        print()


def _facts(parts: tuple["Stage", ...]) -> Iterator[str]:
    needs = (table for part in parts if not callable(part.needs) for table in part.needs)
    own = {table for part in parts for table in part.gives}
    varying = ["(tables that depend on its options)"] * any(callable(part.needs) for part in parts)
    everywhere = any(part.kinds is None for part in parts)
    facts: dict[str, list[str]] = {
        "scope": [part.scope for part in parts],
        "for": [] if everywhere else [kind for part in parts for kind in sorted(part.kinds or ())],
        "needs": [table.name for table in needs if table.public and table not in own] + varying,
        "gives": [table.name for part in parts for table in part.gives if table.public],
    }
    yield from (f"{key}: {', '.join(dict.fromkeys(one))}" for key, one in facts.items() if one)


def _options(model: type["BaseModel"]) -> Iterator[str]:
    from pipeline.options import keys_of

    for key in keys_of(model):
        value = " (required)" if key.default is None else key.default and f" = {key.default}"
        yield f"option {key.path}{value}  {key.description}".rstrip()
