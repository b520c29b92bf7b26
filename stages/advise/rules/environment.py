"""The rule `environment`: environment variables that slow a job down."""

from collections.abc import Callable

import polars as pl
from pydantic import Field, NonNegativeInt

from stages.advise.device_view import DeviceView
from stages.advise.rule import NPU, Outcome, Rule, RuleOptions


class EnvironmentOptions(RuleOptions):
    min_aclnn_cache: NonNegativeInt = Field(10_000, description="The least `ACLNN_CACHE_LIMIT`.")
    ignore: tuple[str, ...] = Field((), description="Variables that are set so on purpose.")


def environment(view: DeviceView, options: EnvironmentOptions) -> Outcome:
    """Environment variables that are set, or left unset, to the job's cost."""
    stated = {
        key.removeprefix("env."): (value or "").strip()
        for key, value in view.settings.items()
        if key.startswith("env.")
    }
    # An unset variable is recorded as empty. One that is not recorded is not judged.
    harmful: dict[str, Callable[[str], bool]] = {
        "ASCEND_LAUNCH_BLOCKING": lambda value: value == "1",
        "ASCEND_GLOBAL_LOG_LEVEL": lambda value: value in ("0", "1", "2"),
        "ACLNN_CACHE_LIMIT": lambda value: _number(value) < options.min_aclnn_cache,
        "HOST_CACHE_CAPACITY": lambda value: not _number(value),
        "PYTORCH_NPU_ALLOC_CONF": lambda _: not view.has_expandable_segments,
        **dict.fromkeys(("HCCL_RDMA_TC", "HCCL_RDMA_SL", "HCCL_ALGO"), bool),
    }
    if not harmful.keys() & stated.keys():
        raise view.lacks("environment")
    names = [
        name
        for name, is_harmful in harmful.items()
        if name in stated and name not in options.ignore and is_harmful(stated[name])
    ]
    if not names:
        return None
    notes = [stated[name] or view.say("scheduling.environment.unset") for name in names]
    slows_every_launch = {"ASCEND_LAUNCH_BLOCKING", "ASCEND_GLOBAL_LOG_LEVEL"}.intersection(names)
    return view.finding(
        "scheduling.environment",
        pl.DataFrame({"name": names, "note": notes}),
        {"variables": ", ".join(map(": ".join, zip(names, notes, strict=True)))},
        advice=" ".join(view.say(f"scheduling.environment.{name}") for name in names),
        priority="high" if slows_every_launch else "low",
    )


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0


ENVIRONMENT = Rule(environment, (), EnvironmentOptions, platforms=NPU, on_host=True)
