"""The metrics of each PMU group: their headers, in the vendor's order, and their formulas."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from stages.algorithms.arrays import Floats
from stages.model.chips import Chip
from stages.model.dump_metadata import DeviceInfo, MetricGroup


@dataclass(frozen=True)
class PmuReadings:
    """The cycles and event counts on one kind of core. Each array has an entry for each kernel."""

    cycles: Floats
    counts: Mapping[int, Floats]
    """By event. One that was not collected is NaN, and so is any metric of it."""
    rated_mhz: float

    def count(self, event: int) -> Floats:
        return self.counts[event] if event in self.counts else np.full(len(self.cycles), np.nan)

    def ratio(self, event: int) -> Floats:
        return divide(self.count(event), self.cycles)


Formula = Callable[[PmuReadings], Floats]
Formulas = dict[str, Formula]


def divide(above: Floats, below: Floats) -> Floats:
    """`above / below`, and 0 where `below` is 0."""
    quotients: Floats = np.divide(above, below, out=np.zeros(len(above)), where=below != 0)
    return quotients


def _ratio(first: int, second: int | None = None) -> Formula:
    return lambda one: one.ratio(first) + one.ratio(second) if second else one.ratio(first)


def _quotient(above: int, below: int) -> Formula:
    return lambda one: divide(one.ratio(above), one.ratio(below))


def _sum(weights: Mapping[int, float]) -> Formula:
    return lambda one: np.sum([one.count(event) * k for event, k in weights.items()], axis=0)


def _bandwidths(**bits: Mapping[int, float]) -> Formulas:
    """Formulas in GB/s at the rated clock. Each takes the bits that one of each event moves."""

    def formula(weights: Mapping[int, float]) -> Formula:
        return lambda one: divide(_sum(weights)(one), one.cycles / (one.rated_mhz * 1e6)) / 2**33

    return {f"{name}(GB/s)": formula(weights) for name, weights in bits.items()}


def _pipes(suffix: str = "", **events: tuple[int] | tuple[int, int]) -> Formulas:
    return {f"{pipe}{suffix}_ratio": _ratio(*pair) for pipe, pair in events.items()}


def _counts(names: str, *events: int) -> Formulas:
    return {name: _sum({event: 1}) for name, event in zip(names.split(), events, strict=True)}


@cache
def _groups(chip: Chip, native: bool) -> dict[str, Formulas]:
    icache = {"icache_miss_rate": _quotient(0x55, 0x54)}
    widths = (16, 16) if chip.narrow_vectors else (64, 32)
    # The vendor's two exporters disagree on four widths, and on whether L2 is shown.
    l1_write, l0b_read, l0c_cube = (1024, 4096, 8192) if native else (2048, 2048, 2048)
    l2 = _bandwidths(l2_read_bw={0xF: 2048}, l2_write_bw={0x10: 2048}) if native else {}
    return {
        "PipeUtilization": _pipes(
            vec=(0x8,), mac=(0xA,), scalar=(0x9,), mte1=(0xB,), mte2=(0xC,), mte3=(0xD,)
        )
        | icache,
        "PipeUtilizationExct": _pipes(
            mac=(0x416, 0x417), scalar=(0x9,), mte1=(0x302,), mte2=(0xC,), fixpipe=(0x303,)
        )
        | icache,
        "PipelineExecuteUtilization": _pipes(
            "_exe",
            vec=(0x12C,),
            mac=(0x49, 0x4A),
            scalar=(0x9,),
            mte1=(0x302,),
            mte2=(0xC,),
            mte3=(0xD,),
            fixpipe=(0x303,),
        ),
        "ArithmeticUtilization": {
            **_pipes(mac_fp16=(0x49,), mac_int8=(0x4A,), vec_fp32=(0x4B,), vec_fp16=(0x4C, 0x4D)),
            **_pipes(vec_int32=(0x4E,), vec_misc=(0x4F,)),
            "cube_fops": _sum({0x49: 8192, 0x4A: 16384}),
            "vector_fops": _sum({0x4C: 128, 0x4D: 64, 0x4B: 64, 0x4E: widths[0], 0x4F: widths[1]}),
        },
        "Memory": _bandwidths(
            ub_read_bw={0x15: 1024},
            ub_write_bw={0x16: 1024},
            l1_read_bw={0x31: 4096},
            l1_write_bw={0x32: l1_write},
            main_mem_read_bw={0x12: 64},
            main_mem_write_bw={0x13: 64},
        )
        | l2,
        "MemoryL0": _bandwidths(
            l0a_read_bw={0x1B: 4096},
            l0a_write_bw={0x1C: 4096},
            l0b_read_bw={0x21: l0b_read},
            l0b_write_bw={0x22: 2048},
            l0c_read_bw={0x27: 2048},
            l0c_write_bw={0x29: 2048},
            l0c_read_bw_cube={0x28: l0c_cube},
            l0c_write_bw_cube={0x2A: l0c_cube},
        ),
        "MemoryUB": _bandwidths(
            ub_read_bw_vector={0x17F: 256, 0x180: 256} if chip.is_edge else {0x43: 256},
            ub_write_bw_vector={0x191 if chip.is_edge else 0x44: 256},
            ub_read_bw_scalar={0x37: 128},
            ub_write_bw_scalar={0x38: 128},
        ),
        "ResourceConflictRatio": _pipes(
            "_cflt", vec_bankgroup=(0x64,), vec_bank=(0x65,), vec_resc=(0x66,)
        ),
        "L2Cache": _counts(
            "write_cache_hit write_cache_miss_allocate r0_read_cache_hit "
            "r0_read_cache_miss_allocate r1_read_cache_hit r1_read_cache_miss_allocate",
            *range(0x500, 0x50C, 2),
        ),
        "MemoryAccess": {
            "read_main_memory_datas(KB)": _sum({0x50D: 1 / 8, 0x50E: 1 / 8}),
            "write_main_memory_datas(KB)": _sum({0x50C: 1 / 8}),
            "GM_to_L1_datas(KB)": _sum({0x32: 1 / 4, 0x206: -1 / 4}),
            "L0C_to_L1_datas(KB)": _sum({0x206: 1 / 8}),
            "L0C_to_GM_datas(KB)": _sum({0x20C: 1 / 8, 0x206: -1 / 8}),
            "GM_to_UB_datas(KB)": _sum({0x3E: 1 / 8}),
            "UB_to_GM_datas(KB)": _sum({0x3D: 1 / 8}),
        },
    }


@cache
def _groups_v6() -> dict[str, Formulas]:
    return {
        "PipeUtilization": {
            **_pipes(vec=(0x501,), mac=(0x301,), scalar=(0x1,), mte1=(0x701,), mte2=(0x202,)),
            **_pipes(mte3=(0x203,), fixpipe=(0x714,)),
            "icache_miss_rate": _quotient(0x35, 0x34),
        },
        "ArithmeticUtilization": {
            **_pipes(mac_fp16=(0x323,), mac_int8=(0x324,)),
            "cube_fops": _sum({0x323: 8192, 0x324: 16384}),
        },
        "Memory": _bandwidths(
            ub_read_bw={0x56F: 1024, 0x571: 256},
            ub_write_bw={0x570: 1024},
            l1_read_bw={0x707: 4096},
            l1_write_bw={0x709: 2048},
            main_mem_read_bw={0x400: 64},
            main_mem_write_bw={0x401: 64},
        ),
        "MemoryL0": _bandwidths(
            l0a_read_bw={0x304: 4096},
            l0a_write_bw={0x703: 4096},
            l0b_read_bw={0x306: 2048},
            l0b_write_bw={0x705: 2048},
            l0c_read_bw={0x712: 2048},
            l0c_read_bw_cube={0x30A: 2048},
            l0c_write_bw_cube={0x308: 2048},
        ),
        "MemoryUB": _bandwidths(
            ub_read_bw_vector={0x571: 256},
            ub_write_bw_vector={0x572: 256},
            ub_read_bw_scalar={0x3: 128},
            ub_write_bw_scalar={0x5: 128},
            fixp2ub_write_bw={0x70C: 2048},
        ),
        "ResourceConflictRatio": {
            "vec_bank_cflt_ratio": _ratio(0x540, 0x556),
            "vec_resc_cflt_ratio": lambda one: divide(one.count(0x528), one.count(0x502)),
        },
        "L2Cache": _counts(
            "read_local_l2_hit read_local_l2_miss read_local_l2_victim "
            "write_local_l2_hit write_local_l2_miss write_local_l2_victim",
            *(0x424, 0x425, 0x426, 0x42A, 0x42B, 0x42C),
        ),
    }


# The metrics of units that a kind of core does not have.
_ABSENT = {
    "aic": re.compile(r"vec|ub_(read|write)_bw(_vector)?\(|l0c_(read|write)_bw\("),
    "aiv": re.compile(r"mac_|mte1_|fixpipe_|l1_|l0a_|l0b_|cube_fops|l0c_\w+_cube"),
}
UNMEASURED_ON_EDGE_CHIPS = re.compile(r"vec_(?!exe)|(ub_read|ub_write|l0c_write)_bw\(")
"""They have the columns, but their counters do not count these."""

_PIPE_RATIO = re.compile(r"(vec|mac|scalar|mte[123]|fixpipe)(_exe)?_ratio")


@dataclass(frozen=True)
class CoreKind:
    """The cube (`aic`) or the vector (`aiv`) cores of a device, and the metrics that they
    report."""

    name: str
    prefix: str
    cores: int
    group: MetricGroup
    formulas: Formulas | None
    """None for a group that npuflow does not know."""

    @property
    def is_custom(self) -> bool:
        return self.group.name.startswith("Custom")


def core_kinds_of(chip: Chip, device: DeviceInfo, with_absent: bool = False) -> list[CoreKind]:
    """`with_absent` keeps the metrics of units that a kind of core does not have."""
    if device.cube_metrics is None:
        return []
    groups = _groups_v6() if chip.is_v6 else _groups(chip, device.native_decoder)
    if not chip.two_cores:
        group = device.cube_metrics
        return [CoreKind("aic", "", device.cube_cores, group, groups.get(group.name))]
    kinds = []
    for name, cores, group in (
        ("aic", device.cube_cores, device.cube_metrics),
        ("aiv", device.vector_cores, device.vector_metrics or device.cube_metrics),
    ):
        every = groups.get(group.name)
        own = every and {key: one for key, one in every.items() if not _ABSENT[name].match(key)}
        own = every if with_absent else own
        kinds.append(CoreKind(name, f"{name}_", cores, group, own))
    return kinds


def sampled_formulas(chip: Chip, group: str, events: list[int]) -> Formulas:
    """Sampled counters show all of a group's metrics on either kind of core."""
    if group.startswith("Custom"):
        return {f"r{event:x}": _sum({event: 1}) for event in events}
    return (_groups_v6() if chip.is_v6 else _groups(chip, native=False)).get(group, {})


