"""What kind of work a kernel does. Each reader calls `classified`; later stages read `kind`."""

from collections.abc import Callable

import numpy as np
import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import is_known, is_one_of, nulls, with_values
from stages.algorithms.text_columns import each_distinct
from stages.model.op_types import types_in_names
from stages.model.tables.device import KERNELS

KERNEL_KINDS = ("matmul", "attention", "conv", "vector", "ai_cpu", "copy")
"""In the order in which they claim a moment when kernels of several kinds run at once."""

MATRIX_KINDS = ("matmul", "attention", "conv")
"""The kinds that multiply matrices, which is the work of an NPU's cube cores."""

BACKWARD = r"(^|[^o])grad|bwd|backward|backprop|bprop|cutlassb"
"""Found in the lower-case name of a kernel that computes a gradient. Winograd is none."""

CUBE_COUNTERS = ("aic_mac_ratio", "aic_total_cycles", "aiv_total_cycles")
"""The columns of `counters` that tell whether a kernel used the cube."""

# Searched in lower case, and the first match wins: fused attention and convolution kernels are
# built from GEMM templates, and carry those names too.
_PATTERNS = {
    "copy": r"^(tensormove|memcpy|copy\d?$|viewcopy)|^triton_poi_fused_copy_*\d*$",
    # Inductor names a pointwise or reduction kernel after every op nearby, convolutions included.
    "vector": r"^triton_(poi|red|per|unk)_",
    "attention": (
        r"attention|attn|fmha|sdpa|flash_?(fwd|bwd|decod|mla)|flashinfer.*(prefill|decode)"
        r"|^(ring_?)?mla($|_?(kernel|prefill|decode|fwd|bwd))|lightning_?indexer|delta_?rule"
    ),
    # BiasAddGrad, AvgPool3dGrad and PowGrad are no dgrad or wgrad.
    "conv": (
        r"conv(olution|olve|\dd|transpose|backprop|_|$)|fprop|winograd|scudnn"
        r"|(^|[^a-z0-9]|\d\d|compute)[wd]grad|implicit_?gemm|igemm_(fwd|bwd|wrw)|^miopensp3asmconv"
    ),
    # FBGEMM is a library of embedding kernels, and Gemma a model with an RmsNorm of its own.
    "matmul": (
        r"matmul|(^|[^b]|[^f]b)gemm($|[^a]|add|all)|gemv|cutlass|cublas|nvjet|^cijk_|marlin"
        r"|^ffn(v\d)?$|^fused_moe_kernel|^triton_tem_.*mm|^(add|b|badd|addb)?mm$"
        r"|^(dispatch_?)?gmm|^dispatch_?ffn|^[bs]gmv_?(shrink|expand)|^mla_?(prolog|preprocess)"
    ),
}
_NEVER_ON_THE_CUBE = ("Add", "Cast", "Mul", "MemSet", "Slice", "Transpose", "ZerosLike")
_LEAST_MAC_RATIO = 0.0005
"""A text export prints less than this as 0, and all forms of a capture must agree."""

_MAY_BE_ABSENT = ("op_type", "task_type", "core", "context_id")
_CORE, _KIND = pl.col("core"), pl.col("kind")


