"""The config: what to read, which stages to run, and where the results go."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from pipeline.errors import ConfigError
from pipeline.options import Options, Side

SIDES: tuple[Side, Side] = ("base", "other")


def listed(value: object) -> object:
    """Wrap a single value in a list. None, lists and tuples are returned as they are."""
    return value if value is None or isinstance(value, list | tuple) else [value]


def _one_number(value: object) -> object:
    """Refuse what pydantic would misread as a number: `yes` as 1, and `0-3` as -3."""
    if isinstance(value, bool) or (isinstance(value, str) and not value.isdecimal()):
        raise ValueError(f"write a number or a list of them, as in [0, 1], not {value!r:.80}.")
    return value


def _two_times(value: object) -> object:
    if value is None:
        return None
    times = value if isinstance(value, list | tuple) else ()
    if len(times) != 2 or not all(type(one) is int and 0 <= one < 1 << 62 for one in times):
        raise ValueError(
            "write [from, to] in whole nanoseconds since the epoch, as the tables' start_ns has "
            f"them, not {value!r:.80}."
        )
    if times[0] >= times[1]:
        raise ValueError("the second time is the window's end, and must be after the first.")
    return value


Number = Annotated[NonNegativeInt, BeforeValidator(_one_number)]
Numbers = Annotated[
    Annotated[tuple[Number, ...], Field(min_length=1)] | None, BeforeValidator(listed)
]
PoolSize = Annotated[PositiveInt, Field(le=1024)]
"""A number of threads or processes. More than 1,024 is a typo that would overload the host."""
Paths = Annotated[tuple[Path, ...], Field(min_length=1), BeforeValidator(listed)]


class Selection(Options):
    ranks: Numbers = Field(None, description="Only these ranks.")
    devices: Numbers = Field(None, description="Only these devices.")
    steps: Numbers = Field(None, description="Only these steps.")
    time_ns: Annotated[tuple[int, int] | None, BeforeValidator(_two_times)] = Field(
        None,
        description="Only this time window, as [from, to] in nanoseconds since the epoch, like "
        "the tables' `start_ns`.",
    )


class Tls(Options):
    ca_file: Path = Field(description="The certificate of the cluster's authority, as PEM.")
    cert: Path = Field(description="The client's certificate, as PEM.")
    key: Path | None = Field(None, description="Its private key, unless `cert` holds that too.")


class Executor(Options):
    kind: Literal["auto", "threads", "local", "address"] = Field(
        "auto",
        description="Where profiles are processed: in as many processes as the work repays, in "
        "this process only, on a Dask cluster that is started on this machine, or on the workers "
        "of an existing Dask scheduler.",
    )
    threads: PoolSize | None = Field(
        None,
        description="Threads for each process; with `auto`, for all together. Default: a "
        "process's share of the cores, up to 32.",
    )
    profiles_in_flight: PositiveInt | None = Field(
        None,
        description="The most profiles that are processed at once. It bounds memory. Default: "
        "the threads, up to 8; on workers, one for each of their task threads.",
    )
    memory_limit: Annotated[ByteSize, Field(gt=0)] | None = Field(
        None,
        description="The most memory to use, as in 64GiB; with `address`, for each worker. A "
        "profile that needs more is spilled to `scratch`. Default: the least of the machine's, "
        "the cgroup's and the Slurm job's.",
    )
    scratch: Path | None = Field(
        None,
        description="The folder for the parts of a spilled profile, and for copies from archives "
        "and object storage, best on a local disk. Default: inside the output folder.",
    )
    window_rows: SkipJsonSchema[PositiveInt | None] = None
    """Private, for tests: spill every profile, and work on about this many rows at a time."""
    workers: PoolSize | None = Field(
        None, description="For `local`: how many processes. Default: one for each core, up to 32."
    )
    address: str | None = Field(
        None, description="For `address`: the scheduler, as in tcp://10.0.0.1:8786."
    )
    scheduler_file: Path | None = Field(
        None, description="For `address`: the file that the scheduler wrote, in place of `address`."
    )
    tls: Tls | None = Field(None, description="For `address`: the files of a tls:// scheduler.")
    wait_s: PositiveFloat = Field(
        600, description="How long to wait while the scheduler has no worker."
    )

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        owners = {"workers": "local", "address": "address", "scheduler_file": "address"}
        for key, kind in {**owners, "tls": "address"}.items():
            if getattr(self, key) is not None and self.kind != kind:
                raise ValueError(f"'{key}' needs 'kind: {kind}', and the kind is '{self.kind}'.")
        if self.kind == "address" and bool(self.address) == bool(self.scheduler_file):
            raise ValueError("'kind: address' needs either 'address' or 'scheduler_file'.")
        return self


class Sides(Options):
    base: Paths = Field(description="The run to compare against.")
    other: Paths = Field(description="The run to explain.")


class Config(Options):
    version: Literal[1] = Field(1, description="The version of this format.")
    input: Sides | tuple[Path, ...] = Field(
        (),
        description="A path, an s3:// URL, a glob, a list of them, or `{base, other}` for a "
        "comparison.",
    )
    output: Path | None = Field(
        None, description="The output folder. It may lie inside the input, but not be it."
    )
    prefer: Literal["database", "text", "raw"] | None = Field(
        None,
        description="The form to read where a profile has several. Default: the most complete "
        "one, and among equals the first of these.",
    )
    search_archives: bool = Field(
        False,
        description="Also read the tar and zip files that lie in an input folder. One that "
        "`input` names is always read.",
    )
    select: Selection = Field(default_factory=Selection, description="Narrows the run.")
    language: Literal["en", "zh"] = Field("en", description="Of the report and the advice.")
    stages: dict[str, dict[str, Any]] = Field(
        description="The stages' names, each alone or with its options."
    )
    executor: Executor = Field(
        default_factory=Executor, description="Where and how widely the graph runs."
    )
    _origin: str = PrivateAttr("config")

    @property
    def origin(self) -> str:
        """Where the config came from, for messages."""
        return self._origin

    def coming_from(self, origin: str) -> Self:
        named = self.model_copy()
        named._origin = origin
        return named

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
