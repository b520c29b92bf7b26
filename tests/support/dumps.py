"""Tiny 910B dumps, packed byte by byte from the format and not from the decoder's layouts.

Both counters tick at 100 MHz from `ORIGIN`, so that tick t of a test is `wall(t)`.
At `ORIGIN` the host's monotonic clock is at 5 s, and a device's at 70 s.
"""

import csv
import json
import struct
from collections import defaultdict
from zlib import crc32

import polars as pl

import npuflow
from tests.support import ROOT

ORIGIN = 1_000_000
EPOCH_NS = 1_700_000_000_000_000_000
PIPES = "0x8,0xa,0x9,0xb,0xc,0xd,0x54,0x55"

AICORE, AICPU, MAINTENANCE, FFTS_PLUS, FLIP, MIX_AIC = 0, 1, 6, 52, 98, 108
NODE, HCCL, ACL = 10000, 5500, 20000
TYPES = {
    (5000, AICORE): "KERNEL_AICORE",
    (5000, AICPU): "KERNEL_AICPU",
    (5000, FFTS_PLUS): "FFTS_PLUS",
    (5000, MIX_AIC): "KERNEL_MIX_AIC",
    (NODE, 5): "launch",
    (HCCL, 65537): "master",
    (HCCL, 65538): "slave",
    (ACL, 1): "aclrtFree",
}
TRACK = "host/data/aging.compact.task_track"


def wall(tick):
    return EPOCH_NS + 10 * tick


