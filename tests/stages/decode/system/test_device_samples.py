"""The devices' system samples, from hand-packed bytes."""

import json
import struct

import pytest

from tests.support.dumps import EPOCH_NS, ORIGIN, PIPES, counted, csv_rows, export, ops
from tests.support.samples import MS, add_device_file, samples_of, series

MB = 1 << 20


def count(ms, events, event=0, part=0):
    return struct.pack("<QQII", ms * 1000, events, event, part)


def with_hbm(times=(20, 40, 60, 80, 100)):
    """Three stacks. Stack n reads (n + 1) * 32,000 bytes in each period."""
    dump = ops(1)
    add_device_file(dump, "hbm", *(count(t, 1000 * (n + 1), 0, n) for t in times for n in range(3)))
    return dump


def test_hbm_rate_is_over_each_stacks_own_period_and_the_first_sample_has_none(tmp_path):
    samples, problems = samples_of(with_hbm([20, 40, 80]).write(tmp_path, slice_size=100))

    assert series(samples, "hbm_read_bandwidth", "1") == [(40, 3.2e6), (80, 1.6e6)]
    assert samples.select("device", "unit").unique().rows() == [(0, "B/s")]
    assert problems.filter(severity="damage").is_empty()


def test_the_means_of_hbm_csv_leave_out_the_first_sample(tmp_path):
    rows = csv_rows(export(with_hbm().write(tmp_path), tmp_path / "out"), "hbm")

    assert [(row["Metric"], float(row["Read(MB/s)"])) for row in rows] == [
        (name, round(rate / MB, 3))
        for name, rate in (("Average", 3.2e6), ("0", 1.6e6), ("1", 3.2e6), ("2", 4.8e6))
    ]


def test_a_sample_after_a_lost_slice_is_not_spread_over_the_gap(tmp_path):
    folder = with_hbm().write(tmp_path, slice_size=72)
    (folder / "device_0/data/hbm.data.0.slice_2").unlink()

    samples, problems = samples_of(folder)

    assert series(samples, "hbm_read_bandwidth", "0") == [(40, 1.6e6), (100, 1.6e6)]
    assert counted(problems, "damage") == {"missing_slices": 1}


def test_a_sample_with_an_impossible_time_is_damage(tmp_path):
    dump = with_hbm([20, 40])
    add_device_file(dump, "hbm", struct.pack("<QQII", 1 << 63, 1, 0, 0), count(1 << 40, 1))

    samples, problems = samples_of(dump.write(tmp_path))

    assert len(samples) == 3
    assert counted(problems, "damage") == {"bad_time": 2}


def test_format_2_has_other_layouts_and_epoch_times(tmp_path):
    dump = ops(1)
    dump.info["version"] = "2.0"
    records = (struct.pack("<8xIIQQ", 1, 2, 1000, EPOCH_NS + ms * MS) for ms in (20, 40))
    add_device_file(dump, "hbm", *records)
    add_device_file(dump, "npu_mem", struct.pack("<4xIQQQ", 1, 30_000, 5, 7))

    samples, _ = samples_of(dump.write(tmp_path))

    assert series(samples, "hbm_write_bandwidth", "2") == [(40, 1.6e6)]
    assert series(samples, "device_hbm_used") == [(30, 7)]


def test_llc_takes_its_way_from_its_events_and_skips_half_a_sample(tmp_path):
    counts = {0x00: 3, 0x01: 2, 0x03: 1, 0x14: 1, 0x21: 4, 0x23: 1, 0x35: 4, 0x37: 3}
    records = [count(ms, n, event) for ms in (20, 40, 60) for event, n in counts.items()]
    dump = ops(1)
    add_device_file(dump, "llc", *records[:-3])

    samples, _ = samples_of(dump.write(tmp_path))

    assert series(samples, "llc_write_hit_rate", "0") == [(20, 75), (40, 75)]
    assert series(samples, "llc_write_bandwidth", "0") == [(40, 5 * 4096 * 50)]


