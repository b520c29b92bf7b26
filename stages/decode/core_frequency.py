"""`lpmFreqConv` and `lpmInfoConv` records: each change of the AI cores' clock rate."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.decode.clock_checks import checked_metadata, device_of
from stages.decode.decode_parts import DecodePart, chunked_part
from stages.decode.record_chunks import Chunk, RecordFamily
from stages.formats import cann_records
from stages.model.tables.device import FREQUENCY
from stages.model.tables.raw import CLOCK_READINGS

OLD_FAMILY = RecordFamily("lpmFreqConv", cann_records.LPM, None)
NEW_FAMILY = RecordFamily("lpmInfoConv", cann_records.LPM, None)

_CORE_MHZ = 0


def decode_frequency(chunk: Chunk, options: Options, context: Context) -> Tables:
    records = chunk.read(context)
    counts, slots = records.fields["count"], records.fields["slots"]
    records.skip_bad_counts(counts > slots.shape[1])
    path = context.once(checked_metadata).devices[chunk.device].folder / "data"
    is_blank = (counts == 0) & ~slots["tick"].any(axis=1)
    detail = "records of the core clock that are blank: none was read, or the file is zeroed."
    context.problems.note(path, "absent_records", is_blank.sum(), detail)
    is_old = chunk.family is OLD_FAMILY
    of_clock = records.good & (is_old | (records.fields["kind"] == _CORE_MHZ))
    used = slots[(np.arange(slots.shape[1]) < counts[:, None]) & of_clock[:, None]]
    columns = {"tick": used["tick"].copy(), "mhz": used["value"].copy()}
    return {CLOCK_READINGS: records.table(CLOCK_READINGS, columns, from_old_file=is_old)}


def list_frequency(tables: Tables, options: Options, context: Context) -> Tables:
    device, readings = device_of(context), tables[CLOCK_READINGS]
    filled = readings.filter(pl.col("tick") != 0, pl.col("mhz") > 0)
    detail = "skipped: clock readings with no time or no value."
    context.problems.note(device.folder, "no_time", readings.height - filled.height, detail)
    # The log begins with the last change of the clock, which may be days before the capture.
    valid = filled.filter(device.clock.plausible(filled["tick"].to_numpy())).sort("tick", "mhz")
    detail = "skipped: clock readings whose time cannot be right."
    context.problems.damage(device.folder, "bad_time", filled.height - valid.height, detail)
    time_ns = device.clock.wall_ns(valid["tick"].to_numpy())
    return {FREQUENCY: FREQUENCY.conform(valid.with_columns(time_ns=time_ns))}


PARTS = (
    chunked_part(decode_frequency, [OLD_FAMILY, NEW_FAMILY], CLOCK_READINGS),
    DecodePart(list_frequency, [CLOCK_READINGS], [FREQUENCY], "device"),
)
