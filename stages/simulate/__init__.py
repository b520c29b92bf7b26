"""Simulates a training job, and writes its raw dumps together with the answers planted in them.

`model` gives a healthy step as ops, `faults` rewrites it, `program` does so for each rank, and
`timing` and `events` run it. The `*_records` modules encode the result, and `tables` states it.
"""

from stages.simulate.answers import Answers, Planted, simulate
from stages.simulate.dump import write_job
from stages.simulate.faults import EFFECTS
from stages.simulate.job import Fault, Job
from stages.simulate.sizing import with_tasks

__all__ = ["EFFECTS", "Answers", "Fault", "Job", "Planted", "simulate", "with_tasks", "write_job"]
