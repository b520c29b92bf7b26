"""The `decode` stage: a part for each family of records, so that only the needed ones run."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from pipeline.windows import Large, Windowed, Windows
from stages.decode import (
    aicpu_data,
    api_events,
    captured_graphs,
    core_frequency,
    dpu_tasks,
    hccl_info,
    node_info,
    pair_task_log,
    pmu_records,
    task_log,
    task_track,
    ts_track,
)
from stages.decode.clock_checks import checked_metadata
from stages.decode.decode_parts import DecodePart
from stages.decode.slices import list_data_files
from stages.decode.stream_task_ids import SPEC_FAMILY
from stages.decode.system import families
from stages.model.dump_metadata import rows_of
from stages.model.metric_groups import counter_headers
from stages.model.tables import raw
from stages.model.tables.device import DEVICES

_FAMILY_PARTS = (
    *api_events.PARTS,
    *task_track.PARTS,
    *node_info.PARTS,
    *hccl_info.PARTS,
    *captured_graphs.PARTS,
    *task_log.PARTS,
    *ts_track.PARTS,
    *pair_task_log.PARTS,
    *pmu_records.PARTS,
    *core_frequency.PARTS,
    *aicpu_data.PARTS,
    *dpu_tasks.PARTS,
    *families.PARTS,
)
_LOOKUP_KINDS = ("additional.hash_dic", "additional.type_info_dic", SPEC_FAMILY.kind)
"""Files that give no table, and that the parts read to make sense of their own records."""
_DECODED_KINDS = {*_LOOKUP_KINDS, *(kind for part in _FAMILY_PARTS for kind in part.file_kinds)}
_CAUSES_OF_NO_KERNELS = ("unreadable_device", "missing_dictionary", "missing_types", "not_a_file")


def list_devices(tables: Tables, options: Options, context: Context) -> Tables:
    """Turn the record streams of a raw dump into columns, a chunk at a time."""
    dump = context.once(checked_metadata)
    for file in context.once(list_data_files):
        if file.kind not in _DECODED_KINDS:
            detail = f"slices of {file.kind}, a kind of record that npuflow does not decode."
            context.problems.note(file.slices[0].path, "undecoded_file", len(file.slices), detail)
    rows = [
        {
            "device": number,
            "platform": "npu",
            "chip": dump.chip.name,
            "host": dump.host_name,
            "cube_cores": device.cube_cores,
            "vector_cores": device.vector_cores,
            "rated_mhz": device.rated_mhz,
            "has_stars": dump.chip.has_stars,
            "counter_headers": counter_headers(dump.chip, device),
        }
        for number, device in sorted(dump.devices.items())
    ]
    return {DEVICES: pl.DataFrame(rows, DEVICES.schema)}


def list_metadata(tables: Tables, options: Options, context: Context) -> Tables:
    dump = context.once(checked_metadata)
    return {
        raw.DUMP_INFO: rows_of(raw.DUMP_INFO, [dump]),
        raw.DEVICE_INFO: rows_of(raw.DEVICE_INFO, dump.devices.values()),
    }


def list_damage(tables: Tables, options: Options, context: Context) -> Tables:
    """It needs a table of each part that can find such damage, so that it runs after them."""
    found = [one for one in context.problems.listed() if one.kind in _CAUSES_OF_NO_KERNELS]
    return {raw.DECODE_DAMAGE: rows_of(raw.DECODE_DAMAGE, found)}


def _damage_of_spilled(large: Large, small: Tables, options: Options, windows: Windows) -> Tables:
    return list_damage(small, options, windows.context)


DECODE = (
    DecodePart(list_devices, [], [DEVICES]),
    DecodePart(list_metadata, [], [raw.DUMP_INFO, raw.DEVICE_INFO]),
    *_FAMILY_PARTS,
    DecodePart(
        list_damage,
        [raw.SPANS, raw.HOST_FLIPS],
        [raw.DECODE_DAMAGE],
        windowed=Windowed(_damage_of_spilled),
    ),
)