class Dump:
    def __init__(
        self,
        *,
        level="l1",
        platform=5,
        driver=467473,
        devices=(0,),
        metrics="PipeUtilization",
        events=PIPES,
    ):
        self.sample = {"profLevel": level}
        for core in ("ai_core", "aiv"):
            self.sample |= {f"{core}_metrics": metrics, f"{core}_profiling_events": events}
        self.info = {
            "platform_version": str(platform),
            "drvVersion": driver,
            "version": "1.0",
            "CPU": [{"Frequency": "100"}],
        }
        self.devices = devices
        self.files = defaultdict(bytes)
        self.names = set()
        self.now = 0

    def hash(self, name):
        self.names.add(name)
        return crc32(name.encode()) << 32 | 0x8000_0001

    def host(self, kind, size, tick, body, level=NODE, thread=7, length=0, prefix="aging"):
        head = struct.pack("<HHIIIQ", 0x5A5A, level, 0, thread, length, ORIGIN + tick)
        # Real dumps have uninitialised memory past the used fields.
        self.files[f"host/data/{prefix}.{kind}"] += (head + body).ljust(size, b"\xee")

    def span(self, begin, end, level=NODE, type=5, name="op", thread=7):
        record = struct.pack(
            "<HHIIIQQQ",
            0x5A5A,
            level,
            type,
            thread,
            0,
            ORIGIN + begin,
            ORIGIN + end,
            self.hash(name),
        )
        self.files["host/data/aging.api_event.data"] += record

    def track(self, tick, task, stream=2, type=AICORE, device=0, number=0, kernel=None, thread=7):
        body = struct.pack(
            "<HHHHQQ", device, stream, task, number, type, self.hash(kernel) if kernel else 0
        )
        self.host("compact.task_track", 64, tick, body, 5000, thread, 24)

    def node(
        self, tick, name, op_type="Add", task_type=0, blocks=4, ratio=0, prefix="aging", thread=7
    ):
        body = struct.pack(
            "<QIQHHI", self.hash(name), task_type, self.hash(op_type), blocks, ratio, 0
        )
        self.host("compact.node_basic_info", 64, tick, body, prefix=prefix, thread=thread)

    def tensors(self, tick, name, *tensors):
        """Each is its side and its shape, of FLOAT16 in ND."""
        packed = [
            struct.pack("<III8i", side, 2, 1, *shape, *[0] * (8 - len(shape)))
            for side, shape in tensors
        ]
        body = struct.pack("<QI", self.hash(name), len(packed)) + b"".join(packed)
        self.host("additional.tensor_info", 256, tick, body)

    def launch(self, name, task, stream=2, device=0, type=AICORE, **node):
        """The host's records of an op, in the next 10 ticks."""
        self.now += 10
        self.span(self.now, self.now + 5, name=name)
        self.track(self.now + 2, task, stream, type, device)
        self.node(self.now + 3, name, **node)

    def collective(self, name, *subtasks, group="group"):
        """Each sub-task is its stream, its task and whether it is a master."""
        self.now += 10
        begin = self.now
        for stream, task, master in subtasks:
            self.span(self.now + 1, self.now + 5, HCCL, 65537 if master else 65538, "Memcpy")
            self.track(self.now + 2, task, stream, type=15)
            self.now += 10
        self.span(begin, self.now, name=name)
        self.node(self.now, name, name, task_type=9)
        self.host(
            "compact.hccl_op_info",
            64,
            self.now,
            struct.pack("<BBQQQ", 0, 3, 0, 1024, self.hash(group)),
        )

    def log(self, function, tick, task, stream=2, device=0):
        record = struct.pack("<HHHHQ", function, 0x6BD3, stream, task, ORIGIN + tick)
        self.files[f"device_{device}/data/stars_soc.data.{device}"] += record.ljust(64, b"\0")

    def run(self, start, end, task, stream=2, device=0):
        self.log(0, start, task, stream, device)
        self.log(1, end, task, stream, device)

    def op(self, name, task, start, end, stream=2, device=0, **node):
        self.launch(name, task, stream, device, **node)
        self.run(start, end, task, stream, device)

    def ts_track(self, tag, tick, body):
        record = struct.pack("<BBH4xQ", 1, tag, 40, ORIGIN + tick) + body
        self.files["device_0/data/ts_track.data.0"] += record.ljust(40, b"\0")

    def flip(self, device_tick, stream=2, task=0, number=1):
        self.now += 10
        self.track(self.now, task, stream, FLIP, number=number)
        self.ts_track(14, device_tick, struct.pack("<HHHH", stream, number, FLIP, task))

    def pmu(self, end, task, cycles, counters=(0,) * 8, stream=2):
        record = struct.pack(
            "<HHHH24xQ8x8QQQ",
            40,
            0x6BD3,
            stream,
            task,
            cycles,
            *counters,
            ORIGIN + end - 1,
            ORIGIN + end,
        )
        self.files["device_0/data/ffts_profile.data.0"] += record

    def write(self, parent, slice_size=1 << 20, name="PROF_1"):
        folder = parent / name
        hardware = {
            "hwts_frequency": "100",
            "aic_frequency": "1000",
            "ai_core_num": 4,
            "aiv_num": 8,
        }
        start = {"collectionTimeBegin": str(EPOCH_NS // 1000), "clockMonotonicRaw": "5000000000"}
        for side, suffix in [("host", ""), *((f"device_{n}", f".{n}") for n in self.devices)]:
            (folder / side / "data").mkdir(parents=True)
            texts = {
                f"info.json{suffix}": json.dumps(self.info | {"DeviceInfo": [hardware]}),
                "sample.json": json.dumps(self.sample),
                f"start_info{suffix}": json.dumps(start),
                f"host_start.log{suffix}": f"clock_monotonic_raw: 5000000000\ncntvct: {ORIGIN}\n",
                f"dev_start.log{suffix}": f"clock_monotonic_raw: 70000000000\ncntvct: {ORIGIN}\n",
            }
            for file, text in texts.items():
                (folder / side / file).write_text(text)
        dictionaries = {
            "hash_dic": [f"{self.hash(name)}:{name}\n" for name in sorted(self.names)],
            "type_info_dic": [f"{level}_{type}:{name}\n" for (level, type), name in TYPES.items()],
        }
        texts = {
            f"host/data/unaging.additional.{kind}": "".join(lines).encode()
            for kind, lines in dictionaries.items()
        }
        for stem, data in (self.files | texts).items():
            for number, at in enumerate(range(0, len(data), slice_size)):
                part = data[at : at + slice_size]
                (folder / f"{stem}.slice_{number}").write_bytes(part)
                (folder / f"{stem}.slice_{number}.done").write_text(f"filesize:{len(part)}\n")
        return folder


def ops(count, **options):
    """A dump of ops named op0, op1, ..., each 50 ticks long and 100 apart."""
    dump = Dump(**options)
    for task in range(count):
        dump.op(f"op{task}", task, 1000 + 100 * task, 1050 + 100 * task)
    return dump


def export(path, output):
    return npuflow.run(ROOT / "configs" / "export.yaml", input=path, output=output)


def csv_rows(result, name):
    [path] = result.output.glob(f"csv/*/{name}.csv")
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def counted(problems, severity):
    rows = problems.filter(severity=severity).group_by("kind").agg(pl.col("count").sum())
    return dict(rows.rows())
