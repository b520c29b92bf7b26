"""Which files each decoder of this package takes. A dump without them makes no call."""

from collections.abc import Callable
from dataclasses import dataclass

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.table import Table, Tables
from pipeline.windows import Windowed
from stages.decode.clock_checks import checked_metadata
from stages.decode.decode_parts import DecodePart
from stages.decode.record_chunks import DecodeOptions
from stages.decode.slices import SlicedFile, list_data_files
from stages.decode.system import (
    core_counters,
    device_memory,
    graph_engine,
    host_usage,
    links,
    memory_bandwidth,
    mstx,
)
from stages.decode.system.side import Side
from stages.model.tables.ranges import MARKED_RANGES, MSTX_MESSAGES
from stages.model.tables.raw import SPANS, STEP_MARKS
from stages.model.tables.samples import (
    CANN_MEMORY,
    CORE_METRICS,
    FUSED_OPS,
    FUSION_RECORDS,
    L2_RECORDS,
    MODEL_NAMES,
    POOL_EVENTS,
    READINGS,
)


@dataclass(frozen=True)
class _Family:
    decode: Callable[[Side], Tables]
    """It may leave out a table that has no rows, and need not conform the others."""
    gives: tuple[Table, ...] = (READINGS,)


_MEMORY_USED = _Family(device_memory.decode_memory_used, (READINGS, CANN_MEMORY))
_CORE_SAMPLES = _Family(core_counters.decode_core_samples, (READINGS, CORE_METRICS))
_OF_DEVICES = {
    "npu_mem": _MEMORY_USED,
    "npu_mem.app": _MEMORY_USED,
    "npu_module_mem": _Family(device_memory.decode_module_memory, (READINGS, CANN_MEMORY)),
    "hbm": _Family(memory_bandwidth.decode_hbm),
    "ddr": _Family(memory_bandwidth.decode_ddr),
    "llc": _Family(memory_bandwidth.decode_llc),
    "qos": _Family(memory_bandwidth.decode_qos),
    "nic": _Family(links.decode_ports),
    "roce": _Family(links.decode_ports),
    "netdev_stats": _Family(links.decode_netdev),
    "hccs": _Family(links.decode_hccs),
    "pcie": _Family(links.decode_pcie),
    "l2_cache": _Family(core_counters.decode_l2_cache, (L2_RECORDS,)),
    **dict.fromkeys(("ffts_profile", "aicore", "aiVectorCore"), _CORE_SAMPLES),
}
_OF_HOST = {
    "host_cpu.data": _Family(host_usage.decode_host_cpu),
    "host_mem.data": _Family(host_usage.decode_host_memory),
    "host_disk.data": _Family(host_usage.decode_host_disk),
    "host_network.data": _Family(host_usage.decode_host_network),
    "additional.msproftx": _Family(mstx.decode_messages, (MSTX_MESSAGES,)),
    "additional.task_memory_info": _Family(
        graph_engine.decode_pool_events, (POOL_EVENTS, CANN_MEMORY)
    ),
    "additional.fusion_op_info": _Family(graph_engine.decode_fusions, (FUSION_RECORDS,)),
    "additional.graph_id_map": _Family(graph_engine.decode_model_names, (MODEL_NAMES,)),
}
_FAMILIES = _OF_DEVICES | _OF_HOST
_GIVES = tuple(dict.fromkeys(table for family in _FAMILIES.values() for table in family.gives))


def list_files(options: DecodeOptions, context: Context) -> list[list[SlicedFile]]:
    """The files of each kind and side. Rates and pairs need all of their records at once."""
    devices = context.once(checked_metadata).devices
    groups: dict[tuple[str, int | None], list[SlicedFile]] = {}
    for file in context.once(list_data_files):
        family = (_OF_HOST if file.device is None else _OF_DEVICES).get(file.kind)
        if family is None or not context.wants(*family.gives):
            continue
        if family is _CORE_SAMPLES and file.kind != "aiVectorCore":
            assert file.device is not None
            if devices[file.device].cube_metrics:  # the file has the tasks' counters
                continue
        groups.setdefault((file.kind, file.device), []).append(file)
    return list(groups.values())


def decode_files(files: list[SlicedFile], options: DecodeOptions, context: Context) -> Tables:
    side = Side(files, options, context)
    try:
        given = _FAMILIES[files[0].kind].decode(side)
    except ProfileError as error:  # the tasks need none of the metadata that only samples need
        context.problems.damage(side.path, "unreadable_file", 1, f"skipped: {error}")
        given = {}
    return {t: t.conform(given[t]) if t in given else t.empty() for t in _GIVES}


PARTS = (
    DecodePart(
        decode_files,
        (),
        _GIVES,
        "chunk",
        split=list_files,
        file_kinds=list(_FAMILIES),
    ),
    DecodePart(mstx.join_device_marks, [MSTX_MESSAGES, STEP_MARKS], [MARKED_RANGES]),
    DecodePart(
        graph_engine.place_fusions,
        [FUSION_RECORDS, MODEL_NAMES, SPANS],
        [FUSED_OPS],
        windowed=Windowed(graph_engine.place_spilled_fusions, [SPANS]),
    ),
)
