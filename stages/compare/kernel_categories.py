"""The category of a compute kernel, by msprof-analyze's rules. The first that fits decides."""

import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import nullable, pick
from stages.algorithms.nesting import NO_ROW
from stages.algorithms.text_columns import each_distinct
from stages.compare.op_forest import OpForest
from stages.model.kernel_kinds import kind_of, operator_type

_ATTENTION_OPS = (
    "flash_attention|fusion_attention|flashattn|xformers_flash|efficient_attention|flash2attn"
)
_BACKWARD = "bwd|back|grad"
_FUSED_COLLECTIVES = ["allgathermatmul", "matmulreducescatter", "matmulallreduce"]
_CUBE_TASKS = ["AI_CORE", "MIX_AIC", "KERNEL_AICORE", "KERNEL_MIX_AIC"]
_CUBE_KINDS = ["matmul", "conv", "attention"]


def _first(*rules: tuple[pl.Expr, pl.Expr | str]) -> pl.Expr:
    """The value of the first (test, value) pair whose test holds; null if none does."""
    return pl.coalesce(
        pl.when(test).then(pl.lit(found) if isinstance(found, str) else found)
        for test, found in rules
    )


def _with_direction(family: str, name: pl.Expr) -> pl.Expr:
    backward = name.str.contains(_BACKWARD)
    return _first((backward, f"{family}_backward"), (~backward, f"{family}_forward"))


def op_families(kernels: pl.DataFrame, ops: pl.DataFrame, forest: OpForest) -> pl.Series:
    """For each kernel, the family (as `conv_backward`) of the outermost attention, conv or matmul
    op that launched it, or null."""
    name = pl.col("text").str.to_lowercase()
    rule = _first(
        (name.str.contains(_ATTENTION_OPS), _with_direction("attention", name)),
        (name.str.contains("aten::conv"), _with_direction("conv", name)),
        (name.str.contains("aten::(addmm|bmm|mm|matmul)"), "matmul"),
    )
    named = each_distinct(ops["name"], lambda one: one.to_frame("text").select(rule).to_series())
    # The backward pass of a transposed convolution calls the forward op.
    in_backward = forest.outermost(ops["is_backward"].fill_null(False).to_numpy()) != NO_ROW
    turned = named.eq_missing("conv_forward") & pl.Series(in_backward)
    family = pl.select(pl.when(turned).then(pl.lit("conv_backward", TEXT)).otherwise(named))[:, 0]
    deciding = forest.outermost(
        (family.is_not_null() & ops["kind"].ne_missing("module")).to_numpy()
    )
    return family.gather(nullable(pick(deciding, forest.rows_of(kernels["op_id"]), NO_ROW)))


def on_cube(kernels: pl.DataFrame, tasks: pl.DataFrame) -> pl.Series:
    """Whether each kernel of an NPU used a cube core. Null where the capture does not tell."""
    core = pl.col("task_type")
    if kernels["task_type"].null_count() < kernels.height:
        mixed = (core == "MIX_AIV") & (pl.col("mix_block_num") > 0)
        return kernels.select((core.is_in(_CUBE_TASKS) | mixed).fill_null(False)).to_series()
    # At level 0 the runtime's task types tell. A timeline has AI_CORE for every kind of core.
    told = tasks.filter(core.is_in(["KERNEL_AICORE", "KERNEL_MIX_AIC", "KERNEL_AIVEC"]))
    if told.is_empty():
        return pl.repeat(None, kernels.height, dtype=pl.Boolean, eager=True)
    keys = ["device", "start_ns", "duration_ns"]
    cubes = tasks.filter(core.is_in(_CUBE_TASKS)).select(*keys, cube=True).unique()
    found = kernels.select(keys).join(cubes, keys, "left", maintain_order="left")
    return found["cube"].fill_null(False)


def with_categories(rows: pl.DataFrame, on_gpu: bool) -> pl.DataFrame:
    """Add `category` and `own_category`, from `name`, `op_type`, `family` and `cube`.

    `category` follows the launching op's family, and `own_category` the kernel alone. Within a
    family the category ends in `_cube`, or in `_vector` if the core is another or unknown.
    """
    name = pl.col("name").cast(pl.String).str.to_lowercase()
    label = pl.coalesce("op_type", "name")
    word = operator_type(label)
    settled = _first(
        (word.str.contains("pagedattention"), "paged_attention"),
        (name.str.contains("^aclnninplacecopy.*tensormove"), "tensor_move"),
        (name.is_in(_FUSED_COLLECTIVES) | word.is_in(_FUSED_COLLECTIVES), "fused_collective"),
    )
    if on_gpu:
        kind = kind_of(label)
        cube = name.str.contains("gemm|conv|cutlass|wgrad|gemvx") | kind.is_in(_CUBE_KINDS)
        is_attention, is_conv, is_matmul = kind == "attention", kind == "conv", kind == "matmul"
        moves_data = pl.lit(False)
    else:
        cube = pl.col("cube")
        is_attention = word.str.contains("flashattention|fusedinferattention")
        is_conv, is_matmul = word.str.starts_with("conv"), word.str.contains("matmul")
        moves_data = name.str.contains("cast|transdata|transpose")
    by_type = _first(
        (is_attention, _with_direction("attention", word) + "_cube"),
        (is_conv, _with_direction("conv", word) + "_cube"),
        (is_matmul, "matmul_cube"),
    )
    by_op = pl.col("family").cast(pl.String) + _first((cube, "_cube"), (pl.lit(True), "_vector"))
    rest = _first((cube, "cube"), (moves_data, "vector_trans"), (pl.lit(True), "vector_no_trans"))
    return rows.with_columns(
        category=pl.coalesce(settled, by_op, rest if on_gpu else by_type, rest),
        own_category=pl.coalesce(settled, by_type, rest),
    )
