import polars as pl
import pytest

from stages.cluster.assign_jobs import assign_jobs
from stages.cluster.capture_fit import Landmarks, landmarks_of
from stages.model.tables.rank_summary import DEVICE_STEPS


def sorted_out(*captures):
    """From (path, rank, step) and other columns, the (job, member) of each in their order."""
    rows = [
        {"profile": path, "rank": rank, "step": step, "start_ns": number}
        | {"device": 0, "collectives": 5, "platform": "npu"}
        | dict(more)
        for number, (path, rank, step, *more) in enumerate(captures)
    ]
    given = pl.DataFrame(rows)
    rank_steps = DEVICE_STEPS.conform(given).with_columns(
        given["profile"], given["rank"].cast(pl.Int32)
    )
    landmarks = {
        (row["profile"], row["device"]): Landmarks(frozenset([row.get("group", "world")]), {})
        for row in rows
    }
    found = assign_jobs(rank_steps, {row["profile"]: row["profile"] for row in rows}, landmarks)
    found = given.join(found, on=["profile", "device"], how="left", maintain_order="left")
    return found.select("job", "rank_index").rows()


def test_folders_of_nodes_are_one_job_and_folders_of_jobs_are_not():
    found = sorted_out(("a/n0/r0", 0, 1), ("a/n1/r1", 1, 1), ("b/n0/r0", 0, 7), ("b/n1/r1", 1, 7))

    assert found == [(0, 0), (0, 1), (1, 2), (1, 3)]


def test_two_windows_of_a_rank_are_one_member():
    found = sorted_out(("r0a", 0, 1), ("r1a", 1, 1), ("r0b", 0, 9), ("r1b", 1, 9))

    assert found == [(0, 0), (0, 1), (0, 0), (0, 1)]


def test_two_captures_of_the_same_steps_are_two_jobs():
    found = sorted_out(("r0a", 0, 1), ("r1a", 1, 1), ("r0b", 0, 1), ("r1b", 1, 1))

    assert [job for job, _ in found] == [0, 0, 1, 1]


def test_npus_and_gpus_are_never_one_job():
    assert sorted_out(("a", 0, 1), ("b", 1, 1, ("platform", "gpu"))) == [(0, 0), (1, 1)]


def test_each_device_that_communicates_is_a_member():
    found = sorted_out(
        ("p", 0, 1),
        ("p", 0, 1, ("device", 1)),
        ("p", 0, 1, ("device", 2), ("collectives", 0)),
        ("q", 1, 1),
    )

    assert found == [(0, 0), (0, 1), (None, None), (0, 2)]


def test_every_device_of_a_lone_capture_is_in_its_job():
    quiet = ("collectives", 0)

    found = sorted_out(("p", None, 1, quiet), ("p", None, 1, quiet, ("device", 1)))

    assert found == [(0, 0), (0, None)]


@pytest.mark.parametrize(("minutes", "jobs"), [(10, [0, 0]), (7 * 24 * 60, [0, 1])])
def test_clocks_may_be_minutes_apart_but_not_a_week(minutes, jobs):
    found = sorted_out(("a", 0, 1), ("b", 1, 1, ("start_ns", minutes * 60 * 10**9)))

    assert [job for job, _ in found] == jobs


@pytest.mark.parametrize("rank_of", [lambda n: 0, lambda n: n, lambda n: None])
def test_twenty_captures_with_no_collectives_are_twenty_jobs(rank_of):
    found = sorted_out(*((f"p{n}", rank_of(n), n, ("collectives", 0)) for n in range(20)))

    assert len({job for job, _ in found}) == 20


@pytest.mark.parametrize(("world_size", "jobs"), [(None, [0, 1]), (8, [0, 0])])
def test_ranks_that_share_no_group_need_a_world_size_to_be_one_job(world_size, jobs):
    size = ("world_size", world_size)

    found = sorted_out(("a", 0, 1, size, ("group", "x")), ("b", 5, 1, size, ("group", "y")))

    assert [job for job, _ in found] == jobs


@pytest.mark.parametrize("group", ["0", None])
@pytest.mark.parametrize("slower_ms", [20, 10.02])
def test_replicas_in_one_folder_are_told_apart_by_when_their_collectives_end(slower_ms, group):
    replicas = [("a", 0, 10), ("b", 0, slower_ms), ("c", 1, slower_ms), ("d", 1, 10)]
    calls = pl.DataFrame(
        {"profile": name, "start_ns": round(n * period * 10**6), "duration_ns": 10**5}
        | {"device": 0, "step": 1, "kind": "all_reduce"}
        | {"group": group, "found_in": None if group else "kernel"}
        for name, _, period in replicas
        for n in range(8)
    )
    rows = pl.DataFrame(
        {"profile": name, "rank": rank, "device": 0, "step": 1, "start_ns": 0, "collectives": 8}
        for name, rank, _ in replicas
    )
    rank_steps = DEVICE_STEPS.conform(rows).with_columns(rows["profile"], rows["rank"])

    found = assign_jobs(rank_steps, {}, landmarks_of(calls.lazy()))

    assert found.sort("profile")["job"].to_list() == [0, 1, 1, 0]
