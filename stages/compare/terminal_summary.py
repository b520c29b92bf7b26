"""What the terminal shows of a comparison, and whether `--fail-over` fails the run."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

import polars as pl

from pipeline.context import Notice
from pipeline.errors import ProfileError
from pipeline.table import Tables
from stages.compare.compare_options import CompareOptions
from stages.model.compared_step import account_view, with_cause_names
from stages.model.messages.number_text import shortened
from stages.model.tables import comparison

CAUSES_SHOWN = 8
_NAME_WIDTH = 60
_MAX_DEPTH = 2
_UNKNOWN = "n/a"
_BY_OP = (
    "Computing is in the vendor's categories: a cast or transpose that an attention, convolution "
    "or matmul op launched counts as that op."
)
Row = dict[str, Any]


def notices(tables: Tables, step: Row | None, options: CompareOptions) -> Iterator[Notice]:
    """`step` is the first row of `compare_overall`, or None if step time was not computed."""
    sides = [line for row in tables[comparison.COMPARE_SIDES].to_dicts() for line in _side(row)]
    yield Notice("Compared", [*sides, *tables[comparison.COMPARE_NOTES]["text"]])
    overall = account_view(tables[comparison.COMPARE_OVERALL], "en")
    overall = overall.filter(pl.col("depth") <= _MAX_DEPTH)
    if not overall.is_empty():
        peaks = tables[comparison.COMPARE_PEAK_MEMORY].iter_rows(named=True)
        rows = [_times("  " * row["depth"] + row["label"], row) for row in overall.to_dicts()]
        table = _table("Overall, for one step on one device", [*rows, *map(_sizes, peaks)])
        is_by_op = overall["metric"].cast(pl.String).str.contains("^(attention|conv|matmul)").any()
        yield replace(table, lines=[_BY_OP] if is_by_op else [])
    waterfall = with_cause_names(tables[comparison.COMPARE_WATERFALL], "en")
    waterfall = waterfall.filter(pl.col("diff_ns") != 0)
    if not waterfall.is_empty():
        rows = [_times(row["cause"], row) for row in waterfall.head(CAUSES_SHOWN).to_dicts()]
        if rest := waterfall["diff_ns"][CAUSES_SHOWN:].to_list():
            rows.append([f"{len(rest):,} smaller causes", "", "", _ms(sum(rest), "+"), "", ""])
        yield _table("What changed the step time", rows)
    phases = tables[comparison.COMPARE_PHASES].to_dicts()
    if phases:
        yield _table("Step time by phase", [row for one in phases for row in _phase_rows(one)])
    if step is not None:
        gated = [one for one in phases if options.phase is None and one["diff_ns"] is not None]
        yield _result(step, gated if len(gated) > 1 else [], options.fail_over)


def _phase_rows(row: Row) -> Iterator[list[str]]:
    counts = [f"{row[f'{side}_steps'] or 0:,}" for side in ("base", "other")]
    yield [f"{row['phase']} steps", *counts, "", "", ""]
    for label, column in (("mean", "ns"), ("median", "median_ns"), ("p99", "p99_ns")):
        base, other = row[f"base_{column}"], row[f"other_{column}"]
        diff, ratio = (other - base, other / base) if base and other else (None, None)
        figures = {"base_ns": base, "other_ns": other, "diff_ns": diff, "ratio": ratio}
        yield _times(f"  {label}", figures | {"verdict": None})


def _side(row: Row) -> Iterator[str]:
    steps = row["steps"]
    which = (
        f"step {steps[0]}" if len(steps) == 1 else f"{len(steps):,} steps" if steps else "no steps"
    )
    devices = f"{row['device_count']:,} {row['platform'].upper()}{'s' * (row['device_count'] != 1)}"
    yield f"{row['side']:<5}  {row['path']} ({devices}, {which})"
    if row["bound_text"]:
        yield f"{'':<5}  {row['bound_text']}"


def _ms(time_ns: int | None, sign: str = "") -> str:
    return _UNKNOWN if time_ns is None else f"{time_ns / 1e6:{sign},.3f} ms"


def _mib(size_bytes: int | None, sign: str = "") -> str:
    return _UNKNOWN if size_bytes is None else f"{size_bytes / 2**20:{sign},.1f} MiB"


def _ratio(row: Row) -> str:
    return "" if row["ratio"] is None else f"{row['ratio']:.4f}"


def _times(name: str, row: Row) -> list[str]:
    verdict = "" if row["verdict"] in (None, "untested") else row["verdict"]
    remark = f"only in {row['only_in']}" if row.get("only_in") else verdict
    figures = [_ms(row["base_ns"]), _ms(row["other_ns"]), _ms(row["diff_ns"], "+")]
    return [shortened(name, _NAME_WIDTH), *figures, _ratio(row), remark]


def _sizes(row: Row) -> list[str]:
    figures = [_mib(row["base_bytes"]), _mib(row["other_bytes"]), _mib(row["diff_bytes"], "+")]
    return [row["label"], *figures, _ratio(row), ""]


def _table(title: str, rows: list[list[str]]) -> Notice:
    widths = [max(len(row[index]) for row in rows) for index in range(1, 5)]
    aligned = [[row[0], *map(str.rjust, row[1:5], widths), row[5]] for row in rows]
    return Notice(title, columns=["", "base", "other", "difference", "ratio", ""], rows=aligned)


def _result(step: Row, phases: list[Row], fail_over: str | None) -> Notice:
    """The gate holds for the step, and for each of `phases`: rows of `compare_phases`."""
    base, other = step["base_ns"], step["other_ns"]
    change = f" ({(other - base) / base:+.2%})" if base and other is not None else ""
    lines = [f"The step time went from {_ms(base)} to {_ms(other)}{change}."]
    if step["verdict"] == "untested":
        lines.append("With one step on each side, a change cannot be told from noise.")
    elif step["verdict"] in ("noise", "slower", "faster"):
        place = "within" if step["verdict"] == "noise" else "beyond"
        lines.append(
            f"Trimmed means go from {_ms(step['base_trimmed_ns'])} to "
            f"{_ms(step['other_trimmed_ns'])}, {place} the noise of {_ms(step['noise_ns'])}."
        )
    if fail_over is None:
        return Notice("Result", lines)
    if base is None or other is None:
        side = "base" if base is None else "other"
        raise ProfileError(
            f"The {side} side has no step time to hold against --fail-over. Give a profile with "
            "kernels or steps."
        )
    limit = Fraction(fail_over.removesuffix("%")) / 100
    failed = other - base > base * limit
    if grown := [one["phase"] for one in phases if one["diff_ns"] > one["base_ns"] * limit]:
        lines.append(f"The gate FAILED: {' and '.join(grown)} steps grew by more than {fail_over}.")
        return Notice("Result", lines, fails_gate=True)
    outcome = "FAILED: it grew by more than" if failed else "passed: it grew by no more than"
    return Notice("Result", [*lines, f"The gate {outcome} {fail_over}."], fails_gate=failed)
