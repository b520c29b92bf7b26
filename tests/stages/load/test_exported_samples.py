"""The table `samples` from text exports and databases."""

import json

from tests.support.database import write_database
from tests.support.samples import MS, samples_of, series
from tests.support.traces import EPOCH_NS, EPOCH_US, named, span

MB = 1 << 20


def counter(name, ms, pid, **args):
    return {"ph": "C", "name": name, "pid": pid, "ts": EPOCH_US + ms * 1000, "args": args}


def test_a_timelines_counters_get_our_units(tmp_path):
    events = [
        named("process_name", "RoCE", 8),
        named("process_labels", "NPU 3", 8),
        span("Add", 10, 5, pid=6, args={"Task Type": "AI_CORE"}),
        *(
            counter("HBM 1/Read", ms, 8, **{"Read(MB/s)": v})
            for ms, v in ((0, 0), (20, 2), (40, 0))
        ),
        counter("LLC 0 Read/Hit Rate", 0, 8, **{"Hit Rate(%)": 0.5}),
        counter("Port 0/Tx", 0, 8, **{"Tx Packets": 7}),
        counter("CPU 12", 0, 9, **{"Usage(%)": "50.0"}),
    ]
    (path := tmp_path / "trace_view.json").write_text(json.dumps(events))

    samples, problems = samples_of(path)

    assert series(samples, "hbm_read_bandwidth", "1", EPOCH_NS) == [(20, 2 * MB), (40, 0)]
    assert samples.filter(time_ns=EPOCH_NS).select("device", "metric", "part", "value").rows() == [
        (3, "llc_read_hit_rate", "0", 50),
        (3, "roce_tx_packet_rate", "0", 7),
        (None, "host_cpu_usage", "12", 50),
    ]
    assert "unknown_events" not in problems["kind"]


def test_the_csvs_beside_the_kernels_give_memory_and_l2_rates(tmp_path):
    files = {
        "kernel_details": "Name,Stream ID,Task ID,Start Time(us),Duration(us)\nAdd,2,5,@.5,1",
        "l2_cache": "Stream Id,Task Id,Hit Rate,Victim Rate,Op Name\n2,5,N/A,0.25,Add",
        "npu_mem": "event,ddr(KB),hbm(KB),memory(KB),timestamp(us)\nAPP,0,2,2,@.5",
        "npu_module_mem": "Component,Timestamp(us),Total Reserved(MB),Device\nHCCL,@.5,3,NPU:0",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text.replace("@", str(EPOCH_US)) + "\n")

    assert samples_of(tmp_path)[0].select("metric", "part", "value").rows() == [
        ("l2_victim_rate", None, 25),
        ("module_memory_reserved", "HCCL", 3 * MB),
        ("process_ddr_used", None, 0),
        ("process_hbm_used", None, 2048),
    ]


def test_a_databases_tables_get_the_same_metrics(tmp_path):
    at = {"deviceId": 3, "timestampNs": EPOCH_NS + 20 * MS}
    path = write_database(
        tmp_path / "msprof_1.db",
        CANN_API=[{"startNs": EPOCH_NS, "endNs": EPOCH_NS + 5, "name": "aclrtFree"}],
        HBM=[at | {"hbmId": 1, "type": "write", "bandwidth": 5}],
        QOS=[at | {"eventName": "QoS 0:OTHERS", "bandwidth": 6}],
        NIC=[at | {"funcId": 0, "bandwidth": 1000 * MB, "rxByteRate": 25e6}],
        PCIE=[at | {"txNonpostLatencyAvg": 600}],
        HOST_DISK_USAGE=[{"timestampNs": EPOCH_NS, "readRate": 8}],
    )

    assert samples_of(path)[0].select("device", "metric", "part", "value", "unit").rows() == [
        (3, "hbm_write_bandwidth", "1", 5, "B/s"),
        (3, "nic_rx_bandwidth", "0", 25e6, "B/s"),
        (3, "nic_rx_usage", "0", 20, "%"),
        (3, "pcie_tx_nonposted_latency", None, 600, "ns"),
        (3, "qos_bandwidth", "0:OTHERS", 6, "B/s"),
        (None, "host_disk_read_bandwidth", None, 8, "B/s"),
    ]


def test_a_databases_links_cores_and_host_are_read_column_by_column(tmp_path):
    host = {"timestampNs": EPOCH_NS + 20 * MS}
    at, later = host | {"deviceId": 3}, {"deviceId": 3, "timestampNs": EPOCH_NS + 40 * MS}
    totals = {
        "macTxPfcPkt": "mac_tx_pause_packets",
        "macRxPfcPkt": "mac_rx_pause_packets",
        "macTxByte": "mac_tx_bytes",
        "macRxByte": "mac_rx_bytes",
        "macTxBadByte": "mac_tx_bad_bytes",
        "macRxBadByte": "mac_rx_bad_bytes",
        "roceTxPkt": "roce_tx_packets",
        "roceRxPkt": "roce_rx_packets",
        "roceTxErrPkt": "roce_tx_error_packets",
        "roceRxErrPkt": "roce_rx_error_packets",
        "roceTxCnpPkt": "roce_tx_congestion_packets",
        "roceRxCnpPkt": "roce_rx_congestion_packets",
        "roceNewPktRty": "roce_retried_packets",
        "nicTxByte": "nic_tx_bytes",
        "nicRxByte": "nic_rx_bytes",
    }
    path = write_database(
        tmp_path / "msprof_1.db",
        CANN_API=[{"startNs": EPOCH_NS, "endNs": EPOCH_NS + 5, "name": "aclrtFree"}],
        HCCS=[at | {"txThroughput": 1, "rxThroughput": 2}],
        NETDEV_STATS=[at | {column: value for value, column in enumerate(totals, 100)}],
        # A core's first reading has no period, so only the later one counts.
        SAMPLE_PMU_TIMELINE=[
            when | {"coreId": 4, "coreType": kind, "usage": usage}
            for when, usages in ((at, (99, 99)), (later, (30, 40)))
            for kind, usage in zip(("AIC", "AIV"), usages, strict=True)
        ],
        CPU_USAGE=[host | {"cpuId": 12, "usage": 50}],
        HOST_MEM_USAGE=[host | {"usage": 6.5}],
        HOST_NETWORK_USAGE=[host | {"usage": 7.5, "speed": 8000}],
    )

    rows = samples_of(path)[0].select("device", "metric", "part", "value", "unit").rows()

    assert {row[1]: row[3] for row in rows if row[1].startswith("netdev")} == {
        f"netdev_{name}": value for value, name in enumerate(totals.values(), 100)
    }
    assert [row for row in rows if not row[1].startswith("netdev")] == [
        (3, "cube_core_usage", "4", 30, "%"),
        (3, "hccs_rx_bandwidth", None, 2, "B/s"),
        (3, "hccs_tx_bandwidth", None, 1, "B/s"),
        (3, "vector_core_usage", "4", 40, "%"),
        (None, "host_cpu_usage", "12", 50, "%"),
        (None, "host_memory_usage", None, 6.5, "%"),
        (None, "host_network_bandwidth", None, 8000, "B/s"),
        (None, "host_network_usage", None, 7.5, "%"),
    ]
