"""The base of every options model. It needs no polars, so a config is read before that starts."""

from pydantic import BaseModel, ConfigDict


class Options(BaseModel):
    """Base of every options model: frozen, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
