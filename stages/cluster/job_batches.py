"""Reads the calls of each job a few steps at a time, so that memory stays bounded."""

from collections.abc import Iterator

import polars as pl

from pipeline.table import STREAMING, Scans
from stages.cluster.step_batch import StepBatch
from stages.model.tables.rank_summary import CALLS, MEMBERSHIPS

CAPTURE = ["profile", "device"]
BATCH_COLLECTIVES = 100_000


class Jobs:
    """The ranks of a run's jobs.

    Rank indexes count through the whole run here, but from 0 within a batch and its results.
    """

    rank_steps: pl.DataFrame
    """The rows of `DEVICE_STEPS` with those of `CAPTURES`, in order of rank index and step."""
    ranks: pl.DataFrame
    """One row per rank index."""
    compared: pl.DataFrame
    """The rank steps that have collectives, in jobs where two or more ranks have."""

    def __init__(self, tables: Scans, device_steps: pl.DataFrame, captures: pl.DataFrame) -> None:
        self._calls = tables[CALLS]
        places = captures.select(*CAPTURE, "job", "job_name", "size", "rank_index").drop_nulls(
            "rank_index"
        )
        least_size = pl.coalesce("world_size", pl.col("least_size").max().over("job"))
        self.rank_steps = (
            device_steps.join(places, on=CAPTURE)
            .sort("rank_index", "step")
            .with_columns(least_size=least_size)
        )
        self.ranks = self.rank_steps.unique("rank_index", keep="first", maintain_order=True).select(
            *("rank_index", "job", "size", "profile", "rank", "device", "host"),
            *("world_size", "least_size", "stated_stage"),
        )
        self.compared = self.rank_steps.filter(pl.col("collectives") > 0).filter(
            pl.col("rank_index").n_unique().over("job") > 1
        )
        self.first_index: dict[int, int] = dict(
            self.ranks.group_by("job").agg(pl.col("rank_index").min()).rows()
        )
        profiles = self.compared.select("profile", "rank_index", "job").unique()
        self.memberships = (
            tables[MEMBERSHIPS]
            .collect(engine=STREAMING)
            .join(profiles, on="profile")
            .sort("profile")
            .unique(["rank_index", "group"], keep="first")
        )

    def of(self, job: int, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows of one job, with rank indexes that count from 0."""
        return rows.filter(job=job).with_columns(pl.col("rank_index") - self.first_index[job])

    def batches(
        self, budget: int, only: list[int] | None = None
    ) -> Iterator[tuple[int, StepBatch]]:
        """Yield a job's number and whole steps of it, with about `budget` calls in all.

        `only` lists the jobs, if not all are wanted. Small jobs share one scan of the files.
        """
        chosen = self.compared if only is None else self.compared.filter(pl.col("job").is_in(only))
        for some in _readings(chosen, budget):
            places = some.select(
                *CAPTURE, "step", "job", rank_step=pl.int_range(pl.len()).over("job")
            )
            is_read = pl.col("step").is_between(some["step"].min(), some["step"].max())
            calls = (
                self._calls.filter(is_read)
                .join(places.lazy(), on=[*CAPTURE, "step"], maintain_order="left")
                .drop(*CAPTURE, "rank")
                .collect(engine=STREAMING)
                .sort("job", "rank_step", maintain_order=True)
            )
            for (job,), own in some.partition_by("job", as_dict=True).items():
                first, last = (calls["job"].search_sorted(job, side) for side in ("left", "right"))
                ranks, groups, steps = (
                    self.of(job, rows) for rows in (self.ranks, self.memberships, own)
                )
                yield job, StepBatch(ranks, groups, steps, calls[first:last])


def _readings(rank_steps: pl.DataFrame, budget: int) -> list[pl.DataFrame]:
    """The rank steps, in parts of whole steps with about `budget` calls."""
    steps = rank_steps.group_by("job", "step").agg(pl.col("collectives").sum()).sort("job", "step")
    numbers, number, held = [], 0, 0
    for count in steps["collectives"]:
        if held and held + count > budget:
            number, held = number + 1, 0
        numbers.append(number)
        held += count
    readings = steps.select("job", "step", reading=pl.Series(numbers, dtype=pl.Int64))
    rank_steps = rank_steps.join(readings, on=["job", "step"])
    return rank_steps.sort("reading", "rank_index", "step").partition_by("reading")
