"""Tiny dumps with the AI CPU's and the DPU's records, packed byte by byte from the format."""

import struct

from tests.support.dumps import AICPU, HCCL, MIX_AIC, ORIGIN, Dump

AICPU_DATA = "device_0/data/aicpu.data.0"
CALLER = 2
"""The stream on which the model runs."""
SQE_TYPES = {"Notify_Wait": 7, "Notify_Record": 6, "Memcpy": 11, "Inter_Processor_Sync": 20}
HCCS, SDMA, LOCAL = 1, 0, 2


class AicpuDump(Dump):
    """A sub-task is its stream, task, name, start and end, and for a copy its bytes."""

    def __init__(self, **options):
        super().__init__(**options)
        self.is_v6 = options.get("platform") == 15

    def log(self, function, tick, task, stream=CALLER, device=0):
        if not self.is_v6:
            return super().log(function, tick, task, stream, device)
        record = struct.pack("<HHIQ", function, 0x6BD3, task, ORIGIN + tick)
        self.files[f"device_{device}/data/stars_soc.data.{device}"] += record.ljust(32, b"\0")
        return None

    def report(self, kind, tick, body, device=0):
        head = struct.pack("<HHIIIQ", 0x5A5A, 6000, kind, 0, 0, tick and ORIGIN + tick)
        self.files[f"device_{device}/data/aicpu.data.{device}"] += (head + body).ljust(256, b"\xee")

    def ids(self, stream, task):
        return struct.pack("<I", task) if self.is_v6 else struct.pack("<HH", stream, task)

    def group(self, name, kernel_stream, *work_streams, rank=0):
        slots = [*work_streams, *[CALLER] * (8 - len(work_streams))]  # old ids, past the count
        body = struct.pack(
            "<QIIIII8I", self.hash(name), 2, rank, rank, kernel_stream, len(work_streams), *slots
        )
        self.host("additional.mc2_comm_info", 256, -ORIGIN, body)

    def entry(self, tick, stream, task, name, size=0, group="group", device=0, rank=0, peer=1):
        link, transport = (HCCS, SDMA) if peer != rank else (0, LOCAL)
        entry = struct.pack(
            "<QQQIIIIQQ24xQI4xHH7B9x",
            *(self.hash(name), 0, self.hash(group), rank, peer, 2, 0, 0, ORIGIN + tick),
            *(size, task, stream, 0, 255, 255, link, transport, 255, 0, 0),
        )
        self.report(13, 0, entry + bytes(116), device)

    def issue(self, tick, subtasks, device=0, **entry):
        """The AI CPU issues one sub-task in each tick from `tick` on, and each of them runs."""
        for place, (stream, task, name, start, end, *size) in enumerate(subtasks):
            if self.sample["profLevel"] != "l0":
                self.entry(tick + place, stream, task, name, *size, device=device, **entry)
            self.log(SQE_TYPES[name] << 10, start, task, stream, device)
            self.log(SQE_TYPES[name] << 10 | 1, end, task, stream, device)

    def op_info(self, tick, stream, task, group="group", count=512):
        body = struct.pack("<BBQQQIHI", 0, 3, 0, count, self.hash(group), 2, stream, task)
        self.report(10, tick, body)

    def call(self, name, task, kernel_stream=5, group="group", vector=False):
        """The host's records of a collective. Its tasks have ids from `task` on."""
        self.now += 10
        begin = self.now
        for own in ["AivKernel"] if vector else ["Notify_Record", None, "Notify_Wait"]:
            if own is None:
                self.launch("allreduceAicpuKernel", task, kernel_stream, type=AICPU, task_type=9)
            else:
                self.span(self.now + 1, self.now + 5, HCCL, 65537, own)
                self.track(self.now + 2, task, CALLER, type=0 if vector else 15)
                body = struct.pack("<QQQ", self.hash(own), 0, self.hash(group)) + bytes(16)
                body += struct.pack("<II", 0, 0xFFFFFFFF) + bytes(56) + b"\xff" * 12
                self.host("additional.hccl_info", 256, self.now + 3, body)
            self.now, task = self.now + 10, task + 1
        self.span(begin, self.now, name=name)
        self.node(self.now, name, name, task_type=9)
        body = struct.pack("<BBQQQ", 0, 3, 0, 1024, self.hash(group))
        self.host("compact.hccl_op_info", 64, self.now, body)

    def run_expanded(self, task, span, kernel, subtasks, kernel_stream=5, group="group"):
        """A run of the `call` with this `task`, from the collective's and its kernel's times."""
        self.run(span[0], span[0] + 1, task)
        self.run(*kernel, task + 1, kernel_stream)
        self.run(span[0] + 1, span[1], task + 2)
        main = [one for one in subtasks if one[0] == subtasks[0][0]]
        done = kernel[0] + 2 + len(subtasks)
        for which, (tick, one) in enumerate([(kernel[0] + 1, main[0]), (done, main[-1])]):
            ids = self.ids(kernel_stream, task + 1) + self.ids(*one[:2])
            self.report(12, tick, ids + struct.pack("<H", which))
        self.issue(kernel[0] + 2, subtasks, group=group)
        self.op_info(done, kernel_stream, task + 1, group)

    def fused(self, task, span, subtasks, kernel_stream=6, device=0, **entry):
        name = "MatmulAllReduceMc2AicpuKernel"
        self.op(name, task, *span, kernel_stream, device, type=AICPU, op_type=name, task_type=1)
        matmul = {"op_type": "MatmulAllReduce", "task_type": 4, "type": MIX_AIC}
        self.op("MatmulAllReduce", task + 1, span[0] + 2, span[1] - 2, device=device, **matmul)
        self.issue(span[0] + 1, subtasks, device, **entry)

    def op_times(self, stream, task, start, end):
        """It computes for 3 us and copies for 2, and is with the AI CPU 10 ticks longer."""
        body = struct.pack(
            "<HH4x7Q8x4QIII",
            *(stream, task, 0, start and ORIGIN + start, 100, 103, 105, 0, ORIGIN + end),
            *(ORIGIN + start - 5, 0, 0, ORIGIN + end + 5, 0, 7, 0),
        )
        self.report(0, end, body)


def main_stream(stream, task, start, size, waits_from=None):
    """An expanded collective's sub-tasks: a wait until `start` + 10, and a copy of 50 ticks."""
    return [
        (stream, task, "Notify_Wait", waits_from or start, start + 10),
        (stream, task + 1, "Memcpy", start + 10, start + 60, size),
        (stream, task + 2, "Notify_Record", start + 60, start + 61),
    ]


def one_turn(stream, task, start, size):
    """A fused op's sub-tasks: a wait for the matmul, and a copy of 50 ticks."""
    return [
        (stream, task, "Inter_Processor_Sync", start, start + 20),
        (stream, task + 1, "Memcpy", start + 20, start + 70, size),
    ]
