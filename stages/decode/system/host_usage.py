"""`host_cpu`, `host_mem`, `host_disk` and `host_network`: text that is copied from /proc and iotop.

A value is placed at the start of its period, where the vendor's exports have it.
"""

from typing import Any

import polars as pl

from pipeline.table import Tables
from stages.decode.metadata_files import whole_number
from stages.decode.system.side import Side, growth, per_second
from stages.decode.system.text_lines import HEADING, LINE, WORDS, parsed_lines, word
from stages.model.clocks import SECOND_NS
from stages.model.sample_metrics import BYTES_PER_MEGABIT, KB, joined, percent, readings
from stages.model.tables.samples import READINGS

_PAGE_BYTES = 4 * KB
"""The dump does not state it. On a kernel with 64 KB pages, the memory in use is 16 times more."""
_RATE_UNITS = {"B/s": 1, "K/s": 1 << 10, "M/s": 1 << 20, "G/s": 1 << 30}

_TIME, _STAMP = pl.col("time_ns"), pl.col("stamp")
_IS_HEADING = LINE.str.contains(HEADING) & ~LINE.str.starts_with("time")


def decode_host_cpu(side: Side) -> Tables:
    """A sample is its time, the line of /proc/uptime, and a `stat` line for each thread."""
    columns = [
        _stamp_after("time"),
        pl.when(WORDS.list.len() == 2).then(word(0)).alias("uptime_s"),
        word(0, pl.Int64).alias("thread"),
        (word(13) + word(14)).alias("ticks"),
        word(38, pl.Int64).alias("part"),
    ]
    is_thread = pl.all_horizontal(pl.col("thread", "ticks", "part").is_not_null())
    is_sound = _STAMP.is_not_null() | pl.col("uptime_s").is_not_null() | is_thread | _IS_HEADING
    # A thread's name, in brackets, may have spaces.
    lines = parsed_lines(side, columns, is_sound, LINE.str.replace(r"\(.*\)", "name"))
    lines = _in_samples(lines, side)
    ticks_per_second = side.metadata.info.get("sysClockFreq", _positive)
    cpus = side.metadata.info.get("cpuNums", _positive)

    # Uptime has steps of 10 ms. A sample in the same step as the last adds its ticks to the next.
    samples = lines.drop_nulls("uptime_s").unique("uptime_s", keep="first", maintain_order=True)
    samples = samples.unique("time_ns", keep="first", maintain_order=True).select(
        "time_ns",
        number=pl.int_range(pl.len()),
        begin_ns=_TIME.shift(),
        elapsed=(growth("uptime_s") * ticks_per_second).round(6),
    )
    elapsed = pl.col("elapsed")
    threads = (
        lines.filter(is_thread)
        .join(samples, "time_ns", maintain_order="left")
        .with_columns(gain=growth("ticks", "thread"), gap=growth("number", "thread"))
        .filter(pl.col("gain").is_not_null(), pl.col("gap") == 1, elapsed > 0)
        .select("part", time_ns="begin_ns", usage=percent(pl.col("gain"), elapsed).clip(0, 100))
    )
    usage = pl.col("usage")
    # Threads move, so the ticks of those that are on a CPU may be more than it had.
    by_cpu = threads.group_by("time_ns", "part").agg(usage.sum().clip(0, 100))
    whole = threads.group_by("time_ns").agg(mean=usage.sum() / cpus, busiest=usage.max())
    found = [
        readings(by_cpu.sort("part", "time_ns"), host_cpu_usage=usage),
        readings(
            whole.sort("time_ns"),
            host_cpu_mean_usage=pl.col("mean"),
            host_busiest_thread_usage=pl.col("busiest"),
        ),
        _constant(threads, "host_cpu_count", cpus),
    ]
    return {READINGS: joined(found)}


def decode_host_memory(side: Side) -> Tables:
    """A line is a time and the process's `statm`, whose second number is its resident pages."""
    columns = [word(0, pl.Int64).alias("stamp"), (word(2) * _PAGE_BYTES).alias("used")]
    rows = parsed_lines(
        side, columns, (_STAMP.is_not_null() & pl.col("used").is_not_null()) | _IS_HEADING
    )
    rows = side.timed(rows.drop_nulls(), "stamp", side.from_host_monotonic).sort("time_ns")
    rows = rows.with_columns(_TIME.shift()).drop_nulls("time_ns")
    total = side.metadata.info.get("memoryTotal", _positive) * float(KB)
    used = pl.col("used")
    found = readings(rows, host_memory_used=used, host_memory_usage=used * 100 / total)
    return {READINGS: joined([found, _constant(rows, "host_memory_total", total)])}


