"""Builds the JSON Schema of a config file, including the short forms that users may write."""

from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from pipeline.config.model import Config, listed
from pipeline.options import Options

Schema = dict[str, Any]

_REFERENCE = "^.+:[^:.]+$"
_USER_CODE = {_REFERENCE: {"type": ["object", "null", "boolean"]}}
"""A user's stage or rule, whose options the schema cannot know."""


def config_schema(stages: Mapping[str, tuple[str, type[Options]]]) -> Schema:
    """Return the schema. `stages` maps each stage's name to its description and options model."""
    models: list[type[Options]] = [Config, *dict.fromkeys(model for _, model in stages.values())]
    references, top = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_AsWritten
    )
    definitions = top["$defs"]
    schema: Schema = definitions.pop(references[Config, "validation"]["$ref"].rpartition("/")[2])
    with_options = {
        "type": "object",
        "additionalProperties": False,
        "patternProperties": _USER_CODE,
        "properties": {
            name: {
                "description": doc,
                "anyOf": [references[model, "validation"], {"type": ["null", "boolean"]}],
            }
            for name, (doc, model) in stages.items()
        },
    }
    definitions["Stages"] = with_options
    if "Rules" in definitions:
        definitions["Rules"]["patternProperties"] = _USER_CODE
    entry = [
        {"enum": list(stages)},
        {"$ref": "#/$defs/Stages", "maxProperties": 1},
        {"type": "string", "pattern": _REFERENCE},
    ]
    schema["properties"]["stages"] = {
        "description": Config.model_fields["stages"].description,
        "anyOf": [
            {"type": "array", "minItems": 1, "items": {"anyOf": entry}},
            {"$ref": "#/$defs/Stages"},
        ],
    }
    schema["properties"]["input"]["anyOf"].append({"type": "string"})
    return {"$schema": _AsWritten.schema_dialect, **schema, "$defs": definitions}


class _AsWritten(GenerateJsonSchema):
    def function_before_schema(self, schema: Any) -> Schema:
        """Allow a single value for each field that accepts one in place of a list."""
        described = super().function_before_schema(schema)
        if schema["function"]["function"] is not listed:
            return described
        choices = described.get("anyOf", [described])
        return {"anyOf": [*choices, *(one["items"] for one in choices if "items" in one)]}
