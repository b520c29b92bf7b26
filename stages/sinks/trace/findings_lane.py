"""The lane of findings: the worst instances of each, as slices named by its number and title."""

from collections.abc import Sequence

import polars as pl

from stages.model.tables.advice import ADVICE
from stages.sinks.trace.moments import Moment, Moments
from stages.sinks.trace.run_tables import Row, RunTables
from stages.sinks.trace.timeline_slices import HOST, SLICE_COLUMNS


def numbered_findings(run: RunTables) -> list[Row]:
    """The rows of `advice` in the report's order. Folders of release 0.1 have only `place`."""
    advice = run.of_run(ADVICE).with_columns(fix_order=pl.coalesce("fix_order", "place"))
    return advice.sort("fix_order").collect().to_dicts()


class FindingsLane:
    def __init__(self, run: RunTables, located: Sequence[tuple[Row, Moment]] = ()) -> None:
        """`located` has instances of the cluster's findings, whose evidence has no times."""
        self._run, self._located = run, located
        self._moments, self._findings = Moments(run), numbered_findings(run)

    def slices(self, profile: str) -> pl.DataFrame:
        """On the profile's host clock."""
        job = self._run.job_of(profile)
        own = {
            (one["rule"], one["cause"]): one
            for one in reversed(self._findings)
            if one["job"] == job or one["profile"] == profile or one["job"] is None
        }
        instances = [
            (own[key], self._moments.of_evidence(profile, row))
            for row in self._moments.evidence(profile).drop_nulls("start_ns").to_dicts()
            if (key := (row["rule"], row["cause"])) in own
        ]
        instances += [pair for pair in self._located if pair[1].device.profile == profile]
        rows = [
            {
                "device": HOST if moment.device.number is None else moment.device.number,
                "category": "finding",
                "name": f"{finding['fix_order']}. {finding['title']}",
                "start_ns": moment.start_ns + (self._run.ahead_ns(profile) or 0),
                "duration_ns": moment.end_ns - moment.start_ns,
                "step": moment.step,
                "kernel_id": moment.kernel_id,
                "instance": moment.name,
                "cost_ns": moment.cost_ns,
            }
            for finding, moment in instances
        ]
        return pl.DataFrame(rows, schema=SLICE_COLUMNS)
