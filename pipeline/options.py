"""The base of every options model. It needs no polars, so a config is read before that starts."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel, ByteSize, ConfigDict
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import to_jsonable_python

Side = Literal["base", "other"]
"""The two runs of a comparison."""


class Options(BaseModel):
    """Base of every options model: a frozen pydantic model in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


RUN_WIDE = object()
"""Marks an option, in `Annotated`, that only the stage's part of run scope reads. Changing it
keeps the profiles' results."""


def run_wide_options(options: BaseModel) -> set[str]:
    fields = type(options).model_fields
    return {name for name, field in fields.items() if RUN_WIDE in field.metadata}


class ExtensibleOptions(Options):
    """Options whose keys depend on the user's code that they name."""

    @classmethod
    def extended(cls, named: Mapping[str, object]) -> type[Options]:
        """The model for a config that has these references, each with what it names."""
        raise NotImplementedError


class Key(NamedTuple):
    """One key of a model, as users write it."""

    path: str
    default: str | None
    """The default as YAML text. None for a required key; empty for one that only groups others."""
    choices: tuple[str, ...]
    description: str


def keys_of(model: type[BaseModel], prefix: str = "") -> Iterator[Key]:
    """Each key, followed by those under it. A key that the JSON Schema leaves out is private."""
    for name, field in model.model_fields.items():
        if SkipJsonSchema in map(type, field.metadata):
            continue
        inner = list(models_in(field.annotation))
        default = "" if field.annotation in inner else _default(field)
        choices = tuple(map(str, _literals(field.annotation)))
        yield Key(prefix + name, default, choices, field.description or "")
        for one in inner:
            yield from keys_of(one, f"{prefix}{name}.")


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


def _default(field: FieldInfo) -> str | None:
    if field.is_required():
        return None
    value = field.get_default(call_default_factory=True)
    if isinstance(value, ByteSize):
        return value.human_readable().replace(".0", "")
    plain = to_jsonable_python(
        sorted(value) if isinstance(value, set | frozenset) else value, fallback=str
    )
    return json.dumps(plain, ensure_ascii=False)


def _literals(annotation: Any) -> list[object]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for argument in get_args(annotation) for value in _literals(argument)]
