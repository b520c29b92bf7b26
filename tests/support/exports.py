"""One small profile of each exported kind, with every file that is read."""

import json

from tests.support import framework
from tests.support.database import Text, compute, write_database
from tests.support.database import task as task_row
from tests.support.traces import EPOCH_NS, EPOCH_US, flow, named, span, with_epoch

PYTHON, CANN, HARDWARE, HCCL = 1, 2, 3, 4
GROUP = "3985310405473756128"  # of group_name_19
SEND = "hcom_send__128_6_1"

KERNEL_DETAILS = with_epoch(
    "Step Id,Name,Type,Accelerator Core,Start Time(us),Duration(us)\n"
    "2,Add,Add,AI_VECTOR_CORE,@150.001\t,10\n"
    f"2,{SEND},hcom_send_,HCCL,@170\t,20\n"
)


def task(name, start_us, task_type, connection):
    args = {"Task Type": task_type, "Physic Stream Id": 7, "connection_id": connection}
    return span(name, start_us, 10, pid=HARDWARE, tid=7, args=args | {"Model Id": 4294967295})


def timeline():
    """An op of step 1 whose launch waits in the queue until step 2, and a send of step 2."""
    op = span(
        "aten::add", 90, 5, "cpu_op", args={"Input Dims": "8,3;\r\n3", "Call stack": "a;\r\nb"}
    )
    add = task("Add", 150, "AI_CORE", 11)
    message = {"connection_id": 12, "data_type": "FP16", "count": 50}
    moved = {"transport type": "SDMA", "link type": "HCCS", "src rank": 0, "dst rank": 2}
    clock = {"ph": "C", "name": "AI Core Freq", "pid": HARDWARE, "tid": 0, "args": {"MHz": 1800}}
    return [
        span("ProfilerStep#1", 0, 99, "cpu_op"),
        span("ProfilerStep#2", 100, 99, "cpu_op"),
        span("nn.Module: Net_0", 80, 18, "python_function"),
        span("train.py(3): main", 1, 98, "python_function"),
        op,
        *flow("async_npu", 1, op, add),
        span("Node@launch", 110, 2, pid=CANN, args={"level": "node", "connection_id": 11}),
        span("Hccl@Launch", 120, 2, pid=CANN, args={"level": "hccl", "connection_id": 12}),
        add,
        task("MEMCPY_ASYNC", 160, "SDMA_SQE", 13),
        task("SDMA", 171, "SDMA", 12),
        task("EVENT_WAIT", 181, "Other", 14),
        span("Computing", 150, 10, pid=9),
        span(SEND, 170, 20, pid=HCCL, tid=0, args=message),
        span("Memcpy", 171, 10, pid=HCCL, tid=2, args=moved | {"size(Byte)": 100}),
        clock | {"ts": f"{EPOCH_US}.500"},
        named("process_name", "HCCL", HCCL),
        *(named("process_labels", "NPU 6", pid) for pid in (HARDWARE, HCCL)),
        named("thread_name", "Group group_name_19 Communication", HCCL, 0),
        named("thread_name", "Plane 1", HCCL, 2),
    ]


