"""Lists all that is public, one line each, so that a test can name anything that is removed."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from pipeline.config import registry
from pipeline.errors import ExitCode
from pipeline.options import Key, keys_of
from scripts.reference import python_names, settings
from stages.advise import catalogue
from stages.model.messages import messages
from stages.model.tables import public_tables
from stages.simulate import Job
from stages.simulate.faults import EFFECTS

PROMISED = Path(__file__).with_name("promised.txt")


def promised() -> set[str]:
    return set(PROMISED.read_text("utf-8").splitlines()) if PROMISED.exists() else set()


def surface() -> set[str]:
    return {*_python(), *_command_line(), *_config(), *_tables()}


def _python() -> Iterator[str]:
    for one in (*python_names.exported(), *python_names.handed_out()):
        yield f"python {one.name}"
        private = python_names.FOR_OUR_STAGES.get(one.name.removeprefix("npuflow."), set())
        yield from _parameters(one.name, one.call, private)
        for member in one.members:
            yield f"python {one.name}.{member.name}"
            yield from _parameters(f"{one.name}.{member.name}", member.call, set())
    yield from (f"entry point {group}" for group in (registry.GROUP, catalogue.GROUP))


def _parameters(name: str, call: Callable[..., Any] | None, private: set[str]) -> Iterator[str]:
    if call is None:
        return
    listed = inspect.signature(call).parameters.values()
    own = [one for one in listed if one.name not in {"self", *private}]
    for place, one in enumerate(own):
        yield f"python {name} takes {one.name}"
        if one.kind is one.POSITIONAL_OR_KEYWORD:
            yield f"python {name} takes {one.name} in place {place}"
    # One line for them all, which a new required parameter breaks.
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [one.name for one in own if one.default is one.empty and one.kind not in variadic]
    yield f"python {name} requires ({', '.join(required)})"


def _command_line() -> Iterator[str]:
    for words, command in settings.commands().items():
        yield f"command {words}"
        for parameter in filter(settings.is_flag, command.params):
            yield from (f"command {words} {flag}" for flag in parameter.opts)
    yield from (f"exit code {code.value} {code.name}" for code in ExitCode)
    yield from (f"environment {name}" for name in settings.ENVIRONMENT)
    yield from _keys("simulate key ", keys_of(Job))
    yield from (f"simulate fault {kind}" for kind in EFFECTS)


def _config() -> Iterator[str]:
    yield from _keys("key ", settings.config_keys())
    for name, _, options in settings.stages():
        yield f"stage {name}"
        yield from _keys(f"key stages.{name}.", options)
    yield from (f"rule {name}" for name in catalogue.BUILT_IN)


def _keys(prefix: str, keys: Iterable[Key]) -> Iterator[str]:
    for key in keys:
        yield prefix + key.path
        yield from (f"{prefix}{key.path}: {choice}" for choice in key.choices)


def _tables() -> Iterator[str]:
    for table in public_tables().values():
        yield f"table {table.name}"
        yield from (f"table {table.name}.{name}: {kind}" for name, kind in table.schema.items())
    yield from (f"problem {kind}" for kind in messages("report_problems", "en"))
