"""Grows a job to a wanted size."""

from stages.simulate.answers import simulate
from stages.simulate.job import Job
from stages.simulate.job_events import JobEvents, has_task, of_kind
from stages.simulate.ops import Kind
from stages.simulate.subtasks import subtasks_of

_LAYERS, _MICROBATCHES = 32, 8


def device_tasks(job_events: JobEvents, rank: int = 0) -> int:
    """How many tasks a rank's task logs hold, each as a start and an end record."""
    events = job_events.of_rank(rank)
    collectives = events[of_kind(events, Kind.COLLECTIVE)]
    is_mix = job_events.program.column(lambda op: op.mix_blocks > 0)[events["op"]]
    subtasks = subtasks_of(job_events.program, collectives)
    return int(has_task(events).sum() + is_mix.sum() + subtasks.counts.sum())


def with_tasks(job: Job, tasks: int) -> Job:
    """The job, grown to about `tasks` device tasks on its first rank.

    It raises layers, then microbatches, then steps, but none that the job sets explicitly.
    """
    for field, most in (("layers", _LAYERS), ("microbatches", _MICROBATCHES), ("steps", tasks)):
        if field not in job.model_fields_set:
            one_step = simulate(job.model_copy(update={"steps": 1})).job_events
            wanted = getattr(job, field) * tasks / (device_tasks(one_step) * job.steps)
            job = job.model_copy(update={field: min(max(round(wanted), 1), most)})
    return job
