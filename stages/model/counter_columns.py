"""The names of the PMU metrics: ours, as columns of `counters`, and the vendor's headers."""

import re
from functools import cache

import polars as pl

from pipeline.table import Column

PIPES = ("vec", "mac", "scalar", "mte1", "mte2", "mte3", "fixpipe")

_RATIOS = (
    *("mac_fp16", "mac_int8", "vec_fp32", "vec_fp16", "vec_int32", "vec_misc"),
    *("vec_bankgroup_cflt", "vec_bank_cflt", "vec_resc_cflt"),
)
_BANDWIDTHS = (
    *(
        f"{memory}_{way}_bw"
        for memory in ("ub", "l1", "l2", "main_mem", "l0a", "l0b", "l0c")
        for way in ("read", "write")
    ),
    *(f"l0c_{way}_bw_cube" for way in ("read", "write")),
    *(f"ub_{way}_bw_{unit}" for unit in ("mte", "vector", "scalar") for way in ("read", "write")),
    "fixp2ub_write_bw",
)
_COUNTS = (
    *(
        f"{way}_cache_{end}"
        for way in ("write", "r0_read", "r1_read")
        for end in ("hit", "miss_allocate")
    ),
    *(f"{way}_local_l2_{end}" for way in ("read", "write") for end in ("hit", "miss", "victim")),
)
_VOLUMES = (
    *("read_main_memory", "write_main_memory", "gm_to_l1", "l0c_to_l1", "l0c_to_gm"),
    *("gm_to_ub", "ub_to_gm"),
)

_PER_SIDE = (
    Column(
        "time_ns", pl.Int64, "Time on this kind of core. Null where the block count is unknown."
    ),
    Column("total_cycles", pl.Int64, "Cycles, summed over the blocks."),
    *(
        column
        for pipe in PIPES
        for column in (
            Column(f"{pipe}_time_ns", pl.Int64, "Time in which the pipe worked."),
            Column(f"{pipe}_ratio", pl.Float64, "Share of the cycles in which the pipe worked."),
        )
    ),
    Column("icache_miss_rate", pl.Float64, "Instruction cache misses per request."),
    *(Column(f"{name}_ratio", pl.Float64, "Share of the cycles.") for name in _RATIOS),
    *(
        Column(f"{unit}_fops", pl.Float64, "Floating-point operations.")
        for unit in ("cube", "vector")
    ),
    *(Column(f"{name}_gb_s", pl.Float64, "Bandwidth.") for name in _BANDWIDTHS),
    *(Column(name, pl.Int64, "L2 cache events.") for name in _COUNTS),
    *(Column(f"{name}_datas_kb", pl.Float64, "Data moved.") for name in _VOLUMES),
    Column("custom_counts", pl.List(pl.Int64), "Custom events, in the order that they were set."),
)

COUNTER_COLUMNS = (
    *(one._replace(name=f"{side}_{one.name}") for side in ("aic", "aiv") for one in _PER_SIDE),
    Column("memory_bound", pl.Float64, "mte2 over the busier of mac and vec; one-core chips."),
    Column("cube_utilization", pl.Float64, "Percent of the cube cores' time that it occupied."),
)
_NAMES = frozenset(column.name for column in COUNTER_COLUMNS)
_UNITS = {"(us)": "_ns", "(gb/s)": "_gb_s", "(kb)": "_kb", "(%)": ""}


@cache
def counter_column(header: str) -> str | None:
    """Our column for a vendor's CSV header, or None. A `_ns` column holds microseconds there."""
    name = header.strip().lower().replace("_exe_", "_").replace("aicore_time", "aic_time")
    name = re.sub(r"\(.*\)$", lambda unit: _UNITS.get(unit[0], unit[0]), name)
    return next((one for one in (name, f"aic_{name}") if one in _NAMES), None)
