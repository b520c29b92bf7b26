from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.plan.profile_names import profile_names


@pytest.mark.parametrize(
    ("profiles_by_input", "names"),
    [
        ({"a": ["a/PROF_1"], "b": ["b/PROF_2"]}, ["a", "b"]),
        ({"dump": ["dump/prof/PROF_1"]}, ["dump"]),
        ({"all": ["all/v1/out/PROF_1", "all/v2/out/PROF_2"]}, ["v1", "v2"]),
        ({"job": ["job/rank0", "job/rank1"]}, ["rank0", "rank1"]),
        ({"job": ["job/n0/r0", "job/n0/r1", "job/n1/r8"]}, ["n0/r0", "n0/r1", "n1"]),
        ({"a": ["a/PROF_1", "a/PROF_2"], "b": ["b/PROF_3"]}, ["a/PROF_1", "a/PROF_2", "b"]),
        ({"/data/x/run1": ["/data/x/run1/P"], "/tmp/run2": ["/tmp/run2/P"]}, ["run1", "run2"]),
        ({"old/prof": ["old/prof/P"], "new/prof": ["new/prof/P"]}, ["old/prof", "new/prof"]),
        ({"a/PROF_1": ["a/PROF_1"], "b/PROF_2": ["b/PROF_2"]}, ["a/PROF_1", "b/PROF_2"]),
        ({"d/x.json": ["d/x.json"], "d/y.json": ["d/y.json"]}, ["x.json", "y.json"]),
        ({"d/PROF_1/host": ["d/PROF_1"]}, ["PROF_1"]),
        ({"a/b/..": ["a/b/../PROF_1"]}, ["a"]),
    ],
)
def test_a_name_is_the_part_of_the_path_that_the_user_chose(profiles_by_input, names):
    found = [(Path(path), Path(root)) for root, own in profiles_by_input.items() for path in own]
    assert profile_names(found) == names


_PATHS = st.lists(st.sampled_from("ab"), min_size=1, max_size=4).map(tuple)


@given(st.dictionaries(_PATHS, st.integers(0, 4), min_size=1, max_size=6))
def test_no_two_profiles_share_a_name(depths):
    found = [(Path("/", *path), Path("/", *path[:depth])) for path, depth in depths.items()]
    names = profile_names(found)
    assert all(names)
    assert len(set(names)) == len(found)
