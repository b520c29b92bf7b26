"""A profile's rank, from what its files state. A device's number is never one."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from stages.formats.json_values import section, whole_number
from stages.formats.sqlite_opening import table_names
from stages.sources import file_names
from stages.sources.database_look import look_into
from stages.sources.small_json import peek_object


def rank_of(parts: Sequence[Path], databases: Sequence[Path] = ()) -> int | None:
    """The first rank that the files state, in the order of `_stated`. Later ones are not opened."""
    return next((rank for rank in _stated(parts, databases) if rank is not None), None)


def _stated(parts: Sequence[Path], databases: Sequence[Path]) -> Iterator[int | None]:
    def named(name: file_names.Name, among: Sequence[Path] = parts) -> Iterator[re.Match[str]]:
        return filter(None, (name.fullmatch(path.name) for path in among))

    def paths(name: file_names.Name) -> list[Path]:
        return [path for path in parts if name.fullmatch(path.name)]

    yield from (whole_number(match[1]) for match in named(file_names.WORKER_INFO))
    yield from (
        whole_number(peek_object(path).get("rank_id")) for path in paths(file_names.WORKER_INFO)
    )
    for name in (file_names.WORKER_DATABASE, file_names.MONITOR_DATABASE):
        yield from (whole_number(match[1]) for match in named(name, databases))
    yield from map(mapped_rank, databases)
    for path in paths(file_names.WORKER_METADATA):
        yield whole_number(section(peek_object(path), "distributed_args").get("rank"))
    infos = (path / f"info.json.{path.name.partition('_')[2]}" for path in paths(file_names.DEVICE))
    yield _only(peek_object(path).get("rank_id") for path in infos)


def _only(stated: Iterable[object]) -> int | None:
    """The rank, if all that are stated agree. A process may drive the devices of several ranks."""
    ranks = set(map(whole_number, stated)) - {None}
    return ranks.pop() if len(ranks) == 1 else None


def mapped_rank(path: Path) -> int | None:
    try:
        with look_into(path) as connection:
            if "RANK_DEVICE_MAP" not in table_names(connection):
                return None
            return _only(row[0] for row in connection.execute("SELECT rankId FROM RANK_DEVICE_MAP"))
    except sqlite3.Error:  # the stage that reads the database reports it
        return None
