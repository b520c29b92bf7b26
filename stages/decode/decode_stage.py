"""The `decode` stage: a part for each family of records, so that only the needed ones run."""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Scope, Stage
from pipeline.table import Table, Tables
from stages.decode import (
    api,
    captured_graphs,
    device_ids,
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
from stages.decode.records import Chunk, DecodeOptions
from stages.decode.slices import list_streams
from stages.model.metric_groups import counter_headers
from stages.model.profile_kinds import RAW
from stages.model.tables import raw
from stages.model.tables.device import DEVICES, DPU_KERNELS, FLIPS, FREQUENCY
from stages.model.tables.host import API, STEPS

_Function = Callable[[Any, Any, Context], Tables]

_DECODED_KINDS = {
    *("additional.hash_dic", "additional.type_info_dic"),
    *(captured_graphs.FIXED_KIND, captured_graphs.VARIABLE_KIND),
    *(
        family.kind
        for family in (
            *(api.FAMILY, task_track.FAMILY, tensors.FAMILY, ts_track.FAMILY),
            *(nodes.NODE_FAMILY, nodes.CONTEXT_FAMILY, hccl.OP_FAMILY, hccl.TASK_FAMILY),
            *(captured_graphs.STREAM_FAMILY, device_ids.SPEC_FAMILY),
            *(frequency.OLD_FAMILY, frequency.NEW_FAMILY),
            *task_log.FAMILIES.values(),
            *pmu.FAMILIES.values(),
        )
    ),
}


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


def _part(
    function: _Function, needs: Sequence[Table], gives: Sequence[Table], scope: Scope = "profile"
) -> Stage:
    return Stage(function, needs, gives, scope, DecodeOptions, [RAW])


def _chunked(
    function: _Function, split: Callable[[DecodeOptions, Context], Sequence[Chunk]], *gives: Table
) -> Stage:
    return Stage(function, (), gives, "chunk", DecodeOptions, [RAW], split)


_API_PARTS = (raw.CALL_RECORDS, raw.SPAN_RECORDS, raw.API_EVENTS)
_TRACK_PARTS = (raw.TRACK_RECORDS, raw.FLIP_RECORDS, raw.DPU_RECORDS)
_LOGS = (raw.TASK_STARTS, raw.TASK_ENDS)
_AI_CPU_LOGS = (raw.AI_CPU_STARTS, raw.AI_CPU_ENDS)

DECODE = (
    _part(list_devices, [], [DEVICES]),
    _chunked(api.decode_api, api.FAMILY.chunks, *_API_PARTS),
    _part(api.pair_events, [*_API_PARTS, STEPS], [raw.API_CALLS, raw.SPANS]),
    _part(api.list_calls, [raw.API_CALLS], [API]),
    _chunked(task_track.decode_track, task_track.FAMILY.chunks, *_TRACK_PARTS),
    _part(
        task_track.order_track, _TRACK_PARTS, [raw.HOST_TRACK, raw.HOST_FLIPS, FLIPS, DPU_KERNELS]
    ),
    _chunked(nodes.decode_nodes, nodes.NODE_FAMILY.chunks, raw.NODES),
    _chunked(
        nodes.decode_contexts, nodes.CONTEXT_FAMILY.chunks, raw.CONTEXT_LISTS, raw.CONTEXT_RANGES
    ),
    _chunked(tensors.decode_tensors, tensors.FAMILY.chunks, raw.TENSOR_RECORDS, raw.TENSOR_WORDS),
    _chunked(hccl.decode_hccl_ops, hccl.OP_FAMILY.chunks, raw.HCCL_OPS),
    _chunked(hccl.decode_hccl_tasks, hccl.TASK_FAMILY.chunks, raw.HCCL_TASKS, raw.HCCL_DETAILS),
    _chunked(
        captured_graphs.decode_captured_streams,
        captured_graphs.STREAM_FAMILY.chunks,
        raw.CAPTURED_STREAMS,
    ),
    _part(captured_graphs.decode_captured_ops, [], [raw.CAPTURED_OPS]),
    _chunked(task_log.decode_log, task_log.log_chunks, *_LOGS),
    _chunked(
        ts_track.decode_ts_track,
        ts_track.FAMILY.chunks,
        raw.DEVICE_FLIPS,
        raw.STEP_MARKS,
        raw.DEVICE_BLOCKS,
        *_AI_CPU_LOGS,
    ),
    _part(pairing.pair_logs, [*_LOGS, *_AI_CPU_LOGS], [raw.DEVICE_TASKS], "device"),
    _chunked(pmu.decode_pmu, pmu.pmu_chunks, raw.PMU_RECORDS),
    _chunked(frequency.decode_frequency, frequency.frequency_chunks, raw.CLOCK_READINGS),
    _part(frequency.list_frequency, [raw.CLOCK_READINGS], [FREQUENCY], "device"),
)
