"""Kernels in which ranks wait for each other, although the profile calls them computing."""

from typing import Annotated, Literal

import polars as pl
from pydantic import AfterValidator, Field

from pipeline.options import Options


def _is_a_pattern(pattern: str) -> str:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.ComputeError as error:
        raise ValueError(f"{pattern!r} is not a regular expression.") from error
    return pattern


KernelPattern = Annotated[str, Field(min_length=1), AfterValidator(_is_a_pattern)]

_Kind = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier", "none"]


class CommunicatingKernel(Options):
    pattern: KernelPattern = Field(
        description="A regular expression, searched in any letter case in the op type of an NPU "
        "kernel or the name of a GPU kernel."
    )
    kind: _Kind = Field("all_reduce", description="What it does. `none` takes it off the list.")
    fused: bool = Field(False, description="Whether it also multiplies matrices.")


def _listed(fused: bool, *entries: tuple[_Kind, str]) -> list[CommunicatingKernel]:
    return [
        CommunicatingKernel.model_construct(pattern=pattern, kind=kind, fused=fused)
        for kind, pattern in entries
    ]


_MATMUL = r"(quant|grouped|batch)*matmul(v\d)?"

# The first match wins. A name is also searched without its underscores.
COMMUNICATING_KERNELS = (
    # These only prepare a collective, and wait for nobody.
    *_listed(False, ("none", r"dispatchlayout|moedistribute\w*setup|lamportinit")),
    *_listed(
        True,
        # CANN's MC2 operators, and kernels that are named like them.
        ("all_to_all", rf"alltoall\w*matmul|{_MATMUL}(reducescatter)?alltoall|alltoall\w*gemm"),
        ("all_reduce", rf"({_MATMUL}|gemm)allreduce"),
        ("all_gather", rf"allgather({_MATMUL}|gemm)"),
        ("reduce_scatter", rf"({_MATMUL}|gemm)reducescatter"),
        # A whole expert layer as one kernel: vllm-ascend and sgl-kernel-npu.
        ("all_to_all", r"dispatch(ffn|gmm)combine|fuseddeepmoe|^megamoe|megamoeimpl"),
    ),
    *_listed(
        False,
        # CANN's operators for expert parallelism, in all their versions.
        ("all_to_all", r"moedistribute(dispatch|combine)"),
        ("barrier", r"^distributebarrier"),
        # DeepEP on NPUs: sgl-kernel-npu and vllm-ascend.
        ("all_to_all", r"moelowlatency(dispatch|combine)|moe(dispatch|combine)normal"),
        ("all_to_all", r"^dispatchnormal|^notifydispatch"),
        # DeepEP on GPUs, and pplx-kernels.
        ("all_to_all", r"deepep::[\w:]*(dispatch|combine|cachednotify)"),
        ("barrier", r"deepep::[\w:]*(barrier|cleanlowlatencybuffer)"),
        ("all_to_all", r"pplx::[\w:]*(dispatch|combine)"),
        # The all-reduce kernels of vLLM, SGLang and AITER, and those of FlashInfer and PyTorch's
        # symmetric memory that they call. A norm that is fused into one takes little of its time.
        ("all_reduce", r"crossdevicereduce|quickreduce::|allreducefusionkernel"),
        ("all_reduce", r"(one|two)shotallreduce|allreduce(one|two)shot|multimemallreduce"),
        ("all_gather", r"multimemallgather"),
    ),
)

EXPERT_KERNELS = (
    r"grouped(matmul|gemm|mm)|^gmm",
    r"fusedmoekernel|moewna16|marlinmoe|moegemm|ckmoestage",
    # CUTLASS and DeepGEMM tell a grouped product in a template argument.
    r"groupproblemshape|gemmgrouped|deepgemm::gemmtype\)[12]",
)
"""The matrix products of a layer's experts, searched like the patterns above."""
