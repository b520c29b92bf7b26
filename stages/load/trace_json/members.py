"""Turns the members of many JSON objects into columns."""

from collections.abc import Callable, Mapping

import msgspec
import polars as pl

from pipeline.table import DataType

Fields = Mapping[str, tuple[str, DataType]]
"""For each column, its key and its type. A value of another type is null, but a string column
takes any value, as JSON."""

# What profilers write though JSON forbids it: a bandwidth of inf or nan, a number beyond 64 bits,
# and a Windows path or half a character after a backslash.
_REPAIRS = (
    (r'("\s*:\s*)-?(?i:inf(?:inity)?|nan|\d+(?:\.\d*)?e\+?\d{3,})\s*(,|$)', "${1}null${2}"),
    (r'("\s*:\s*)(-?\d{20,})\s*(,|$)', '${1}"${2}"${3}'),
    (r'(\\["\\/bfnrt]|\\u(?:[0-9a-cefA-CEF][[:xdigit:]]|[dD][0-7])[[:xdigit:]]{2})|\\', "${1}\x00"),
)


def parse_members(members: pl.Series, fields: Fields, lost: Callable[[int], None]) -> pl.DataFrame:
    """One row for each object. Those that are not JSON give nulls, and are counted to `lost`."""
    schema = dict(fields.values())
    names = dict(zip(schema, fields, strict=True))
    if members.is_empty():
        return pl.DataFrame(schema=schema).rename(names)
    members = members.fill_null("")
    try:
        return _parsed(members, schema).rename(names)
    except pl.exceptions.ComputeError:
        members = _repaired(members)
        is_bad = pl.Series([not _is_json(one) for one in members])
        lost(int(is_bad.sum()))
        return _parsed(members.set(is_bad, ""), schema).rename(names)


def _parsed(members: pl.Series, schema: Mapping[str, DataType]) -> pl.DataFrame:
    # Flat objects only: polars builds a struct column value by value, at a third of the speed.
    lines = members.str.join("}\n{").cast(pl.Binary).item()
    return pl.read_ndjson(b"".join((b"{", lines, b"}")), schema=dict(schema), ignore_errors=True)


def _repaired(members: pl.Series) -> pl.Series:
    for pattern, replacement in _REPAIRS:
        members = members.str.replace_all(pattern, replacement)
    # A zero byte now follows each valid escape, and stands for each other backslash.
    kept = members.str.replace_all(r"(\\u....|\\.)\x00", "${1}")
    return kept.str.replace_all("\x00", "\\\\", literal=True)


def _is_json(members: str) -> bool:
    try:
        msgspec.json.decode("{" + members + "}")
    except msgspec.DecodeError:
        return False
    return True
