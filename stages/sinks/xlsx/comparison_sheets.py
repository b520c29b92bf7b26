"""The sheets of the workbook. Names, headers and units are msprof-analyze's, where it has them."""

from collections.abc import Iterator

import polars as pl

from pipeline.table import Table, Tables
from stages.model.compared_step import account_view, vendor_view, with_cause_names
from stages.model.tables import comparison as compared
from stages.sinks.xlsx.workbook import Sheet, SheetColumn, Style

_UNITS = {"ms": 1e6, "us": 1e3, "KB": 2**10, "MB": 2**20}
_SIDES = {"base": "Base", "other": "Comparison"}
_ORDER = SheetColumn("Order Id", pl.int_range(1, pl.len() + 1), "count", 9)
_ONLY_IN = SheetColumn("Only In", pl.col("only_in"), "text", 9)
_VERDICT = SheetColumn("Verdict", pl.col("verdict"), "text", 10)
_PER_CALL = {
    "Total Duration(us)": "ns",
    "Avg Duration(us)": "mean_ns",
    "Max Duration(us)": "max_ns",
    "Min Duration(us)": "min_ns",
    "Calls": "calls",
}
_OPERATOR = {"Operator Name": "name", "Input Shape": "input_shapes", "Input Type": "input_dtypes"}


def _text(header: str, column: str | pl.Expr, width: int = 44) -> SheetColumn:
    return SheetColumn(header, pl.col(column) if isinstance(column, str) else column, "text", width)


def _figure(header: str, column: str) -> SheetColumn:
    """A sheet column for a table's column, converted to the unit that ends the header."""
    unit = header.rpartition("(")[2].removesuffix(")")
    if unit in _UNITS:
        values = (pl.col(column) / _UNITS[unit]).round(9)
        return SheetColumn(header, values, "fine" if unit == "ms" else "number")
    if column.endswith(("calls", "share")):
        style: Style = "count" if column.endswith("calls") else "share"
        return SheetColumn(header, pl.col(column), style, 11)
    return _text(header, column, 32)


def _sides(columns: dict[str, str]) -> Iterator[SheetColumn]:
    for side, title in _SIDES.items():
        for header, column in columns.items():
            yield _figure(header, f"{side}_{column}")._replace(above=title)


def _ratio(header: str, column: str = "ns") -> SheetColumn:
    base, other = pl.col(f"base_{column}"), pl.col(f"other_{column}")
    return SheetColumn(header, (other / base).fill_nan(1.0), "ratio", 12)


def _difference(header: str, column: str = "ns") -> tuple[SheetColumn, SheetColumn]:
    return _figure(header, f"diff_{column}"), _ratio("Diff Ratio", column)


def _noise() -> Iterator[SheetColumn]:
    yield _VERDICT
    yield _figure("Noise(ms)", "noise_ns")
    yield from _sides({"Trimmed Mean(ms)": "trimmed_ns", "Spread(ms)": "spread_ns"})


def _per_call() -> Iterator[SheetColumn]:
    yield from _sides(_PER_CALL)
    yield _figure("Diff Duration(us)", "diff_ns")
    yield from (_ratio("Diff Total Ratio"), _ratio("Diff Avg Ratio", "mean_ns"), _ONLY_IN)


def _layouts() -> Iterator[tuple[str, Table, list[SheetColumn]]]:
    indented = pl.col("label").cast(pl.String)
    indented = indented.str.pad_start(indented.str.len_chars() + 4 * pl.col("depth"))
    shares = {"Duration(ms)": "ns", "Duration Ratio": "share", "Number": "calls"}
    fields = [_text("Index", indented), *_sides(shares), *_difference("Diff Duration(ms)")]
    yield "OverallMetrics", compared.COMPARE_OVERALL, [*fields, *_noise()]

    fields = [_text("Cause", "cause"), _text("Area", "area", 24), *_sides({"Duration(ms)": "ns"})]
    fields += [*_difference("Diff Duration(ms)"), _figure("Step Time So Far(ms)", "running_ns")]
    yield "Waterfall", compared.COMPARE_WATERFALL, [*fields, _ONLY_IN, *_noise()]

    fields = [_text("Part", indented), *_sides({"Duration(ms)": "ns"})]
    fields += _difference("Diff Duration(ms)")
    yield "StepTime", compared.COMPARE_OVERALL, [*fields, *_noise()]

    fields = [_ORDER, _text("Top", "name")]
    fields += _sides({"Device Duration(ms)": "ns", "Operator Number": "calls"})
    fields += [*_difference("Diff Duration(ms)"), _ONLY_IN, _VERDICT]
    yield "OperatorCompareStatistic", compared.COMPARE_OPERATORS, fields

    pair = {**_OPERATOR, "Kernel Details": "kernels", "Device Duration(us)": "ns"}
    fields = [_ORDER, *_sides(pair), *_difference("Diff Duration(us)"), _ONLY_IN]
    yield "OperatorCompare", compared.COMPARE_OPERATOR_PAIRS, fields

    yield "ModuleCompareStatistic", compared.COMPARE_MODULES, _modules("ms")
    yield "ModuleCompare", compared.COMPARE_MODULES, _modules("us")

    held = {"Allocated Duration(ms)": "held_ns", "Allocated Memory(MB)": "bytes"}
    fields = [_ORDER, _text("Top", "name"), *_sides({**held, "Operator Number": "calls"})]
    fields += [*_difference("Diff Memory(MB)", "bytes"), _ONLY_IN]
    yield "MemoryCompareStatistic", compared.COMPARE_MEMORY, fields

    fields = [_ORDER, *_sides({**_OPERATOR, "Size(KB)": "bytes"})]
    fields += [*_difference("Diff Size(KB)", "bytes"), _ONLY_IN]
    yield "MemoryCompare", compared.COMPARE_OPERATOR_PAIRS, fields

    fields = [_ORDER, _text("Communication OP Name", "kind", 24), _text("Task Name", "name", 20)]
    yield "CommunicationCompare", compared.COMPARE_COLLECTIVES, [*fields, *_per_call()]

    fields = [_ORDER, _text("Group", "group", 20), *_per_call()]
    fields += _sides({"Uncovered Duration(us)": "uncovered_ns"})
    yield "GroupCompare", compared.COMPARE_GROUPS, fields

    host = {"Total Duration(ms)": "ns", "Self Time(ms)": "self_ns", "Avg Duration(ms)": "mean_ns"}
    fields = [_ORDER, _text("api name", "name"), *_sides({**host, "Calls": "calls"})]
    ratios = {"Total": "ns", "Self": "self_ns", "Avg": "mean_ns", "Calls": "calls"}
    fields += [_ratio(f"Diff {word} Ratio", column) for word, column in ratios.items()]
    yield "ApiCompare", compared.COMPARE_API, [*fields, _ONLY_IN, _text("Layer", "layer", 14)]

    fields = [_ORDER, _text("Kernel", "op_type"), _text("Input Shape", "input_shapes")]
    yield "KernelCompare", compared.COMPARE_KERNEL_SHAPES, [*fields, *_per_call()]

    fields = [_ORDER, _text("Kernel Type", "op_type"), _text("Core Type", "task_type", 18)]
    yield "KernelTypeCompare", compared.COMPARE_KERNEL_CORES, [*fields, *_per_call()]

    fields = [_text("Index", "label"), *_sides({"Size(MB)": "bytes"})]
    fields += _difference("Diff Size(MB)", "bytes")
    yield "PeakMemory", compared.COMPARE_PEAK_MEMORY, fields


