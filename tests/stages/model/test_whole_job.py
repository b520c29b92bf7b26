import pytest

from stages.advise.job_wording import _advice_from_the_job
from stages.model.messages import say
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


@pytest.mark.parametrize(
    ("rank_count", "missing_ranks", "words"),
    [
        (4, [], "do not record how many ranks"),
        (2, [2, 3], "all ranks together"),
        (1, [], "all ranks together"),
    ],
)
def test_unsplit_time_asks_for_more_ranks_only_if_some_are_missing(
    rank_count, missing_ranks, words
):
    job = {"rank_count": rank_count, "world_size": None, "missing_ranks": missing_ranks}

    [key] = _advice_from_the_job({"id": "exposed_communication/unsplit"}, job)

    assert words in say(key, "en")
