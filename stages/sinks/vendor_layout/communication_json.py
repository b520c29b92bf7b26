"""`communication.json` and `communication_matrix.json`, of one device.

Their keys are data, such as a collective's name or a packet's size, so polars cannot write them as
structs. Each level is built as a column of JSON text from the level below it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO

import polars as pl

from stages.sinks.vendor_layout.communication_rows import (
    BANDWIDTH,
    IDLE_MS,
    LINK_KINDS,
    MEGABYTES,
    SECTION,
    START_US,
    TIME_COLUMNS,
    by_link,
    link_samples,
    milliseconds,
    ratio,
)
from stages.sinks.vendor_layout.trace_writer import json_object

_TOTAL, _STEP_TOTAL = "Total HCCL Operators", "Total Op Info"
_OF_TOTAL = ["device"]
_SLICE_ROWS = 10_000
_OP_KEY = pl.format("{}@{}", "name", "group")
_TRANSIT = {"Transit Size(MB)": MEGABYTES, "Transit Time(ms)": milliseconds("transit_ps")}
_LINK = {"Transport Type": pl.col("link"), **_TRANSIT, "Bandwidth(GB/s)": BANDWIDTH}
_LINK_KEY = pl.format("{}-{}", "source", "target")


def _member(key: pl.Expr, value: pl.Expr) -> pl.Expr:
    """`"key":value`, from a key as plain text and a value as JSON text."""
    quoted = pl.struct(k=key).struct.json_encode().str.strip_prefix('{"k":').str.strip_suffix("}")
    return pl.concat_str(quoted, value, separator=":").alias("member")


def _object(fields: Mapping[str, pl.Expr]) -> pl.Expr:
    return json_object(fields).struct.json_encode()


def _gathered(rows: pl.DataFrame, key: Sequence[str], member: pl.Expr, name: str) -> pl.DataFrame:
    """For each `key`, the object of its rows' members, in a column called `name`."""
    members = rows.select(*key, member).group_by(key, maintain_order=True)
    joined = members.agg(pl.col("member").str.join(","))
    return joined.select(*key, ("{" + pl.col("member") + "}").alias(name))


def _entries(
    times: pl.DataFrame, packets: pl.DataFrame, key: Sequence[str], in_full: bool = True
) -> pl.DataFrame:
    """Add the JSON `value` of each row of `times`. torch_npu's totals are not `in_full`."""
    # msprof's total has no sizes for links of unknown kind.
    is_listed = (pl.col("link") != "SDMA") | (list(key) != _OF_TOTAL)
    sizes = (
        packets.filter(is_listed)
        .group_by(*key, "link", "packet_bytes", maintain_order=True)
        .agg(pl.col("count", "transit_ps").sum())
    )
    distinct = sizes["packet_bytes"].unique()
    # Scripts match these keys as Python prints them: 4 bytes are 4e-06.
    spelled = pl.Series([repr(size / 1e6) for size in distinct], dtype=pl.String)
    size_key = pl.col("packet_bytes").replace_strict(distinct, spelled, return_dtype=pl.String)
    pair = pl.format("[{},{}]", "count", milliseconds("transit_ps"))
    distribution = _gathered(sizes, [*key, "link"], _member(size_key, pair), "distribution")

    links = (
        times.select(key)
        .join(pl.DataFrame({"link": LINK_KINDS}), how="cross", maintain_order="left_right")
        .join(by_link(packets, key), [*key, "link"], "left", maintain_order="left")
        .join(distribution, [*key, "link"], "left", maintain_order="left")
        .with_columns(pl.col("size_bytes", "transit_ps", "large_share").fill_null(0))
    )
    rates = {"Bandwidth(GB/s)": BANDWIDTH, "Large Packet Ratio": pl.col("large_share")}
    figures = _object(_TRANSIT | (rates if in_full else {})).str.strip_suffix("}")
    of_link = figures + ',"Size Distribution":' + pl.col("distribution").fill_null("{}") + "}"
    links = _gathered(links, key, _member(pl.col("link"), of_link), "links")

    transit, wait, synchronization = map(pl.col, TIME_COLUMNS[1:])
    of_times = {
        **({"Start Timestamp(us)": START_US} if in_full else {}),
        "Elapse Time(ms)": milliseconds("elapse_ps"),
        "Transit Time(ms)": milliseconds("transit_ps"),
        "Wait Time(ms)": milliseconds("wait_ps"),
        "Synchronization Time(ms)": milliseconds("synchronization_ps"),
        "Idle Time(ms)": IDLE_MS,
        "Wait Time Ratio": ratio(wait, wait + transit),
        "Synchronization Time Ratio": ratio(synchronization, synchronization + transit),
    }
    value = '{"Communication Time Info":' + _object(of_times) + ',"Communication Bandwidth Info":'
    joined = times.join(links, key, maintain_order="left")
    return joined.with_columns(value=value + pl.col("links") + "}")