_TRAFFIC = {"Transport Type": "HCCS", "Transit Size(MB)": 3, "Transit Time(ms)": 0.25}
_TIMES = {"Start Timestamp(us)": EPOCH_US + 170, "Elapse Time(ms)": 0.02, "Transit Time(ms)": 0.01}
_SUMMARY = {"Communication Time Info": _TIMES, "Communication Bandwidth Info": {"SDMA": _TRAFFIC}}
_DESCRIBED = {
    "profiler_info_0.json": {
        "config": {
            "common_config": {"activities": ["NPU"], "schedule": {"active": 2}, "with_stack": True},
            "experimental_config": {"_profiler_level": "Level1", "_aic_metrics": "ACL_AICORE_NONE"},
        },
        "rank_id": 0,
    },
    "profiler_metadata.json": {
        "ENV_VARIABLES": {"TASK_QUEUE_ENABLE": "1"},
        "distributed_args": {"rank": 0, "world_size": 2, "pipeline_model_parallel_size": 2},
        "parallel_group_info": {"group_name_19": {"group_name": "pp", "global_ranks": [0, 1]}},
    },
}
_TEXT_FILES = {
    "kernel_details.csv": (
        "Device_id,Step Id,Task ID,Stream ID,Name,Type,Accelerator Core,Start Time(us),"
        "Duration(us),Block Dim,Input Shapes,Input Data Types,aic_total_cycles,aic_mac_ratio\n"
        '6,1,1,7,Add,MatMul,AI_CORE,@150.001\t,10,20,"""8,3;3,4""",FLOAT;FLOAT,900,0.5\n'
        f"6,2,N/A,N/A,{SEND},hcom_send_,HCCL,@170\t,20,0,N/A,N/A,N/A,N/A\n"
    ),
    "task_time.csv": (
        "Device_id,kernel_name,kernel_type,stream_id,task_id,task_time(us),task_start(us)\n"
        "6,Add,AI_CORE,7,1,10,@150.001\t\n"
    ),
    "operator_memory.csv": (
        "Name,Size(KB),Allocation Time(us),Release Time(us),Device Type\n"
        "aten::add,0.5,@91\t,@130\t,NPU:6\n"
    ),
    "memory_record.csv": "Component,Timestamp(us),Total Reserved(MB),Device\nPTA,@120,1.5,NPU:6\n",
    "npu_module_mem.csv": "Component,Timestamp(us),Total Reserved(MB),Device\nHCCL,@120,2,NPU:6\n",
    "l2_cache.csv": "Stream Id,Task Id,Hit Rate,Victim Rate,Op Name\n7,1,N/A,0.066608,Add\n",
    "step_trace_time.csv": "Device_id,Step,Computing,Free\n6,1,10,2\n",
    "api_statistic.csv": "Level,API Name,Time(us),Count,Variance\nacl,aclrtFree,3,1,0\n",
    "communication.json": json.dumps({"step2": {"p2p": {f"{SEND}@{GROUP}": _SUMMARY}}}),
    "communication_matrix.json": json.dumps(
        {"step2": {"p2p": {f"send-total@{GROUP}": {"0-1": _TRAFFIC}}}}
    ),
}


def _worker(folder):
    output = folder / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True)
    for name, content in _DESCRIBED.items():
        (folder / name).write_text(json.dumps(content))
    return output


def write_text_export(folder):
    output = _worker(folder)
    host = span("rollout", 85, 30, pid=5, args={"event_type": "start/end", "domain": "default"})
    device = span("rollout", 149, 12, pid=HARDWARE, tid=7)
    counter = span("HBM 0/Read", 20, 0, pid=8, args={"Read(MB/s)": 2.5}) | {"ph": "C"}
    more = [host, device, *flow("MsTx", 9, host, device), counter]
    (output / "trace_view.json").write_text(json.dumps([*timeline(), *more]))
    for name, text in _TEXT_FILES.items():
        (output / name).write_text(with_epoch(text) if name.endswith(".csv") else text)


def write_kineto_trace(folder):
    on_gpu = {"device": 0, "stream": 7, "grid": [2, 3, 1]}
    message = {"Collective name": "allreduce", "In msg nelems": 8, "dtype": "Float", "Seq": 1}
    message |= {"Process Group Name": "0", "Process Group Ranks": "[0, 1]", "Group size": 2}
    block = {"Device Type": 1, "Device Id": 0, "Addr": 64, "Bytes": 8, "Total Allocated": 8}
    shapes = {"Input Dims": [[8, 3], [3, 4]], "Input type": ["float", "float"]}
    events = [
        span("ProfilerStep#1", 0, 99, "user_annotation"),
        span("forward", 5, 30, "nvtx"),
        span("aten::mm", 10, 20, "cpu_op", args=shapes | {"Sequence number": 1}),
        span("record_param_comms", 40, 20, "cpu_op", args=message),
        span("cudaLaunchKernel", 12, 4, "cuda_runtime", args={"correlation": 1}),
        span("cudaLaunchKernel", 42, 4, "cuda_runtime", args={"correlation": 2}),
        span("void gemm<4>(int)", 20, 10, "kernel", 0, 7, on_gpu | {"correlation": 1}),
        span("ncclKernel_AllReduce_RING_LL", 50, 10, "kernel", 0, 7, on_gpu | {"correlation": 2}),
        span("Memcpy HtoD", 70, 1, "gpu_memcpy", 0, 7, on_gpu),
        span("[memory]", 11, 0, args=block | {"Total Reserved": 9}) | {"ph": "i"},
    ]
    header = {
        "baseTimeNanoseconds": 1000,
        "deviceProperties": [{"id": 0, "name": "NVIDIA A100", "numSms": 108}],
        "distributedInfo": {
            "rank": 0,
            "world_size": 2,
            "pg_config": [{"pg_name": "0", "pg_desc": "default", "pg_size": 2, "ranks": [0, 1]}],
        },
    }
    folder.mkdir()
    (folder / "a.pt.trace.json").write_text(json.dumps({**header, "traceEvents": events}))


