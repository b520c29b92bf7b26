import polars as pl

from stages.cluster.assign_jobs import assign_jobs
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
    found = assign_jobs(rank_steps, {row["profile"]: row["profile"] for row in rows})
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
        ("p", None, 1),
        ("p", None, 1, ("device", 1)),
        ("p", None, 1, ("device", 2), ("collectives", 0)),
    )

    assert found == [(0, 0), (0, 1), (None, None)]
