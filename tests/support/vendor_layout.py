"""Writes the vendor's layout, and reads its files."""

import csv
import json
import sqlite3
from contextlib import closing

import yaml

import npuflow
from tests.support import ROOT


def write_layout(dump, output, form="both", **config):
    """The folders under `vendor/`, in order of name."""
    preset = yaml.safe_load((ROOT / "configs" / "export.yaml").read_text())
    preset["stages"].append({"vendor_layout": {"form": form}})
    result = npuflow.run(preset | config, input=dump, output=output)
    assert result.exit_code == 0
    return sorted((output / "vendor").iterdir())


def one_file(folder, pattern):
    [path] = folder.rglob(pattern)
    return path


def events_of(folder):
    """The timeline's events, each with the name of its `process`."""
    [path] = [*folder.rglob("msprof_*.json"), *folder.rglob("trace_view.json")]
    events = json.loads(path.read_bytes())
    names = {one["pid"]: one["args"]["name"] for one in events if one["name"] == "process_name"}
    return [one | {"process": names.get(one["pid"])} for one in events]


def slices_of(events, process):
    return [one for one in events if one["ph"] == "X" and one["process"] == process]


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def rows_of(folder, name):
    with one_file(folder, name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