def _totals(times: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    sums = times.group_by(key, maintain_order=True).agg(pl.col(TIME_COLUMNS).sum())
    return sums.with_columns(start_ns=0)


def _op_members(times: pl.DataFrame, packets: pl.DataFrame) -> Iterator[pl.DataFrame]:
    for part in times.iter_slices(_SLICE_ROWS):
        own = packets.filter(pl.col("collective_id").is_in(part["collective_id"].implode()))
        entries = _entries(part, own, ["collective_id"])
        yield entries.select(*SECTION, _member(_OP_KEY, pl.col("value")))


def _write_members(file: BinaryIO, rows: pl.DataFrame) -> None:
    """Write each row's `member` with a comma after it, since the total follows."""
    members = rows.select("member")
    members.write_csv(file, include_header=False, quote_style="never", line_terminator=",\n")


def write_times(file: BinaryIO, times: pl.DataFrame, packets: pl.DataFrame) -> None:
    """As msprof writes it: every collective, and their total."""
    file.write(b"{")
    for members in _op_members(times, packets):
        _write_members(file, members)
    total = _entries(_totals(times, _OF_TOTAL), packets, _OF_TOTAL)["value"].item()
    file.write(f'"{_TOTAL}":{total}}}\n'.encode())


def write_times_by_step(file: BinaryIO, times: pl.DataFrame, packets: pl.DataFrame) -> None:
    """As torch_npu writes it: each section of a step has its collectives, and their total."""
    totals = _entries(_totals(times, SECTION), packets, SECTION, in_full=False)
    totals = totals.select(*SECTION, _member(pl.lit(_STEP_TOTAL), pl.col("value")))
    _write_steps(file, times, pl.concat([*_op_members(times, packets), totals]))


def write_links(file: BinaryIO, times: pl.DataFrame, links: pl.DataFrame) -> None:
    link = _member(_LINK_KEY, _object(_LINK))
    key = ["name", "group"]
    ops = times.select(key).unique(maintain_order=True)
    ops = ops.join(_gathered(links, key, link, "links"), key, "left", maintain_order="left")
    members = ops.select(_member(_OP_KEY, pl.col("links").fill_null("{}")))
    sums = links.group_by("source", "target", maintain_order=True).agg(
        pl.col("link").last(), pl.col("size_bytes", "transit_ps").sum()
    )
    file.write(b"{")
    _write_members(file, members)
    file.write(f'"{_TOTAL}":{{{sums.select(link.str.join(",")).item()}}}}}\n'.encode())


def write_links_by_step(file: BinaryIO, times: pl.DataFrame, links: pl.DataFrame) -> None:
    name = pl.col("name")
    value = (
        pl.when(name.is_null()).then(_object(_LINK)).otherwise(_object({**_LINK, "Op Name": name}))
    )
    key = [*SECTION, "sample", "group"]
    samples = _gathered(link_samples(links), key, _member(_LINK_KEY, value), "links")
    member = _member(pl.format("{}@{}", "sample", "group"), pl.col("links"))
    _write_steps(file, times, samples.select(*SECTION, member))


def _write_steps(file: BinaryIO, times: pl.DataFrame, members: pl.DataFrame) -> None:
    """Write each `member` in its step and section. Every step of `times` has both sections."""
    steps = times.select(pl.col("step_name").unique(maintain_order=True))
    for section in ("p2p", "collective"):
        own = members.filter(pl.col("section") == section)
        gathered = _gathered(own, ["step_name"], pl.col("member"), section)
        steps = steps.join(gathered, "step_name", "left", maintain_order="left").fill_null("{}")
    value = '{"p2p":' + pl.col("p2p") + ',"collective":' + pl.col("collective") + "}"
    text = steps.select(_member(pl.col("step_name"), value).str.join(",\n")).item()
    file.write(f"{{{text}}}\n".encode())
