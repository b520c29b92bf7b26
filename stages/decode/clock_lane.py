"""The core clock as the vendor's database and timeline show it, repeats included."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import places
from stages.decode.clock_checks import checked_metadata
from stages.model.dump_metadata import DeviceMetadata
from stages.model.tables.raw import CLOCK_READINGS
from stages.model.tables.samples import CORE_METRICS
from stages.model.tables.vendor_layout import CLOCK_COUNTERS, CORE_CLOCK

_IN_DATABASE, _IN_TIMELINE = (5, 7), (4, 5, 7)
"""Platform versions: the 910B and the 310B, and in the timeline the 310P too."""
_FILL_NS = 1_000_000
_MAX_FILLS = 3_600_000
"""An hour. A longer stretch is filled no further."""
_TIME = pl.col("time_ns")


def clock_lane(tables: Tables, options: Options, context: Context) -> Tables:
    dump = context.once(checked_metadata)
    given = {CORE_CLOCK: [CORE_CLOCK.empty()], CLOCK_COUNTERS: [CLOCK_COUNTERS.empty()]}
    for number, device in sorted(dump.devices.items()):
        logged = _logged(tables[CLOCK_READINGS].filter(device=number), device)
        last_mhz = logged["mhz"].last() or device.rated_mhz
        end = _rows(number, dump.end_ns, last_mhz)
        first_mhz = logged.filter(device.begin_ns > _TIME)["mhz"].last() or device.rated_mhz
        begin = _rows(number, device.begin_ns, first_mhz)
        rows = pl.concat([begin, logged.filter(device.begin_ns <= _TIME), end]).sort(
            _TIME, maintain_order=True
        )
        if dump.platform_version in _IN_DATABASE:
            given[CORE_CLOCK].append(rows)
        if dump.platform_version not in _IN_TIMELINE:
            continue
        if dump.chip.native_writer and tables[CORE_METRICS].is_empty():
            given[CLOCK_COUNTERS] += [rows, rows]
        else:
            logged = logged if logged.height else _at_anchor(device, device.rated_mhz)
            given[CLOCK_COUNTERS].append(_filled(pl.concat([logged, end])))
    return {table: pl.concat(parts) for table, parts in given.items()}


def _rows(device: int, time_ns: object, mhz: object) -> pl.DataFrame:
    row = pl.DataFrame({"device": [device], "time_ns": [time_ns], "mhz": [mhz]})
    return CORE_CLOCK.conform(row).drop_nulls()


def _at_anchor(device: DeviceMetadata, mhz: object) -> pl.DataFrame:
    anchor_ns = device.clock.wall_ns(np.array([device.clock.anchor_tick]))[0]
    return _rows(device.device_id, anchor_ns, mhz)


def _logged(readings: pl.DataFrame, device: DeviceMetadata) -> pl.DataFrame:
    """The rate when the device's clocks were read, and each change since."""
    if readings.is_empty():
        return CORE_CLOCK.empty()
    sound = readings.filter(device.clock.plausible(readings["tick"].to_numpy()), pl.col("mhz") > 0)
    sound, is_earlier = sound.sort("tick"), pl.col("tick") < device.clock.anchor_tick
    later = sound.filter(~is_earlier)
    later = later.with_columns(time_ns=device.clock.wall_ns(later["tick"].to_numpy()))
    first = _at_anchor(device, sound.filter(is_earlier)["mhz"].last() or device.rated_mhz)
    rows = pl.concat([first, CORE_CLOCK.conform(later)])
    # Both of the vendor's decoders read the older file, and each adds its rows.
    is_read_twice = device.native_decoder and readings["from_old_file"].any()
    return pl.concat([rows] * (1 + is_read_twice)).sort(_TIME, maintain_order=True)


def _filled(rows: pl.DataFrame) -> pl.DataFrame:
    """The vendor's Python writer repeats a reading every millisecond until the next."""
    times = rows["time_ns"].to_numpy()
    counts = 1 + ((np.diff(times, append=times[-1]) - 1000) // _FILL_NS).clip(0, _MAX_FILLS)
    repeated = rows[np.repeat(np.arange(len(times)), counts)]
    return repeated.with_columns(_TIME + places(counts) * _FILL_NS)
