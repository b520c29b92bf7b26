"""What to simulate."""

from typing import Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, model_validator

from pipeline.errors import suggest
from stages.simulate.faults import EFFECTS

MAX_RANKS = 16_384


class Fault(BaseModel, frozen=True, extra="forbid"):
    """Something wrong with a job. With no rank and no stage, it is planted where its kind says."""

    kind: str = Field(description="What is wrong, such as `slow_kernels`.")
    rank: NonNegativeInt | None = Field(None, description="The one rank that has it.")
    stage: NonNegativeInt | None = Field(None, description="The pipeline stage that has it.")
    size: float | None = Field(None, gt=0, le=100_000, description="In the unit of its kind.")
    op_type: str = Field("MatMulV3", description="The op type that `slow_op` slows.")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind not in EFFECTS:
            raise ValueError(f"there is no fault '{self.kind}'. {suggest(self.kind, EFFECTS)}")
        if self.rank is not None and self.stage is not None:
            raise ValueError("give a rank or a stage, not both.")
        is_placed = self.rank is not None or self.stage is not None
        if is_placed and EFFECTS[self.kind].where in ("job", "moving"):
            raise ValueError(f"{self.kind} is a fault of the whole job. Give no rank or stage.")
        return self


class Job(BaseModel, frozen=True, extra="forbid"):
    """A training job on Ascend 910B. Ranks count through tensor, then data, then pipeline."""

    tensor_parallel: PositiveInt = Field(1, description="Ranks that share each layer.")
    pipeline_parallel: PositiveInt = Field(1, description="Pipeline stages.")
    data_parallel: PositiveInt = Field(1, description="Copies of the model.")
    expert_parallel: PositiveInt = Field(
        1, description="Copies that share each layer's experts. With 1, the model is dense."
    )
    devices: int = Field(1, ge=1, le=16, description="Devices that each rank's process drives.")
    ranks_per_host: int = Field(8, ge=1, le=16, description="They share a clock and HCCS links.")
    steps: PositiveInt = Field(3, description="Steps in the capture, numbered from 1.")
    layers: int = Field(2, ge=1, le=256, description="Transformer layers of each stage.")
    microbatches: int = Field(2, ge=1, le=256, description="In each step.")
    level: Literal[0, 1, 2] = Field(1, description="The profiler's level.")
    framework: bool = Field(True, description="Whether to write torch_npu's `FRAMEWORK` folder.")
    seed: NonNegativeInt = Field(0, description="Fixes the jitter and the clocks.")
    jitter: float = Field(0.01, ge=0, le=0.2, description="Relative spread of a kernel's time.")
    clock_skew_ns: int = Field(
        2_000_000, ge=0, le=10**12, description="How far off a host's clock can be."
    )
    slice_bytes: int = Field(2_000_000, ge=256, description="Size of a raw file's slices.")
    first_task_id: int = Field(
        1, ge=1, le=65_534, description="Each stream's first id. Ids wrap after 65,534."
    )
    faults: tuple[Fault, ...] = Field((), description="What is wrong with the job.")

    @property
    def ranks_per_stage(self) -> int:
        return self.tensor_parallel * self.data_parallel

    @property
    def ranks(self) -> int:
        return self.ranks_per_stage * self.pipeline_parallel

    @model_validator(mode="after")
    def _has_whole_expert_groups(self) -> Self:
        if self.data_parallel % self.expert_parallel:
            raise ValueError(
                f"expert_parallel must divide data_parallel, which is {self.data_parallel}."
            )
        for fault in self.faults:
            if EFFECTS[fault.kind].takes_from_group:
                if self.expert_parallel == 1:
                    raise ValueError(f"{fault.kind} needs expert_parallel above 1.")
                if fault.stage is not None:
                    raise ValueError(f"{fault.kind} is a fault of one rank. Give no stage.")
                if (fault.size or 0) > self.expert_parallel - 1:
                    raise ValueError(
                        f"the size of {fault.kind} is at most {self.expert_parallel - 1} in this "
                        "job, at which the rank has all the tokens."
                    )
        return self

    @model_validator(mode="after")
    def _has_the_places_of_its_faults(self) -> Self:
        if self.ranks > MAX_RANKS:
            raise ValueError(f"{self.ranks:,} ranks are too many. The limit is {MAX_RANKS:,}.")
        for fault in self.faults:
            places = (
                ("rank", fault.rank, self.ranks),
                ("stage", fault.stage, self.pipeline_parallel),
            )
            for name, place, count in places:
                if place is not None and place >= count:
                    raise ValueError(
                        f"{fault.kind} is on {name} {place}, but the last {name} is {count - 1}."
                    )
        return self
