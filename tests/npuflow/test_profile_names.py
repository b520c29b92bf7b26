"""Outputs name a profile as the user does, and keep its id in tables and paths."""

import json

import polars as pl
from typer.testing import CliRunner

from npuflow._cli.app import app
from tests.support.report import Read, write_trace


def npuflow(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0
    return done.output


def traced(folder, name, kernel_us=1000):
    folder.mkdir(exist_ok=True)
    return write_trace(folder / name, {"gemm": kernel_us})


def test_the_users_folders_name_the_profiles_in_every_output(tmp_path):
    before, after, out = tmp_path / "before", tmp_path / "after", tmp_path / "out"
    traced(before, "made_up_1.json")
    traced(after, "made_up_2.json", 2000)

    shown = npuflow("analyze", before, after, "-o", out)
    npuflow("timeline", out, "-o", tmp_path / "timeline.json")

    assert "Job before: " in shown
    assert "made_up" not in shown
    texts = Read(out / "report.html").text
    assert [section for section, text in texts.items() if "made_up" in text] == ["input"]
    timeline = (tmp_path / "timeline.json").read_text()
    assert "after" in timeline
    assert "made_up" not in timeline
    names = [("made_up_1.json", "before"), ("made_up_2.json", "after")]
    steps = pl.read_csv(out / "csv/step_time.csv")
    assert steps.columns[-1] == "profile_name"
    assert sorted(set(steps.select("profile", "profile_name").rows())) == names
    assert pl.read_parquet(out / "tables/profile_names").select("profile", "name").rows() == names
    assert (out / "csv/made_up_1.json/op_summary.csv").is_file()


def test_a_profile_whose_name_changes_is_reused_and_shown_by_the_new_name(tmp_path):
    job, out = tmp_path / "job", tmp_path / "out"
    traced(job, "first.json")
    npuflow("export", job, "-o", out)
    assert pl.read_csv(out / "csv/profile_names.csv")["name"].to_list() == ["job"]

    traced(job, "second.json", 2000)
    npuflow("export", job, "-o", out)

    profiles = json.loads((out / "manifest.json").read_text())["profiles"]
    assert [(one["name"], one["reused"]) for one in profiles] == [
        ("first.json", True),
        ("second.json", False),
    ]