def write_database_export(folder):
    def during(start_ns, end_ns, **more):
        return {"startNs": EPOCH_NS + start_ns, "endNs": EPOCH_NS + end_ns, **more}

    output, now = _worker(folder), EPOCH_NS + 15
    op = {"globalTid": 5, "type": 50001, "connectionId": 0, "callchainId": 4, "inputShapes": "2,3"}
    sent = {"opName": SEND, "opId": 3, "count": 10, "groupName": "group_name_19", "dataType": 0}
    link = {"srcRank": 0, "dstRank": 1, "linkType": 0, "size": 20, "planeId": 0}
    write_database(
        output / "ascend_pytorch_profiler_0.db",
        STEP_TIME=[during(1, 99, id=1)],
        PYTORCH_API=[during(10, 20, name="aten::mm", **op)],
        PYTORCH_CALLCHAINS=[{"id": 4, "stack": "main", "stackDepth": 0}],
        CONNECTION_IDS=[{"id": 0, "connectionId": 9}],
        CANN_API=[during(21, 25, type=10000, globalTid=5, connectionId=9, name="launch")],
        GC_RECORD=[during(30, 31, globalTid=5)],
        TASK=[task_row(1, now + 20, now + 30, 9), task_row(5, now + 50, now + 55, kind="SDMA")],
        COMPUTE_TASK_INFO=[compute(1, opType="MatMul", blockDim=2, inputShapes='"2,3;3,4"')],
        TASK_PMU_INFO=[{"globalTaskId": 1, "name": "aic_total_cycles", "value": 10}],
        COMMUNICATION_OP=[during(60, 80, **sent)],
        COMMUNICATION_TASK_INFO=[{"globalTaskId": 5, "opId": 3, "taskType": "Memcpy", **link}],
        ENUM_HCCL_DATA_TYPE=[{"id": 0, "name": Text("FP16")}],
        ENUM_HCCL_LINK_TYPE=[{"id": 0, "name": Text("HCCS")}],
        OP_MEMORY=[{"name": "aten::mm", "size": 512, "allocationTime": now, "deviceId": 2}],
        MEMORY_RECORD=[{"component": "PTA", "timestamp": now, "totalReserved": 1024}],
        AICORE_FREQ=[{"deviceId": 2, "timestampNs": now, "freq": 1800}],
        HBM=[{"deviceId": 2, "timestampNs": now, "hbmId": 0, "type": "read", "bandwidth": 5}],
        MSTX_EVENTS=[during(5, 40, eventType=2, message="rollout", globalTid=5, connectionId=77)],
        NPU_INFO=[{"id": 2, "name": Text("Ascend910B")}],
        HOST_INFO=[{"hostUid": 1, "hostName": Text("node")}],
    )
    summary = {"hccl_op_name": SEND, "group_name": GROUP, "transit_time": 0.25, "step": "step1"}
    moved = {**summary, "transport_type": "SDMA", "transit_size": 2.5}
    write_database(
        output / "analysis.db",
        version=None,
        strings=False,
        StepTraceTime=[{"step": "1", "computing": 1.5}],
        CommAnalyzerTime=[summary],
        CommAnalyzerBandwidth=[moved],
        CommAnalyzerMatrix=[{**moved, "hccl_op_name": "send-total", "src_rank": 0, "dst_rank": 1}],
    )


def write_framework_files(folder):
    """It has no device side, so only the `framework` stage can read it."""
    return framework.write_worker(
        folder,
        start_info={"syscnt_enable": True, "freq": 100, "start_cnt": 1, "start_monotonic": 1},
        op_range=[
            framework.op("aten::mm", 20, 40, shapes="2,3", dtypes="float", stack="a;b"),
            framework.op("ProfilerStep#1", 10, 90),
        ],
        op_mark=[framework.job(1, 25, 50, 60)],
        memory_usage=[framework.memory(21, 64, 8, 8), framework.memory(70, 64, -8, 0)],
        python_tracer_hash=[framework.tracer_name(7, "Net######1")],
        python_tracer_func=[framework.call(0, 15, 7), framework.call(1, 45)],
    )
