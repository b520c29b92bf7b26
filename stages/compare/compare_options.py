"""The options of a comparison."""

import re
from fractions import Fraction
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from pipeline.config.model import listed
from pipeline.options import Side
from pipeline.stage import Options
from stages.compare.noise_verdict import CONFIDENCE

Kind = Literal[
    "overall",
    "waterfall",
    "kernels",
    "kernel_cores",
    "kernel_shapes",
    "operators",
    "operator_pairs",
    "modules",
    "api",
    "collectives",
    "transfers",
    "groups",
    "memory",
]
KINDS: tuple[Kind, ...] = get_args(Kind)


def _percentage(value: object) -> str | None:
    if value is None:
        return None
    # A bare 0.05 could mean 5% or 0.05%, and a gate that guesses passes or fails in silence.
    if not (found := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*", str(value))):
        raise ValueError(f"{value!r} is not a percentage. Write it with its sign, as in 5%.")
    return f"{found[1]}%"


class CompareOptions(Options):
    kinds: Annotated[tuple[Kind, ...], BeforeValidator(listed)] = Field(
        KINDS, min_length=1, description="What to compare. Each fills the table `compare_<kind>`."
    )
    base_step: NonNegativeInt | None = Field(
        None, description="Only this step of the base. Default: the mean of its steps."
    )
    comparison_step: NonNegativeInt | None = Field(
        None, description="Only this step of the other side. Default: the mean of its steps."
    )
    phase: Literal["prefill", "mixed", "decode"] | None = Field(
        None, description="Only steps of this phase. Default: the one with most of the base's time."
    )
    fail_over: Annotated[str | None, BeforeValidator(_percentage)] = Field(
        None, description="Exit with 4 if the time of `gate` grew by more than this, such as `5%`."
    )
    gate: Literal["step", "kernels"] = Field(
        "step",
        description="What `fail_over` holds: the mean step time, or the kernel time with the calls "
        "as samples.",
    )
    use_input_shape: bool = Field(False, description="Pair ops only if their input shapes agree.")
    op_name_map: dict[str, str] = Field(
        {}, description="Renames framework ops on both sides before they are matched."
    )
    max_kernel_num: PositiveInt | None = Field(
        None, description="Pair the children of ops that launch more kernels than this instead."
    )
    trim: float = Field(
        0.2, ge=0, lt=0.5, description="The share of steps that a trimmed mean drops at each end."
    )
    confidence: float = Field(
        CONFIDENCE, gt=0, lt=1, description="How sure a difference must be not to be called noise."
    )

    @model_validator(mode="after")
    def _gate_has_a_limit(self) -> Self:
        if self.gate == "kernels" and self.fail_over is None:
            raise ValueError("the gate on kernels needs a limit. Add one, as in --fail-over 5%.")
        return self

    @property
    def limit(self) -> Fraction:
        """`fail_over` as a share."""
        return Fraction((self.fail_over or "0").removesuffix("%")) / 100

    def wants(self, *kinds: Kind) -> bool:
        return any(kind in self.kinds for kind in kinds)

    @property
    def needs_step_time(self) -> bool:
        return self.wants("overall", "waterfall") or self.fail_over is not None

    def step_of(self, side: Side | None) -> int | None:
        return self.base_step if side == "base" else self.comparison_step