def decode_host_disk(side: Side) -> Tables:
    """The time of the first sample, and then iotop's lines: totals, and one for the process."""

    def rate(place: int) -> pl.Expr:
        unit = WORDS.list.get(place + 1, null_on_oob=True)
        return word(place) * unit.replace_strict(_RATE_UNITS, default=None, return_dtype=pl.Int64)

    is_process = word(1, pl.Int64).is_not_null() & (WORDS.list.len() > 2)
    columns = [
        _stamp_after("start_time"),
        is_process.alias("is_process"),
        rate(4).alias("read"),
        rate(6).alias("write"),
        pl.when(~LINE.str.contains("?unavailable?", literal=True)).then(word(10)).alias("wait"),
    ]
    has_rates = pl.col("read").is_not_null() & pl.col("write").is_not_null()
    is_other = ~pl.col("is_process") & LINE.str.contains(r"^[ -~\t]*$")
    lines = parsed_lines(side, columns, has_rates | is_other)
    # A line's time follows from its place, which is unknown after text is lost.
    rows = _below_stamps(lines).filter("is_process")
    placed = rows.drop_nulls("stamp")
    detail = "skipped: disk samples after lost text, whose time is unknown."
    side.context.problems.note(side.path, "no_time", len(rows) - len(placed), detail)
    period_ns = SECOND_NS // side.metadata.sample.get("host_disk_freq", _positive)
    placed = placed.with_columns(_STAMP + pl.int_range(pl.len()).over("stamp") * period_ns)
    metrics = {f"host_disk_{way}_bandwidth": pl.col(way) for way in ("read", "write")}
    placed = side.timed(placed, "stamp", side.from_host_monotonic)
    return {READINGS: readings(placed, **metrics, host_disk_io_wait=pl.col("wait"))}


def decode_host_network(side: Side) -> Tables:
    """A sample is its time, and the lines of /proc/net/dev. Both ways are added up."""
    columns = [
        _stamp_after("time"),
        LINE.str.extract(r"^(\S+):\s*\d").alias("card"),
        word(1).alias("received"),
        word(9).alias("sent"),
    ]
    is_card = pl.all_horizontal(pl.col("card", "received", "sent").is_not_null())
    is_sound = is_card | _STAMP.is_not_null() | (pl.col("card").is_null() & _IS_HEADING)
    lines = parsed_lines(side, columns, is_sound, LINE.str.replace(r":(\d)", ": $1"))
    speeds: dict[str, float] = side.metadata.info.get("netCard", _card_speeds, {})
    cards = _in_samples(lines, side).filter(is_card, pl.col("card").is_in(list(speeds)))
    detail = "info.json lists no network card of this file with a speed, so none is counted."
    side.context.problems.note(side.path, "empty_samples", cards.is_empty(), detail)
    rates = cards.select(
        rate=per_second(growth("received", "card") + growth("sent", "card"), "card"),
        speed=pl.col("card").replace_strict(speeds, default=None, return_dtype=pl.Float64),
        time_ns=_TIME.shift().over("card"),
    )
    sums = rates.drop_nulls().group_by("time_ns").sum().sort("time_ns")
    rate = pl.col("rate")
    found = readings(
        sums, host_network_bandwidth=rate, host_network_usage=percent(rate, pl.col("speed"))
    )
    return {READINGS: joined([found, _constant(sums, "host_network_speed", sum(speeds.values()))])}


def _stamp_after(label: str) -> pl.Expr:
    return LINE.str.extract(rf"^{label}\s+(\d{{1,18}})$").cast(pl.Int64).alias("stamp")


def _below_stamps(lines: pl.DataFrame) -> pl.DataFrame:
    """Give each line the stamp above it. Where text is lost between them, it is null."""
    stamp = pl.when("is_lost").then(-1).otherwise(_STAMP).forward_fill()
    return lines.with_columns(stamp=pl.when(stamp >= 0).then(stamp))


def _in_samples(lines: pl.DataFrame, side: Side) -> pl.DataFrame:
    """The lines of the samples inside the capture, with `time_ns`."""
    stamps = lines.select(_STAMP.drop_nulls().unique(maintain_order=True))
    times = side.timed(stamps, "stamp", side.from_host_monotonic)
    return _below_stamps(lines).join(times, "stamp", maintain_order="left")


def _constant(rows: pl.DataFrame, metric: str, value: float) -> pl.DataFrame:
    """One reading of a size of the host, at the first time of `rows`."""
    return readings(rows.select(_TIME.min()).drop_nulls(), **{metric: _TIME * 0 + value})


def _positive(text: Any) -> int:
    if (number := whole_number(text)) <= 0:
        raise ValueError("it must be above 0")
    return number


def _card_speeds(cards: Any) -> dict[str, float]:
    """In bytes per second. A card with no link, or a virtual one, has the speed -1."""
    if not isinstance(cards, list) or not all(isinstance(card, dict) for card in cards):
        raise ValueError("it is no list of cards")
    speeds = {str(card.get("netCardName")): whole_number(card.get("speed", -1)) for card in cards}
    return {name: float(speed * BYTES_PER_MEGABIT) for name, speed in speeds.items() if speed > 0}
