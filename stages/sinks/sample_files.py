"""The vendor's CSVs of system samples. Each function gives the cells of the file of its name.

Most of them sum up a capture. A dump without the family gives no rows, and so no file.
"""

import math

import polars as pl

from pipeline.table import Tables
from stages.model.cann_modules import MODULES
from stages.model.sample_metrics import BYTES_PER_MEGABIT, KB, MB, PCIE_METRICS, WAYS, percent
from stages.model.tables.samples import CORE_METRICS, L2_TASKS, READINGS
from stages.sinks.vendor_formatting import text, timestamp

_Cells = dict[str, pl.Expr | pl.Series]

_VALUE, _METRIC, _PART = pl.col("value"), pl.col("metric"), pl.col("part").cast(pl.String)
_DEVICE = pl.col("device").alias("Device_id")
_PCIE_ROWS = (
    *("Tx_p_avg(MB/s)", "Tx_np_avg(MB/s)", "Tx_cpl_avg(MB/s)", "Tx_latency_avg(us)"),
    *("Rx_p_avg(MB/s)", "Rx_np_avg(MB/s)", "Rx_cpl_avg(MB/s)"),
)
_TARGET_LOAD = 0.8
"""The vendor recommends a capacity of which the 98th percentile is this share."""


def _family(tables: Tables, *prefixes: str) -> pl.DataFrame:
    is_own = pl.any_horizontal(_METRIC.cat.starts_with(prefix) for prefix in prefixes)
    return tables[READINGS].filter(is_own)


def _of(metric: str) -> pl.Expr:
    return _VALUE.filter(_METRIC.eq(metric))


def _rounded(cells: pl.DataFrame) -> pl.DataFrame:
    return cells.with_columns(pl.col(pl.Float64).round(3))


def _whole_kb(size: pl.Expr) -> pl.Expr:
    return (size / KB).floor().cast(pl.Int64, strict=False)


def npu_mem(tables: Tables) -> pl.DataFrame:
    parts = []
    for owner, event in (("process", "APP"), ("device", "Device")):
        ddr, hbm = (_family(tables, f"{owner}_{kind}_used") for kind in ("ddr", "hbm"))
        cells: _Cells = {
            "event": pl.lit(event),
            "ddr(KB)": _whole_kb(_VALUE),
            "hbm(KB)": _whole_kb(pl.col("hbm")),
            "memory(KB)": _whole_kb(_VALUE + pl.col("hbm")),
            "timestamp(us)": timestamp(ddr["time_ns"]),
        }
        parts.append(ddr.with_columns(hbm=hbm["value"]).select(_DEVICE, **cells))
    return pl.concat(parts)


def npu_module_mem(tables: Tables) -> pl.DataFrame:
    rows = _family(tables, "module_memory_")
    is_named = _PART.is_in(list(MODULES.values()))
    cells: _Cells = {
        "Component": pl.when(is_named).then(_PART).otherwise(pl.lit("Unknown")),
        "Timestamp(us)": timestamp(rows["time_ns"]),
        "Total Reserved(KB)": _whole_kb(_VALUE),
        "Device": pl.format("NPU:{}", "device"),
    }
    return rows.select(_DEVICE, **cells)


def _with_average(rows: pl.DataFrame, label: str, means: dict[str, pl.Expr]) -> pl.DataFrame:
    """For each device the mean over its parts, and then each part's own means."""
    own = rows.group_by(_DEVICE, _PART.alias(label)).agg(**means)
    own = own.sort(pl.col(label).cast(pl.Int64))
    average = own.group_by("Device_id").agg(pl.lit("Average").alias(label), pl.col(*means).mean())
    both = pl.concat([average, own.drop_nulls(label)])
    return _rounded(both.sort("Device_id", maintain_order=True))


def _memory_bandwidth(tables: Tables, memory: str) -> pl.DataFrame:
    means = {
        f"{way.title()}(MB/s)": _of(f"{memory}_{way}_bandwidth").mean() / MB
        for way in ("read", "write")
    }
    return _with_average(_family(tables, f"{memory}_"), "Metric", means)


