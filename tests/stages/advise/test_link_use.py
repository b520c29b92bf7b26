import polars as pl
import pytest

from pipeline.context import RunContext
from pipeline.table import identify
from stages.advise.advisor_options import AdvisorOptions
from stages.advise.advisor_stage import ADVISOR
from stages.model.tables.advice import CHECKS, EVIDENCE, FINDINGS, SUSPECTS
from stages.model.tables.communication import COLLECTIVES, TRANSFERS
from tests.support.advice import US, advised, at, collectives, kernels, rows

MB = 10**6


def moving(start_us, duration_us, transit_us, size_bytes, link="sdma", name="hcom_allReduce"):
    traffic = {f"{link}_bytes": size_bytes, f"{link}_ns": transit_us * US}
    return at(name, start_us, duration_us, transit_ns=transit_us * US, **traffic)


def test_exposed_communication_tells_waiting_from_transfer():
    result = advised(collectives(moving(0, 1_000, 200, 20 * MB), beside=[at("Add", 0, 300)]))

    assert result.costs_us("exposed_communication") == {"waiting": 500, "transfer": 200}


def test_time_in_which_one_collective_waits_and_another_moves_counts_once():
    result = advised(collectives(moving(0, 1_000, 100, 20 * MB), moving(0, 400, 400, 20 * MB)))

    assert result.costs_us("exposed_communication") == {"waiting": 500, "transfer": 500}


def test_hidden_communication_is_no_finding():
    result = advised(collectives(moving(0, 1_000, 200, 20 * MB), beside=[at("Add", 0, 950)]))

    assert result.status("exposed_communication") == "nothing_found"


def test_without_transfers_the_split_is_not_guessed():
    result = advised(collectives(at("hcom_allReduce", 0, 1_000), beside=[at("Add", 0, 300)]))

    assert result.costs_us("exposed_communication") == {"unsplit": 700}
    assert result.status("small_packets") == "not_checked"


def test_a_job_with_no_collectives_is_not_told_to_record_them():
    assert advised(kernels(at("Add", 0, 10))).status("small_packets") == "not_applicable"


@pytest.mark.parametrize(
    ("link", "size_bytes", "large", "costs"),
    [
        ("sdma", 16 * MB - 1, 11, {"sdma": 3 * (5_000 - 16_000 / 18)}),
        ("sdma", 16 * MB - 1, 12, {}),
        ("sdma", 16 * MB, 0, {}),
        ("rdma", MB - 1, 0, {"rdma": 3 * 5_000}),
        ("rdma", MB, 0, {}),
    ],
)
def test_more_than_a_fifth_of_small_collectives_fires(link, size_bytes, large, costs):
    sizes = [size_bytes] * 3 + [80 * MB] * large
    result = advised(
        collectives(*(moving(9_000 * n, 6_000, 5_000, size, link) for n, size in enumerate(sizes)))
    )

    assert result.costs_us("small_packets") == pytest.approx(costs)


@pytest.mark.parametrize(
    ("change", "costs"),
    [
        ({}, {"": 40}),
        ({"size_bytes": 450_001}, {"": 25}),  # near 18 GB/s, so the assumed half of each
        ({"size_bytes": 1_024}, {}),
        ({"size_bytes": 500}, {}),
        ({"link": "ON_CHIP"}, {}),
        ({"transport": "RDMA"}, {}),
        ({"name": "Notify_Wait"}, {}),
    ],
)
def test_unaligned_transfers_on_parallel_planes_count_once(change, costs):
    shared = {
        "device": 0,
        "collective_id": 0,
        "transport": "SDMA",
        "link": "HCCS",
        "size_bytes": 513,
    }
    transfers = rows(
        TRANSFERS, at("Memcpy", 10, 30) | change, at("Memcpy", 20, 30) | change, **shared
    )

    result = advised(collectives(moving(0, 100, 40, MB)), transfers)

    assert result.costs_us("byte_alignment") == pytest.approx(costs, abs=0.1)


@pytest.mark.parametrize(
    ("link", "size_bytes", "costs"),
    [
        ("sdma", 18 * MB, {"sdma": 1_000}),  # 9 GB/s of 18
        ("sdma", 29 * MB, {}),
        ("sdma", 15 * MB, {}),
        ("rdma", 5 * MB, {"rdma": 1_600}),  # 2.5 GB/s of 12.5
    ],
)
def test_a_slow_link_costs_the_time_beyond_the_expected(link, size_bytes, costs):
    result = advised(
        collectives(moving(0, 3_000, 2_000, size_bytes, link), beside=[at("Add", 0, 9)])
    )

    assert result.costs_us("low_bandwidth") == costs
    is_judged = link == "sdma" and size_bytes >= 16 * MB
    assert result.status("bandwidth_contention") == (
        "nothing_found" if is_judged else "not_checked"
    )


def test_a_slow_collective_beside_a_matmul_is_contention_and_costs_what_sticks_out():
    result = advised(
        collectives(moving(0, 2_000, 2_000, 18 * MB), beside=[at("MatMulV2", 0, 1_700)])
    )

    assert result.costs_us("bandwidth_contention") == {"": 300}
    assert result.status("low_bandwidth") == "nothing_found"


@pytest.mark.parametrize(
    ("peer_us", "finding", "status"),
    [
        (4_000_000, ("retransmission", ""), "found"),
        (3_999_999, ("exposed_communication", "late_peer"), "nothing_found"),
    ],
)
def test_a_long_transfer_was_resent_only_if_no_rank_was_quick(peer_us, finding, status):
    ranks = [
        collectives(moving(0, 5_000_000, 4_500_000, 9 * MB, "rdma")),
        collectives(moving(0, peer_us, 900, 9 * MB, "rdma")),
    ]
    results = [advised(one) for one in ranks]

    def scan(frames):
        whose = (identify(one, f"r{rank}", rank, None, False) for rank, one in enumerate(frames))
        return pl.concat(whose).lazy()

    scans = {
        SUSPECTS: scan(one.tables[SUSPECTS] for one in results),
        COLLECTIVES: scan(one[COLLECTIVES] for one in ranks),
    }
    added = ADVISOR[1].function(scans, AdvisorOptions(), RunContext())

    assert added[FINDINGS].select("rank", "rule", "cause", "cost_ns").rows() == [
        (0, *finding, 4_500_000 * US)
    ]
    assert added[EVIDENCE].select("rank", "name").rows() == [(0, "hcom_allReduce")]
    assert added[CHECKS].select("rank", "status").rows() == [(0, status)]
    assert results[0].tables[CHECKS].filter(rule="retransmission").is_empty()
    assert results[0].costs_us("exposed_communication", "own_cost_ns")["transfer"] == 0
    assert results[1].status("retransmission") == "nothing_found"
