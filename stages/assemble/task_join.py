"""The `task_join` stage: the host's side once for the profile, and the rest for each device."""

from collections.abc import Callable, Sequence

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables
from stages.assemble import collective_runs, kernels_and_tasks, launches, match_tasks
from stages.model.profile_kinds import RAW
from stages.model.tables import raw
from stages.model.tables.communication import COLLECTIVES, GROUPS, TRANSFERS
from stages.model.tables.device import TASKS
from stages.model.tables.host import STEPS


def _per_device(
    function: Callable[[Tables, Options, Context], Tables], needs: Sequence[Table], *gives: Table
) -> Stage:
    return Stage(function, [*needs, raw.DUMP_INFO, raw.DEVICE_INFO], gives, "device", kinds=[RAW])


_MATCHED = (raw.MATCHED_TASKS, raw.LAUNCHES, STEPS)

TASK_JOIN = (
    Stage(
        launches.describe_launches,
        launches.NEEDS,
        [raw.LAUNCHES, raw.HOST_TASKS, raw.HOST_COLLECTIVES, raw.LAUNCH_DAMAGE],
        kinds=[RAW],
    ),
    _per_device(
        match_tasks.match_tasks,
        [raw.HOST_TASKS, raw.BATCHED_DEVICE, raw.LAUNCHES],
        raw.MATCHED_TASKS,
        raw.MATCH_COUNTS,
        raw.MATCH_DAMAGE,
    ),
    _per_device(
        collective_runs.gather_collectives,
        [*_MATCHED, raw.HOST_COLLECTIVES, raw.HCCL_TASKS],
        raw.COLLECTIVE_RUNS,
        raw.SUBTASKS,
    ),
    _per_device(
        kernels_and_tasks.list_kernels,
        [*_MATCHED, raw.COLLECTIVE_RUNS, raw.BATCHED_BLOCKS],
        raw.JOINED_KERNELS,
        raw.OP_TASKS,
        raw.OP_DURATIONS,
    ),
    _per_device(kernels_and_tasks.list_tasks, _MATCHED, TASKS),
    _per_device(
        collective_runs.list_collectives,
        [raw.COLLECTIVE_RUNS, raw.JOINED_KERNELS, TRANSFERS, GROUPS],
        COLLECTIVES,
    ),
    _per_device(
        collective_runs.list_transfers,
        [raw.COLLECTIVE_RUNS, raw.SUBTASKS, raw.HCCL_DETAILS],
        TRANSFERS,
    ),
    Stage(
        kernels_and_tasks.require_kernels,
        [raw.JOINED_KERNELS, raw.MATCH_COUNTS, raw.DUMP_INFO, *kernels_and_tasks.DAMAGE_TABLES],
        [raw.CHECKED_KERNELS],
        kinds=[RAW],
    ),
)
