import json

import pytest

from pipeline.errors import ConfigError, NpuflowError, OutputError, ProfileError
from tests.support.engine import find_toys, results


def test_stages_of_every_scope_give_their_tables(toys):
    finished = toys.run()

    assert finished.exit_code == 0
    assert toys.table("sums").rows()[:4] == [
        ("rank0.json", 0, 0, 3),
        ("rank0.json", 0, 1, 7),
        ("rank1.json", 1, 0, 6),
        ("rank1.json", 1, 1, 14),
    ]
    assert toys.table("total").rows() == [(None, None, 60)]
    assert toys.table("problems").is_empty()


def test_output_is_the_same_for_any_chunk_size_and_thread_count(toys, monkeypatch):
    expected = toys.clean_results("executor.threads=1")
    monkeypatch.setattr("pipeline.execute.profile_task.SMALL_BYTES", 0)

    toys.run("executor.threads=5", "numbers.chunk=1")

    assert results(toys.output) == expected


def test_tables_are_kept_for_run_stages_without_a_parquet_sink(toys):
    toys.run("stages=[total]")

    assert toys.total() == 60
    assert not (toys.output / "tables/numbers").exists()


@pytest.mark.parametrize(
    ("setting", "total"),
    [("select.ranks=[0,2]", 40), ("select.devices=1", 42), ("select.steps=2", 36)],
)
def test_selection_narrows_what_later_stages_see(toys, setting, total):
    toys.run(setting)

    assert toys.total() == total


def test_stage_may_ask_for_all_steps_of_the_chosen_devices(toys):
    toys.run("whole=true", "select={steps: 2, devices: 1}")

    assert toys.total() == 42
    assert toys.table("numbers")["value"].to_list() == [4, 8, 12]


def test_stages_run_even_where_nothing_writes_their_tables(toys):
    toys.write(1, do="damage")

    assert toys.run("stages=[sums]").exit_code == 3
    assert toys.manifest()["profiles"][0]["rows"] == {"numbers": 4, "sums": 2}


def test_rank_that_is_known_only_after_reading_is_still_selected(toys):
    toys.write(1, late_rank=7)
    toys.write(2, late_rank=8)

    toys.run("select.ranks=7")

    assert toys.table("sums")["rank"].to_list() == [7, 7]
    assert [path.name for path in (toys.output / "listing").iterdir()] == ["rank1.json"]


@pytest.mark.parametrize(
    ("key", "present"), [("ranks", "0, 1, 2"), ("devices", "0, 1"), ("steps", "1, 2")]
)
def test_selecting_what_is_absent_lists_what_is_present(toys, key, present):
    with pytest.raises(ConfigError, match=f"select.{key}: .* 9. Present: {present}"):
        toys.run(f"select.{key}=9")


@pytest.mark.parametrize(
    ("fault", "message"),
    [("refuse", "rank1.json: is broken"), ("crash", "ZeroDivisionError: oops (")],
)
def test_one_broken_profile_does_not_stop_the_others(toys, fault, message):
    toys.write(1, do=fault)

    finished = toys.run()

    assert (finished.exit_code, toys.total()) == (3, 40)
    assert [one["status"] for one in toys.manifest()["profiles"]] == ["done", "failed", "done"]
    [problem] = toys.table("problems").rows(named=True)
    assert (problem["rank"], problem["kind"]) == (1, "failed_profile")
    assert message in problem["detail"]


def test_debugging_lets_a_stage_s_exception_through(toys, monkeypatch):
    toys.write(1, do="crash")
    monkeypatch.setenv("NPUFLOW_DEBUG", "1")

    with pytest.raises(ZeroDivisionError):
        toys.run()


def test_nothing_usable_is_an_error_that_leaves_no_stale_results(toys):
    toys.run()
    for rank in range(3):
        toys.write(rank, do="refuse")

    with pytest.raises(ProfileError, match=r"No profile could be read.\n.*is broken"):
        toys.run()

    assert results(toys.output) == {}
    assert not (toys.output / "manifest.json").exists()


