"""What serving job to simulate."""

from typing import Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, model_validator

_MOST_LAYER_RUNS = 200_000


class ServingJob(BaseModel, frozen=True, extra="forbid"):
    """A transformer that is served with continuous batching on Ascend 910B."""

    tensor_parallel: int = Field(2, ge=1, le=16, description="Ranks that share each layer.")
    steps: int = Field(40, ge=3, description="Forward passes in the capture.")
    layers: int = Field(8, ge=1, le=256, description="Transformer layers.")
    max_requests: int = Field(16, ge=1, le=1024, description="In one batch.")
    arrivals: float = Field(0.2, ge=0, le=100, description="New requests in a step, on average.")
    chunk_tokens: int = Field(
        1024, ge=0, description="Prompt tokens that may join a decode step; 0 keeps them apart."
    )
    decode: Literal["eager", "graph"] = Field(
        "graph", description="A `graph` is replayed with one launch, which its kernels lack."
    )
    attention: Literal["split", "fused"] = Field(
        "split", description="A kernel for each phase, or one for both."
    )
    overlap: bool = Field(False, description="The host prepares a step while the last one runs.")
    cut: bool = Field(False, description="Each rank's capture starts and ends within a step.")
    seed: NonNegativeInt = Field(0, description="Fixes the requests and the jitter.")
    jitter: float = Field(0.01, ge=0, le=0.2, description="Relative spread of a kernel's time.")

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.steps * self.layers * self.tensor_parallel > _MOST_LAYER_RUNS:
            raise ValueError(f"steps x layers x ranks may be at most {_MOST_LAYER_RUNS:,}.")
        return self
