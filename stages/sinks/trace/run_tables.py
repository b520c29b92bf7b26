"""A run's tables, read one profile at a time, and the clock that its ranks have in common."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import polars as pl

from pipeline.profile import Summary
from pipeline.run_cache import cached_for_run
from pipeline.table import Scans, Table, identify, rows_of_profile
from stages.model.tables.account import CLOCK_SKEW, STEP_TIME
from stages.model.tables.cluster import STRAGGLERS
from stages.model.tables.critical_path import CRITICAL_PATH

Row = dict[str, Any]


class Device(NamedTuple):
    profile: str
    number: int | None
    """None for a profile that has no device."""


class RunTables:
    """A table that the run lacks is read as an empty one.

    The common clock is that of the device of a job's first rank. A profile whose offset is not
    known keeps its host's clock.
    """

    def __init__(
        self,
        profiles: Sequence[Summary],
        tables: Collection[Table],
        scan_run: Callable[[Table], pl.LazyFrame],
        scan_profile: Callable[[Table, str], pl.LazyFrame],
    ) -> None:
        self.profiles = {one.id: one for one in profiles if one.status == "done"}
        self.tables = tables
        self._scan_run, self._scan_profile = scan_run, scan_profile

    @classmethod
    def of_scans(cls, scans: Scans, profiles: Sequence[Summary]) -> "RunTables":
        return cls(profiles, scans.keys(), scans.__getitem__, partial(rows_of_profile, scans))

    def of_run(self, table: Table) -> pl.LazyFrame:
        """The rows of a run-wide table."""
        return self._scan_run(table) if table in self.tables else _no_rows(table)

    def of_profile(self, table: Table, profile: str) -> pl.LazyFrame:
        return self._scan_profile(table, profile) if table in self.tables else _no_rows(table)

    @cached_property
    def step_time(self) -> pl.DataFrame:
        return self.of_run(STEP_TIME).collect()

    @cached_property
    def ranks(self) -> pl.DataFrame:
        """The table `stragglers`, which has each rank's job, stage and clock offset."""
        return self.of_run(STRAGGLERS).collect()

    def job_of(self, profile: str) -> int | None:
        rows = self.step_time if self.step_time.height else self.ranks
        return next(iter(rows.filter(profile=profile)["job"].drop_nulls()), None)

    def steps_of(self, device: Device) -> pl.DataFrame:
        """The device's rows of `step_time`."""
        return self.step_time.filter(profile=device.profile, device=pl.lit(device.number))

    def device_of_rank(self, job: int | None, rank: int | None, step: int | None) -> Device | None:
        """Where a rank of a job ran a step. None if it has no timeline of that step."""
        timed = self.step_time.filter(pl.col("step").eq_missing(step), source="events")
        # A folder of release 0.1 has no `step_time`.
        rows = timed if self.step_time.height else self.ranks
        rows = rows.filter(job=pl.lit(job), rank=pl.lit(rank))
        return Device(*rows.select("profile", "device").row(0)) if rows.height else None

    @cached_for_run
    def steps_with_path(self, job: int | None) -> list[int]:
        """The few steps of a job whose critical path was found."""
        steps = self.of_run(CRITICAL_PATH).filter(job=pl.lit(job)).select("step").unique()
        return steps.collect()["step"].drop_nulls().sort().to_list()

    @cached_for_run
    def skews_ns(self, profile: str) -> dict[int, int]:
        """How far each device's clock is behind its host's."""
        rows = self.of_profile(CLOCK_SKEW, profile).select("device", "skew_ns")
        return dict(rows.collect().rows())

    @cached_for_run
    def ahead_ns(self, profile: str) -> int | None:
        """How far the profile's host clock is ahead of the common clock; None if not known."""
        rows = self.ranks.filter(profile=profile)
        if rows.is_empty() and self.ranks.height:
            # `stragglers` names only the first of a rank's profiles.
            rank, job = self.profiles[profile].rank, self.job_of(profile)
            rows = self.ranks.filter(rank=pl.lit(rank), job=pl.lit(job))
        for device, offset_ns in rows.select("device", "clock_offset_ns").drop_nulls().rows():
            return int(offset_ns) + self.skews_ns(profile).get(device, 0)
        return None

    def from_host(self, profile: str, time_ns: int) -> int:
        """A time of the profile's host, on the common clock."""
        return time_ns - (self.ahead_ns(profile) or 0)

    def from_device(self, device: Device, time_ns: int) -> int:
        """A time of the device, on the common clock."""
        skew_ns = 0 if device.number is None else self.skews_ns(device.profile).get(device.number)
        return self.from_host(device.profile, time_ns + (skew_ns or 0))


def _no_rows(table: Table) -> pl.LazyFrame:
    return identify(table.empty(), None, None, None, False).lazy()
