"""Simulates a training job, and writes its raw dumps together with the right answers.

`healthy_step` lists the ops of a step, `faults` says how each fault changes them, and `program`
applies the faults to each rank. `op_timing` times the ops and `job_events` turns them into rows.
The `*_writer` modules encode those rows as dump files; `expected_tables` gives them as tables.

Terms:

- op: one thing that the host does, with the device task that it launches, if any.
- slot: an op's place in the healthy step. A fault may put several ops into one slot.
- position: an op's index in the step once faults are applied.
- event: one execution of an op on one device.
- replica: which of its process's devices an event is on. Each runs its own copy of the job.
"""

from stages.simulate.answers import Answers, Planted, simulate
from stages.simulate.dump import write_job
from stages.simulate.faults import EFFECTS
from stages.simulate.job import Fault, Job
from stages.simulate.sizing import with_tasks

__all__ = ["EFFECTS", "Answers", "Fault", "Job", "Planted", "simulate", "with_tasks", "write_job"]
