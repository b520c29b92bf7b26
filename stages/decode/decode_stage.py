"""The `decode` stage: a part for each family of records, so that only the needed ones run."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.decode import (
    api,
    captured_graphs,
    frequency,
    hccl,
    nodes,
    pairing,
    pmu,
    task_log,
    task_track,
    tensors,
    ts_track,
)
from stages.decode.capture import read_capture
from stages.decode.device_ids import SPEC_FAMILY
from stages.decode.parts import DecodePart
from stages.decode.slices import list_streams
from stages.model.metric_groups import counter_headers
from stages.model.raw_capture import rows_of
from stages.model.tables import raw
from stages.model.tables.device import DEVICES

_FAMILY_PARTS = (
    *api.PARTS,
    *task_track.PARTS,
    *nodes.PARTS,
    *tensors.PARTS,
    *hccl.PARTS,
    *captured_graphs.PARTS,
    *task_log.PARTS,
    *ts_track.PARTS,
    *pairing.PARTS,
    *pmu.PARTS,
    *frequency.PARTS,
)
_LOOKUP_KINDS = ("additional.hash_dic", "additional.type_info_dic", SPEC_FAMILY.kind)
"""Files that give no table, and that the parts read to make sense of their own records."""
_DECODED_KINDS = {*_LOOKUP_KINDS, *(kind for part in _FAMILY_PARTS for kind in part.file_kinds)}
_CAUSES_OF_NO_KERNELS = ("unreadable_device", "missing_dictionary", "missing_types", "not_a_file")


def list_devices(tables: Tables, options: Options, context: Context) -> Tables:
    """Turn the record streams of a raw dump into columns, a chunk at a time."""
    capture = context.once(read_capture)
    for stream in context.once(list_streams):
        if stream.kind not in _DECODED_KINDS:
            detail = f"slices of {stream.kind}, a kind of record that npuflow does not decode."
            context.problems.note(
                stream.slices[0].path, "undecoded_file", len(stream.slices), detail
            )
    rows = [
        {
            "device": number,
            "platform": "npu",
            "chip": capture.chip.name,
            "host": capture.host_name,
            "cube_cores": device.cube_cores,
            "vector_cores": device.vector_cores,
            "rated_mhz": device.rated_mhz,
            "has_stars": capture.chip.scheduler != "hwts",
            "counter_headers": counter_headers(capture.chip, device),
        }
        for number, device in sorted(capture.devices.items())
    ]
    return {DEVICES: pl.DataFrame(rows, DEVICES.schema)}


def list_metadata(tables: Tables, options: Options, context: Context) -> Tables:
    capture = context.once(read_capture)
    return {
        raw.DUMP_INFO: rows_of(raw.DUMP_INFO, [capture]),
        raw.DEVICE_INFO: rows_of(raw.DEVICE_INFO, capture.devices.values()),
    }


def list_damage(tables: Tables, options: Options, context: Context) -> Tables:
    """It needs a table of each part that can find such damage, so that it runs after them."""
    found = [one for one in context.problems.listed() if one.kind in _CAUSES_OF_NO_KERNELS]
    return {raw.DECODE_DAMAGE: rows_of(raw.DECODE_DAMAGE, found)}


DECODE = (
    DecodePart(list_devices, [], [DEVICES]),
    DecodePart(list_metadata, [], [raw.DUMP_INFO, raw.DEVICE_INFO]),
    *_FAMILY_PARTS,
    DecodePart(list_damage, [raw.SPANS, raw.HOST_FLIPS], [raw.DECODE_DAMAGE]),
)
