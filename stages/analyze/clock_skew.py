"""Finds how far a device's clock is behind the host's, and puts host times on the device's."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from stages.algorithms.arrays import is_one_of, with_values
from stages.model.tables.account import CLOCK_SKEW
from stages.model.tables.device import KERNELS

_PLAUSIBLE_NS = 1_000_000
_MIN_SHARE = 0.1
"""A skew of more than `_PLAUSIBLE_NS` is believed only if this share of the kernels shows it."""


def clock_skew(tables: Tables, options: Options, context: Context) -> Tables:
    """Estimate the skew between the host's clock and each device's.

    No kernel starts before its launch, so the skew is at least the largest lead that one seems to
    have. A lead of over twice what is usual among them is a mismatched launch, and is passed over.
    """
    leads = (tables[KERNELS]["launch_ns"] - tables[KERNELS]["start_ns"]).drop_nulls()
    early = leads.filter(leads > 0).sort()
    if early.is_empty():
        return {CLOCK_SKEW: CLOCK_SKEW.empty()}
    usual = early[(len(early) - 1) * 9 // 10]
    skew_ns = early.filter(early <= 2 * usual)[-1]
    if skew_ns > _PLAUSIBLE_NS and len(early) < _MIN_SHARE * len(leads):
        context.problems.note(
            context.profile.path,
            "kernels_before_launch",
            len(early),
            "Kernels start long before their launch, too few of them for a skew of the clocks. "
            "The idle time before them is put down to the host.",
        )
        return {CLOCK_SKEW: CLOCK_SKEW.empty()}
    context.problems.note(
        context.profile.path,
        "clock_skew",
        len(early),
        f"Kernels start before their launch: the clock of device {context.device} is "
        f"{skew_ns / 1e3:.1f} µs behind the host's. Analyses and the timeline allow for that; "
        "the tables and the vendor's files keep the recorded times.",
    )
    row = {"device": context.device, "skew_ns": skew_ns, "early_kernels": len(early)}
    return {CLOCK_SKEW: pl.DataFrame([row], schema=CLOCK_SKEW.schema)}


def skew_of(tables: Tables) -> int:
    """The skew of the one device that `tables` are of."""
    return int(tables[CLOCK_SKEW]["skew_ns"].sum())


def marks_on_device_clock(steps: pl.DataFrame, skew_ns: int) -> pl.DataFrame:
    """`steps`, with those that the host marked moved to the device's clock."""
    on_host = pl.Series(~is_one_of(steps["marked_on"], "device")).cast(pl.Int64)
    return with_values(steps, start_ns=steps["start_ns"] - on_host * skew_ns)


CLOCK_SKEW_STAGE = Stage(
    clock_skew,
    [KERNELS],
    [CLOCK_SKEW],
    "device",
    all_steps=True,
    in_outline=True,
    columns={KERNELS: ["launch_ns", "start_ns"]},
)
