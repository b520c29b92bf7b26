"""Random damage to a file: to its bytes, and to the values that its format holds."""

import csv
import gzip
import io
import json
import sqlite3
from contextlib import closing, suppress

_NUMBERS = [0, -1, 2**31, 2**32 - 1, 2**62, 2**63 - 1, -(2**63), 0.5, 1e15, 9.2e15, 1e308]
_TEXTS = ["", " ", "N/A", "x", "名", "²", "=cmd()", '"', "1,2", "9" * 30, "inf", "nan", "\0", "\n"]
_SCALARS = [None, *_NUMBERS, *_TEXTS]
_JSON_VALUES = [*_SCALARS, 2**64, True, "\ud800", float("nan"), [], [None], [[1]], {}, {"a": {}}]


def mutate(path, random):
    by_format = {".json": _json_values, ".csv": _csv_cells, ".db": _database_cells}
    if path.suffix in by_format and random.random() < 0.75:
        by_format[path.suffix](path, random)
        return
    data = path.read_bytes()
    if path.suffix == ".json" and random.random() < 0.2:
        data = gzip.compress(data, mtime=0)
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data) + 1)
        marks = [b"", b'"', b"\\", b"{", b"]", b",", b"\n", b"\r", b"\xff" * 4, bytes(9)]
        new = random.choice([*marks, random.randbytes(2), data[at : at + 40]])
        data = data[:at] + new + data[at + random.choice([0, 1, len(new), len(new), len(data)]) :]
    path.write_bytes(data)


def _places(value):
    keys = list(value) if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def _json_values(path, random):
    whole = json.loads(path.read_text())
    places = list(_places(whole))
    for holder, key in random.sample(places, random.randint(1, 1 + len(places) // 15)):
        holder[key] = random.choice(_JSON_VALUES)
        if isinstance(holder, dict) and random.random() < 0.15:
            value = holder.pop(key)
            holder |= random.choice([{}, {random.choice(_TEXTS): value}])
    path.write_text(json.dumps(whole))


def _csv_cells(path, random):
    rows = list(csv.reader(io.StringIO(path.read_text())))
    rows += [[*row] for row in random.choices(rows, k=random.randint(0, 2))]
    for row in random.choices(rows, k=random.randint(1, 4)):
        at = random.randrange(len(row) or 1)
        row[at : at + 1] = random.choices(_SCALARS, k=random.choice([1, 1, 1, 1, 0, 2]))
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows[: random.choice([1, *[len(rows)] * 9])])


def _database_cells(path, random):
    with closing(sqlite3.connect(path)) as connection, connection:
        query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
        columns = connection.execute(query).fetchall()
        for table, column in random.sample(columns, random.randint(1, 6)):
            statement = random.choice(
                [
                    *[f"UPDATE {table} SET {column} = :value"] * 4,
                    *[f"UPDATE {table} SET {column} = :value WHERE rowid = 1"] * 3,
                    f"INSERT INTO {table} SELECT * FROM {table}",
                    f"DELETE FROM {table}",
                    f"ALTER TABLE {table} DROP COLUMN {column}",
                    f"DROP TABLE {table}",
                ]
            )
            with suppress(sqlite3.Error):  # an earlier statement has dropped the table, say
                connection.execute(statement, {"value": random.choice([*_SCALARS, b"\xff"])})
