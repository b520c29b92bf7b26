"""The right answers for a simulated job, to check a reader or an analysis against."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from pipeline.errors import ConfigError
from pipeline.table import Table
from stages.model.tables.communication import COLLECTIVES
from stages.model.tables.device import KERNELS
from stages.model.tables.host import STEPS
from stages.simulate import op_timing
from stages.simulate.expected_tables import expected_tables
from stages.simulate.job import Fault, Job
from stages.simulate.job_events import STEP_MARKER_GAP_NS, JobEvents, build_job_events
from stages.simulate.program import build_program, has_fault, with_defaults


@dataclass(frozen=True)
class Planted:
    fault: Fault
    """The fault, with its default size and place filled in."""
    ranks: tuple[int, ...]
    """The ranks that have it in at least one step."""
    cost_ns: int
    """The mean step's time, less that of the same job without this fault."""


@dataclass(frozen=True)
class Answers:
    """A simulated job. Its tables and the costs of its faults are computed on first use."""

    job: Job
    job_events: JobEvents

    @cached_property
    def tables(self) -> dict[Table, pl.DataFrame]:
        """`kernels`, `collectives`, `transfers`, `steps`, `groups` and `devices`, of all ranks."""
        return expected_tables(self.job_events)

    def tables_of_rank(self, rank: int) -> dict[Table, pl.DataFrame]:
        """One rank's tables as a stage gets them, without the `profile` and `rank` columns."""
        return {
            table: frame.filter(rank=rank).drop("profile", "rank")
            for table, frame in self.tables.items()
        }

    @property
    def step_ns(self) -> int:
        """The mean step time over all ranks and steps."""
        return round(float(np.diff(self.job_events.bounds).mean())) - STEP_MARKER_GAP_NS

    @cached_property
    def faults(self) -> list[Planted]:
        return [self._planted(index) for index in range(len(self.job.faults))]

    def _planted(self, index: int) -> Planted:
        faults = list(self.job.faults)
        fault = faults.pop(index)
        stages = op_timing.run(build_program(self.job.model_copy(update={"faults": tuple(faults)})))
        without = np.mean([np.diff(stage.bounds[:, 1:]) for stage in stages])
        ranks = np.flatnonzero(has_fault(self.job, fault)[:, 1:].any(axis=1))
        cost_ns = round(np.diff(self.job_events.bounds).mean() - without)
        return Planted(with_defaults(self.job, fault), tuple(ranks.tolist()), cost_ns)

    def write(self, folder: Path) -> None:
        for table in (KERNELS, COLLECTIVES, STEPS):
            with (folder / f"{table.name}.parquet").open("wb") as file:
                self.tables[table].write_parquet(file, compression="snappy")
        summary = {
            "synthetic": True,
            "job": self.job.model_dump(mode="json"),
            "step_ns": self.step_ns,
            "faults": [
                {**one.fault.model_dump(), "ranks": list(one.ranks), "cost_ns": one.cost_ns}
                for one in self.faults
            ],
        }
        # A JSON file beside profiles would have to be opened, to see that it is no trace.
        text = yaml.safe_dump(summary, sort_keys=False, default_flow_style=None)
        (folder / "answers.yaml").write_text(text, "utf-8")


def simulate(job: Job) -> Answers:
    """Run a job in memory."""
    program = build_program(job)
    if program.ineffective_faults:
        fault = program.ineffective_faults[0]
        raise ConfigError(
            f"the fault {fault.kind} changes nothing in this job, which lacks the ops that it acts "
            "on. Faults of communication need several ranks, those of gradients data_parallel "
            "above 1, and slow_op the op_type of a kernel."
        )
    return Answers(job, build_job_events(program))