def hbm(tables: Tables) -> pl.DataFrame:
    return _memory_bandwidth(tables, "hbm")


def ddr(tables: Tables) -> pl.DataFrame:
    return _memory_bandwidth(tables, "ddr")


def llc_read_write(tables: Tables) -> pl.DataFrame:
    parts = []
    for way in ("read", "write"):
        means = {
            "Hit Rate(%)": _of(f"llc_{way}_hit_rate").round(1).mean(),
            "Throughput(MB/s)": _of(f"llc_{way}_bandwidth").mean() / MB,
        }
        rows = _with_average(_family(tables, f"llc_{way}_"), "Task", means)
        parts.append(rows.select("Device_id", pl.lit(way).alias("Mode"), "Task", *means))
    return pl.concat(parts)


def hccs(tables: Tables) -> pl.DataFrame:
    modes = {f"hccs_{way}_bandwidth": f"{way.title()} (MB/s)" for way in WAYS}
    mode = _METRIC.replace_strict(modes, default=None, return_dtype=pl.String).alias("Mode")
    rate = _VALUE / MB
    rows = _family(tables, "hccs_").group_by(_DEVICE, mode, maintain_order=True)
    return _rounded(rows.agg(Max=rate.max(), Min=rate.min(), Average=rate.mean()))


def pcie(tables: Tables) -> pl.DataFrame:
    rows, parts = _family(tables, "pcie_"), []
    for metric, mode in zip(PCIE_METRICS, _PCIE_ROWS, strict=True):
        unit = 1000 if metric.endswith("latency") else MB
        parts.append(
            rows.group_by(_DEVICE).agg(
                Mode=pl.lit(mode),
                Min=_of(f"{metric}_min").min() / unit,
                Max=_of(f"{metric}_max").max() / unit,
                Avg=_of(metric).mean() / unit,
            )
        )
    return _rounded(pl.concat(parts).sort("Device_id", maintain_order=True))


def _ports(tables: Tables, link: str) -> pl.DataFrame:
    """Means over the capture. Errors and drops are a share of the packets within it."""

    def gain(total: str) -> pl.Expr:
        return _of(f"{link}_{total}").diff().clip(0).sum()

    cells = {
        "Timestamp(us)": pl.col("time_ns").min(),
        "Bandwidth(MB/s)": _of(f"{link}_speed").max() / BYTES_PER_MEGABIT,
    }
    for way in WAYS:
        packets = gain(f"{way}_packets")
        cells |= {
            f"{way.title()} Bandwidth efficiency(%)": _of(f"{link}_{way}_usage").mean(),
            f"{way}Packet/s": _of(f"{link}_{way}_packet_rate").mean(),
            f"{way}Error rate(%)": percent(gain(f"{way}_errors"), packets),
            f"{way}Dropped rate(%)": percent(gain(f"{way}_drops"), packets),
        }
    port = _PART.cast(pl.Int64).alias("funcId")
    rows = _family(tables, f"{link}_").group_by(_DEVICE, port).agg(**cells)
    rows = rows.sort("Device_id", "funcId").select("Device_id", *cells, "funcId")
    return _rounded(rows.with_columns(timestamp(rows["Timestamp(us)"])))


def nic(tables: Tables) -> pl.DataFrame:
    return _ports(tables, "nic")


def roce(tables: Tables) -> pl.DataFrame:
    return _ports(tables, "roce")


def l2_cache(tables: Tables) -> pl.DataFrame:
    rows = tables[L2_TASKS]
    hit, victim = pl.col("hit_share"), pl.col("victim_share")
    has_no_requests = hit.is_null() & victim.is_null()
    cells: _Cells = {
        "Stream Id": pl.col("stream"),
        "Task Id": pl.col("task_id"),
        "Hit Rate": hit.round(6),
        "Victim Rate": pl.when(has_no_requests).then(0.0).otherwise(victim.round(6)),
        "Op Name": text(rows["name"]),
    }
    return rows.select(_DEVICE, **cells)


