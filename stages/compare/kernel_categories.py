"""Puts each compute kernel into one of msprof-analyze's categories, by its kind and type."""

import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import nullable, pick
from stages.algorithms.nesting import NO_ROW
from stages.algorithms.text_columns import each_distinct
from stages.compare.op_forest import OpForest
from stages.model.kernel_kinds import MATRIX_KINDS

_ATTENTION_OPS = (
    "flash_attention|fusion_attention|flashattn|xformers_flash|efficient_attention|flash2attn"
)
_BACKWARD = "bwd|back|grad"
_FUSED_COLLECTIVES = ["allgathermatmul", "matmulreducescatter", "matmulallreduce"]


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


def with_categories(rows: pl.DataFrame, on_gpu: bool) -> pl.DataFrame:
    """Add `category` and `own_category`, from `kind`, `op_type`, `name` and `family`.

    `category` follows the launching op's family, and `own_category` the kernel alone. Within a
    family the category ends in `_cube` if the kernel multiplies matrices, and else in `_vector`.
    """
    kind = pl.col("kind")
    # A GPU kernel's type is its bare function, which need not tell forward from backward.
    word = pl.col("name" if on_gpu else "op_type").cast(pl.String).str.to_lowercase()
    cube = kind.is_in(MATRIX_KINDS)
    # The vendor sets apart the copies of `Tensor.copy_` alone, which only the call's name shows.
    is_tensor_copy = pl.col("name").cast(pl.String).str.contains("(?i)^aclnninplacecopy")
    settled = _first(
        ((kind == "attention") & word.str.contains("pagedattention"), "paged_attention"),
        ((kind == "copy") & (word == "tensormove") & is_tensor_copy, "tensor_move"),
        (word.is_in(_FUSED_COLLECTIVES), "fused_collective"),
    )
    moves_data = word.str.contains("cast|transdata|transpose") & (not on_gpu)
    by_type = _first(
        (kind == "attention", _with_direction("attention", word) + "_cube"),
        (kind == "conv", _with_direction("conv", word) + "_cube"),
        (kind == "matmul", "matmul_cube"),
    )
    by_op = pl.col("family").cast(pl.String) + _first((cube, "_cube"), (pl.lit(True), "_vector"))
    rest = _first((cube, "cube"), (moves_data, "vector_trans"), (pl.lit(True), "vector_no_trans"))
    return rows.with_columns(
        category=pl.coalesce(settled, by_op, rest if on_gpu else by_type, rest),
        own_category=pl.coalesce(settled, by_type, rest),
    )
