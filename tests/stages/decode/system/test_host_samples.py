"""The host's usage, from the text that the collector copies."""

from tests.support.dumps import counted, csv_rows, export, ops
from tests.support.samples import MS, samples_of, series


def stamp(ms):
    return 5000 * MS + ms * MS


def with_text(kind, *lines):
    dump = ops(1)
    cards = [{"netCardName": n, "speed": s} for n, s in (("a", 1000), ("b", 3000), ("down", -1))]
    dump.info |= {"cpuNums": 4, "sysClockFreq": 100, "memoryTotal": 4000, "netCard": cards}
    dump.sample["host_disk_freq"] = 50
    dump.files[f"host/data/host_{kind}.data"] = "".join(f"{line}\n" for line in lines).encode()
    return dump


def cpu_sample(ms, *threads):
    """Each thread is its id, its ticks and its CPU."""
    stats = (
        f"{n} (pt main) S{' 0' * 10} {ticks} 0{' 0' * 23} {cpu} 0" for n, ticks, cpu in threads
    )
    return [f"time {stamp(ms)}", f"{5 + ms / 1000:.2f} 9.00", *stats]


def test_cpu_use_is_by_cpu_and_by_thread_and_a_full_cpu_is_kept(tmp_path):
    first = cpu_sample(0, (1, 0, 0), (2, 0, 1), (3, 0, 2))
    second = cpu_sample(100, (1, 8, 0), (2, 6, 0), (3, 0, 2), (4, 500, 3))

    result = export(with_text("cpu", *first, *second).write(tmp_path, 90), tmp_path / "out")

    samples = result.tables["samples"]
    assert series(samples, "host_cpu_usage", "0") == [(0, 100)]
    assert series(samples, "host_busiest_thread_usage") == [(0, 80)]
    assert series(samples, "host_cpu_mean_usage") == [(0, 35)]
    assert samples["device"].count() == 0
    assert list(csv_rows(result, "host_cpu_usage")[0].values()) == ["host", "4", "2", "1"]


def test_threads_below_a_broken_time_are_not_added_to_the_sample_before(tmp_path):
    broken = ["time 5\0\0", *cpu_sample(100, (1, 10, 0))[1:]]
    lines = [*cpu_sample(0, (1, 0, 0)), *broken, *cpu_sample(200, (1, 12, 0))]

    samples, problems = samples_of(with_text("cpu", *lines).write(tmp_path))

    assert series(samples, "host_cpu_usage", "0") == [(0, 60)]
    assert counted(problems, "damage") == {"unreadable_lines": 1}


def test_memory_is_the_resident_pages(tmp_path):
    lines = (f"{stamp(ms)} 9999 {pages} 1 1 0 1 0" for ms, pages in ((0, 1), (20, 250), (40, 100)))

    result = export(with_text("mem", *lines).write(tmp_path), tmp_path / "out")

    assert series(result.tables["samples"], "host_memory_usage") == [(0, 25), (20, 10)]
    assert list(csv_rows(result, "host_mem_usage")[0].values())[1:] == ["4000", "1000.0", "1250.0"]


def test_disk_lines_are_placed_by_their_order_and_an_unavailable_wait_is_unknown(tmp_path):
    dump = with_text(
        "disk",
        f"start_time {stamp(5)}",
        "03:52:49 Total DISK READ : 0.00 K/s | Total DISK WRITE : 36.84 B/s",
        "03:52:49 7 be/4 user 2.00 K/s 1.00 B/s 0.00 % 47.30 % train",
        "03:52:49 7 be/4 user 1.50 M/s 0.00 B/s ?unavailable? train -n 8",
    )

    samples, _ = samples_of(dump.write(tmp_path))

    assert series(samples, "host_disk_read_bandwidth") == [(5, 2048), (25, 1.5 * 2**20)]
    assert series(samples, "host_disk_io_wait") == [(5, 47.3)]


def test_network_use_is_the_traffic_of_all_cards_over_all_their_speeds(tmp_path):
    def sample(ms, size):
        cards = (f"{card}:{size}{' 0' * 7} {size}{' 0' * 7}" for card in ("lo", "a", "b", "down"))
        return [f"time {stamp(ms)}", "Inter-|   Receive", " face |bytes", *cards]

    dump = with_text("network", *sample(0, 0), *sample(20, 250_000))

    samples, problems = samples_of(dump.write(tmp_path))

    assert series(samples, "host_network_bandwidth") == [(0, 50e6)]
    assert series(samples, "host_network_usage") == [(0, 10)]
    assert not counted(problems, "damage")
