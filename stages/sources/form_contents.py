"""What each form of a profile holds, told from a quick look and without reading it whole."""

import re
import sqlite3
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.encodings import text_of_start
from pipeline.inputs.on_demand import need_bytes
from stages.formats.json_values import whole_number
from stages.formats.sqlite_opening import table_names
from stages.formats.text_blocks import read_head
from stages.model.chips import CHIPS
from stages.sources import file_names
from stages.sources.database_look import look_into
from stages.sources.listing import Listing
from stages.sources.small_json import peek_object

HEAD_BYTES = 1 << 20
SAMPLED_KERNELS = 1000

_LAUNCH_OF_A_KERNEL = f"""
    CANN_API WHERE connectionId IN (
        SELECT connectionId FROM TASK WHERE globalTaskId IN (
            SELECT globalTaskId FROM COMPUTE_TASK_INFO LIMIT {SAMPLED_KERNELS}
        ) LIMIT {SAMPLED_KERNELS}
    )
"""
_OP = re.compile(r'"(?:cpu_op|async_npu|async_mindspore|MindSpore)"')
_FLOW_START = re.compile(r'"ph"\s*:\s*"s"')
_STEP_COLUMN = re.compile(r"step ?id", re.IGNORECASE)


class Contents(NamedTuple):
    """What a form has, most important first: of two forms, the greater tuple is the better."""

    kernels: bool = False
    ops: bool = False
    steps: bool = False
    launches: bool = False


def of_database(path: Path) -> Contents:
    """What a database has, by which of its tables have rows. May raise `sqlite3.Error`."""
    with look_into(path) as connection:
        tables = table_names(connection)

        def has_rows(rows: str) -> bool:
            return connection.execute(f"SELECT 1 FROM {rows} LIMIT 1").fetchone() is not None

        def filled(table: str) -> bool:
            return table in tables and has_rows(table)

        if not filled("STRING_IDS"):  # an export writes them last
            return Contents()
        computes = filled("TASK") and filled("COMPUTE_TASK_INFO")
        kernels, ops = computes or filled("COMMUNICATION_OP"), filled("PYTORCH_API")
        try:
            launches = filled("CANN_API") and (not computes or has_rows(_LAUNCH_OF_A_KERNEL))
        except sqlite3.OperationalError:  # a column that links the two is absent
            launches = False
        return Contents(kernels, ops, ops or filled("STEP_TIME"), kernels and launches)


def of_text(files: Sequence[Path], assumed: Contents) -> Contents:
    """What a text export has, by its files' starts. A longer timeline also has `assumed`."""
    found = [Contents()]
    for path in files:
        if file_names.EVENTS.fullmatch(path.name):
            text, is_whole = _head(path)
            if ".csv" in path.name.lower():
                header, _, rows = text.strip().partition("\n")
                found.append(Contents(bool(rows), steps=bool(_STEP_COLUMN.search(header))))
            else:
                ops, launches = bool(_OP.search(text)), bool(_FLOW_START.search(text))
                found.append(Contents('"Task Type"' in text, ops, ops, launches))
                found.append(Contents() if is_whole else assumed)
    return Contents(*map(any, zip(*found, strict=True)))


def of_dump(dump: Listing, framework: Sequence[Listing]) -> Contents:
    """What a raw dump has. Nothing if its chip is unknown, or it lacks launch or task records."""
    hosts, devices = dump.folders(file_names.HOST), dump.folders(file_names.DEVICE)
    infos = [peek_object(one) for host in hosts for one in host.files(file_names.DEVICE_INFO)]
    if not (
        any(whole_number(info.get("platform_version")) in CHIPS for info in infos)
        and _has_records(hosts, file_names.LAUNCH_SLICE)
        and _has_records(devices, file_names.TASK_SLICE)
    ):
        return Contents()
    ops = any(_is_filled(path) for one in framework for path in one.files(file_names.FRAMEWORK_OPS))
    return Contents(kernels=True, ops=ops, steps=ops, launches=True)


def _has_records(sides: Sequence[Listing], name: file_names.Name) -> bool:
    folders = (data for side in sides for data in side.folders(file_names.DATA))
    return any(_is_filled(path) for data in folders for path in data.files(name))


def _is_filled(path: Path) -> bool:
    return path.stat().st_size > 0


def _head(path: Path) -> tuple[str, bool]:
    """The start of a file, and whether that is all of it."""
    try:
        need_bytes(path, HEAD_BYTES)
        head = read_head(path, HEAD_BYTES)
    except (OSError, zlib.error):  # the reader reports it, if this form is taken all the same
        return "", False
    return text_of_start(head), len(head) < HEAD_BYTES
