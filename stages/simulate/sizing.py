"""Grows a job to a wanted size."""

from stages.simulate.answers import simulate
from stages.simulate.events import Timeline, of_kind
from stages.simulate.job import Job
from stages.simulate.ops import Kind
from stages.simulate.subtasks import subtasks_of

_LAYERS, _MICROBATCHES = 32, 8


def device_tasks(timeline: Timeline, rank: int = 0) -> int:
    """The pairs of a start and an end in the task logs of a rank."""
    events = timeline.of_rank(rank)
    collectives = events[of_kind(events, Kind.COLLECTIVE)]
    is_mix = timeline.program.column(lambda op: op.mix_blocks > 0)[events["op"]]
    subtasks = subtasks_of(timeline.program, collectives)
    return int((events["kind"] >= Kind.KERNEL).sum() + is_mix.sum() + subtasks.counts.sum())


def with_tasks(job: Job, tasks: int) -> Job:
    """The job with about so many device tasks on its first rank.

    Of layers, microbatches and steps, it grows in that order those that the job was not given.
    """
    for field, most in (("layers", _LAYERS), ("microbatches", _MICROBATCHES), ("steps", tasks)):
        if field not in job.model_fields_set:
            one_step = simulate(job.model_copy(update={"steps": 1})).timeline
            wanted = getattr(job, field) * tasks / (device_tasks(one_step) * job.steps)
            job = job.model_copy(update={field: min(max(round(wanted), 1), most)})
    return job
