"""The `task_join` stage: the host's side once for the profile, and the rest for each device."""

from collections.abc import Callable, Mapping, Sequence

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables
from pipeline.windows import Windowed
from stages.assemble.aicpu_collectives import AICPU_NEEDS
from stages.assemble.aicpu_ops import OP_NEEDS, list_aicpu_ops
from stages.assemble.collective_runs import gather_collectives, list_collectives, list_transfers
from stages.assemble.in_windows import collectives, host_side, listings, matches
from stages.assemble.kernels_and_tasks import CHECK_NEEDS, list_kernels, list_tasks, require_kernels
from stages.assemble.launches import LAUNCH_NEEDS, describe_launches
from stages.assemble.match_tasks import match_tasks
from stages.model.profile_kinds import RAW
from stages.model.tables import raw
from stages.model.tables.aicpu import AICPU_OPS, AICPU_TASKS, GROUP_STREAMS
from stages.model.tables.communication import COLLECTIVES, GROUPS, TRANSFERS
from stages.model.tables.device import TASKS
from stages.model.tables.host import STEPS

_Function = Callable[[Tables, Options, Context], Tables]


def _per_device(
    function: _Function,
    needs: Sequence[Table],
    gives: Sequence[Table],
    windowed: Windowed | None,
    columns: Mapping[Table, Sequence[str]] | None = None,
) -> Stage:
    needs = [*needs, raw.DUMP_INFO, raw.DEVICE_INFO]
    return Stage(
        function,
        needs,
        gives,
        "device",
        kinds=[RAW],
        all_steps=True,
        in_outline=True,
        windowed=windowed,
        columns=columns or {},
    )


_HOST_SIDE = (raw.LAUNCHES, raw.HOST_TASKS, raw.HOST_COLLECTIVES, raw.LAUNCH_DAMAGE)
_MATCHES = (raw.MATCHED_TASKS, raw.MATCH_COUNTS, raw.MATCH_DAMAGE)
_TASKS = (raw.MATCHED_TASKS, raw.LAUNCHES, STEPS)
_RUNS = (raw.COLLECTIVE_RUNS, raw.SUBTASKS, AICPU_TASKS)
_KERNELS = (raw.JOINED_KERNELS, raw.OP_TASKS, raw.OP_DURATIONS)

TASK_JOIN = (
    Stage(
        describe_launches,
        LAUNCH_NEEDS,
        _HOST_SIDE,
        kinds=[RAW],
        all_steps=True,
        in_outline=True,
        windowed=host_side.DESCRIBE_LAUNCHES,
    ),
    _per_device(
        match_tasks,
        [raw.HOST_TASKS, raw.BATCHED_DEVICE, raw.LAUNCHES, GROUP_STREAMS],
        _MATCHES,
        matches.MATCH_TASKS,
    ),
    _per_device(
        gather_collectives,
        [*_TASKS, raw.HOST_COLLECTIVES, raw.HCCL_TASKS, *AICPU_NEEDS],
        _RUNS,
        collectives.GATHER_COLLECTIVES,
    ),
    _per_device(
        list_kernels,
        [*_TASKS, raw.COLLECTIVE_RUNS, AICPU_TASKS, raw.BATCHED_BLOCKS],
        _KERNELS,
        listings.LIST_KERNELS,
    ),
    _per_device(list_tasks, [*_TASKS, AICPU_TASKS], [TASKS], listings.LIST_TASKS),
    _per_device(
        list_collectives,
        [raw.COLLECTIVE_RUNS, raw.JOINED_KERNELS, TRANSFERS, GROUPS],
        [COLLECTIVES],
        None,
        {
            raw.JOINED_KERNELS: ["kernel_id", "role"],
            TRANSFERS: ["device", "collective_id", "source", "target"],
        },
    ),
    _per_device(
        list_transfers, [*_RUNS, raw.HCCL_DETAILS], [TRANSFERS], collectives.LIST_TRANSFERS
    ),
    Stage(
        list_aicpu_ops,
        OP_NEEDS,
        [AICPU_OPS],
        kinds=[RAW],
        all_steps=True,
        in_outline=True,
        windowed=listings.LIST_AICPU_OPS,
    ),
    Stage(
        require_kernels,
        CHECK_NEEDS,
        [raw.CHECKED_KERNELS],
        kinds=[RAW],
        windowed=listings.REQUIRE_KERNELS,
    ),
)
