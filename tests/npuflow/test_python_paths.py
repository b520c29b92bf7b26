"""Paths as people write them in a notebook."""

from pathlib import Path

import pytest

import npuflow
from pipeline.config.loading import load_config
from tests.support.copied_inputs import run, write_traces


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def test_tilde_is_the_home_folder(home, tmp_path):
    write_traces(home / "job", 1)

    run("~/j*", "~/out")

    assert npuflow.open("~/out").output == home / "out"
    assert not (tmp_path / "~").exists()


def test_folder_named_tilde_is_taken_literally(tmp_path):
    (tmp_path / "~").mkdir()

    assert load_config({"stages": ["csv"]}, output="~/out").output == tmp_path / "~/out"


def test_input_may_be_what_glob_yields(home):
    write_traces(home, 2)

    config = load_config({"stages": ["csv"]}, input=home.glob("rank*"))

    assert sorted(config.input) == [home / "rank0", home / "rank1"]


def test_url_is_not_opened_as_a_folder():
    with pytest.raises(npuflow.ConfigError, match="must be on a file system"):
        npuflow.open("s3://dumps/out")


def test_url_with_no_bucket_is_not_taken_for_a_file():
    with pytest.raises(npuflow.ConfigError, match="write a URL as s3://BUCKET/KEY"):
        run(Path("s3://"), "out")


def test_file_with_no_variable_says_how_to_name_a_stage():
    with pytest.raises(npuflow.ConfigError, match=r"and its variable: mine\.py:NAME"):
        npuflow.analyze("job", "out", settings={"mine.py": True})
