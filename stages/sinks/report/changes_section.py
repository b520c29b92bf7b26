"""The largest changes of a comparison: by kernel type, operator, call, collective and memory."""

import polars as pl

from pipeline.table import Scans, Table
from stages.model.messages import messages
from stages.model.tables import comparison
from stages.sinks.report.job_totals import KERNEL_TYPES
from stages.sinks.report.page_model import PageTable, Section, Tone
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.wording import Row, Wording

ROWS = 30
_TONES: dict[str, Tone] = {"slower": "bad", "faster": "good"}

REMARK = Field("remark", "word", tone=lambda row: tone(row))
_OP_TYPE, _OP = Field("op_type", "name"), Field("name", "name", "op")
_CALLS = (Field("base_calls", "count"), Field("other_calls", "count"))

# Each section's tables, with the columns that name a row. Those after the first are folded.
_SECTIONS: dict[str, dict[Table, tuple[Field, ...]]] = {
    "kernels": {
        comparison.COMPARE_KERNELS: (_OP_TYPE,),
        comparison.COMPARE_KERNEL_SHAPES: (_OP_TYPE, Field("input_shapes", "name", "shapes")),
    },
    "operators": {
        comparison.COMPARE_OPERATORS: (_OP,),
        comparison.COMPARE_MODULES: (Field("path", "name", "module"), Field("phase", "word")),
    },
    "api": {comparison.COMPARE_API: (Field("name", "name"), Field("layer", "word"))},
    "collectives": {
        comparison.COMPARE_COLLECTIVES: (Field("kind", "name", "collective"),),
        comparison.COMPARE_GROUPS: (Field("group", "name"),),
    },
    "memory": {
        comparison.COMPARE_PEAK_MEMORY: (Field("label", "word", "peak"),),
        comparison.COMPARE_MEMORY: (_OP,),
    },
}


def sections(scans: Scans, words: Wording) -> list[Section]:
    return [
        Section(
            name,
            words.compared(f"section.{name}"),
            [
                _largest(table, scans[table], names, words, folded=index > 0 and name != "memory")
                for index, (table, names) in enumerate(tables.items())
            ],
        )
        for name, tables in _SECTIONS.items()
    ]


def tone(row: Row) -> Tone:
    """Only a change that was tested, and is beyond the noise, has a colour."""
    return _TONES.get(row.get("verdict") or "", "")


def figures(unit: str) -> list[Field]:
    style = "time" if unit == "ns" else "bytes"
    return [
        Field(f"base_{unit}", style, "base"),
        Field(f"other_{unit}", style, "other"),
        Field(f"diff_{unit}", f"{style}_change", "difference", bar=True, tone=tone),
        Field("ratio", "ratio"),
    ]


def with_titles(rows: pl.DataFrame, words: Wording) -> pl.DataFrame:
    """Translate the `label` of each row's `metric` into the report's language."""
    known = messages("report_compare", words.language)
    titles = [
        known.get(f"metric.{metric}", label) for metric, label in rows["metric", "label"].rows()
    ]
    return rows.with_columns(label=pl.Series(titles, dtype=pl.String))


def with_remarks(rows: pl.DataFrame, words: Wording) -> pl.DataFrame:
    def remark(row: Row) -> str | None:
        key = f"only_in_{row['only_in']}" if row.get("only_in") else row.get("verdict")
        return None if key in (None, "untested") else words.compared(f"verdict.{key}")

    return rows.with_columns(remark=pl.Series(list(map(remark, rows.to_dicts())), dtype=pl.String))


def _largest(
    table: Table, scan: pl.LazyFrame, names: tuple[Field, ...], words: Wording, folded: bool
) -> PageTable | None:
    unit = "ns" if "diff_ns" in table.schema else "bytes"
    size = pl.max_horizontal(f"base_{unit}", f"other_{unit}")
    keys = (pl.col(one.column).cast(pl.String) for one in names)
    ordered = scan.sort(-pl.col(f"diff_{unit}").abs(), -size, *keys, nulls_last=True)
    shown = KERNEL_TYPES if table is comparison.COMPARE_KERNELS else ROWS
    rows, count = pl.collect_all([ordered.head(shown), scan.select(pl.len())])
    if "metric" in rows:
        rows = with_titles(rows, words)
    if "phase" in rows:
        rows = rows.with_columns(words.each("report_compare.phase", rows["phase"]))
    fields = [*names, *figures(unit), *(_CALLS if "base_calls" in rows else ()), REMARK]
    title = words.compared(f"table.{table.name}")
    note = words.cut(shown, count.item(), table.name)
    return page_table(words, title, with_remarks(rows, words), fields, note, folded=folded)
