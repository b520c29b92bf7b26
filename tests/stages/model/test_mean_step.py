import pytest

from pipeline.table import identify
from stages.model.mean_step import bound_sentence, mean_steps, split_text
from stages.model.tables.account import STATES, STEP_TIME
from tests.support import frame


def mean_of(**columns):
    count = len(columns["computing_ns"])
    zeros = {f"{state}_ns": [0] * count for state in STATES}
    rows = frame(STEP_TIME, **{"step": list(range(count))} | zeros | columns)
    [mean] = mean_steps(identify(rows, "profile", 0, None, False)).to_dicts()
    return mean


@pytest.mark.parametrize(
    ("figures", "bound"),
    [
        ({"idle_ns": [25], "waiting_ns": [25]}, "compute"),
        ({"idle_ns": [25], "waiting_ns": [25], "unsplit_ns": [25]}, "communication"),
        ({"idle_ns": [40], "idle_host_ns": [30]}, "host"),
        ({"idle_ns": [40], "idle_host_ns": [10]}, "idle"),
        ({"idle_ns": [40]}, "probably_host"),
    ],
)
def test_the_larger_loss_bounds_the_step_if_it_takes_a_third_of_it(figures, bound):
    assert mean_of(computing_ns=[60], **figures)["bound"] == bound


def test_the_mean_step_in_words():
    mean = mean_of(computing_ns=[2_000_000, 4_000_000], waiting_ns=[2_000_000, 0])

    assert bound_sentence(mean, "en").endswith("computes for 75% of its 4.00 ms.")
    assert split_text(mean, "en") == (
        "computing 3.00 ms (75.0%), waiting for other ranks 1.00 ms (25.0%)"
    )


def test_a_whole_capture_is_not_averaged_with_steps():
    assert mean_of(computing_ns=[10, 20, 900], step=[1, 2, None])["step_ns"] == 15
