import pytest

from stages.advise.job_wording import _advice_from_the_job
from stages.model.whole_job import is_whole_job


@pytest.mark.parametrize(
    ("rank_count", "world_size", "missing_ranks", "is_whole", "sentences"),
    [
        (4, 4, [], True, ["all_there"]),
        (4, None, [], None, ["all_there", "size_unknown"]),
        (2, None, [2, 3], False, ["some_missing"]),
        (2, 4, None, False, ["some_missing"]),  # the profiles state no rank
        (4, 4, [2, 3], False, ["some_missing"]),  # two ranks with two devices each
        (1, None, [], None, ["some_missing"]),
    ],
)
def test_a_job_is_whole_only_if_its_size_is_known(
    rank_count, world_size, missing_ranks, is_whole, sentences
):
    job = {"rank_count": rank_count, "world_size": world_size, "missing_ranks": missing_ranks}

    keys = _advice_from_the_job({"id": "exposed_communication/waiting"}, job | {"stage_count": 1})

    assert is_whole_job(job) is is_whole
    assert [key.rpartition(".")[2] for key in keys] == sentences
