"""What the terminal shows of a comparison, and whether `--fail-over` fails the run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from pipeline.context import Notice
from pipeline.errors import ProfileError
from pipeline.table import Tables
from stages.compare.compare_options import CompareOptions
from stages.model.compared_step import account_view, with_cause_names
from stages.model.messages import say
from stages.model.messages.number_text import shortened
from stages.model.tables import comparison

CAUSES_SHOWN = 8
_NAME_WIDTH = 60
_MAX_DEPTH = 2
Row = dict[str, Any]


def notices(
    tables: Tables, step: Row | None, options: CompareOptions, language: str
) -> Iterator[Notice]:
    """`step` is the first row of `compare_overall`, or None if step time was not computed."""
    summary = _Summary(language)
    sides = tables[comparison.COMPARE_SIDES].to_dicts()
    lines = [line for row in sides for line in summary.side(row)]
    yield Notice(summary.say("compared"), [*lines, *tables[comparison.COMPARE_NOTES]["text"]])
    overall = account_view(tables[comparison.COMPARE_OVERALL], language)
    overall = overall.filter(pl.col("depth") <= _MAX_DEPTH)
    if not overall.is_empty():
        peaks = tables[comparison.COMPARE_PEAK_MEMORY].iter_rows(named=True)
        rows = [
            summary.times("  " * row["depth"] + row["label"], row) for row in overall.to_dicts()
        ]
        table = summary.table("overall", [*rows, *map(summary.sizes, peaks)])
        is_by_op = overall["metric"].cast(pl.String).str.contains("^(attention|conv|matmul)").any()
        yield replace(table, lines=[summary.say("by_op")] if is_by_op else [])
    waterfall = with_cause_names(tables[comparison.COMPARE_WATERFALL], language)
    waterfall = waterfall.filter(pl.col("diff_ns") != 0)
    if not waterfall.is_empty():
        rows = [summary.times(row["cause"], row) for row in waterfall.head(CAUSES_SHOWN).to_dicts()]
        if rest := waterfall["diff_ns"][CAUSES_SHOWN:].to_list():
            name = summary.say("smaller", count=len(rest))
            rows.append([name, "", "", summary.ms(sum(rest), "+"), "", ""])
        yield summary.table("causes", rows)
    phases = tables[comparison.COMPARE_PHASES].to_dicts()
    if phases:
        yield summary.table("phases", [row for one in phases for row in summary.phase_rows(one)])
    if step is not None:
        gated = [one for one in phases if options.phase is None and one["diff_ns"] is not None]
        yield summary.result(step, gated if len(gated) > 1 else [], options)


@dataclass(frozen=True)
class _Summary:
    """The summary's rows and sentences, in one language."""

    language: str

    def say(self, key: str, /, **values: object) -> str:
        return say(f"terminal.compare.{key}", self.language, **values)

    def _phase(self, row: Row) -> str:
        return say(f"account.phase.{row['phase']}", self.language)

    def phase_rows(self, row: Row) -> Iterator[list[str]]:
        counts = [f"{row[f'{side}_steps'] or 0:,}" for side in ("base", "other")]
        yield [self.say("phase_steps", phase=self._phase(row)), *counts, "", "", ""]
        for label, column in (("mean", "ns"), ("median", "median_ns"), ("p99", "p99_ns")):
            base, other = row[f"base_{column}"], row[f"other_{column}"]
            diff, ratio = (other - base, other / base) if base and other else (None, None)
            figures = {"base_ns": base, "other_ns": other, "diff_ns": diff, "ratio": ratio}
            yield self.times(f"  {self.say(label)}", figures | {"verdict": None})

    def side(self, row: Row) -> Iterator[str]:
        steps, count = row["steps"], row["device_count"]
        key = "one_step" if len(steps) == 1 else "steps" if steps else "no_steps"
        which = self.say(key, step=steps[0] if steps else None, count=len(steps))
        key = "one_device" if count == 1 else "devices"
        devices = self.say(key, count=count, platform=row["platform"].upper())
        yield self.say(f"side.{row['side']}", path=row["path"], devices=devices, steps=which)
        if row["bound_text"]:
            yield f"{'':<5}  {row['bound_text']}"

    def ms(self, time_ns: int | None, sign: str = "") -> str:
        return self.say("unknown") if time_ns is None else f"{time_ns / 1e6:{sign},.3f} ms"

    def _mib(self, size: int | None, sign: str = "") -> str:
        return self.say("unknown") if size is None else f"{size / 2**20:{sign},.1f} MiB"

    def times(self, name: str, row: Row) -> list[str]:
        key = f"only_in_{row['only_in']}" if row.get("only_in") else row["verdict"]
        is_silent = key in (None, "untested")
        remark = "" if is_silent else say(f"report_compare.verdict.{key}", self.language)
        figures = [self.ms(row["base_ns"]), self.ms(row["other_ns"]), self.ms(row["diff_ns"], "+")]
        return [shortened(name, _NAME_WIDTH), *figures, _ratio(row), remark]

    def sizes(self, row: Row) -> list[str]:
        sides = map(self._mib, (row["base_bytes"], row["other_bytes"]))
        return [self.say(row["metric"]), *sides, self._mib(row["diff_bytes"], "+"), _ratio(row), ""]

    def table(self, title: str, rows: list[list[str]]) -> Notice:
        aligned = right_aligned(rows, range(1, 5))
        columns = map(self.say, ("base", "other", "difference", "ratio"))
        return Notice(self.say(title), columns=["", *columns, ""], rows=aligned)

    def result(self, step: Row, phases: list[Row], options: CompareOptions) -> Notice:
        """The gate holds for the step, and for each of `phases`: rows of `compare_phases`."""
        title, base, other = self.say("result"), step["base_ns"], step["other_ns"]
        change = f" ({(other - base) / base:+.2%})" if base and other is not None else ""
        lines = [self.say("went", base=self.ms(base), other=self.ms(other), change=change)]
        if step["verdict"] == "untested":
            lines.append(say("report_compare.lead.untested", self.language))
        elif step["verdict"] in ("noise", "slower", "faster"):
            names = ("base_trimmed", "other_trimmed", "noise")
            figures = {name: self.ms(step[f"{name}_ns"]) for name in names}
            lines.append(self.say("within" if step["verdict"] == "noise" else "beyond", **figures))
        if options.fail_over is None or options.gate != "step":
            return Notice(title, lines)
        if base is None or other is None:
            side = "base" if base is None else "other"
            raise ProfileError(
                f"The {side} side has no step time to hold against --fail-over. Give a profile "
                "with kernels or steps. For results of `msprof op`, use --gate kernels."
            )
        limit = options.limit
        grown = [self._phase(one) for one in phases if one["diff_ns"] > one["base_ns"] * limit]
        failed = bool(grown) or other - base > base * limit
        key = "phase_failed" if grown else "failed" if failed else "passed"
        gate = self.say(f"gate.{key}", phases=self.say("and").join(grown), limit=options.fail_over)
        return Notice(title, [*lines, gate], fails_gate=failed)


def _ratio(row: Row) -> str:
    return "" if row["ratio"] is None else f"{row['ratio']:.4f}"


def right_aligned(rows: list[list[str]], columns: Sequence[int]) -> list[list[str]]:
    widths = {index: max(len(row[index]) for row in rows) for index in columns}
    return [[cell.rjust(widths.get(index, 0)) for index, cell in enumerate(row)] for row in rows]
