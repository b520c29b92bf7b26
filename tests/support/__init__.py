"""What tests share."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from pipeline.config.loading import load_config
from pipeline.context import Context
from pipeline.execute.in_memory import compute
from pipeline.execute.profile_graph import by_device
from pipeline.profile import Profile
from stages.model.kernel_kinds import classified
from stages.model.tables.device import COUNTERS
from stages.sources.find import find_profiles

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
DATA = SHARED / "data"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
needs_shared = pytest.mark.skipif(not DATA.is_dir(), reason="needs the real profiles in ../shared")


def context_of(path=Path("profile"), kind="raw", rank=None):
    return Context(Profile(path, kind, path, rank=rank))


def frame(table, **columns):
    """Rows of a table from a few of its columns. The others are null."""
    return table.conform(pl.DataFrame(columns))


def with_kinds(kernels):
    """Rows of `kernels` as a reader leaves them. A `kind` that they state is kept."""
    found = classified(kernels, COUNTERS.empty)
    return found.with_columns(kernels["kind"].fill_null(found["kind"]))


def through(parts, given, context=None):
    """`given`, and what these parts of stages make of it in turn. A table not given is empty."""
    tables, context = dict(given), context or context_of()
    for part in parts:
        needs = {table: tables.get(table, table.empty()) for table in part.needs}
        calls = by_device(needs) if part.scope == "device" else [(None, needs)]
        made = [part.function(own, part.options(), replace(context, device=d)) for d, own in calls]
        for table in part.gives:
            tables[table] = pl.concat([table.empty(), *(table.check(m[table], "") for m in made)])
    return tables


def tables_of(path, *tables, **config):
    """These tables of the profiles under a path, and `problems`, by table. Nothing is written."""
    data = {"stages": [tables[0].made_by[0]], **config}
    return compute(load_config(data, input=path), find_profiles, tables).tables


def cli(*arguments, **options):
    """Run the command as a user does."""
    command = [sys.executable, "-m", "npuflow", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