def classified(
    kernels: pl.DataFrame, counters: Callable[[], pl.DataFrame], like: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Add `kind` and `type_from_name` to rows of `kernels`, and fill in `op_type` and `core`.

    Where `task_type` is null, a reader gives the `core` that the kernel's task shows. `counters`
    gives rows of that table, and is called only if some kernel's type leaves its kind open. If
    `kernels` are only some of a device's, `like` has the `sorts_of_kernels` of all of them.
    """
    rows = _with_cores(kernels)
    is_compute = pl.col("role").eq_missing("compute")
    # A GPU kernel's type is its bare function, and CUTLASS tells the work in template arguments.
    label = pl.when(is_compute & (_CORE == "GPU")).then("name").when(is_compute).then("op_type")
    kind = each_distinct(rows.select(label).to_series(), _kinds_of_labels)
    rows = rows.with_columns(kind=pl.when(_on_ai_cpu(rows)).then(_text("ai_cpu")).otherwise(kind))

    is_open = is_one_of(rows["role"], "compute") & is_one_of(rows["core"], "AI_CORE", "MIX_AIC")
    if len(places := pl.Series(np.flatnonzero(is_open & ~is_known(rows["kind"])))):
        ai_core_is_cube = _ai_core_is_cube(rows if like is None else like)
        on_cube = _used_the_cube(rows, places, counters(), ai_core_is_cube)
        rows = rows.with_columns(rows["kind"].scatter(places.filter(on_cube), "matmul"))
    return rows.with_columns(kind=pl.when(is_compute).then(_KIND.fill_null(_text("vector"))))


def sorts_of_kernels(kernels: pl.DataFrame) -> pl.DataFrame:
    """The distinct pairs of core and op type, which show what a chip's cores are."""
    return _with_cores(kernels).select("core", "op_type").unique()


def _with_cores(kernels: pl.DataFrame) -> pl.DataFrame:
    absent = (name for name in _MAY_BE_ABSENT if name not in kernels)
    added = {name: nulls(kernels.height, KERNELS.schema[name]) for name in absent}
    rows = _with_types(with_values(kernels, **added))
    # Some runtimes give every mix kernel the cube's type, and only its context shows what it is.
    is_mix = (_CORE == "AI_CORE") & pl.col("context_id").is_not_null()
    return rows.with_columns(core=pl.coalesce("task_type", pl.when(~is_mix).then("core")))


def _text(value: str) -> pl.Expr:
    return pl.lit(value, TEXT)


def _with_types(kernels: pl.DataFrame) -> pl.DataFrame:
    lacks_type = pl.Series(~is_known(kernels["op_type"]))
    if lacks_type.any():
        names = kernels.select(pl.when(lacks_type).then("name")).to_series()
        types = kernels["op_type"].fill_null(each_distinct(names, types_in_names))
        kernels = kernels.with_columns(types)
    return with_values(kernels, type_from_name=lacks_type)


def _kinds_of_labels(labels: pl.Series) -> pl.Series:
    """The kind that each type or name tells; null if it tells none."""
    word = pl.col("word")
    kinds = (pl.when(word.str.contains(text)).then(pl.lit(k)) for k, text in _PATTERNS.items())
    return labels.str.to_lowercase().to_frame("word").select(pl.coalesce(kinds)).to_series()


def _on_ai_cpu(kernels: pl.DataFrame) -> pl.Expr:
    by_core = _CORE.is_in(["AI_CPU", "AICPU"])
    if not kernels["core"].has_nulls():
        return by_core
    names = kernels.select(pl.when(_CORE.is_null()).then("name")).to_series()
    by_name = each_distinct(names, lambda name: name.str.contains(r"aclnn[^/]*AiCpu[^/]*$"))
    return pl.coalesce(by_core, by_name)


def _ai_core_is_cube(kernels: pl.DataFrame) -> bool:
    """On the 910B, AI_CORE is the cube. Earlier chips, and early exports, call every core that."""
    runs_vector_work = (_CORE == "AI_CORE") & pl.col("op_type").is_in(_NEVER_ON_THE_CUBE)
    return bool(kernels.select((_CORE == "AI_VECTOR_CORE").any() & ~runs_vector_work.any()).item())


def _used_the_cube(
    kernels: pl.DataFrame, places: pl.Series, counters: pl.DataFrame, ai_core_is_cube: bool
) -> pl.Series:
    """For the kernels at `places`: by their counters if those tell, and else by their core."""
    keys = ["device", "kernel_id"]
    rows = kernels.select(*keys, "name", "core")[places].join(
        counters.select(*keys, *CUBE_COUNTERS), keys, "left", maintain_order="left"
    )
    mac_ratio, cube_cycles, vector_cycles = map(pl.col, CUBE_COUNTERS)
    is_cube_core = (_CORE == "MIX_AIC") | ai_core_is_cube
    # Where one core does all the work, the matrix ops of CANN's library are known by their types.
    is_library = pl.lit(each_distinct(rows["name"], lambda name: name.str.starts_with("aclnn")))
    used = pl.coalesce(
        pl.when(is_library & ~is_cube_core).then(False),
        mac_ratio >= _LEAST_MAC_RATIO,
        pl.when(cube_cycles == 0).then(False).when(vector_cycles == 0).then(cube_cycles > 0),
        is_cube_core,
    )
    return rows.select(used).to_series()
