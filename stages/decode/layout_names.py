"""Names and numbers that only the vendor's timeline and database show."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import TEXT, Tables
from pipeline.windows import Large, Windows
from stages.algorithms.name_lookup import NameLookup
from stages.decode.clock_checks import checked_metadata
from stages.decode.dictionaries import Dictionaries, read_dictionaries
from stages.model.cann_enums import ACL_KINDS, ACL_LEVEL, HCCL_LEVEL, LEVELS, MODEL_LEVEL
from stages.model.dump_metadata import rows_of
from stages.model.tables import raw
from stages.model.tables.vendor_layout import CAPTURE, GROUP_NAMES, LINKED_CALLS


def describe_capture(tables: Tables, options: Options, context: Context) -> Tables:
    return {CAPTURE: rows_of(CAPTURE, [context.once(checked_metadata)])}


def name_groups(tables: Tables, options: Options, context: Context) -> Tables:
    groups = tables[raw.COLLECTIVE_RUNS]["group"].drop_nulls().unique()
    hashes = groups.cast(pl.String).cast(pl.UInt64).to_numpy()
    names = context.once(read_dictionaries).hashes.of(hashes)
    return {GROUP_NAMES: pl.DataFrame({"group": groups, "group_name": names})}


def number_calls(large: Large, small: Tables, windows: Windows) -> Iterator[Tables]:
    names = windows.context.once(read_dictionaries)
    for run in large[raw.API_CALLS].with_row_numbers("connection", 1).in_runs_of(windows.rows):
        yield {LINKED_CALLS: _described(run.read(), names)}


def _described(calls: pl.DataFrame, names: Dictionaries) -> pl.DataFrame:
    types, items, level = calls["type"].to_numpy(), calls["item"].to_numpy(), pl.col("level")
    hccl_types = np.uint64(HCCL_LEVEL << 32) | types.astype(np.uint64)
    # The item of these calls is a plain number, such as a model's id.
    is_number = (level == LEVELS[MODEL_LEVEL]) | (pl.col("name") == "step_info")
    calls = calls.with_columns(
        mode=pl.when(level == LEVELS[ACL_LEVEL])
        .then(NameLookup.of_enum(ACL_KINDS).of(types >> 16))
        .when(level == LEVELS[HCCL_LEVEL])
        .then(names.types.of(hccl_types, types))
        .otherwise("name"),
        item=pl.when(is_number)
        .then(pl.when(is_number).then("item").cast(pl.String).cast(TEXT))
        .otherwise(names.hashes.of(items)),
    )
    return LINKED_CALLS.conform(calls)
