"""Each layer's busiest rank, from `expert_load`. The advice and the report both show this."""

import polars as pl

from pipeline.table import STREAMING

_DEVICE = ["profile", "device"]
_LAYER = ["stage", "layer"]


def rank_loads(expert_load: pl.LazyFrame, ranks: pl.DataFrame) -> pl.DataFrame:
    """Each layer's `expert_ns` and `tokens` on each of a job's `stragglers`, as means per step.

    The time is that of both directions. The tokens are counted once.
    """
    is_forward = pl.col("direction").ne_missing("backward")
    tokens, steps = pl.col("tokens").filter(is_forward), pl.col("step").n_unique()
    return (
        expert_load.drop("rank")
        .drop_nulls("layer")
        .join(ranks.lazy().select(*_DEVICE, "rank", "stage"), _DEVICE)
        .group_by(*_DEVICE, "rank", *_LAYER)
        .agg(
            expert_ns=pl.col("expert_ns").sum() / steps,
            tokens=pl.when(tokens.count() > 0).then(tokens.sum() / steps),
        )
        .collect(engine=STREAMING)
        .sort(*_LAYER, "rank", pl.col("profile").cast(pl.String), "device")
    )


def busiest_ranks(loads: pl.DataFrame) -> pl.DataFrame:
    """The row of `rank_loads` with the most time in each layer, beside the mean of its peers and
    itself. The layer with the largest `excess_ns` comes first.

    Tokens that are equal on all ranks are left out: they may be the size of a padded buffer.
    """
    time, tokens = pl.col("expert_ns"), pl.col("tokens")
    differ = (tokens.min() < tokens.max()).over(_LAYER)
    return (
        loads.with_columns(
            pl.when(differ).then(tokens),
            mean_ns=time.mean().over(_LAYER),
            mean_tokens=pl.when(differ).then(tokens.mean().over(_LAYER)),
        )
        .filter(pl.len().over(_LAYER) > 1)
        .with_columns(excess_ns=time - pl.col("mean_ns"))
        .sort("excess_ns", descending=True, maintain_order=True)
        .unique(_LAYER, keep="first", maintain_order=True)
    )
