import polars as pl
import pytest

from pipeline.context import RunContext
from stages.advise import cluster_verdicts
from stages.advise.advisor_options import AdvisorOptions
from stages.advise.merge_findings import merge_findings
from stages.model.tables.account import STEP_TIME
from stages.model.tables.advice import ADVICE, CHECKS, FINDINGS
from stages.model.tables.samples import SAMPLES
from stages.simulate import Fault, Job, write_job
from tests.support import tables_of
from tests.support.advice import US, advised, at, collectives, kernels, rows

PERIOD_US = 20_000


def readings(metric, values, part=None, device=None, first=0):
    return [
        {"metric": metric, "part": part, "device": device, "value": float(value)}
        | {"time_ns": (first + index) * PERIOD_US * US}
        for index, value in enumerate(values)
    ]


def late_host(*samples):
    """The device computes for ten periods, then waits ten for the host's next launch."""
    work = kernels(
        at("Add", 0, 200_000, launch_ns=0), at("Add", 400_000, 10, launch_ns=400_000 * US)
    )
    return advised(work, rows(SAMPLES, *samples)).finding("device_idle")


@pytest.mark.parametrize(
    ("samples", "seen", "advice"),
    [
        (readings("host_cpu_usage", [0] * 10 + [100] * 11, "3"), "one CPU 100% busy", "One host"),
        (readings("host_cpu_usage", [100] * 10 + [10] * 11, "3"), "only 10% busy", "The host wai"),
        (readings("host_cpu_mean_usage", [95] * 21), "machine's CPUs 95% busy", "The host's CPUs"),
        (
            readings("host_disk_io_wait", [60] * 21) + readings("host_cpu_usage", [5] * 21, "3"),
            "disk for 60%",
            "The disk",
        ),
        # A thread that moves to another CPU is no less busy.
        (
            readings("host_cpu_usage", [100, 0] * 11, "3")
            + readings("host_cpu_usage", [0, 100] * 11, "4"),
            "one CPU 100% busy",
            "One host",
        ),
    ],
)
def test_the_hosts_samples_in_the_lost_time_name_the_cause(samples, seen, advice):
    finding = late_host(*samples)

    assert seen in finding["sampled"]
    assert finding["detail"].endswith(finding["sampled"])
    assert finding["advice"].startswith(advice)
    assert finding["cost_ns"] == 200_000 * US


@pytest.mark.parametrize(
    "samples",
    [
        readings("host_cpu_usage", [70] * 21, "3"),
        readings("host_cpu_usage", [100] * 13, "3"),  # They stop soon after the wait begins.
        readings("roce_tx_usage", [100] * 21, "0", device=0),
    ],
)
def test_samples_that_settle_nothing_change_nothing(samples):
    assert late_host(*samples) == late_host()


@pytest.mark.parametrize(("device", "is_named"), [(0, True), (1, False)])
def test_a_saturated_port_of_the_same_device_explains_a_slow_transfer(device, is_named):
    time_ns = 200_000 * US
    slow = at("hcom_allReduce", 0, 200_000, transit_ns=time_ns, rdma_ns=time_ns, rdma_bytes=10**8)
    samples = readings("roce_tx_usage", [0] + [96] * 10, "0", device)
    samples += readings("roce_rx_usage", [3] * 11, "0", device)

    result = advised(collectives(slow), rows(SAMPLES, *samples))

    for rule in ("low_bandwidth", "exposed_communication"):
        assert ("96% of its speed" in result.finding(rule)["detail"]) == is_named


@pytest.mark.parametrize(
    ("kind", "rule"),
    [("slow_dataloader", "slow_dataloader"), ("slow_link", "exposed_communication")],
)
def test_a_verdict_repeats_what_the_blamed_ranks_samples_show(tmp_path, kind, rule):
    write_job(Job(faults=[Fault(kind=kind, rank=1)], data_parallel=4), tmp_path)
    needs = (FINDINGS, CHECKS, STEP_TIME, *cluster_verdicts.NEEDS)
    tables = tables_of(tmp_path, *needs, stages=["advisor", "cluster"])
    scans = {table: frame.lazy() for table, frame in tables.items()}
    seen = pl.when(rule=rule).then(pl.format("Sampled on {}.", "rank"))
    scans[FINDINGS] = scans[FINDINGS].with_columns(sampled=seen)

    advice = merge_findings(scans, AdvisorOptions(), RunContext())[ADVICE]

    assert advice.filter(rule="cluster", fix_order=1)["detail"].item().endswith("Sampled on 1.")
