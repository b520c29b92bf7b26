"""step_trace_time.csv, api_statistic.csv, communication.json and communication_matrix.json.

These are the vendor's totals. They become the `reported_*` tables, which stand in for events.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

import msgspec
import polars as pl

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from pipeline.table import TEXT, DataType
from stages.formats.csv_columns import CsvFile
from stages.formats.text_blocks import text_blocks
from stages.formats.time_units import exact_ns, scaled
from stages.formats.trace_json.repair import without_non_numbers
from stages.load.vendor_spellings import STEP_TIME_HEADERS, api_levels, link_kinds
from stages.model.tables.communication import COLLECTIVES

T = TypeVar("T")
_Schema = dict[str, DataType]

_PER_MS = _PER_MB = 1e6
"""Nanoseconds and bytes. These files count in decimal megabytes."""


class _Traffic(msgspec.Struct):
    link: str | None = msgspec.field(name="Transport Type", default=None)
    megabytes: float | None = msgspec.field(name="Transit Size(MB)", default=None)
    milliseconds: float | None = msgspec.field(name="Transit Time(ms)", default=None)


class _Times(msgspec.Struct):
    start: Decimal | None = msgspec.field(name="Start Timestamp(us)", default=None)
    elapsed: float | None = msgspec.field(name="Elapse Time(ms)", default=None)
    transit: float | None = msgspec.field(name="Transit Time(ms)", default=None)
    wait: float | None = msgspec.field(name="Wait Time(ms)", default=None)
    synchronization: float | None = msgspec.field(name="Synchronization Time(ms)", default=None)


class _Links(msgspec.Struct):
    """`SDMA` is the sum of the links within the host."""

    sdma: _Traffic = msgspec.field(name="SDMA", default_factory=_Traffic)
    rdma: _Traffic = msgspec.field(name="RDMA", default_factory=_Traffic)


class _Collective(msgspec.Struct):
    times: _Times = msgspec.field(name="Communication Time Info", default_factory=_Times)
    links: _Links = msgspec.field(name="Communication Bandwidth Info", default_factory=_Links)


def read_step_times(path: Path, problems: Problems) -> pl.DataFrame:
    csv = CsvFile(path, ["Computing"], problems)
    if not len(csv):
        detail = "It has a header and no step. Copy or export the profile again."
        problems.damage(path, "csv_cut_off", 1, detail)
    times = {name: csv.duration_ns(header) for name, header in STEP_TIME_HEADERS.items()}
    device = csv.integer("Device_id").cast(pl.Int32, strict=False)
    rows = pl.DataFrame({"device": device, "step": csv.integer("Step"), **times})
    # A capture with no steps has an empty cell there. A word is a total that someone added.
    is_step = rows["step"].is_not_null() | csv.text("Step").is_null()
    return rows.filter(is_step, pl.col("computing_ns").is_not_null())


def read_api_statistic(path: Path, problems: Problems) -> pl.DataFrame:
    csv = CsvFile(path, ["API Name"], problems)
    return pl.DataFrame(
        {
            "level": api_levels(csv.text("Level")),
            "name": csv.text("API Name"),
            "count": csv.integer("Count"),
            "total_ns": csv.duration_ns("Time(us)"),
            "min_ns": csv.duration_ns("Min(us)"),
            "mean_ns": csv.duration_ns("Avg(us)"),
            "max_ns": csv.duration_ns("Max(us)"),
            "variance_ns2": csv.number("Variance") * 1e6,
        }
    )


def read_collectives(path: Path, problems: Problems) -> pl.DataFrame:
    """communication.json: a collective's name, group and span, and its `reported_times`."""
    steps = _decoded(path, dict[str, dict[str, dict[str, _Collective]]], problems)
    rows = [
        (
            *(step, name, group, None if (times := one.times).start is None else str(times.start)),
            *(times.elapsed, times.transit, times.wait, times.synchronization),
            *(one.links.sdma.megabytes, one.links.sdma.milliseconds),
            *(one.links.rdma.megabytes, one.links.rdma.milliseconds),
        )
        for step, name, group, one in _entries(steps)
    ]
    figures = (
        *("duration_ns", "transit_ns", "wait_ns", "synchronization_ns"),
        *("sdma_bytes", "sdma_ns", "rdma_bytes", "rdma_ns"),
    )
    keys: _Schema = {"step": pl.Int64, "name": TEXT, "group": TEXT, "start_ns": pl.String}
    frame = pl.DataFrame(rows, {**keys, **dict.fromkeys(figures, pl.Float64)}, orient="row")
    frame = frame.with_columns(exact_ns(pl.col("start_ns")), scaled(pl.col(figures), _PER_MS))
    timed = frame.drop_nulls(["start_ns", "duration_ns"])
    detail = "Collectives with no start or no duration. They are left out."
    problems.note(path, "no_time", len(frame) - len(timed), detail)
    return timed


def read_links(path: Path, collectives: pl.DataFrame | None, problems: Problems) -> pl.DataFrame:
    """communication_matrix.json, summed by link. Its top, middle and bottom samples are skipped."""
    steps = _decoded(path, dict[str, dict[str, dict[str, dict[str, _Traffic]]]], problems)
    rows = [
        (step, group, name, int(ends[1]), int(ends[2]), one.link, one.megabytes, one.milliseconds)
        for step, name, group, links in _entries(steps)
        if not re.search(r"-(?:top|middle|bottom)\d*$", name)
        for pair, one in links.items()
        if (ends := re.fullmatch(r"(\d{1,9})-(\d{1,9})", pair))
    ]
    schema: _Schema = {"step": pl.Int64, "group": TEXT, "name": TEXT, "source": pl.Int32}
    schema |= {"target": pl.Int32, "link": TEXT, "size_bytes": pl.Float64, "transit_ns": pl.Float64}
    frame = pl.DataFrame(rows, schema, orient="row")
    known = COLLECTIVES.empty() if collectives is None else collectives
    return (
        frame.with_columns(link_kinds(frame, known))
        .group_by("step", "group", "kind", "source", "target", "link", maintain_order=True)
        .agg(scaled(pl.col("size_bytes").sum(), _PER_MB), scaled(pl.sum("transit_ns"), _PER_MS))
    )


def _decoded(path: Path, layout: type[T], problems: Problems) -> T:
    try:
        text = without_non_numbers(b"".join(text_blocks(path, problems)))
        return msgspec.json.decode(text, type=layout, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ProfileError(f"{path}: cannot be read ({error}). Copy or export it again.") from error


def _entries(
    steps: dict[str, dict[str, dict[str, T]]],
) -> Iterator[tuple[int | None, str, str | None, T]]:
    """Each entry's step, name, group and value, from `step50` > `collective` > `name@group`."""
    for label, kinds in steps.items():
        number = re.fullmatch(r"step(\d{1,18})", label)
        for entries in kinds.values():
            for key, entry in entries.items():
                name, _, group = key.partition("@")
                if name != "Total Op Info":
                    yield int(number[1]) if number else None, name, group or None, entry
