"""NPU_INFO, HOST_INFO and AICORE_FREQ, as `devices` and `frequency`."""

import polars as pl

from pipeline.context import Context
from stages.load.database.table_reader import Database
from stages.load.device_info import devices_of
from stages.load.vendor_spellings import known_int32


def read_devices(database: Database, used: list[int], context: Context) -> pl.DataFrame:
    """A row for each `used` device; if none was, for all in NPU_INFO, which may be the machine."""
    chips = database.read("NPU_INFO", 2, device="id", chip=("name", "text"))
    chips = (
        chips.with_columns(known_int32("device"))
        .drop_nulls("device")
        .unique("device", keep="first")
    )
    hosts = database.read("HOST_INFO", name=("hostName", "text"), uid=("hostUid", "text"))
    host = hosts.select(pl.coalesce("name", "uid").first()).item()
    return (
        devices_of(used or chips["device"].to_list(), context)
        .join(chips, "device", "left", suffix="_stated", maintain_order="left")
        .with_columns(
            chip=pl.coalesce("chip_stated", pl.col("chip").cast(pl.String)),
            host=pl.coalesce(pl.lit(host, pl.String), pl.col("host").cast(pl.String)),
        )
    )


def read_frequency(database: Database) -> pl.DataFrame:
    rows = database.read(
        "AICORE_FREQ",
        2,
        time_ns="timestampNs",
        mhz=("freq", "real"),
        device="deviceId",
        die="dieId",
    )
    # A chip of one die has the die -1.
    rows = rows.with_columns(known_int32("device").fill_null(0), known_int32("die"))
    rows = rows.drop_nulls(["time_ns", "mhz"])
    return rows.sort("device", "time_ns", maintain_order=True)
