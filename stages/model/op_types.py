"""The operator type within an NPU kernel's name, for captures that record no types (level 0)."""

import polars as pl

RECORDED_TYPE = pl.when(pl.col("type_from_name").ne_missing(True)).then("op_type")
"""A kernel's `op_type` as the vendor's files have it: null at level 0."""

# Each captures the type. They are tried in order, on the name without its scope.
_TYPE_IN_NAME = (
    # A collective: hcom_allReduce__586_0_1.
    r"^(hcom_[^_]+_)",
    # The call, the implementation, then the type: aclnnAddmm_CastAiCore_Cast.
    r"^aclnn.*_([A-Za-z][^_]*)$",
    r"^aclnn([A-Z][^_]*)",
    # The kernel that clears another's output: Conv2DBackpropFilter6_MemSet.
    r"_(MemSet)$",
    # MindSpore numbers the nodes of its graph: Conv2D-op8.
    r"^(.+)-op\d+$",
    # A conversion that the graph compiler put in: trans_TransData_0.
    r"^trans_([A-Z][A-Za-z]*)_?\d*$",
    # A compiled binary: MatMulV2_ND_FP16_98499, Cast_128c560c539d16c7_high_performance_1.
    r"^([A-Z][A-Za-z0-9]*)_(?:\d+$|[0-9a-f]{16}|(?:ND|NZ|FP\d+|BF16)_|.*high_p)",
    # torch_npu numbers the ops that it compiles: Conv2D1, MaxPoolWithArgmaxV12. A version has
    # one digit, and two types end in a digit of their own.
    r"^(Atan2|Expm1|[A-Z][A-Za-z0-9]*?(?:V\d|[A-Za-z]))\d*$",
)
# Default/network/attention-Attention/Add-op12. A slash in a C++ signature is no scope.
_SCOPE = r"^[^<(]*/([^/<(]+)$"


def types_in_names(names: pl.Series) -> pl.Series:
    """The type for each of these distinct names. A custom kernel's type is its whole name."""
    name = pl.col("name")
    found = pl.coalesce(*(name.str.extract(pattern) for pattern in _TYPE_IN_NAME), name)
    # A collective of an unknown group has N/A in its name, which is no scope either.
    names = names.str.replace(r"_N/A(_-?\d+_\d+)$", "_${1}")
    return names.str.replace(_SCOPE, "$1").to_frame("name").select(found).to_series()
