"""Finds the base's kernel that each kernel of a variant is compared with."""

import polars as pl

_NAME = pl.col("name").cast(pl.String)
_INPUTS = ("input_shapes", "input_dtypes")


def paired_kernels(own: pl.DataFrame, base: pl.DataFrame) -> pl.DataFrame:
    """`kernel` and `base_kernel` of each pair, from the rows of two `KernelTimes`.

    Each rule pairs, of the kernels that are left, those that agree in its columns with exactly one
    on the other side. Calls on unlike shapes are paired only if each side has no other shape.
    """
    own, base = _with_aliases(own, base), _with_aliases(base, own)
    rules = (
        ("name", *_INPUTS, "phase"),
        ("renamed_type", *_INPUTS, "phase"),
        ("alias", *_INPUTS, "phase"),
        ("alias", "input_shapes", "phase"),
        ("alias_of_one_shape", "phase"),
        ("alias_of_one_shape",),
    )
    pairs = []
    for keys in rules:
        ours, theirs = (
            rows.drop_nulls(keys[0]).unique(keys, keep="none").select("kernel", *keys)
            for rows in (own, base)
        )
        found = ours.join(theirs.rename({"kernel": "base_kernel"}), keys, nulls_equal=True)
        pairs.append(found.select("kernel", "base_kernel"))
        own = own.join(found, "kernel", "anti")
        base = base.join(found, left_on="kernel", right_on="base_kernel", how="anti")
        if own.is_empty() or base.is_empty():
            break
    return pl.concat(pairs)


def _with_aliases(rows: pl.DataFrame, facing: pl.DataFrame) -> pl.DataFrame:
    """Add what a kernel is known by if the other side does not have its name.

    That is its op type, since a compiled kernel's name holds a hash. And the main kernel of each
    side, which takes over half of its time, stands for the other's whatever it is called.
    """
    is_renamed = ~_NAME.is_in(facing["name"].cast(pl.String).implode())
    is_main = pl.col("share").sum().over("name") > 0.5
    alias = pl.when(is_renamed & is_main).then(pl.lit("")).otherwise(_NAME)
    return rows.with_columns(
        renamed_type=pl.when(is_renamed).then("op_type"),
        alias=alias,
        alias_of_one_shape=pl.when(pl.struct(_INPUTS).n_unique().over("name") == 1).then(alias),
    )
