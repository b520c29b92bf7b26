"""Finds when and where a finding happened, and for a wait, which other rank took part."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import polars as pl

from pipeline.run_cache import cached_for_run
from stages.advise.cluster_verdicts import RULE as CLUSTER_RULE
from stages.advise.rules.exposed_and_idle_time import EXPOSED
from stages.algorithms.intervals import END, IS_TIMED
from stages.model.tables.account import CLOCK_SKEW, SEGMENTS, STEP_TIME
from stages.model.tables.advice import EVIDENCE
from stages.model.tables.cluster import CLUSTER_COLLECTIVES, STRAGGLERS
from stages.model.tables.communication import COLLECTIVES
from stages.model.tables.device import KERNELS
from stages.sinks.trace.run_tables import Device, Row, RunTables

TABLES = (
    *(EVIDENCE, KERNELS, COLLECTIVES, SEGMENTS, CLOCK_SKEW),
    *(STEP_TIME, STRAGGLERS, CLUSTER_COLLECTIVES),
)

IS_ON_HOST = pl.col("kernel_id").is_null() & pl.col("name").is_not_null()
"""Whether a row of `evidence` is a host's op or call, and so has its time from the host's clock."""

_CALLS_SEARCHED = 16
"""How many collectives after a slow kernel are searched for a rank that waits."""
_SENDS_SEARCHED = 64


@dataclass(frozen=True)
class Wait:
    """One rank waits for another in a collective. Times are on the common clock."""

    late: Device
    waiting: Device
    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class Moment:
    """One instance of a finding. Times are on the common clock."""

    device: Device
    step: int | None
    name: str | None
    start_ns: int
    end_ns: int
    kernel_id: int | None = None
    place: int | None = None
    """Its row of `evidence`, if it has one."""
    cost_ns: int | None = None
    wait: Wait | None = None

    @property
    def devices(self) -> list[Device]:
        """Those to show, the late one first."""
        return [self.wait.late, self.wait.waiting] if self.wait else [self.device]


class Moments:
    def __init__(self, run: RunTables) -> None:
        self._run = run

    def of(self, finding: Row, limit: int) -> list[Moment]:
        """The worst instances of a row of `advice` that have a time, the worst first."""
        if finding["profile"] not in self._run.profiles:
            return []
        device = Device(finding["profile"], finding["device"])
        rows = self.evidence(device.profile).filter(
            pl.col("device").eq_missing(device.number), rule=finding["rule"], cause=finding["cause"]
        )
        if finding["rule"] == CLUSTER_RULE:
            return list(islice(self._of_verdict(finding, device, rows, limit), limit))
        timed = rows.drop_nulls("start_ns").head(limit).to_dicts()
        moments = [self.of_evidence(device.profile, row) for row in timed]
        if finding["rule"] == EXPOSED and finding["cause"] != "transfer":
            return [replace(one, wait=self._wait_in(one)) for one in moments]
        return moments

    def of_evidence(self, profile: str, row: Row) -> Moment:
        """The moment of a row of `self.evidence(profile)` that has a start."""
        moment = self._moment(Device(profile, row["device"]), row)
        if row["is_on_host"]:
            start_ns = self._run.from_host(profile, row["start_ns"])
            moment = replace(moment, start_ns=start_ns, end_ns=start_ns + (row["duration_ns"] or 0))
        return replace(moment, place=row["place"], cost_ns=row["cost_ns"])

    @cached_for_run
    def evidence(self, profile: str) -> pl.DataFrame:
        rows = self._run.of_profile(EVIDENCE, profile).drop("call_stack")
        return rows.with_columns(is_on_host=IS_ON_HOST).collect().sort("place", maintain_order=True)

    def _moment(self, device: Device, row: Row) -> Moment:
        start_ns = self._run.from_device(device, row["start_ns"])
        end_ns = start_ns + (row["duration_ns"] or 0)
        return Moment(device, row["step"], row.get("name"), start_ns, end_ns, row["kernel_id"])

    def _of_verdict(
        self, finding: Row, device: Device, evidence: pl.DataFrame, limit: int
    ) -> Iterator[Moment]:
        """The cluster's evidence is sums, so its instances are looked up in the timeline."""
        if finding["cause"] == "slow_link":
            return self._longest_transfers(device, limit)
        kernels = list(self._slow_kernels(device, evidence.head(limit)))
        return iter(kernels) if kernels else self._late_arrivals(finding, device, limit)

    def _slow_kernels(self, device: Device, evidence: pl.DataFrame) -> Iterator[Moment]:
        """The longest kernel of each type that the evidence names."""
        if evidence.is_empty():
            return
        kernel_type = pl.coalesce("op_type", "name").cast(pl.String)
        longest = (
            self._run.of_profile(KERNELS, device.profile)
            .filter(IS_TIMED, kernel_type.is_in(evidence["name"].to_list()), device=device.number)
            .filter(self._in_whole_steps(device))
            .select("kernel_id", "step", "start_ns", "duration_ns", name=kernel_type)
            .group_by("name")
            .agg(pl.all().get(pl.col("duration_ns").arg_max()))
            .collect()
        )
        for row in evidence.select("name", "place").join(longest, "name").sort("place").to_dicts():
            later = self._calls(device, row["step"]).filter(pl.col("start_ns") >= row["start_ns"])
            waits = (self._caused(device, call) for call in later.head(_CALLS_SEARCHED).to_dicts())
            wait = next(filter(None, waits), None)
            yield replace(self._moment(device, row), place=row["place"], wait=wait)

    def _in_whole_steps(self, device: Device) -> pl.Expr:
        steps = self._run.steps_of(device)
        whole = steps.filter(pl.col("is_partial").ne_missing(True))["step"].drop_nulls()
        return pl.col("step").is_in(whole.to_list()) if len(whole) else pl.lit(True)

    def _late_arrivals(self, finding: Row, blamed: Device, limit: int) -> Iterator[Moment]:
        """The collectives in which others waited longest for the blamed ranks."""
        is_blamed = pl.col("last_rank").is_in(finding["ranks"]) if finding["ranks"] else True
        worst = (
            self._run.of_run(CLUSTER_COLLECTIVES)
            .filter(is_blamed, pl.col("max_ns") > pl.col("transit_ns"), job=pl.lit(finding["job"]))
            .sort(pl.col("transit_ns") - pl.col("max_ns"), maintain_order=True)
            .head(limit)
            .collect()
        )
        for match in worst.to_dicts():
            if late := self._run.device_of_rank(match["job"], match["last_rank"], match["step"]):
                calls = self._calls(late, match["step"]).filter(duration_ns=match["transit_ns"])
                for call in calls.head(1).to_dicts():
                    yield replace(self._moment(late, call), wait=self._caused(late, call))
        if worst.is_empty():
            yield from self._late_sends(blamed)

    def _late_sends(self, device: Device) -> list[Moment]:
        """A pipeline's stages may meet only in sends, which `cluster_collectives` does not list."""
        sends = self._run.of_profile(COLLECTIVES, device.profile).filter(
            IS_TIMED, self._in_whole_steps(device), device=device.number, kind="send"
        )
        waited = [
            (wait.end_ns - wait.start_ns, replace(self._moment(device, send), wait=wait))
            for send in sends.head(_SENDS_SEARCHED).collect().to_dicts()
            if (wait := self._wait_for_send(device, send))
        ]
        return [moment for _, moment in sorted(waited, key=lambda pair: -pair[0])]

    def _longest_transfers(self, device: Device, limit: int) -> Iterator[Moment]:
        segments = self._run.of_profile(SEGMENTS, device.profile).filter(
            pl.col("state").is_in(["transfer", "unsplit"]), device=device.number
        )
        longest = segments.sort(-pl.col("duration_ns"), "start_ns").head(limit).collect()
        for row in longest.to_dicts():
            calls = self._calls(device, row["step"]).filter(kernel_id=pl.lit(row["kernel_id"]))
            yield self._moment(device, row | {"name": calls["name"].first()})

    def _wait_in(self, moment: Moment) -> Wait | None:
        """Who the device waited for in the moment's collective."""
        calls = self._calls(moment.device, moment.step)
        start_ns = moment.start_ns - self._run.from_device(moment.device, 0)
        own = calls.filter(start_ns=start_ns, duration_ns=moment.end_ns - moment.start_ns)
        for call in own.head(1).to_dicts():
            match = self._match(moment.device, call)
            rank = match["last_rank"] if match else call["peer"]
            if late := self._other(moment.device, rank, moment.step):
                return Wait(late, moment.device, moment.start_ns, moment.end_ns)
        return None

    def _caused(self, device: Device, call: Row) -> Wait | None:
        """The longest wait for the device in one of its collectives, if it arrived last."""
        if call["kind"] == "send":
            return self._wait_for_send(device, call)
        match = self._match(device, call)
        if not match or match["last_rank"] != self._run.profiles[device.profile].rank:
            return None
        waiting = self._other(device, match["first_rank"], call["step"])
        end_ns = self._moment(device, call).end_ns
        return Wait(device, waiting, end_ns - match["max_ns"], end_ns) if waiting else None

    def _wait_for_send(self, device: Device, send: Row) -> Wait | None:
        """The peer's receive that ends nearest to the send's end, if it began before the send."""
        waiting = self._other(device, send["peer"], send["step"])
        if waiting is None:
            return None
        sent = self._moment(device, send)
        end = END + self._run.from_device(waiting, 0)
        receives = self._calls(waiting, send["step"]).filter(kind="receive")
        for row in receives.sort((end - sent.end_ns).abs(), "start_ns").head(1).to_dicts():
            received = self._moment(waiting, row)
            if received.start_ns < sent.start_ns < received.end_ns:
                return Wait(device, waiting, received.start_ns, received.end_ns)
        return None

    def _other(self, device: Device, rank: int | None, step: int | None) -> Device | None:
        """Another rank of the device's job, if both have a timeline and their clocks are known."""
        other = self._run.device_of_rank(self._run.job_of(device.profile), rank, step)
        if other is None or other == device:
            return None
        is_known = all(self._run.ahead_ns(one.profile) is not None for one in (device, other))
        return other if is_known else None

    def _match(self, device: Device, call: Row) -> Row | None:
        """The call's row of `cluster_collectives`. On a GPU, many rows have its name and group,
        so the one is taken whose shortest or longest stay is nearest to the call's own."""
        stay_ns = call["duration_ns"]
        rows = self._matched(self._run.job_of(device.profile), call["step"]).filter(
            pl.col("transit_ns") <= stay_ns,
            pl.col("max_ns") >= stay_ns,
            pl.lit(call["group"] is None) | (pl.col("group") == pl.lit(call["group"], pl.String)),
            kind=pl.lit(call["kind"], pl.String),
        )
        distance = pl.min_horizontal(pl.col("max_ns") - stay_ns, stay_ns - pl.col("transit_ns"))
        is_other_name = pl.col("name").ne_missing(pl.lit(call["name"], pl.String))
        best = rows.sort(is_other_name, distance, maintain_order=True)
        return best.row(0, named=True) if best.height else None

    @cached_for_run
    def _calls(self, device: Device, step: int | None) -> pl.DataFrame:
        calls = self._run.of_profile(COLLECTIVES, device.profile).filter(
            IS_TIMED, pl.col("step").eq_missing(step), device=pl.lit(device.number)
        )
        return calls.collect().sort("start_ns", maintain_order=True)

    @cached_for_run
    def _matched(self, job: int | None, step: int | None) -> pl.DataFrame:
        rows = self._run.of_run(CLUSTER_COLLECTIVES)
        return rows.filter(pl.col("step").eq_missing(step), job=pl.lit(job)).collect()
