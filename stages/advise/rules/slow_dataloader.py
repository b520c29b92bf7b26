"""The rule `slow_dataloader`: the training loop waits for its next batch."""

import polars as pl
from pydantic import Field, NonNegativeFloat

from stages.advise.device_view import DeviceView
from stages.advise.rule import Outcome, Rule, RuleOptions
from stages.model.host_calls import FETCHES_A_BATCH


class DataLoaderOptions(RuleOptions):
    min_duration_us: NonNegativeFloat = Field(
        10_000, description="Fires when fetching one batch takes this long."
    )


def slow_dataloader(view: DeviceView, options: DataLoaderOptions) -> Outcome:
    """The training loop waits for its data loader."""
    fetches = view.ops(FETCHES_A_BATCH)
    if fetches.is_empty():
        raise view.lacks("fetches")
    slow = fetches.filter(pl.col("duration_ns") >= options.min_duration_us * 1e3)
    if slow.is_empty():
        return None
    alone = any("singleprocess" in name.lower() for name in slow["name"].unique())
    key = "scheduling.slow_dataloader"
    values = {"count": slow.height, "all": fetches.height, "longest": slow["duration_ns"].max()}
    advice = view.say(f"{key}.{'no_workers' if alone else 'workers'}")
    return view.finding(
        key, slow, values, during="idle", lost=view.lost_to_host(slow), advice=advice
    )


SLOW_DATALOADER = Rule(slow_dataloader, (), DataLoaderOptions, on_host=True)