def test_ddr_adds_up_the_controllers_for_all_masters(tmp_path):
    dump = ops(1)
    masters = ((0, 0xFFFFFFFF), (1, 0xFFFFFFFF), (0, 3))
    records = (struct.pack("<5I", us, 10, 0, *one) for us in (20_000, 40_000) for one in masters)
    add_device_file(dump, "ddr", *records)

    assert series(samples_of(dump.write(tmp_path))[0], "ddr_read_bandwidth") == [(40, 20 * 16 * 50)]


def test_memory_times_go_on_past_71_minutes(tmp_path):
    dump = ops(1)
    dump.files["device_0/data/npu_mem.app.0"] = b"".join(
        struct.pack("<II8xQQ", us, 0, 0, 9) for us in ((1 << 32) - 296, 704)
    )
    folder = dump.write(tmp_path)
    end = {"collectionTimeEnd": EPOCH_NS // 1000 + 5 * 10**9, "clockMonotonicRaw": 5005 * 10**9}
    (folder / "host/end_info").write_text(json.dumps(end))

    assert series(samples_of(folder)[0], "process_hbm_used") == [(4_294_967, 9), (4_294_968, 9)]


def test_a_modules_negative_total_is_unknown_and_an_unknown_module_keeps_its_number(tmp_path):
    dump = ops(1)
    records = ((3, 2048), (7, -1), (15, 1024))
    packed = (struct.pack("<I4xQq", module, ORIGIN + 100_000, size) for module, size in records)
    add_device_file(dump, "npu_module_mem", *packed)

    result = export(dump.write(tmp_path), tmp_path / "out")

    assert set(result.tables["samples"].select("part", "value").rows()) == {
        ("HCCL", 2048),
        ("15", 1024),
    }
    rows = [(r["Component"], r["Total Reserved(KB)"]) for r in csv_rows(result, "npu_module_mem")]
    assert rows == [("HCCL", "2"), ("RUNTIME", "N/A"), ("Unknown", "1")]


def test_lost_metadata_costs_only_the_family_that_needs_it(tmp_path):
    dump = with_hbm()
    add_device_file(dump, "qos", struct.pack("<16xQ10I", ORIGIN + 100_000, *range(1, 11)))
    samples, problems = samples_of(dump.write(tmp_path, name="PROF_1"))
    assert set(samples["metric"]) == {"hbm_read_bandwidth"}
    assert "qosEvents" in problems.filter(kind="unreadable_file")["detail"].item()

    dump.sample["qosEvents"] = "0:OTHERS,1:AIC"
    samples, _ = samples_of(dump.write(tmp_path, name="PROF_2"))
    assert series(samples, "qos_bandwidth", "1:AIC") == [(1, 2 * MB)]


def port_line(ms, packets, errors):
    """A port of 1,000 Mbit/s that receives 25 MB/s."""
    return f"70:{ms * MS} 1000 500 25000000 {packets} 0 {errors} 0 0 0 0 0 0 0 1\n"


@pytest.mark.parametrize("slice_size", [37, 1 << 20])
def test_roce_lines_are_joined_across_slices_and_summed_up_over_the_capture(tmp_path, slice_size):
    dump = ops(1)
    add_device_file(
        dump, "roce", "time bandwidth rxPacket/s\n", port_line(10, 900, 7), port_line(20, 1100, 8)
    )

    result = export(dump.write(tmp_path, slice_size), tmp_path / "out")

    assert series(result.tables["samples"], "roce_rx_usage", "1") == [(10, 20), (20, 20)]
    [row] = csv_rows(result, "roce")
    cells = ("Rx Bandwidth efficiency(%)", "rxPacket/s", "rxError rate(%)", "funcId")
    assert [float(row[name]) for name in cells] == [20, 500, 0.5, 1]
    assert not counted(result.tables["problems"], "damage")


def test_hccs_keeps_its_last_period_and_drops_one_with_a_reset(tmp_path):
    dump = ops(1)
    lines = (f"70:{ms * MS} {sent} {ms}\n" for ms, sent in ((20, 0), (40, 100), (60, 5), (80, 45)))
    add_device_file(dump, "hccs", "time tx rx\n", *lines)

    assert series(samples_of(dump.write(tmp_path))[0], "hccs_tx_bandwidth") == [
        (40, 5000),
        (80, 2000),
    ]


def test_broken_lines_are_damage_and_half_a_number_is_not_read(tmp_path):
    dump = ops(1)
    lines = (
        "70:20000000 0 0\n",
        "70:3\0\0\0 5 5\n",
        "70:40000000 100 100\n",
        "70:60000000 200 200\n",
    )
    add_device_file(dump, "hccs", *lines)
    path = dump.write(tmp_path) / "device_0/data/hccs.data.0.slice_0"
    path.write_bytes(path.read_bytes()[:-2])

    samples, problems = samples_of(tmp_path)

    assert series(samples, "hccs_rx_bandwidth") == [(40, 5000)]
    assert counted(problems, "damage") == {
        "unreadable_lines": 1,
        "slice_cut_off": 2,
        "partial_records": 18,
    }


def test_netdev_totals_keep_their_order(tmp_path):
    dump = ops(1)
    add_device_file(dump, "netdev_stats", "70:10000000 " + " ".join(map(str, range(15))) + "\n")

    samples, _ = samples_of(dump.write(tmp_path))

    assert series(samples, "netdev_mac_rx_bytes") == [(10, 3)]
    assert series(samples, "netdev_roce_retried_packets") == [(10, 12)]


def test_pcie_csv_covers_every_sample_that_measured_something(tmp_path):
    dump = ops(1)
    for ms, triple in ((20, (1, 9, 2)), (40, (0xFFFFF, 0, 0)), (60, (3, 5, 4))):
        add_device_file(dump, "pcie", struct.pack("<QI21I", 70_000 * MS + ms * MS, 0, *triple * 7))

    result = export(dump.write(tmp_path, slice_size=100), tmp_path / "out")

    assert series(result.tables["samples"], "pcie_rx_posted_bandwidth") == [(20, 2e6), (60, 4e6)]
    latency = csv_rows(result, "pcie")[3]
    assert [float(latency[name]) for name in ("Min", "Max", "Avg")] == [0.001, 0.009, 0.003]


def test_l2_rates_are_placed_at_their_kernels(tmp_path):
    dump = ops(2)
    dump.sample["l2CacheTaskProfilingEvents"] = "0xF6,0xFB,0xFC,0xBF,0x90,0x91,0x9C,0x9D"
    for task, counters in ((1, (0, 6, 4, 0, 5, 3, 1, 0)), (0, (0,) * 8)):
        add_device_file(dump, "l2_cache", struct.pack("<HHH2x8Q", 0, 2, task, *counters))

    result = export(dump.write(tmp_path), tmp_path / "out")

    assert series(result.tables["samples"], "l2_hit_rate") == [(0.011, 80)]
    rows = [(r["Op Name"], r["Hit Rate"], r["Victim Rate"]) for r in csv_rows(result, "l2_cache")]
    assert rows == [("op1", "0.8", "0.1"), ("op0", "N/A", "0.0")]


def test_sampled_counters_give_each_cores_use_and_its_ratios(tmp_path):
    dump = ops(1, events=PIPES)
    dump.sample |= {"ai_core_profiling_mode": "sample-based", "aiv_profiling_mode": "sample-based"}
    for ms, core in ((10, 0), (10, 30), (20, 0), (20, 30)):
        body = struct.pack(
            "<B7x8QQQBB6x", 1, 10**6, *[0] * 7, 4 * 10**6, (70_000 + ms) * MS, 8, core
        )
        add_device_file(dump, "ffts_profile", body)
    add_device_file(dump, "ffts_profile", bytes(96))

    result = export(dump.write(tmp_path), tmp_path / "out")

    assert series(result.tables["samples"], "vector_core_usage", "30") == [(20, 40)]
    rows = csv_rows(result, "ai_core_utilization")
    assert [(r["Core ID"], r["vec_ratio"]) for r in rows] == [
        ("Core0", "0.25"),
        ("Average", "0.25"),
    ]


def test_a_dump_without_samples_gets_only_the_five_files(tmp_path):
    result = export(ops(1).write(tmp_path), tmp_path / "out")

    assert len(list(result.output.glob("csv/*/*.csv"))) == 5
