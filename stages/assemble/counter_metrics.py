"""Works out the table `counters` from PMU records. An unknown value is NaN until it is a column."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from stages.algorithms.arrays import (
    Array,
    Flags,
    Floats,
    Ints,
    filled,
    filtered,
    occurrence,
    pick,
    scaled_round,
    sorted_by,
)
from stages.model.chips import Chip
from stages.model.counter_columns import counter_column
from stages.model.dump_metadata import DeviceInfo
from stages.model.metric_groups import (
    UNMEASURED_ON_EDGE_CHIPS,
    CoreKind,
    PmuReadings,
    core_kinds_of,
    counter_headers,
    divide,
    time_header,
)
from stages.model.tables.device import COUNTERS
from stages.model.tables.raw import PMU_COUNTERS

KERNEL_COLUMNS = (
    *("device", "kernel_id", "step", "block_num", "mix_block_num"),
    *("duration_ns", "exact_duration"),
)
"""What the metrics need of a kernel."""


@dataclass
class KernelRecords:
    """Kernels and their PMU records. `own` has the row of each kernel's main record.

    `others` has the rows that add up to the second core of mix ops, and `others_kernel` has the
    kernel of each of those.
    """

    kernels: pl.DataFrame
    records: pl.DataFrame
    own: Ints
    others: Ints
    others_kernel: Ints

    def of_own(self, name: str) -> Array:
        return self.records[name].to_numpy()[self.own]

    def blocks(self, name: str) -> Array:
        return filled(self.kernels[name], 0)

    def keep_others(self, limits: Array) -> None:
        """Keep only the other records of mix ops, and no more than `limits[k]` for kernel k."""
        mix = self.of_own("mix")[self.others_kernel]
        kept = mix & (occurrence(self.others_kernel) < limits[self.others_kernel])
        self.others, self.others_kernel = self.others[kept], self.others_kernel[kept]

    @cached_property
    def has_second_core(self) -> Flags:
        return np.bincount(self.others_kernel, minlength=len(self.own)) > 0


@dataclass(frozen=True)
class _CoreKindRows:
    """The kernels that ran on a kind of core: `main` led on it, and `second` on the other kind."""

    measured: KernelRecords
    main: Ints
    second: Ints

    @property
    def rows(self) -> Ints:
        return np.concatenate([self.main, self.second])

    @cached_property
    def _main_records(self) -> Ints:
        return self.measured.own[self.main]

    def total(self, values: Array) -> Floats:
        """From a value for each record, the sum for each kernel of `rows`."""
        one = self.measured
        sums = (
            np.bincount(one.others_kernel, values[one.others]) if len(self.second) else np.zeros(0)
        )
        return np.concatenate([values[self._main_records], sums[self.second]], dtype=float)


def counters_of(
    measured: KernelRecords, chip: Chip, device: DeviceInfo, clock: pl.DataFrame
) -> pl.DataFrame:
    size = len(measured.own)
    measured.keep_others(np.ones(size, int) if chip.is_v6 else measured.blocks("mix_block_num"))
    mhz = _core_mhz(measured.of_own("end"), device, clock)
    on_vector, is_mix = measured.of_own("vector"), measured.of_own("mix")
    values: dict[str, Floats] = {}
    custom = []
    for core in core_kinds_of(chip, device):
        leads = on_vector == (core.name == "aiv")
        ran = _CoreKindRows(
            measured, np.flatnonzero(leads), np.flatnonzero(~leads & measured.has_second_core)
        )
        # A core that did not run has zeros. A mix op's second core with no records is unknown.
        blank, rows = np.where(is_mix, np.nan, 0.0), ran.rows
        counters = zip(core.group.events, PMU_COUNTERS[: 10 if chip.is_v6 else 8], strict=False)
        counts = {event: ran.total(measured.records[name].to_numpy()) for event, name in counters}
        cycles = ran.total(measured.records["cycles"].to_numpy())
        readings = PmuReadings(cycles, counts, device.rated_mhz)
        time_us = _time_us(ran, readings.cycles, core, chip, device, mhz[rows])
        for name, own in _metrics(core, readings, time_us):
            values[name] = blank.copy()
            values[name][rows] = own
        if core.is_custom:
            every = np.zeros((size, len(counts)), np.int64)
            every[rows] = np.column_stack(list(counts.values())).clip(0, 2.0**62)
            custom.append(pl.Series(f"{core.name}_custom_counts", every))
    values |= _overall(values, measured.kernels, chip, device)
    if chip.is_edge:
        unmeasured = filter(UNMEASURED_ON_EDGE_CHIPS.match, counter_headers(chip, device))
        left_out = set(map(counter_column, unmeasured))
        values = {name: one for name, one in values.items() if name not in left_out}
    columns = [
        pl.Series(name, one, nan_to_null=True).cast(COUNTERS.schema[name], strict=False)
        for name, one in values.items()
    ]
    return COUNTERS.conform(
        measured.kernels[["device", "kernel_id", "step"]].hstack([*columns, *custom])
    )


def _core_mhz(end_ticks: Array, device: DeviceInfo, clock: pl.DataFrame) -> Floats:
    """The last clock rate logged by each of `end_ticks`. If any is 0, the rated one is used."""
    if device.native_decoder:
        clock = filtered(clock, clock["from_old_file"])
    clock = clock.clear() if (clock["mhz"] == 0).any() else sorted_by(clock, "tick")
    latest = np.searchsorted(clock["tick"].to_numpy(), end_ticks, "right") - 1
    return pick(clock["mhz"].to_numpy(), latest, device.rated_mhz)


def _time_us(
    ran: _CoreKindRows, cycles: Floats, core: CoreKind, chip: Chip, device: DeviceInfo, mhz: Floats
) -> Floats:
    one = ran.measured
    if chip.is_v6:
        ticks = ran.total((one.records["end"] - one.records["start"]).to_numpy())
        time_us = ticks / (device.tick_mhz * 1e6) * 1e6
    else:
        blocks = np.concatenate(
            [one.blocks("block_num")[ran.main], one.blocks("mix_block_num")[ran.second]]
        )
        known = np.where((blocks > 0) & (core.cores > 0), blocks, np.nan)
        # The cycles are summed over blocks, which run in waves of one for each core.
        time_us = cycles * 1e6 / (mhz * 1e6) / known * np.ceil(known / max(core.cores, 1))
    return time_us if device.native_decoder else scaled_round(time_us, 100) / 100


def _metrics(
    core: CoreKind, readings: PmuReadings, time_us: Floats
) -> Iterator[tuple[str, Floats]]:
    def column(header: str) -> str:
        name = counter_column(core.prefix + header)
        assert name is not None, header
        return name

    yield f"{core.name}_time_ns", scaled_round(time_us, 1000)
    yield f"{core.name}_total_cycles", readings.cycles
    for header, formula in (core.formulas or {}).items():
        values = formula(readings)
        yield column(header), values
        if timed := time_header(header):
            yield column(timed), scaled_round(time_us * values, 1000)


def _overall(
    values: dict[str, Floats], kernels: pl.DataFrame, chip: Chip, device: DeviceInfo
) -> dict[str, Floats]:
    """`memory_bound` and `cube_utilization`, where the device's metric group has them."""
    headers, overall = counter_headers(chip, device), {}

    def printed(pipe: str) -> Floats:
        return scaled_round(values[f"aic_{pipe}_ratio"], 1000) / 1000

    if "memory_bound" in headers:
        overall["memory_bound"] = divide(
            printed("mte2"), np.maximum(printed("mac"), printed("vec"))
        )
    if "cube_utilization(%)" in headers:
        occupied_us = values["aic_total_cycles"] / (device.rated_mhz * max(device.cube_cores, 1))
        if chip.native_writer:
            duration_us = kernels["duration_ns"].to_numpy() / 1000
            percent = divide(np.rint(occupied_us * 100 * 1e6) / 1e6, duration_us)
        else:
            percent = divide(occupied_us * 1e5, kernels["exact_duration"].to_numpy())
            percent *= printed("mac") != 0
        overall["cube_utilization"] = percent
    return overall
