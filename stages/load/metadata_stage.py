"""The `metadata` stage: how an Ascend capture was set up, and its communication groups."""

import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from stages.formats.json_values import Json, parse_object, section, text_of, whole_number
from stages.formats.sqlite_opening import committed_source, connect, meta_data
from stages.model.collective_names import group_hash
from stages.model.profile_kinds import ASCEND, CPU_ONLY, DATABASE
from stages.model.tables.communication import GROUPS
from stages.model.tables.host import SETTINGS
from stages.sources import file_names
from stages.sources.small_json import read_object, worker_info

Facts = Iterator[tuple[str, Any]]

_METADATA_OBJECTS = ("ENV_VARIABLES", "distributed_args", "parallel_group_info")
_METRIC_GROUPS = (
    *("PipeUtilization", "ArithmeticUtilization", "Memory", "MemoryL0", "MemoryUB"),
    *("MemoryAccess", "ResourceConflictRatio", "L2Cache"),
)


def metadata(tables: Tables, options: Options, context: Context) -> Tables:
    """Read a capture's settings and communication groups from the files that describe it."""
    info = context.once(worker_info)
    stated = _stated_in_database(context)
    stated |= read_object(
        file_names.part_named(context.profile, file_names.WORKER_METADATA), context.problems
    )
    # Where two sources have the same key, the later in this list wins.
    facts = [*_of_dump(context), *_of_job(stated), *_of_worker(info)]
    settings = {_text(key): _text(value) for key, value in facts if value is not None}
    return {
        SETTINGS: pl.DataFrame(sorted(settings.items()), SETTINGS.schema, orient="row"),
        GROUPS: _groups(section(stated, "parallel_group_info")),
    }


def _text(value: Any) -> str:
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return text_of(str(value).lower() if isinstance(value, bool) else value) or ""


def _stated_in_database(context: Context) -> Json:
    """`META_DATA`, which has the objects of `profiler_metadata.json` as text."""
    path = context.profile.source
    if context.profile.kind != DATABASE:
        return {}
    try:
        with connect(context.once(committed_source).file) as connection:
            stated: Json = dict(meta_data(connection))
        return stated | {
            key: parse_object(stated[key]) for key in _METADATA_OBJECTS if key in stated
        }
    except (sqlite3.Error, ValueError) as error:
        detail = f"Its table META_DATA is left out ({error}). Export the profile again."
        context.problems.damage(path, "unreadable_metadata", 1, detail)
        return {}


def _of_dump(context: Context) -> Facts:
    sample = read_object(_sample_file(context), context.problems)
    if not sample:
        return
    # The vendor's exporter takes a dump that states no level for one of level 1.
    yield "level", _level(sample.get("profLevel") or sample.get("prof_level") or "1")
    collected = sample.get("ai_core_profiling") != "off"
    yield "aic_metrics", _metric_group(sample.get("ai_core_metrics") if collected else None)


def _sample_file(context: Context) -> Path | None:
    """The dump's sample.json. A device's copy is preferred, since it names the PMU metrics."""
    names = (file_names.DEVICE, file_names.HOST)
    parts = (file_names.part_named(context.profile, name) for name in names)
    files = (part / "sample.json" for part in parts if part is not None)
    return next((file for file in files if file.is_file()), None)


def _of_job(stated: Json) -> Facts:
    yield "schema_version", stated.get("SCHEMA_VERSION")
    yield from ((f"env.{key}", value) for key, value in section(stated, "ENV_VARIABLES").items())
    for key, value in section(stated, "distributed_args").items():
        yield key.replace("_model_parallel", "_parallel"), value


def _of_worker(info: Json) -> Facts:
    if not info:
        return
    common = section(info, "config", "common_config")
    experimental = section(info, "config", "experimental_config")
    options = {key.lstrip("_"): value for key, value in (common | experimental).items()}
    options |= {key: value for key, value in info.items() if key.endswith("_version")}
    yield "framework", "mindspore" if "ms_version" in info else "pytorch"
    yield from ((f"schedule.{key}", value) for key, value in section(common, "schedule").items())
    yield "level", _level(options.pop("profiler_level", None) or info.get("profiler_level"))
    if "aic_metrics" in options:
        yield "aic_metrics", _metric_group(options.pop("aic_metrics"))
    yield from ((key, value) for key, value in options.items() if not isinstance(value, dict))


def _level(stated: Any) -> str | None:
    """The profiler level's digit, from `Level1`, `level1` or `l1`."""
    found = re.search(r"[0-9]$", str(stated))
    return found[0] if found else None


def _metric_group(stated: Any) -> str:
    """The metric group by msprof's name: `ACL_AICORE_PIPE_UTILIZATION` is `PipeUtilization`."""
    plain = re.sub(r"^acl_aicore_|exct$|_", "", str(stated or "none").lower())
    known = {name.lower(): name for name in ("none", *_METRIC_GROUPS)}
    known |= {"memorybandwidth": "Memory", "l0bandwidth": "MemoryL0"}
    return known.get(plain, str(stated))


def _groups(described: Json) -> pl.DataFrame:
    rows = []
    for name in sorted(described):
        group = section(described, name)
        role, ranks = group.get("group_name"), group.get("global_ranks")
        members = [whole_number(rank) for rank in ranks] if isinstance(ranks, list) else None
        rows.append((group_hash(name), _text(name), _text(role) if role else None, members))
    return pl.DataFrame(rows, GROUPS.schema, orient="row")


METADATA = Stage(metadata, gives=[SETTINGS, GROUPS], kinds=[*ASCEND, CPU_ONLY])
