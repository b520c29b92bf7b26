import polars as pl
import pytest

from stages.compare.compare_options import CompareOptions
from stages.compare.like_steps import compared_phase


@pytest.mark.parametrize(("unknown_ns", "chosen"), [(5, "decode"), (50, None)])
def test_steps_of_no_known_phase_are_left_out_only_if_they_are_few(unknown_ns, chosen):
    steps = pl.DataFrame({"phase": ["decode", "prefill", None], "step_ns": [70, 30, unknown_ns]})

    assert compared_phase(steps, steps, CompareOptions()) == chosen
