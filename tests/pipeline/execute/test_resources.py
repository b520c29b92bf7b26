import os
import threading
import time

import pytest

from pipeline.config.model import Executor
from pipeline.execute import this_machine
from pipeline.execute.resources import MemoryGate, default_threads, memory_limit_bytes, usable_cores
from tests.support.engine import jobs_of_sizes


@pytest.fixture
def large_host(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(192), raising=False)


def system(root, cgroup, files):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": cgroup, **named}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_limits_of_cgroup_v2_come_from_the_job_above_the_task(tmp_path, large_host):
    files = {"job/memory.max": "4096", "job/task/memory.max": "max", "job/cpu.max": "250000 100000"}
    root = system(tmp_path, "0::/job/task\n", {**files, "job/task/cpu.max": "max 100000"})

    assert (memory_limit_bytes({}, root), usable_cores({}, root)) == (4096, 3)


def test_limits_of_cgroup_v1(tmp_path, large_host):
    files = {
        "memory/job/memory.limit_in_bytes": "8192",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
    }
    root = system(tmp_path, "4:memory:/job\n3:cpu,cpuacct:/\n", files)

    assert (memory_limit_bytes({}, root), usable_cores({}, root)) == (8192, 192)


def test_limits_of_a_slurm_job(tmp_path, large_host):
    job = {"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_CPU": "10"}

    assert (memory_limit_bytes(job, tmp_path), usable_cores(job, tmp_path)) == (40 << 20, 4)
    assert memory_limit_bytes({"SLURM_MEM_PER_NODE": "7"}, tmp_path) == 7 << 20
    assert memory_limit_bytes({"SLURM_MEM_PER_NODE": "0"}, tmp_path) > 1 << 28  # all of the node


def test_a_large_host_is_not_taken_whole(monkeypatch):
    from pipeline.execute.dask_cluster import local_shape

    for module in ("resources", "dask_cluster"):
        monkeypatch.setattr(f"pipeline.execute.{module}.usable_cores", lambda: 192)
    local = Executor(kind="local")

    assert default_threads() == 32
    assert local_shape(local, jobs_of_sizes([1] * 1000), 1 << 40)[:2] == (32, 6)
    assert local_shape(local, jobs_of_sizes([1] * 2), 1 << 40)[:2] == (2, 32)
    assert local_shape(local, jobs_of_sizes([1 << 30]), 1 << 40)[:2] == (32, 6)  # it is spread
    # 4 GiB, less the first process, for workers of at least 512 MiB.
    assert local_shape(local, jobs_of_sizes([1] * 1000), 4 << 30) == (7, 27, (3840 << 20) // 7)


def test_gate_admits_what_fits_and_anything_alone():
    gate = MemoryGate(10)

    assert gate.fits(99)
    with gate.holding(6):
        assert (gate.fits(4), gate.fits(5)) == (True, False)


def test_largest_profile_goes_first(toys, monkeypatch):
    toys.write(1, rows=[(0, 1, 1)] * 50)
    toys.write(0, rows=[(0, 1, 1)] * 20)
    order, process = [], this_machine.process

    def recording(plan, scratch, job, *limits):
        order.append(job.profile.rank)
        return process(plan, scratch, job, *limits)

    monkeypatch.setattr(this_machine, "process", recording)

    toys.run("executor.profiles_in_flight=1")

    assert order == [1, 0, 2]


def test_memory_limit_keeps_profiles_from_running_together(toys, monkeypatch):
    alone, process = threading.Lock(), this_machine.process

    def exclusive(*arguments):
        assert alone.acquire(blocking=False)
        time.sleep(0.05)
        alone.release()
        return process(*arguments)

    monkeypatch.setattr(this_machine, "process", exclusive)

    toys.run("executor={profiles_in_flight: 3, memory_limit: 500}")

    assert toys.total() == 60
