"""Small SQLite exports, written from rows."""

import sqlite3
from contextlib import closing

from pipeline.context import Context
from pipeline.profile import Profile
from pipeline.stage import Options
from stages.load.database.read_database import load_database
from stages.model.tables.communication import GROUPS

NONE = 4294967295


class Text(str):
    """Text that is stored as it is, and not as an id in `STRING_IDS`."""


def write_database(path, version="1.2.0", strings=True, **tables):
    """Each table is a list of dicts. A `str` or `bytes` in one becomes an id in `STRING_IDS`."""
    ids = {}

    def cell(value):
        is_named = strings and type(value) in (str, bytes)
        return ids.setdefault(value, len(ids)) if is_named else value

    path.parent.mkdir(parents=True, exist_ok=True)
    if version:
        meta = {"name": Text("SCHEMA_VERSION"), "value": Text(version)}
        tables["META_DATA"] = [meta, *tables.get("META_DATA", [])]
    with closing(sqlite3.connect(path)) as connection, connection:
        for name, rows in tables.items():
            columns = list(dict.fromkeys(column for row in rows for column in row))
            connection.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
            values = [[cell(row.get(column)) for column in columns] for row in rows]
            marks = ", ".join("?" * len(columns))
            connection.executemany(f"INSERT INTO {name} VALUES ({marks})", values)
        if strings:
            connection.execute("CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT)")
            connection.executemany(
                "INSERT INTO STRING_IDS VALUES (?2, CAST(?1 AS TEXT))", ids.items()
            )
    return path


def spill(writer, statement):
    """Begin a transaction that outgrows the cache, so that its pages reach the files."""
    writer.execute("PRAGMA cache_size = 1")
    writer.execute("BEGIN")
    writer.execute(statement)
    writer.execute("CREATE TABLE FILLER AS SELECT zeroblob(200000)")


def _leave(path, mode, suffix, statement, commit):
    files = [path, path.with_name(path.name + suffix)]
    with closing(sqlite3.connect(path)) as writer:
        writer.execute(f"PRAGMA journal_mode = {mode}")
        if commit:
            writer.executescript(statement)
        else:
            spill(writer, statement)
        left = [file.read_bytes() for file in files]
    for file, contents in zip(files, left, strict=True):
        file.write_bytes(contents)


def leave_log(path, statement, commit=True):
    """Make the files what a writer in WAL mode leaves when it is killed after this statement."""
    _leave(path, "wal", "-wal", statement, commit)


def leave_hot_journal(path, statement):
    """Make the files what a writer leaves when it is killed before it commits this statement."""
    _leave(path, "delete", "-journal", statement, commit=False)


def task(key, start, end, connection=-1, kind="KERNEL_AICORE", **more):
    times = {"startNs": start, "endNs": end, "deviceId": 2, "connectionId": connection}
    ids = {"contextId": NONE, "streamId": 7, "taskId": key, "modelId": NONE}
    return {**times, "globalTaskId": key, "taskType": kind, **ids, **more}


def compute(key, name="MatMul", **more):
    return {"name": name, "globalTaskId": key, **more}


ONE_KERNEL = {"TASK": [task(1, 100, 130)], "COMPUTE_TASK_INFO": [compute(1)]}


def load(path, *parts, groups=None, rank=None):
    """The reader's tables, and the problems as (kind, count, severity)."""
    context = Context(Profile(path, "database", path, (path, *parts), rank))
    tables = load_database(
        {GROUPS: GROUPS.empty() if groups is None else groups}, Options(), context
    )
    return tables, [(one.kind, one.count, one.severity) for one in context.problems.listed()]