def _core_utilization(tables: Tables, side: str) -> pl.DataFrame:
    rows = tables[CORE_METRICS].filter(side=side)
    if rows.is_empty():
        return rows
    wide = _rounded(rows.pivot("header", index=["device", "core"], values="value"))
    headers = wide.columns[2:]
    cores = wide.select(_DEVICE, pl.format("Core{}", "core").alias("Core ID"), *headers)
    label = pl.lit("Average").alias("Core ID")
    average = _rounded(cores.group_by("Device_id").agg(label, pl.col(headers).mean()))
    both = pl.concat([cores, average]).sort("Device_id", maintain_order=True)
    if {"mac_ratio", "vec_ratio", "mte2_ratio"} <= set(headers):
        busier = pl.max_horizontal("mac_ratio", "vec_ratio")
        bound = pl.when(busier > 0).then(pl.col("mte2_ratio") / busier).otherwise(0.0)
        both = both.with_columns(memory_bound=bound.round(3))
    return both


def ai_core_utilization(tables: Tables) -> pl.DataFrame:
    return _core_utilization(tables, "cube")


def ai_vector_core_utilization(tables: Tables) -> pl.DataFrame:
    return _core_utilization(tables, "vector")


def _of_host(rows: pl.DataFrame, cells: dict[str, pl.Expr]) -> pl.DataFrame:
    return _rounded(rows.select(Device_id=pl.lit("host"), **cells)) if len(rows) else rows


def _peak_and_recommended(rows: pl.DataFrame, metric: str, *headers: str) -> dict[str, pl.Expr]:
    """In KB, under the two `headers`."""
    values = rows.filter(_METRIC.eq(metric), _VALUE > 0)["value"].sort() / KB
    peak, high = (
        (values[-1], values[math.ceil(0.98 * (len(values) - 1))]) if len(values) else (0, 0)
    )
    figures = (pl.lit(figure, pl.Float64) for figure in (peak, high / _TARGET_LOAD))
    return dict(zip(headers, figures, strict=True))


def host_cpu_usage(tables: Tables) -> pl.DataFrame:
    is_usage = _METRIC == "host_cpu_usage"
    cells = {
        "Total Cpu Numbers": _of("host_cpu_count").max().cast(pl.Int64),
        "Occupied Cpu Numbers": _PART.filter(is_usage).n_unique(),
        "Recommend Cpu Numbers": _PART.filter(is_usage & (_VALUE > 0)).n_unique(),
    }
    return _of_host(_family(tables, "host_cpu_"), cells)


def host_mem_usage(tables: Tables) -> pl.DataFrame:
    rows = _family(tables, "host_memory_")
    total = {"Total Memory(KB)": _whole_kb(_of("host_memory_total").max())}
    headers = ("Peak Used Memory(KB)", "Recommend Memory(KB)")
    return _of_host(rows, total | _peak_and_recommended(rows, "host_memory_used", *headers))


def host_disk_usage(tables: Tables) -> pl.DataFrame:
    rows = _family(tables, "host_disk_")
    cells: dict[str, pl.Expr] = {}
    for way in ("read", "write"):
        headers = (f"{figure} Disk {way.title()}(KB/s)" for figure in ("Peak", "Recommend"))
        cells |= _peak_and_recommended(rows, f"host_disk_{way}_bandwidth", *headers)
    return _of_host(rows, cells)


def host_network_usage(tables: Tables) -> pl.DataFrame:
    rows = _family(tables, "host_network_")
    speed = {"Netcard Speed(KB/s)": _of("host_network_speed").max() / KB}
    headers = ("Peak Used Speed(KB/s)", "Recommend Speed(KB/s)")
    return _of_host(rows, speed | _peak_and_recommended(rows, "host_network_bandwidth", *headers))


OF_READINGS = (
    *(npu_mem, npu_module_mem, hbm, ddr, llc_read_write, hccs, pcie, nic, roce),
    *(host_cpu_usage, host_mem_usage, host_disk_usage, host_network_usage),
)
