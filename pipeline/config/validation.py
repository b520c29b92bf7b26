"""Turns pydantic's errors into messages with the key and the nearest valid spelling."""

import re
from collections.abc import Sequence
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from pipeline.errors import ConfigError, suggest
from pipeline.options import models_in

M = TypeVar("M", bound=BaseModel)

MAX_MISTAKES = 20
"""The most errors that one message lists."""


def validate(model: type[M], data: object, origin: str, prefix: Sequence[str] = ()) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        lines = (
            f"{origin}: {'.'.join([*prefix, *map(str, found['loc'])]) or 'the config'}: "
            + _explain(model, found)
            for found in error.errors()[:MAX_MISTAKES]
            # When a list's items are wrong, pydantic also calls it too short. Leave that out.
            if found["type"] != "too_short" or not found["input"] or error.error_count() == 1
        )
        raise ConfigError("\n".join(dict.fromkeys(lines))) from None


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        *parents, key = map(str, error["loc"])
        return f"unknown key. {suggest(key, _keys_under(model, parents))}"
    if error["type"] == "literal_error":
        expected = str(error["ctx"]["expected"])
        valid = re.findall(r"'([^']*)'", expected) or [expected]
        return f"{error['input']!r:.80} is not allowed. {suggest(str(error['input']), valid)}"
    if error["type"] in ("model_type", "dict_type"):
        keys = _keys_under(model, list(map(str, error["loc"])))
        example = f" ({', '.join(keys)})" if error["type"] == "model_type" and keys else ""
        return f"must hold keys{example}, not {str(error['input'])[:80]!r}."
    if error["type"] == "too_short" and not error["input"]:
        return "the list is empty."
    if error["type"] == "invalid_key":
        return "this is no key. Put a list in brackets, as in [0, 1]."
    if error["type"] == "missing":
        return "this key is required."
    if error["type"] == "value_error":
        return error["msg"].removeprefix("Value error, ")
    return f"{error['msg']}, not {str(error['input'])[:80]!r}."


def _keys_under(model: type[BaseModel], path: Sequence[str]) -> list[str]:
    models = [model]
    for key in path:
        fields = [own[key] for own in map(_fields_by_key, models) if key in own]
        # A list index or a union's tag is no field, and leaves the models as they are.
        models = [inner for one in fields for inner in models_in(one.annotation)] or models
    return [name for one in models for name in _fields_by_key(one)]


def _fields_by_key(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}
