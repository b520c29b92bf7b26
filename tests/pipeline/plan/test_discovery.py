import pytest

from pipeline.config.loading import load_config
from pipeline.errors import ProfileError
from pipeline.plan.discovery import discover
from pipeline.problems import Problems
from tests.support.engine import find_toys


def ids(folder, files, inputs, output=None):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")
    config = load_config({"stages": ["csv"]}, input=[folder / one for one in inputs], output=output)
    return [profile.id for profile in discover(config, find_toys, Problems())]


def test_id_is_the_path_below_the_input(tmp_path):
    found = ids(tmp_path, ["job/节点/rank.json", "job/rank.json"], ["job"])

    assert found == ["rank.json", "节点__rank.json"]


def test_equal_names_take_in_their_parents_in_any_order_of_inputs(tmp_path):
    files = ["a/rank.json", "b/rank.json"]

    assert ids(tmp_path, files, "ab") == ids(tmp_path, files, "ba")
    assert ids(tmp_path, files, "ab") == ["a__rank.json", "b__rank.json"]


def test_ids_stay_apart_and_usable_where_names_are_odd(tmp_path):
    folders = ["a b", "a*b", "a_b", "A_b", "-x", "\udcff", "y" * 250, "a/b", "a__b"]

    found = ids(tmp_path, [f"{name}/rank.json" for name in folders], ["."])

    assert len({name.lower() for name in found}) == len(folders)
    assert all(len(name.encode()) < 230 and name[0] not in ".-" for name in found)


def test_profile_that_is_named_twice_is_read_once(tmp_path):
    assert ids(tmp_path, ["a/rank.json"], ["a", "a/rank.json", "*"]) == ["rank.json"]


def test_glob_works_under_a_folder_with_brackets_and_skips_the_output(tmp_path):
    folder = tmp_path / "job [1]"

    found = ids(folder, ["a/rank0.json", "out/rank1.json"], ["*"], output=folder / "out")

    assert found == ["rank0.json"]


@pytest.mark.parametrize(
    ("path", "message"), [("gone", "no such file"), ("z*", "no such file"), (".", "no profile")]
)
def test_input_with_nothing_in_it_is_named(tmp_path, path, message):
    with pytest.raises(ProfileError, match=message):
        ids(tmp_path, [], [path])


def test_missing_input_of_a_comparison_names_its_side(toys):
    with pytest.raises(ProfileError, match=r"The other side: .*gone: there is no such file"):
        toys.run(input={"base": toys.input, "other": toys.folder / "gone"})
