"""The options of the `structure` stage."""

from typing import Self

from pydantic import Field, model_validator

from pipeline.options import Options
from stages.model.communicating_kernels import CommunicatingKernel, KernelPattern


class Window(Options):
    start_ms: float = Field(0, ge=0, le=1e12, description="From the start of the first kernel.")
    end_ms: float = Field(gt=0, le=1e12, description="From the start of the first kernel.")

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if self.end_ms <= self.start_ms:
            raise ValueError("end_ms must be greater than start_ms.")
        return self


class StructureOptions(Options):
    infer_steps: bool = Field(
        True,
        description="Find the steps of a profile that marks none, from its annotations, its "
        "other ranks or its kernels.",
    )
    ignore_marks: bool = Field(
        False, description="Infer steps although there are marks, as where one spans many passes."
    )
    step_kernel: str | None = Field(
        None, min_length=1, description="A step begins at each kernel whose name has this text."
    )
    step_annotation: str | None = Field(
        None,
        min_length=1,
        description="A step begins at each range or op whose name has this text.",
    )
    step_window: Window | None = Field(
        None, description="The kernels that start in this time are the one step."
    )
    infer_collectives: bool = Field(
        True, description="Count the kernels in which ranks wait for each other as collectives."
    )
    communicating_kernels: tuple[CommunicatingKernel, ...] = Field(
        (), description="More such kernels. They are tried before the built-in list."
    )
    expert_kernels: tuple[KernelPattern, ...] = Field(
        (), description="More patterns for the matrix products of a layer's experts."
    )

    @model_validator(mode="after")
    def _names_one_boundary(self) -> Self:
        if sum(map(bool, (self.step_kernel, self.step_annotation, self.step_window))) > 1:
            raise ValueError("give only one of step_kernel, step_annotation and step_window.")
        return self
