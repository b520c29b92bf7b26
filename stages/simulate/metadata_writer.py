"""The small text files of a dump: what was captured, on what, and how the clocks relate."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np

from stages.simulate import topology
from stages.simulate.device_writer import CUBE_EVENTS, VECTOR_EVENTS
from stages.simulate.faults import EFFECTS
from stages.simulate.job import Job
from stages.simulate.job_events import JobEvents
from stages.simulate.ops import CUBE_CORES, MS, RATED_MHZ, VECTOR_CORES
from stages.simulate.program import has_fault
from stages.simulate.record_encoding import (
    DEVICE_MHZ,
    DEVICE_TICKS,
    HOST_MHZ,
    HOST_TICKS,
    MONOTONIC_NS,
    process_id,
)

_HEALTHY_ENVIRONMENT = {
    "ASCEND_GLOBAL_LOG_LEVEL": "3",
    "HCCL_RDMA_TC": "",
    "HCCL_RDMA_SL": "",
    "ACLNN_CACHE_LIMIT": "100000",
    "HOST_CACHE_CAPACITY": "20",
    "PYTORCH_NPU_ALLOC_CONF": "expandable_segments:True",
    "ASCEND_LAUNCH_BLOCKING": "",
    "HCCL_ALGO": "",
}
_DRIVER_VERSION = 467_992
"""Later than `ALL_EXPORT_DRIVER`, so that task ids have batches."""


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _moment(side: str, offset_ns: int, time_ns: int) -> str:
    """One instant on the wall clock and the counters, at a whole microsecond as the files need."""
    wall_us = (offset_ns + time_ns) // 1000
    date = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=wall_us)
    blank = {f"collection{what}{end}": "" for what in ("Time", "Date") for end in ("Begin", "End")}
    stated = {
        f"collectionTime{side}": str(wall_us),
        f"collectionDate{side}": f"{date:%Y-%m-%d %H:%M:%S.%f}",
        "clockMonotonicRaw": str(MONOTONIC_NS + wall_us * 1000 - offset_ns),
    }
    return _json(blank | stated)


def _info(job: Job, rank: int, device: int | None) -> str:
    chip = {
        "id": device,
        "env_type": 3,
        "ctrl_cpu_id": "ARMv8_Cortex_A55",
        "ctrl_cpu_core_num": 1,
        "ctrl_cpu_endian_little": 1,
        "ts_cpu_core_num": 0,
        "ai_cpu_core_num": 6,
        "ai_core_num": CUBE_CORES,
        "aiv_num": VECTOR_CORES,
        "hwts_frequency": str(DEVICE_MHZ),
        "aic_frequency": str(RATED_MHZ),
        "aiv_frequency": str(RATED_MHZ),
    }
    return _json(
        {
            "version": "1.0",
            "jobInfo": "synthetic",
            "OS": "Linux",
            "hostname": topology.host_name(job, rank),
            "hwtype": "aarch64",
            "devices": "" if device is None else str(device),
            "platform_version": "5",
            "drvVersion": _DRIVER_VERSION,
            "pid": str(process_id(rank)),
            "pid_name": "synthetic",
            "rank_id": rank,
            "CPU": [{"Id": 0, "Frequency": f"{HOST_MHZ:.6f}", "Logical_CPU_Count": "192"}],
            "DeviceInfo": [] if device is None else [chip],
            "cpuCores": 1,
            "cpuNums": 192,
            "memoryTotal": 1 << 30,
            "sysClockFreq": 100,
            "netCardNums": 0,
            "netCard": [],
        }
    )


def _sample(job: Job, device: int | None) -> str:
    switches = ("acl", "taskTime", "taskTrace", "stars_acsq_task", "ts_keypoint", "ai_core_lpm")
    counters = {
        "ai_core_profiling": "on",
        "ai_core_profiling_mode": "task-based",
        "ai_core_metrics": "PipeUtilizationExct",
        "ai_core_profiling_events": CUBE_EVENTS,
        "aiv_profiling": "on",
        "aiv_profiling_mode": "task-based",
        "aiv_metrics": "PipeUtilization",
        "aiv_profiling_events": VECTOR_EVENTS,
    }
    host_id = 64
    return _json(
        {
            "app": "synthetic",
            "devices": str(host_id if device is None else device),
            "prof_level": f"level{job.level}",
            "hostProfiling": True,
            **dict.fromkeys(("result_dir", "taskBlock", "profiling_mode", "llc_profiling"), ""),
            "job_id": str(host_id),
            "aicore_sampling_interval": 10,
            "aiv_sampling_interval": 10,
            **dict.fromkeys(switches, "on"),
            **(counters if job.level else dict.fromkeys(counters, "")),
        }
    )


def dump_files(job_events: JobEvents, rank: int, device: int | None) -> dict[str, str]:
    """The files of the `host` folder, or of a device's."""
    offset_ns = int(job_events.offsets_ns[rank])
    title = "Host" if device is None else f"Device{device}"
    anchor = f"clock_monotonic_raw: {MONOTONIC_NS}\ncntvct: {{}}\n"
    files = {
        "info.json": _info(job_events.job, rank, device),
        "start_info": _moment("Begin", offset_ns, int(job_events.bounds[rank, 0]) - MS),
        "end_info": _moment("End", offset_ns, int(job_events.bounds[:, -1].max()) + MS),
        "host_start.log": f"[{title}]\n{anchor.format(HOST_TICKS)}cntvct_diff: 0\n",
    }
    if device is not None:
        files["dev_start.log"] = anchor.format(DEVICE_TICKS)
        files = {f"{name}.{device}": text for name, text in files.items()}
    return files | {"sample.json": _sample(job_events.job, device)}


