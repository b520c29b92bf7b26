"""What was planted in a job, to hold a reader or an analysis against."""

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
from stages.simulate import timing
from stages.simulate.events import STEP_MARKER_GAP_NS, Timeline, build_timeline
from stages.simulate.job import Fault, Job
from stages.simulate.program import afflicted, build_program, placed
from stages.simulate.tables import planted_tables


@dataclass(frozen=True)
class Planted:
    fault: Fault
    """With its size and its place filled in."""
    ranks: tuple[int, ...]
    """Those that have it in some step."""
    cost_ns: int
    """The mean step's time, less that of the same job without this fault."""


@dataclass(frozen=True)
class Answers:
    """Each part is worked out when it is first asked for."""

    job: Job
    timeline: Timeline

    @cached_property
    def tables(self) -> dict[Table, pl.DataFrame]:
        """`kernels`, `collectives`, `transfers`, `steps`, `groups` and `devices`, of all ranks."""
        return planted_tables(self.timeline)

    def tables_of_rank(self, rank: int) -> dict[Table, pl.DataFrame]:
        """The same as a profile's stage gets them, with no identity columns."""
        return {
            table: frame.filter(rank=rank).drop("profile", "rank")
            for table, frame in self.tables.items()
        }

    @property
    def step_ns(self) -> int:
        """The mean over all ranks and steps."""
        return round(float(np.diff(self.timeline.bounds).mean())) - STEP_MARKER_GAP_NS

    @cached_property
    def faults(self) -> list[Planted]:
        return [self._planted(index) for index in range(len(self.job.faults))]

    def _planted(self, index: int) -> Planted:
        faults = list(self.job.faults)
        fault = faults.pop(index)
        stages = timing.run(build_program(self.job.model_copy(update={"faults": tuple(faults)})))
        without = np.mean([np.diff(stage.bounds[:, 1:]) for stage in stages])
        ranks = np.flatnonzero(afflicted(self.job, fault)[:, 1:].any(axis=1))
        cost_ns = round(np.diff(self.timeline.bounds).mean() - without)
        return Planted(placed(self.job, fault), tuple(ranks.tolist()), cost_ns)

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
    for fault in program.idle_faults:
        raise ConfigError(
            f"the fault {fault.kind} changes nothing in this job, which lacks the ops that it acts "
            "on. Faults of communication need several ranks, those of gradients data_parallel "
            "above 1, and slow_op the op_type of a kernel."
        )
    return Answers(job, build_timeline(program))