def time_header(ratio_header: str) -> str | None:
    """The header of the time that goes with a pipe's ratio. None for any other metric."""
    is_pipe = _PIPE_RATIO.fullmatch(ratio_header)
    return ratio_header.removesuffix("ratio") + "time(us)" if is_pipe else None


def counter_headers(chip: Chip, device: DeviceInfo) -> list[str]:
    headers = [header for core in core_kinds_of(chip, device) for header in _headers(core)]
    plain = {header.replace("_exe", "") for header in headers}
    if {"mac_ratio", "vec_ratio", "mte2_ratio"} <= plain:
        headers.append("memory_bound")
    if {"mac_ratio", "aic_mac_ratio"} & set(headers):
        headers.append("cube_utilization(%)")
    return headers


def database_headers(chip: Chip, device: DeviceInfo) -> list[str]:
    """The metrics of the vendor's database, which lists every unit for both kinds of core."""
    return [header for core in core_kinds_of(chip, device, True) for header in _headers(core)]


def _headers(core: CoreKind) -> Iterator[str]:
    yield "aicore_time(us)" if core.name == "aic" else "aiv_time(us)"
    yield f"{core.prefix}total_cycles"
    for header in core.formulas or ():
        yield from (core.prefix + one for one in (time_header(header), header) if one)
    if core.is_custom:
        yield from (f"{core.prefix}r{event:x}" for event in core.group.events)