def test_failed_gate_outranks_damage_also_on_a_rerun(toys):
    toys.write(1, do="damage")

    assert toys.run("total.at_most=60").exit_code == 3
    assert [toys.run("total.at_most=59").exit_code for _ in range(2)] == [4, 4]


def test_fault_in_a_run_stage_names_its_place(toys):
    with pytest.raises(NpuflowError, match=r"KeyError: 'oops' \(.*toy_stages.py, line"):
        toys.run("total.crash=true")


def test_table_with_other_columns_than_declared_is_refused(toys):
    with pytest.raises(ProfileError, match=r"'sloppy' gave 'sums' with other columns .*\(step\)"):
        toys.run("stages=[sloppy, total]")


def test_manifest_has_the_resolved_config_and_the_run_s_own_problems(toys):
    def find(root, prefer, problems):
        problems.note(root / "notes.zip", "archive", 1, "Unpack it.")
        return find_toys(root, prefer, problems)

    toys.run(find=find)

    manifest = toys.manifest()
    assert {"numbers": {"scale": 1, "chunk": 2}} in manifest["config"]["stages"]
    assert manifest["profiles"][0]["rows"] == {"numbers": 4, "sums": 2}
    assert [one["kind"] for one in manifest["problems"]] == ["archive"]


def test_manifest_s_config_can_be_run_again(toys):
    toys.run("numbers.scale=2")
    toys.config.write_text(json.dumps(toys.manifest()["config"]))

    assert all(one.reused for one in toys.run().outcomes)


def test_comparison_marks_each_row_with_its_side(toys):
    sides = {"base": toys.input / "rank0.json", "other": toys.input / "rank0.json"}

    toys.run(input=sides)

    assert toys.table("sums").select("profile", "side").unique(maintain_order=True).rows() == [
        ("base__rank0.json", "base"),
        ("other__rank0.json", "other"),
    ]


@pytest.mark.parametrize("name", ["manifest.json", "total.txt"])
def test_a_user_s_file_is_never_overwritten(toys, name):
    toys.output.mkdir()
    (toys.output / name).write_text("mine")

    with pytest.raises(OutputError, match=name):
        toys.run()

    assert (toys.output / name).read_text() == "mine"


def test_input_folder_is_refused_as_the_output(toys):
    with pytest.raises(ConfigError, match="both the input and the output"):
        toys.run(output=toys.input)


def test_folder_of_profiles_under_the_input_is_refused_as_the_output(toys):
    (toys.input / "node").mkdir()
    (toys.input / "rank0.json").rename(toys.input / "node/rank0.json")

    with pytest.raises(ConfigError, match=r"node: holds the input .*rank0\.json"):
        toys.run(output=toys.input / "node")

    assert [path.name for path in (toys.input / "node").iterdir()] == ["rank0.json"]


def test_output_folder_may_hold_the_input_but_not_among_its_results(toys):
    assert [toys.run(output=toys.folder).exit_code for _ in range(2)] == [0, 0]
    moved = (toys.input / "rank0.json").rename(toys.folder / "listing/rank0.json/rank0.json")

    with pytest.raises(ConfigError, match="is among the results"):
        toys.run(input=moved, output=toys.folder)


def test_output_that_is_a_file_is_a_clear_error(toys):
    with pytest.raises(OutputError, match="cannot be written"):
        toys.run(output=toys.config)


@pytest.mark.parametrize("name", ["结果 [1]*", "rank=3", "gbk\udcbd\udce1"])
def test_output_folder_may_have_any_name(toys, name):
    toys.output = toys.folder / name

    toys.run(output=toys.output)

    assert toys.table("sums")["rank"].to_list() == [0, 0, 1, 1, 2, 2]
    assert toys.total() == 60


def test_fault_in_a_stage_that_feeds_back_is_explained(toys, monkeypatch):
    monkeypatch.delenv("NPUFLOW_DEBUG", raising=False)
    monkeypatch.setattr("pipeline.execute.runner._is_settled", lambda *_: False)
    monkeypatch.setattr("pipeline.execute.runner.feedback", lambda *_: {}["oops"])

    with pytest.raises(NpuflowError, match="A run-wide stage failed with KeyError: 'oops'"):
        toys.run()
