"""The op types that well-known models run on an NPU, worked out from their PyTorch sources."""

import polars as pl

from stages.model.tables.device import KERNELS
from tests.support import with_kinds

US = 1_000

RMS_NORM = "Cast Pows ReduceMean Add Rsqrt Mul Cast Mul "
GEMMA_NORM = "Cast Pows ReduceMean Add Rsqrt Mul Cast Add Mul Cast "
ROTARY = "Mul Slice Neg Slice ConcatD Mul Add "
QKV = "MatMulV2 MatMulV2 MatMulV2 "
ATTEND = "FlashAttentionScore MatMulV2 "
GATED = "MatMulV2 Swish MatMulV2 Mul MatMulV2 "

LLAMA = f"{RMS_NORM}{QKV}{ROTARY * 2}{ATTEND}Add {RMS_NORM}{GATED}Add "
QWEN3 = LLAMA.replace(QKV, f"MatMulV2 {RMS_NORM}MatMulV2 {RMS_NORM}MatMulV2 ")
GEMMA2 = (
    f"{GEMMA_NORM}{QKV}{ROTARY * 2}{ATTEND}{GEMMA_NORM}Add "
    f"{GEMMA_NORM}MatMulV2 GeluV2 MatMulV2 Mul MatMulV2 {GEMMA_NORM}Add "
)
# Eager attention, rotary on part of each head, and both branches added at the end.
NEOX = (
    f"LayerNormV3 MatMulV2 AsStrided {ROTARY}AsStrided {ROTARY}ConcatD ConcatD "
    "BatchMatMulV2 Muls Add Cast SoftmaxV2 Cast BatchMatMulV2 Transpose MatMulV2 "
    "LayerNormV3 MatMulV2 Gelu MatMulV2 Add Add "
)
LATENT = (
    f"{RMS_NORM}MatMulV2 {RMS_NORM}MatMulV2 MatMulV2 Slice {RMS_NORM}MatMulV2 "
    f"Transpose Transpose {ROTARY * 2}ConcatD ConcatD {ATTEND}Add {RMS_NORM}"
)
FUSED = "RmsNorm MatMulV3 RotaryPositionEmbedding FlashAttentionScore MatMulV3 Add RmsNorm "
FUSED_MLP = "MatMulV3 SwiGlu MatMulV3 Add "
FUSED_EXPERTS = "MatMulV2 MoeGatingTopK GatherV2 GroupedMatmul SwiGlu GroupedMatmul Add "
BACKWARD_MLP = "MatMulV3 MatMulV3 SwiGluGrad MatMulV3 MatMulV3 RmsNormGrad Add "
BACKWARD_ATTENTION = "MatMulV3 MatMulV3 FlashAttentionScoreGrad MatMulV3 MatMulV3 RmsNormGrad Add "


def deepseek(experts=0):
    """A dense layer, or one that loops over the experts that got tokens."""
    if not experts:
        return f"{LATENT}{GATED}Add "
    loop = f"NonZero Index {GATED}Mul InplaceIndexAdd " * experts
    return f"{LATENT}Cast MatMulV2 Sigmoid TopKV2 {loop}{GATED}Add Add "


def running(*steps, marked=True, gap_us=2, **columns):
    """`kernels` that take 10 µs each, one after another. Each step is a text of op types.

    `Cast@2` runs on stream 2, `Add*5` takes 5 times as long, and `hcom_...` is a collective.
    """
    rows, now = [], 0
    for step, text in enumerate(steps, 1):
        for word in text.split():
            word, _, times = word.partition("*")
            op_type, _, stream = word.partition("@")
            is_collective = op_type.startswith("hcom_")
            duration_ns = 10 * US * int(times or 1)
            rows.append(
                {
                    "step": step if marked else None,
                    "stream": int(stream or (9 if is_collective else 1)),
                    "name": op_type,
                    "op_type": op_type,
                    "task_type": "COMMUNICATION" if is_collective else "AI_VECTOR_CORE",
                    "role": "collective" if is_collective else "compute",
                    "start_ns": now,
                    "duration_ns": duration_ns,
                }
            )
            now += duration_ns + gap_us * US
    frame = pl.DataFrame(rows).with_row_index("kernel_id").with_columns(device=0, **columns)
    return {KERNELS: with_kinds(KERNELS.conform(frame))}
