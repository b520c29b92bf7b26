"""The config: what to read, which stages to run, and where the results go."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from pipeline.errors import ConfigError
from pipeline.profile import Side
from pipeline.stage import Options


def listed(value: object) -> object:
    """Lets a lone value stand for a list of one."""
    return value if value is None or isinstance(value, list | tuple) else [value]


Numbers = Annotated[tuple[NonNegativeInt, ...] | None, BeforeValidator(listed)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(listed)]


class Selection(Options):
    ranks: Numbers = Field(None, description="Only these ranks.")
    devices: Numbers = Field(None, description="Only these devices.")
    steps: Numbers = Field(None, description="Only these steps.")


class Executor(Options):
    kind: Literal["threads"] = Field("threads", description="Where the graph runs.")
    threads: PositiveInt | None = Field(None, description="Default: the cores that we may use.")
    profiles_in_flight: PositiveInt | None = Field(
        None, description="How many profiles are processed at once. It bounds memory."
    )


class Sides(Options):
    base: Paths = Field(description="The run to compare against.")
    other: Paths = Field(description="The run to explain.")


class Config(Options):
    version: Literal[1] = Field(1, description="The version of this format.")
    input: Sides | tuple[Path, ...] = Field(
        (), description="A path, a glob, a list of them, or `{base, other}` for a comparison."
    )
    output: Path | None = Field(None, description="The output folder.")
    prefer: Literal["database", "text", "raw"] | None = Field(
        None, description="The form to read where a profile has several."
    )
    select: Selection = Field(Selection(), description="Narrows the run.")
    language: Literal["en", "zh"] = Field("en", description="Of the report and the advice.")
    stages: dict[str, dict[str, Any]] = Field(description="The stages, each with its options.")
    executor: Executor = Field(Executor(), description="Where and how widely the graph runs.")
    origin: str = Field("config", exclude=True, description="Where the config came from.")

    @property
    def sided(self) -> bool:
        return isinstance(self.input, Sides)

    def inputs(self) -> list[tuple[Side | None, tuple[Path, ...]]]:
        if isinstance(self.input, Sides):
            return [("base", self.input.base), ("other", self.input.other)]
        if not self.input:
            raise ConfigError(f"{self.origin}: input: none is given. Set it, or pass -i PATH.")
        return [(None, self.input)]

    def output_folder(self) -> Path:
        if self.output is None:
            raise ConfigError(f"{self.origin}: output: none is given. Set it, or pass -o DIR.")
        return self.output
