import shutil
from pathlib import Path

import pytest

from pipeline.config.loading import load_config
from pipeline.plan.discovery import discover
from pipeline.problems import Problems
from stages.sources.find import find_profiles
from tests.stages.sources.test_find import DUMP, KERNEL_CSV, OUTPUT, write

LOG = f"{DUMP}/device_0/data/stars_soc.data.0.slice_0"
CSV = f"{OUTPUT}/kernel_details.csv"
TRACE = '{"deviceProperties": [], "traceEvents": [{"ph": "X", "ts": 1}]}'


def repeats(*inputs):
    """How many profiles there are, and the names of those that are noted."""
    problems = Problems()
    found = discover(
        load_config({"stages": ["load"], "input": [*map(str, inputs)]}), find_profiles, problems
    )
    noted = [one for one in problems.listed() if one.kind == "repeated_capture"]
    return len(found), [Path(one.path).name for one in noted]


@pytest.mark.parametrize(
    ("files", "noted"),
    [
        ({LOG: b"\1\0\2"}, DUMP),
        ({CSV: KERNEL_CSV}, "b"),
        ({f"{OUTPUT}/ascend_pytorch_profiler.db": "database"}, "b"),
        ({"t.json": TRACE}, "t.json"),
    ],
)
def test_a_copy_is_noted_in_every_form(tmp_path, files, noted):
    shutil.copytree(write(tmp_path / "a", **files), tmp_path / "b")

    assert repeats(tmp_path) == (2, [noted])


def test_a_copy_of_a_form_that_was_not_chosen_is_noted(tmp_path):
    write(tmp_path / "a", **{CSV: KERNEL_CSV, f"{OUTPUT}/ascend_pytorch_profiler_3.db": "database"})
    write(tmp_path / "b", **{"kernels.csv": KERNEL_CSV})

    assert repeats(tmp_path) == (2, ["kernels.csv"])


def test_a_path_that_is_named_twice_is_read_once(tmp_path):
    write(tmp_path, **{"t.json": TRACE})

    assert repeats(tmp_path, tmp_path / "t.json") == (1, ["t.json"])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            {CSV: KERNEL_CSV, "profiler_info_0.json": "{}"},
            {CSV: KERNEL_CSV, "profiler_info_1.json": "{}"},
        ),
        ({CSV: "Name,Start Time(us),Duration(us)\n"},) * 2,
        ({LOG: bytes(50_000) + b"a" + bytes(50_000)}, {LOG: bytes(50_000) + b"b" + bytes(50_000)}),
    ],
)
def test_other_ranks_and_other_captures_are_no_copies(tmp_path, first, second):
    write(tmp_path / "a", **first)
    write(tmp_path / "b", **second)

    assert repeats(tmp_path) == (2, [])
