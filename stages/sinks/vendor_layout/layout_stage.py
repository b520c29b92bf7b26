"""The `vendor_layout` sink. Each file is a part of its own, so files are written in parallel."""

from functools import partial

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from stages.analyze.vendor_view.communication_summary import SUMMARIES, summarise
from stages.analyze.vendor_view.connections import connect_launches
from stages.analyze.vendor_view.linked_collectives import link_collectives
from stages.analyze.vendor_view.linked_tasks import hidden_counters, link_tasks, list_sent_ops
from stages.analyze.vendor_view.op_device_times import op_device_times
from stages.analyze.vendor_view.overlap_lanes import overlap_lanes
from stages.decode.clock_lane import clock_lane
from stages.decode.layout_names import describe_capture, name_groups, number_calls
from stages.model.profile_kinds import CPU_ONLY, EXPORTED, RAW
from stages.model.tables import aicpu, raw
from stages.model.tables import vendor_layout as layout
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.device import COUNTERS, DEVICES, KERNELS, TASKS
from stages.model.tables.host import OPS, STEPS
from stages.model.tables.samples import CORE_METRICS, READINGS
from stages.sinks.vendor_layout import layout_files as files
from stages.sinks.vendor_layout.device_database import DEVICE_DATABASE_LARGE, DEVICE_DATABASE_NEEDS
from stages.sinks.vendor_layout.device_timeline import DEVICE_TIMELINE_LARGE, DEVICE_TIMELINE_NEEDS
from stages.sinks.vendor_layout.framework_events import FRAMEWORK_NEEDS
from stages.sinks.vendor_layout.memory_files import MEMORY_NEEDS
from stages.sinks.vendor_layout.mstx_files import MSTX_NEEDS
from stages.sinks.vendor_layout.sample_database import SAMPLE_NEEDS
from stages.sinks.vendor_layout.stage_parts import LayoutOptions, file_part, table_part


def note_export(tables: Tables, options: Options, context: Context) -> None:
    """Write each raw profile's folder as the vendor's tools would have left it."""
    detail = (
        "the vendor's layout is written from a raw dump, and this profile was read from an "
        "export. If it has its dump too, set prefer=raw."
    )
    context.problems.note(context.profile.path, "no_vendor_layout", 1, detail)


_whole_part = partial(Stage, options=LayoutOptions, kinds=[RAW], as_recorded=True)
_METADATA = (raw.DUMP_INFO, raw.DEVICE_INFO)
_TASKS = (raw.MATCHED_TASKS, raw.LAUNCHES, layout.CONNECTIONS)

_TABLE_PARTS = (
    _whole_part(describe_capture, [], [layout.CAPTURE]),
    _whole_part(name_groups, [raw.COLLECTIVE_RUNS], [layout.GROUP_NAMES]),
    _whole_part(
        clock_lane, [raw.CLOCK_READINGS, CORE_METRICS], [layout.CORE_CLOCK, layout.CLOCK_COUNTERS]
    ),
    table_part(number_calls, [raw.API_CALLS], [], [layout.LINKED_CALLS]),
    table_part(
        connect_launches,
        [layout.LINKED_CALLS, raw.BATCHED_HOST, raw.LAUNCHES],
        [raw.DUMP_INFO],
        [layout.CONNECTIONS],
    ),
    table_part(
        link_tasks,
        [*_TASKS, raw.OP_TASKS],
        [aicpu.GROUP_STREAMS, STEPS, *_METADATA],
        [layout.LINKED_TASKS],
        "device",
    ),
    table_part(
        list_sent_ops,
        [raw.HOST_TASKS, raw.LAUNCHES],
        [raw.BATCHED_BLOCKS, aicpu.GROUP_STREAMS, *_METADATA],
        [layout.SENT_OPS],
        "device",
    ),
    table_part(
        hidden_counters,
        [raw.OP_TASKS, raw.PMU_RECORDS],
        [raw.CLOCK_READINGS, *_METADATA],
        [layout.HIDDEN_COUNTERS],
        "device",
    ),
    table_part(
        link_collectives,
        [*_TASKS, raw.SUBTASKS, raw.HCCL_DETAILS, raw.HCCL_EXTRAS],
        [raw.COLLECTIVE_RUNS, aicpu.AICPU_TASKS, *_METADATA],
        [layout.LINKED_COLLECTIVES, layout.LINKED_SUBTASKS],
        "device",
    ),
    table_part(
        overlap_lanes,
        [layout.LINKED_TASKS],
        [layout.LINKED_COLLECTIVES],
        [layout.OVERLAP],
        "device",
        all_steps=False,
    ),
    table_part(
        summarise,
        [layout.LINKED_SUBTASKS],
        [layout.LINKED_COLLECTIVES, layout.CAPTURE],
        SUMMARIES,
        "device",
        all_steps=False,
    ),
    table_part(
        op_device_times,
        [layout.LINKED_TASKS],
        [OPS, layout.LINKED_COLLECTIVES],
        [layout.OP_DEVICE_TIMES],
        kinds=[RAW, CPU_ONLY],
    ),
)
_FILE_PARTS = (
    file_part(
        files.write_database,
        "database",
        DEVICE_DATABASE_LARGE,
        [
            *DEVICE_DATABASE_NEEDS,
            *MSTX_NEEDS,
            *SAMPLE_NEEDS,
            *FRAMEWORK_NEEDS,
            *MEMORY_NEEDS,
            STEPS,
        ],
    ),
    file_part(files.write_analysis, "database", small=[BREAKDOWN, *SUMMARIES]),
    file_part(
        files.write_timeline,
        "text",
        DEVICE_TIMELINE_LARGE,
        [*DEVICE_TIMELINE_NEEDS, *MSTX_NEEDS, raw.SELECTED_MARKS, READINGS, *FRAMEWORK_NEEDS],
    ),
    file_part(files.write_kernels, "text", [KERNELS, COUNTERS, DEVICES]),
    file_part(files.write_tasks, "text", [TASKS]),
    file_part(files.write_small_csvs, "text", small=list(files.SMALL_CSVS.values())),
    file_part(
        files.write_worker_csvs,
        "text",
        small=[OPS, layout.OP_DEVICE_TIMES, BREAKDOWN, *MEMORY_NEEDS],
    ),
    file_part(files.write_summaries, "text", small=SUMMARIES),
    file_part(files.copy_metadata, "both"),
)

VENDOR_LAYOUT = (
    Stage(note_export, options=LayoutOptions, kinds=EXPORTED),
    *_TABLE_PARTS,
    *_FILE_PARTS,
)
