"""A profile's rank, from what its files state. A device's number is never one."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pipeline.problems import Problems
from stages.formats.json_values import Json, section, whole_number
from stages.formats.sqlite_opening import connect, table_names
from stages.sources import file_names
from stages.sources.small_json import read_object


def rank_of(parts: Sequence[Path], databases: Sequence[Path] = ()) -> int | None:
    """A file is opened only if those that are trusted more state no rank."""
    return next((rank for rank in _stated(parts, databases) if rank is not None), None)


def _stated(parts: Sequence[Path], databases: Sequence[Path]) -> Iterator[int | None]:
    def named(name: file_names.Name, among: Sequence[Path] = parts) -> Iterator[re.Match[str]]:
        return filter(None, (name.fullmatch(path.name) for path in among))

    def paths(name: file_names.Name) -> list[Path]:
        return [path for path in parts if name.fullmatch(path.name)]

    yield from (whole_number(match[1]) for match in named(file_names.WORKER_INFO))
    yield from (whole_number(_json(path).get("rank_id")) for path in paths(file_names.WORKER_INFO))
    for name in (file_names.WORKER_DATABASE, file_names.MONITOR_DATABASE):
        yield from (whole_number(match[1]) for match in named(name, databases))
    yield from map(mapped_rank, databases)
    for path in paths(file_names.WORKER_METADATA):
        yield whole_number(section(_json(path), "distributed_args").get("rank"))
    infos = (path / f"info.json.{path.name.partition('_')[2]}" for path in paths(file_names.DEVICE))
    yield _only(_json(path).get("rank_id") for path in infos)


def _only(stated: Iterable[object]) -> int | None:
    """A process that drives devices of several ranks has no one rank."""
    ranks = set(map(whole_number, stated)) - {None}
    return ranks.pop() if len(ranks) == 1 else None


def _json(path: Path) -> Json:
    # The stage that reads a broken file reports it, with its profile.
    return read_object(path, Problems())


def mapped_rank(path: Path) -> int | None:
    try:
        with connect(path) as connection:
            if "RANK_DEVICE_MAP" not in table_names(connection):
                return None
            return _only(row[0] for row in connection.execute("SELECT rankId FROM RANK_DEVICE_MAP"))
    except sqlite3.Error:  # reported by the reader, as above
        return None
