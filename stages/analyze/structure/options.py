"""The options of the `structure` stage."""

from pydantic import Field

from pipeline.options import Options


class StructureOptions(Options):
    infer_steps: bool = Field(
        True,
        description="Find the steps of a profile that marks none, from its annotations, its "
        "other ranks or its kernels.",
    )