def environments(job: Job) -> list[dict[str, str]]:
    """The environment variables of each rank."""
    found = [dict(_HEALTHY_ENVIRONMENT) for _ in range(job.ranks)]
    for fault in job.faults:
        for rank in np.flatnonzero(has_fault(job, fault).any(axis=1)):
            found[rank] |= EFFECTS[fault.kind].environment
    return found


def profiler_files(job_events: JobEvents, rank: int, environment: dict[str, str]) -> dict[str, str]:
    """What torch_npu writes beside the dump."""
    job, end_ns = job_events.job, int(job_events.bounds[rank, -1]) + MS
    recorded = dict.fromkeys(("record_shapes", "profile_memory", "with_modules"), job.framework)
    common = {
        "activities": ["ProfilerActivity.CPU"] * job.framework + ["ProfilerActivity.NPU"],
        "schedule": {"wait": 0, "warmup": 1, "active": job.steps, "repeat": 1, "skip_first": 0},
        **recorded,
        "with_stack": False,
        "with_flops": False,
    }
    collects = job.framework and all(EFFECTS[one.kind].records_collections for one in job.faults)
    experimental = {
        "_profiler_level": f"Level{job.level}",
        "_aic_metrics": "ACL_AICORE_PIPE_UTILIZATION" if job.level else "ACL_AICORE_NONE",
        "_gc_detect_threshold": 1.0 if collects else None,
    }
    info = {
        "config": {"common_config": common, "experimental_config": experimental},
        "start_info": {
            "syscnt_enable": True,
            "freq": HOST_MHZ,
            "start_cnt": HOST_TICKS,
            "start_monotonic": MONOTONIC_NS,
        },
        "end_info": {
            "collectionTimeEnd": int(job_events.offsets_ns[rank]) + end_ns,
            "MonotonicTimeEnd": MONOTONIC_NS + end_ns,
        },
        "rank_id": rank,
    }
    metadata = {
        "synthetic": True,
        "ENV_VARIABLES": environment,
        "distributed_args": {
            "tensor_model_parallel_size": job.tensor_parallel,
            "pipeline_model_parallel_size": job.pipeline_parallel,
            "data_parallel_size": job.data_parallel,
            "context_parallel_size": 1,
            "expert_model_parallel_size": job.expert_parallel,
            "sequence_parallel": False,
            "rank": rank,
            "world_size": job.ranks,
        },
        "parallel_group_info": {
            group.name: {
                "group_name": group.role,
                "group_rank": group.ranks.index(rank),
                "global_ranks": list(group.ranks),
            }
            for group in topology.groups_of(job, rank)
        },
    }
    return {f"profiler_info_{rank}.json": _json(info), "profiler_metadata.json": _json(metadata)}
