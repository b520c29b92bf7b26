"""Simulates a serving engine that marks no steps, and writes its text exports with the answers.

`batches` schedules the requests, `passes` lists the kernels of a batch, `timing` runs them on the
ranks, and `text_export` writes what the profiler would have seen.
"""

from stages.simulate.serving.serving_job import ServingJob
from stages.simulate.serving.text_export import write_serving_job
from stages.simulate.serving.timing import serve

__all__ = ["ServingJob", "serve", "write_serving_job"]
