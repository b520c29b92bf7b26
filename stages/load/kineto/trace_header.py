"""What a Kineto trace says beside its events: the rank, the devices and the options."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from stages.formats.json_values import Json, section, text_of, whole_number
from stages.model.tables.device import DEVICES
from stages.model.tables.host import SETTINGS

_FLAGS = ("record_shapes", "profile_memory", "with_stack", "with_modules", "with_flops")
_VERSIONS = ("cuda_runtime_version", "cuda_driver_version", "hip_runtime_version")


def objects(value: Any) -> list[Json]:
    """The JSON objects in `value` if it is a list, and none otherwise."""
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def rank_of(header: Json, path: Path) -> int | None:
    stated = whole_number(section(header, "distributedInfo").get("rank"))
    named = re.search(r"rank[-_]?(\d{1,9})(?!\d)", path.name, re.IGNORECASE)
    return int(named[1]) if stated is None and named else stated


def devices(header: Json, used: Iterable[int], platform: str) -> pl.DataFrame:
    """Rows of `devices` for the `used` ones. The header lists every device of the machine."""
    described = {whole_number(d.get("id")): d for d in objects(header.get("deviceProperties"))}
    rows = [
        {
            "device": device,
            "platform": platform,
            "chip": text_of(described.get(device, {}).get("name")),
            "host": text_of(header.get("host_name")),
            "cube_cores": whole_number(described.get(device, {}).get("numSms")),
        }
        for device in sorted(used)
    ]
    return pl.DataFrame(rows, schema=DEVICES.schema)


def settings(header: Json) -> pl.DataFrame:
    job = section(header, "distributedInfo")
    found = {
        "framework": "pytorch",
        **{key: job.get(key) for key in ("world_size", "backend", "nccl_version")},
        **{key: header.get(key) for key in _VERSIONS},
        **{key: json.dumps(bool(header[key])) for key in _FLAGS if key in header},
    }
    rows = [(key, text_of(value)) for key, value in sorted(found.items()) if value is not None]
    return pl.DataFrame(rows, schema=SETTINGS.schema, orient="row")
