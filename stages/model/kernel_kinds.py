"""What kind of work a compute kernel does, from its operator type or, failing that, its name."""

import polars as pl

from pipeline.table import TEXT

KERNEL_KINDS = ("matmul", "attention", "conv", "vector", "ai_cpu", "copy")
"""In the order in which they claim a moment when kernels of several kinds run at once."""

# Searched in lower case, and the first match wins: fused attention and convolution kernels are
# built from GEMM templates, and carry those names too.
_PATTERNS = {
    "copy": r"^(tensormove|memcpy|copy\d?$|viewcopy)|^triton_poi_fused_copy_*\d*$",
    # Inductor names a pointwise or reduction kernel after every op nearby, convolutions included.
    "vector": r"^triton_(poi|red|per)_",
    "attention": (
        r"attention|attn|fmha|sdpa|flash_?(fwd|bwd|decod|mla)|flashinfer.*(prefill|decode)"
        r"|^mla(_|$)"
    ),
    "conv": (
        r"conv(olution|olve|\dd|transpose|backprop|_|$)|[wd]grad|fprop|winograd|scudnn"
        r"|implicit_?gemm|igemm_(fwd|bwd|wrw)|^miopensp3asmconv"
    ),
    # FBGEMM is a library of embedding kernels, whatever its name says.
    "matmul": (
        r"matmul|(^|[^b]|[^f]b)gemm|gemv|cutlass|cublas|nvjet|^cijk_|marlin|^ffn$"
        r"|^fused_moe_kernel|^triton_tem_.*mm|^(aclnn)?(add|b|badd|addb)?mm$"
    ),
}
# aclnnAddmm_CastAiCore_Cast is a Cast: the call, the implementation, then the operator type.
_ACLNN_TYPE = r"^aclnn[^_]*_.*?([^_]+)$"
# A graph names a kernel by its scope: Default/net/attention-Attention/Add-op12 is an Add.
_SCOPED_TYPE = r"^[^<(]*/([^/<(]+)$"


def kernel_kinds(kernels: pl.DataFrame) -> pl.Series:
    """One of `KERNEL_KINDS` for each row of `kernels`; it means nothing for a collective."""
    # A GPU kernel's type is its bare function, and CUTLASS tells the work in template arguments.
    op_type = pl.when(pl.col("task_type").ne_missing("GPU")).then("op_type")
    label = pl.coalesce(op_type, "name").alias("label")
    rows = kernels.select(label, on_cpu=pl.col("task_type").is_in(["AI_CPU", "AICPU"]))
    labels = rows.select(pl.col("label").unique())
    known = labels.with_columns(kind=kind_of(pl.col("label")).cast(TEXT))
    return (
        rows.join(known, on="label", how="left", maintain_order="left", nulls_equal=True)
        .select(kind=pl.when("on_cpu").then(pl.lit("ai_cpu", TEXT)).otherwise("kind"))
        .to_series()
    )


def operator_type(label: pl.Expr) -> pl.Expr:
    """The operator type within a kernel's name, in lower case; the whole name if it has none."""
    text = label.cast(pl.String)
    found = pl.coalesce(text.str.extract(_ACLNN_TYPE), text.str.extract(_SCOPED_TYPE), text)
    return found.str.to_lowercase()


def kind_of(label: pl.Expr) -> pl.Expr:
    """The kind that an operator type or a name tells, as a string. Use it on distinct values."""
    word = operator_type(label)
    ai_cpu = label.cast(pl.String).str.contains(r"^aclnn.*AiCpu")
    kinds = (pl.when(word.str.contains(text)).then(pl.lit(k)) for k, text in _PATTERNS.items())
    return pl.coalesce(pl.when(ai_cpu).then(pl.lit("ai_cpu")), *kinds, pl.lit("vector"))
