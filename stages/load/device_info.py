"""`devices` from device_N/info.json.N in the dump beside an export, which has the core counts."""

from collections.abc import Iterable

import polars as pl

from pipeline.context import Context
from stages.formats.json_values import Json, section, text_of, whole_number
from stages.model.chips import CHIPS
from stages.model.tables.device import DEVICES
from stages.sources.small_json import read_object


def devices_of(used: Iterable[int], context: Context) -> pl.DataFrame:
    """A row of `devices` for each device number. Without a dump, most of its columns are null."""
    folders = {part.name.lower(): part for part in context.profile.parts}
    rows = []
    for device in sorted(used):
        folder = folders.get(f"device_{device}")
        path = folder / f"info.json.{device}" if folder else None
        info = read_object(path, context.problems) if path and path.is_file() else {}
        rows.append({"device": device, "platform": "npu", **_described(info)})
    return pl.DataFrame(rows, DEVICES.schema)


def _described(info: Json) -> Json:
    listed = info.get("DeviceInfo")
    cores = section(listed[0]) if isinstance(listed, list) and listed else {}
    chip = CHIPS.get(whole_number(info.get("platform_version")) or 0)
    mhz = whole_number(str(cores.get("aic_frequency")).partition(".")[0])
    host = info.get("hostname") or info.get("hostUid")
    return {
        "chip": chip and chip.name,
        "has_stars": chip and chip.has_stars,
        "host": text_of(host or None),
        "cube_cores": whole_number(cores.get("ai_core_num")),
        "vector_cores": whole_number(cores.get("aiv_num")),
        "rated_mhz": float(mhz) if mhz else None,
    }
