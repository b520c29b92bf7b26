"""Compares two runs from Python."""

import warnings
from collections.abc import Sequence
from typing import Any

import polars as pl
import polars.selectors as cs

from npuflow._result import PathLike
from pipeline.config.loading import load_config
from pipeline.config.model import SIDES
from pipeline.errors import ConfigError, ProfileError, suggest
from pipeline.execute.in_memory import compute
from pipeline.problems import PROBLEMS
from pipeline.run_cache import clearing_run_caches
from pipeline.table import Table
from stages.compare.compare_options import KINDS
from stages.model.tables import table
from stages.model.tables.comparison import COMPARE_NOTES, COMPARE_PEAK_MEMORY
from stages.sources.find import find_profiles

_KEYS = {
    "overall": ["metric"],
    "waterfall": ["cause"],
    "kernels": ["op_type"],
    "kernel_cores": ["op_type", "task_type"],
    "kernel_shapes": ["op_type", "input_shapes"],
    "operators": ["name"],
    "operator_pairs": ["pair"],
    "modules": ["phase", "path"],
    "api": ["layer", "name"],
    "collectives": ["kind"],
    "transfers": ["kind", "name"],
    "groups": ["group"],
    "memory": ["name"],
}


@clearing_run_caches()
def compare(
    base: PathLike | Sequence[PathLike],
    other: PathLike | Sequence[PathLike],
    kind: str = "overall",
    **options: Any,
) -> dict[str, Any]:
    """One kind of comparison as a dict of numbers. It writes and prints nothing.

    The keys name the rows of the table `compare_<kind>`, nested where a row has two. Under them
    are that table's numeric columns, without those that are unknown:

        compare("gpu.json", "npu_ascend_pt", "overall")["computing"]["diff_ns"]

    `options` are those of the `compare` stage, such as `base_step=3`. Raises ConfigError for a
    wrong argument, and ProfileError for a side that is damaged or did not record this kind.
    Warns if the step time of a side is a mean over several jobs.
    """
    if kind not in KINDS:
        raise ConfigError(f"compare: there is no kind {kind!r}. {suggest(str(kind), KINDS)}")
    if misplaced := sorted({"kinds", "fail_over"} & set(options)):
        raise ConfigError(f"compare: '{misplaced[0]}' is for the command and for npuflow.run.")
    paths = {"base": base, "other": other}
    config = load_config({"stages": [{"compare": {**options, "kinds": [kind]}}]}, input=paths)
    wanted = table(f"compare_{kind}")
    tables = compute(config, find_profiles, [wanted]).tables
    _refuse_damage(tables[PROBLEMS])
    for text in tables[COMPARE_NOTES].filter(kind="several_jobs")["text"]:
        warnings.warn(text, stacklevel=2)
    rows = tables[wanted]
    for side in SIDES:
        figure = rows[f"{side}_bytes" if kind == "memory" else f"{side}_ns"]
        # Collectives are zero, not unknown, wherever kernels are recorded.
        if not figure.count() and (rows.height or kind not in ("collectives", "groups")):
            raise ProfileError(
                f"The {side} side, {paths[side]}: has no data for a comparison of {kind}. "
                "Capture it again with that recorded, or choose another kind."
            )
    if kind == "operator_pairs":
        name = pl.coalesce("base_name", "other_name")
        rows = rows.with_columns(pair=pl.format("{} {}", "place", name))
    numbers = _nested(rows, wanted, _KEYS[kind])
    if kind == "overall":
        numbers |= _nested(tables[COMPARE_PEAK_MEMORY], COMPARE_PEAK_MEMORY, ["metric"])
    return numbers


def _refuse_damage(problems: pl.DataFrame) -> None:
    """Raise ProfileError for damaged input, since the returned dict could not show the damage."""
    for row in problems.filter(pl.col("severity") == "damage").head(1).iter_rows(named=True):
        side = f"The {row['side']} side: " if row["side"] else ""
        raise ProfileError(
            f"{side}{row['path']}: {row['detail']} `npuflow compare` compares what can be read."
        )


def _nested(rows: pl.DataFrame, declared: Table, keys: Sequence[str]) -> dict[str, Any]:
    names = rows.select(pl.col(keys).cast(pl.String).fill_null("")).iter_rows()
    figures = rows.select(declared.schema.names()).select(cs.numeric()).iter_rows(named=True)
    nested: dict[str, Any] = {}
    for (*outer, last), numbers in zip(names, figures, strict=True):
        inner = nested
        for name in outer:
            inner = inner.setdefault(name, {})
        inner[last] = {name: value for name, value in numbers.items() if value is not None}
    return nested
