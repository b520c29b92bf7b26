"""Which parts of a compared step each output shows, and under what names.

`compare_overall` splits the step in two ways: as the account of time does, and as the vendor does.
They share the computing and communication rows, and differ in the idle time.
"""

import polars as pl

from stages.model.mean_step import state_heading
from stages.model.messages import messages

STATE_OF_METRIC = {
    "computing": "computing",
    "transmit": "transfer",
    "wait": "waiting",
    "unsplit": "unsplit",
    "idle": "idle",
}
_IDLE = ("idle", "idle_host", "idle_stream", "idle_other")
_VENDORS = ("e2e", "free", "free_host", "free_stream", "free_other", "outside_e2e", "idle_copies")


def vendor_view(overall: pl.DataFrame) -> pl.DataFrame:
    return overall.filter(~pl.col("metric").is_in(_IDLE))


def account_view(overall: pl.DataFrame, language: str) -> pl.DataFrame:
    """The step as `analyze` splits it. `label` is in the account's words, and `depth` is within
    this view, where computing, communication and idle time lie directly under the step."""
    metric, depth = pl.col("metric"), pl.col("depth")
    root = pl.when(depth == 0).then(metric).forward_fill()
    shift = pl.when(root == "idle").then(1).when(root == "step", depth > 0).then(-1).otherwise(0)
    return overall.filter(~metric.is_in(_VENDORS)).with_columns(
        label=metric.cast(pl.String).replace(metric_names(language)), depth=depth + shift
    )


def metric_names(language: str) -> dict[str, str]:
    names = {
        key.removeprefix("metric."): text
        for key, text in messages("report_compare", language).items()
        if key.startswith("metric.")
    }
    for metric, state in STATE_OF_METRIC.items():
        names[metric] = state_heading(state, language)
    return names


def with_cause_names(waterfall: pl.DataFrame, language: str) -> pl.DataFrame:
    """`compare_waterfall`, with the parts of the step in the account's words."""
    name = pl.col("metric").cast(pl.String).replace(metric_names(language))
    return waterfall.with_columns(cause=pl.coalesce(name, pl.col("cause").cast(pl.String)))
