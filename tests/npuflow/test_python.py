"""`analyze`, `export`, `open`, the presets by name, and what a result shows."""

import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import polars as pl
import pytest

import npuflow
from npuflow import ConfigError, OutputError
from npuflow._presets import config_file, presets
from stages.simulate import Fault, Job, write_job
from tests.support import ROOT, cli
from tests.support.engine import results


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Two ranks with something to advise on. One is damaged, and its name is markup."""
    folder = tmp_path_factory.mktemp("job")
    write_job(Job(data_parallel=2, layers=1, faults=[Fault(kind="ai_cpu", size=15)]), folder)
    rank = (folder / "synthetic_rank1_ascend_pt").rename(folder / "<img src=x>$a$\x1b_ascend_pt")
    with next(rank.rglob("stars_soc.data.*slice_0")).open("ab") as file:
        file.write(b"cut")
    return folder


@pytest.fixture(scope="module")
def analysed(job, tmp_path_factory):
    return npuflow.analyze(job, tmp_path_factory.mktemp("out"))


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format-1/out", tmp_path / "old")


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.words = set(), []
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.words += data.split()

    @property
    def text(self):
        return " ".join(self.words)


@pytest.mark.parametrize("language", ["en", "zh"])
def test_opened_run_shows_the_words_that_the_terminal_did(job, tmp_path, language):
    done = cli("analyze", job, "-o", tmp_path, "--set", f"language={language}")

    result = npuflow.open(tmp_path)

    page = Page(result)
    assert page.words == [word for word in done.stdout.split() if word.strip("─")]
    assert "ai_cpu" in page.words
    assert result.exit_code == done.returncode == 3


PASSES_ITS_LIMIT = {"stages": ["decode"], "executor": {"memory_limit": "1MiB", "kind": "threads"}}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="memory is measured only there")


@on_linux
def test_warning_is_logged_and_opens_the_summary(job, tmp_path, caplog):
    result = npuflow.run(PASSES_ITS_LIMIT, input=job, output=tmp_path)

    [record] = (one for one in caplog.records if one.name == "npuflow")
    assert record.levelname == "WARNING"
    assert record.getMessage().startswith("executor.memory_limit: 1 MiB could not be kept")
    assert Page(result).text.startswith(record.getMessage())


@on_linux
def test_script_that_sets_up_no_logging_prints_no_warning(job, tmp_path):
    script = (
        "import npuflow\n"
        f"result = npuflow.run({PASSES_ITS_LIMIT}, input={str(job)!r}, output={str(tmp_path)!r})\n"
        "assert 'could not be kept' in result._repr_html_()"
    )

    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_text_from_a_profile_stays_text(analysed):
    page = Page(analysed)

    assert "<img src=x>$a$\\x1b_ascend_pt" in page.text
    assert page.tags == {"div", "strong", "table", "thead", "tbody", "tr", "th", "td"}


def test_opened_run_has_the_tables_and_times_of_the_run(analysed):
    opened = npuflow.open(analysed.output)

    scan = opened.scan("kernels")

    assert isinstance(scan, pl.LazyFrame)
    assert scan.collect().equals(analysed.tables["kernels"])
    assert list(opened.tables) == list(analysed.tables)
    assert opened.timings.stats("decode").total == analysed.timings.stats("decode").total > 0
    with pytest.raises(KeyError, match="Did you mean 'kernels'"):
        opened.scan("kernel")


def test_result_is_made_as_in_the_first_release_and_its_repr_is_short():
    frame = pl.DataFrame({"a": range(1000)})

    result = npuflow.Result(Path("/gone"), 0, {"mine": frame}, npuflow.Timings())

    assert repr(result) == "Result(output='/gone', exit_code=0, 1 tables)"
    assert result.scan("mine").collect().equals(frame)
    assert "/gone: does not exist" in Page(result).text


def test_star_import_leaves_python_s_own_open():
    exec("from npuflow import *", scope := {})

    assert "analyze" in scope
    assert "open" not in scope


def test_run_of_the_first_release_opens_and_is_left_as_it_was(old):
    before = {path: path.stat().st_mtime_ns for path in old.rglob("*")}

    result = npuflow.open(old)

    assert (result.exit_code, result.scan("kernels").collect().height) == (0, 40)
    assert "Rows: 40 kernels" in Page(result).text
    assert "The advisor's checks found nothing." in Page(result).text
    assert {path: path.stat().st_mtime_ns for path in old.rglob("*")} == before


def test_copy_without_the_hidden_folder_opens_and_says_what_it_lacks(old):
    shutil.rmtree(old / ".npuflow")

    result = npuflow.open(old)

    assert result.tables["kernels"].height == 40
    assert Page(result).text.startswith("The verdicts and the advice are not shown")


@pytest.mark.parametrize(
    ("manifest", "error", "message"),
    [
        (None, ConfigError, "if it was stopped, run it again"),
        ('{"format_version": 1, "npuf', OutputError, "manifest.json: cannot be read"),
        (
            json.dumps({"format_version": 2, "npuflow_version": "9.0", "profiles": "new"}),
            OutputError,
            "npuflow 9.0 wrote it in format 2.*Upgrade npuflow",
        ),
    ],
)
def test_unfinished_broken_or_newer_run_is_refused(old, manifest, error, message):
    (old / "manifest.json").unlink()
    if manifest:
        (old / "manifest.json").write_text(manifest)

    with pytest.raises(error, match=message):
        npuflow.open(old)


@pytest.mark.parametrize("name", ["", "site", "site/manifest.json"])
def test_what_is_no_run_is_refused(tmp_path, name):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/manifest.json").write_text('{"name": "a web page"}')

    with pytest.raises(ConfigError, match="is not the output folder of a finished run"):
        npuflow.open(tmp_path / name)


def test_export_writes_what_the_command_does(job, tmp_path):
    flags = ["--vendor-form", "text", "--set", "select.ranks=0"]
    cli("export", job, "-o", tmp_path / "command", *flags)

    result = npuflow.export(
        str(job), tmp_path / "python", vendor_form="text", settings={"select.ranks": 0}
    )

    assert results(result.output) == results(tmp_path / "command")
    assert (result.output / "vendor").is_dir()
    assert set(result.tables["kernels"]["rank"]) == {0}


def test_settings_in_the_command_s_form_are_refused(job, tmp_path):
    with pytest.raises(ConfigError, match="settings: give a dict"):
        npuflow.analyze(job, tmp_path, settings=["language=zh"])


def test_file_wins_over_the_preset_of_its_name_and_a_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("analyze").write_text("stages: [csv]")
    Path("export").mkdir()

    assert config_file("analyze") == Path("analyze")
    assert config_file("export") == presets()["export"]
    assert config_file("one-rank") == presets()["one-rank"]


@pytest.mark.parametrize("given", ["analyse", "./analyze", "configs/analyze.yaml"])
def test_missing_config_near_a_preset_names_it(tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(ConfigError, match=r"no such file.*Did you mean 'analyze'"):
        npuflow.run(given)


def test_commands_take_a_preset_and_its_printed_copy(job, tmp_path):
    (tmp_path / "own.yaml").write_text(cli("presets", "one-rank").stdout)

    plans = [cli("plan", one, "-i", job, cwd=tmp_path).stdout for one in ("one-rank", "own.yaml")]
    scripts = cli("submit", "one-rank", "-i", job, "-o", "out", "--dry-run", cwd=tmp_path).stdout

    assert "breakdown" in plans[0]
    assert plans[0].splitlines()[1:] == plans[1].splitlines()[1:]
    assert f" run {presets()['one-rank']} " in scripts
    assert [line.split()[0] for line in cli("presets").stdout.splitlines()] == list(presets())
