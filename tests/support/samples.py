"""The tables `samples` and `ranges` of a small profile."""

import struct

import polars as pl

from pipeline.problems import PROBLEMS
from stages.model.tables.samples import SAMPLES
from tests.support import tables_of
from tests.support.dumps import EPOCH_NS, ORIGIN

MS = 1_000_000


def samples_of(path, **config):
    tables = tables_of(path, SAMPLES, **config)
    return tables[SAMPLES], tables[PROBLEMS]


def series(samples, metric, part=None, epoch_ns=EPOCH_NS):
    """The milliseconds and the value of each reading."""
    rows = samples.filter(pl.col("metric") == metric, pl.col("part").eq_missing(part))
    times = [(time - epoch_ns) / MS for time in rows["time_ns"]]
    return list(zip(times, rows["value"].round(6), strict=True))


def add_device_file(dump, kind, *records, device=0):
    data = (one.encode() if isinstance(one, str) else one for one in records)
    dump.files[f"device_{device}/data/{kind}.data.{device}"] += b"".join(data)


def add_mstx(dump, message, start, end=None, mark_id=1, thread=7, domain="default"):
    """A range, or with no `end` a mark. A long message takes several records."""
    text = message.encode()
    for segment, at in enumerate(range(0, len(text), 155)):
        body = struct.pack(
            "<HH8xIIIIiQQQQQi",
            *(1, segment, 99, thread, 0, 0 if end is None else 2, 0, 0),
            *(ORIGIN + start, ORIGIN + (end or start), mark_id, dump.hash(domain), 0),
        )
        dump.host("additional.msproftx", 256, -ORIGIN, body + text[at : at + 155] + b"\0", 20500)


def add_step_mark(dump, tick, mark, index=0, model=0xFFFFFFFF, stream=2):
    dump.ts_track(10, tick, struct.pack("<QQHHH", index, model, stream, 0, mark))
