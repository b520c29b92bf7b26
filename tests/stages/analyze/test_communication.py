import polars as pl

from pipeline.stage import Options
from stages.analyze.communication import communication
from stages.model.tables.communication import (
    COLLECTIVE_TIMES,
    COLLECTIVES,
    LINKS,
    REPORTED_LINKS,
    REPORTED_TIMES,
    TRANSFERS,
)
from tests.support import context_of, frame


def task(name, start, end, plane=0, **columns):
    times = {"start_ns": start, "duration_ns": end - start}
    return {"device": 0, "collective_id": 0, "name": name, "plane": plane, **times, **columns}


def wait(start, end, plane=0, **columns):
    return task("Notify_Wait", start, end, plane, **columns)


def copy(start, end, plane=0, link="HCCS", target=1, **columns):
    route = {"transport": "SDMA", "link": link, "source": 0, "target": target}
    return task("Memcpy", start, end, plane, size_bytes=1000, **route, **columns)


def send(start, size):
    return task("RDMASend", start, start + 1, transport="RDMA", source=0, target=8, size_bytes=size)


def run(*tasks, kind="all_reduce", reported=None, context=None):
    tables = {
        COLLECTIVES: frame(COLLECTIVES, device=[0, 0], collective_id=[0, 1], kind=[kind] * 2),
        TRANSFERS: TRANSFERS.conform(pl.DataFrame(list(tasks))),
        REPORTED_TIMES: REPORTED_TIMES.empty() if reported is None else reported,
        REPORTED_LINKS: REPORTED_LINKS.empty(),
    }
    given = communication(tables, Options(), context or context_of())
    return COLLECTIVE_TIMES.check(given[COLLECTIVE_TIMES], ""), LINKS.check(given[LINKS], "")


def test_a_plane_of_local_copies_is_not_the_main_plane():
    times, links = run(
        copy(0, 2, link="ON_CHIP", target=None),
        *(wait(2, 12, 1), copy(12, 17, 1), wait(17, 20, 1)),
        *(wait(2, 90, 2), copy(90, 97, 2, link="HCCS_SW")),
    )

    assert times.select("transit_ns", "wait_ns", "synchronization_ns").rows() == [(5, 13, 10)]
    assert times.select("sdma_bytes", "sdma_ns", "stalled_ns").rows() == [(2000, 12, 83)]
    assert links.select("source", "target", "link", "size_bytes", "transit_ns").rows() == [
        (0, 0, "LOCAL", 1000, 2),
        (0, 1, "HCCS", 2000, 12),
    ]


def test_the_master_flag_picks_the_main_plane():
    times, _ = run(wait(0, 10, 0, is_master=False), wait(1, 4, 3, is_master=True))

    assert times["wait_ns"].to_list() == [3]


def test_collectives_that_overlap_do_not_hide_each_others_waits():
    times, _ = run(wait(0, 10), copy(0, 10, collective_id=1))

    assert times.select("transit_ns", "stalled_ns").rows() == [(0, 10), (10, 0)]


RDMA = (wait(0, 50), send(50, 600), send(51, 400), send(52, 4), wait(53, 80))
BARRIER = (send(80, 4), wait(81, 85))


def test_an_rdma_run_lasts_until_its_barrier_and_the_wait_before_it_stays_a_wait():
    times, links = run(*RDMA, *BARRIER, wait(85, 88))

    assert times.select("transit_ns", "wait_ns", "synchronization_ns").rows() == [(35, 53, 50)]
    assert times.select("rdma_bytes", "rdma_ns").rows() == [(1000, 35)]
    assert links.select("target", "link", "size_bytes").rows() == [(8, "RDMA", 1000)]


def test_a_send_has_no_barrier():
    times, _ = run(*RDMA, *BARRIER, kind="send")

    assert times.select("transit_ns", "wait_ns").rows() == [(30, 54)]


def test_a_run_that_the_next_payload_interrupts_keeps_its_bytes():
    times, _ = run(*RDMA, send(80, 500), send(81, 4), wait(82, 90), send(90, 4), wait(91, 95))

    assert times.select("rdma_bytes", "rdma_ns").rows() == [(1500, 45)]


def test_a_run_that_is_cut_off_is_noted_and_borrows_nothing_from_the_next_plane():
    context = context_of()

    times, _ = run(*RDMA, wait(0, 500, 1), wait(500, 900, 1), context=context)

    assert times.select("transit_ns", "rdma_bytes").rows() == [(0, 0)]
    assert [one.kind for one in context.problems.listed()] == ["rdma_runs_cut_off"]


def test_the_vendors_figures_serve_where_transfers_or_their_master_flags_are_missing():
    reported = frame(REPORTED_TIMES, device=[0, 0], collective_id=[0, 1], wait_ns=[77, 88])

    flagged, _ = run(wait(0, 10, is_master=True), reported=reported)
    unflagged, _ = run(wait(0, 10), reported=reported)

    assert flagged["wait_ns"].to_list() == [10, 88]
    assert unflagged.select("wait_ns", "stalled_ns").rows() == [(77, 10), (88, None)]
    assert run(task(None, 0, 10), reported=reported)[0]["wait_ns"].to_list() == [77, 88]


def test_a_send_of_one_64_bit_number_is_a_payload_and_no_notify():
    times, _ = run(send(0, 8), send(1, 4), wait(2, 10), kind="send")

    assert times.select("rdma_bytes", "rdma_ns").rows() == [(8, 10)]