def _modules(unit: str) -> list[SheetColumn]:
    path = pl.col("path").cast(pl.String)
    backward = pl.when(pl.col("phase") == "backward").then(pl.lit("[ BACKWARD ]"))
    times = {f"Device Self Time({unit})": "self_ns", "Number": "calls"}
    times[f"Device Total Time({unit})"] = "ns"
    self_diff = (pl.col("other_self_ns") - pl.col("base_self_ns")) / _UNITS[unit]
    return [
        _ORDER,
        _text("Module Class", path.str.replace(r"^.*/", "").str.replace(r"_\d+$", ""), 24),
        SheetColumn("Module Level", path.str.count_matches("/") + 1, "count", 9),
        _text("Module Name", pl.concat_str(backward, path, ignore_nulls=True), 64),
        *_sides(times),
        _figure(f"Device Total Time Diff({unit})", "diff_ns"),
        SheetColumn(f"Device Self Time Diff({unit})", self_diff, "fine"),
        _ratio("Diff Total Ratio"),
        _ONLY_IN,
    ]


def sheets_of(tables: Tables) -> Iterator[Sheet]:
    """A sheet with no rows is left out."""
    pairs = tables[compared.COMPARE_OPERATOR_PAIRS]
    has_sizes = pairs["base_bytes"].count() or pairs["other_bytes"].count()
    with_tasks = [tables[compared.COMPARE_COLLECTIVES], tables[compared.COMPARE_TRANSFERS]]
    special = {
        "OverallMetrics": vendor_view(tables[compared.COMPARE_OVERALL]),
        "StepTime": account_view(tables[compared.COMPARE_OVERALL], "en"),
        "Waterfall": with_cause_names(tables[compared.COMPARE_WATERFALL], "en"),
        # This sheet is in tree order; ModuleCompareStatistic has the largest change first.
        "ModuleCompare": tables[compared.COMPARE_MODULES].sort(
            pl.col("phase") == "backward", pl.col("path").cast(pl.String).str.split("/")
        ),
        "MemoryCompare": pairs.with_columns(diff_bytes=pl.col("other_bytes") - pl.col("base_bytes"))
        if has_sizes
        else pairs.clear(),
        "CommunicationCompare": pl.concat(with_tasks, how="diagonal").sort(
            pl.col("kind").cast(pl.String), maintain_order=True
        ),
    }
    for name, table, fields in _layouts():
        if not (rows := special.get(name, tables[table])).is_empty():
            yield Sheet(name, rows, fields, table.name)
    yield _about(tables)


def _about(tables: Tables) -> Sheet:
    lines = [
        (
            _SIDES[side["side"]],
            f"{side['path']}; platform: {side['platform']}; profiles: {side['profile_count']}; "
            f"steps: {', '.join(map(str, side['steps'])) or 'none marked'}",
        )
        for side in tables[compared.COMPARE_SIDES].iter_rows(named=True)
    ]
    lines.append(("Figures", "Means for one step on one device. A blank cell was not recorded."))
    lines += [("Note", text) for text in tables[compared.COMPARE_NOTES]["text"]]
    rows = pl.DataFrame(lines, schema=["subject", "text"], orient="row")
    fields = [_text("Subject", "subject", 14), _text("Text", "text", 160)]
    return Sheet("About", rows, fields, compared.COMPARE_NOTES.name)
