"""`msproftx` records, and the marks that the devices write for them."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import TEXT, Tables
from stages.algorithms.arrays import Array
from stages.algorithms.text_columns import decoded
from stages.decode.dictionaries import read_dictionaries
from stages.decode.record_chunks import ChunkRecords
from stages.decode.system.side import Side
from stages.formats import sample_records
from stages.model.marked_ranges import (
    IS_MARK,
    MSTX_EVENTS,
    marked_ranges,
    numbered_messages,
    with_owners,
)
from stages.model.tables.ranges import MARKED_RANGES, MSTX_MESSAGES
from stages.model.tables.raw import STEP_MARKS

_OLD_API, _MSTX_API = 0, 1
_DEVICE_MARKS = (11, 12)
"""From CANN 9.1 a range's edges are 12. Before that they are 11, as a mark is."""
_OLD_API_FIELDS = ("category", "payload_type", "payload", "message_type")


def decode_messages(side: Side) -> Tables:
    clock = side.dump.host_clock

    def columns(records: ChunkRecords) -> dict[str, Array | pl.Series]:
        fields = dict(records.fields)
        is_known = np.isin(fields["event"], list(MSTX_EVENTS)) & (fields["api"] <= _MSTX_API)
        records.skip_unknown(~is_known)
        is_range = np.isin(fields["event"], (1, 2))
        fields["end"] = end = np.where(is_range, fields["end"], fields["tick"])
        records.skip_impossible((end >= fields["tick"]) & clock.plausible(end))
        return {**fields, "message": _up_to_zero(fields["message"][:, 0])}

    rows = side.records(sample_records.MSTX, columns)
    if rows.is_empty():
        return {}
    rows = _with_whole_messages(rows, side)
    start_ns, end_ns = (clock.wall_ns(rows[edge].to_numpy()) for edge in ("tick", "end"))
    domains = side.context.once(read_dictionaries).hashes.get(rows["domain"].to_numpy())
    is_mstx = pl.col("api") == _MSTX_API
    messages = rows.with_columns(
        pl.when(~is_mstx).then(pl.col(_OLD_API_FIELDS)).name.keep(),
        mark_id=pl.when(is_mstx).then("mark_id"),
        domain=pl.when(is_mstx).then(domains),
        name=decoded(rows["message"], side.path, side.context.problems),
        event=pl.col("event").replace_strict(MSTX_EVENTS, return_dtype=TEXT),
        start_ns=start_ns,
        duration_ns=end_ns - start_ns,
    )
    return {MSTX_MESSAGES: messages}


def _up_to_zero(texts: Array) -> pl.Series:
    """Each row of bytes, up to its first zero. What follows is uninitialised."""
    is_text = np.logical_and.accumulate(texts != 0, axis=1)
    return pl.Series(np.where(is_text, texts, 0).view(f"S{texts.shape[1]}")[:, 0], dtype=pl.Binary)


def _with_whole_messages(rows: pl.DataFrame, side: Side) -> pl.DataFrame:
    """A long message is cut into records at any byte, so it is joined before it is decoded."""
    segment, key = pl.col("segment"), ("mark_id", "thread", "tick")
    is_later = (pl.col("api") == _MSTX_API) & (segment > 0)
    later = rows.filter(is_later)
    if later.is_empty():
        return rows
    rests = (
        later.sort(segment)
        .group_by(key)
        .agg(
            rest=pl.col("message").bin.encode("hex").str.join().str.decode("hex"),
            lost=segment.max().cast(pl.Int64) - pl.len(),
        )
    )
    firsts = rows.filter(~is_later).join(rests, key, "left", maintain_order="left")
    lost = len(rests.join(firsts, key, "anti")) + int((firsts["lost"] != 0).sum())
    detail = "long mstx messages lack a part. One that lacks its first part is left out."
    side.context.problems.note(side.path, "partial_messages", lost, detail)
    return firsts.with_columns(message=pl.col("message") + pl.col("rest").fill_null(b""))


def join_device_marks(tables: Tables, options: Options, context: Context) -> Tables:
    """A range's marks on a device pair off in time order, so each replay of a graph is a run."""
    if tables[MSTX_MESSAGES].is_empty():
        return {MARKED_RANGES: MARKED_RANGES.empty()}
    messages = numbered_messages(tables[MSTX_MESSAGES])
    marks = tables[STEP_MARKS].filter(pl.col("mark").is_in(_DEVICE_MARKS))
    marks = marks.select("device", "stream", "task_id", mark_id="index", device_start_ns="time_ns")
    owned = with_owners(marks, messages).drop_nulls("message_id")
    time, of_message = pl.col("device_start_ns"), ("message_id", "device")
    opens = pl.int_range(pl.len()).over(of_message) % 2 == 0
    length = pl.when(IS_MARK).then(0).otherwise((time.shift(-1) - time).over(of_message))
    runs = owned.with_columns(device_duration_ns=length).filter(IS_MARK | opens)
    context.problems.note(
        context.profile.source,
        "unpaired_mstx_marks",
        len(marks) - len(owned) + runs["device_duration_ns"].null_count(),
        "mstx marks of a device with no message on the host, or with no end. A range that is "
        "open when the capture stops leaves such a mark.",
    )
    return {MARKED_RANGES: marked_ranges(messages, runs)}
