"""Every example of every page works, and every link leads somewhere.

An example runs in an empty folder. One whose input an earlier line has made runs to its end.
One that needs the reader's data or a cluster runs until it would look for profiles, by when its
flags, config, stages and options are checked.
"""

import ast
import os
import re
import signal
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml
from typer.testing import CliRunner

import npuflow
import stages.simulate
from npuflow._cli.app import app
from pipeline.config.loading import load_config
from pipeline.errors import ConfigError, ExitCode
from pipeline.execute import runner
from pipeline.plan import discovery
from pipeline.plan.input_search import InputSearch
from pipeline.plan.planner import Plan
from scripts.reference import settings
from stages.simulate import Job, write_job
from stages.sinks.trace import cut_timeline
from tests.support import ROOT
from tests.support.engine import forget_packages, toys  # noqa: F401
from tests.support.manual import PAGES, anchors, blocks, commands_in, tokens

CONFIGS = sorted((ROOT / "configs").glob("*.yaml"))
SHELL = ("", "sh", "bash", "shell", "console")


def each(paths):
    return pytest.mark.parametrize("page", list(paths), ids=lambda path: path.name)


def save_files_of(page, folder):
    """Save each Python example that starts with its file's name."""
    for text in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", text):
            (folder / named[1]).write_text(text)


class Checked(Exception):
    """The example has gone as far as it can here."""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job") / "dump"
    write_job(Job(data_parallel=2, layers=1), folder)
    return folder


@pytest.fixture(scope="module")
def finished(job, tmp_path_factory):
    """An output folder with every table, for queries."""
    config = yaml.safe_load((ROOT / "configs/analyze.yaml").read_text())
    config["stages"] = [one for one in config["stages"] if one != "report"] + ["compare"]
    sides = {"base": job, "other": job}
    return npuflow.run({**config, "input": sides}, output=tmp_path_factory.mktemp("out")).output


@pytest.fixture
def command(tmp_path, monkeypatch, finished):
    """Runs a command line of the manual in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    discover = discovery.discover

    def only_what_is_here(config, *rest):
        paths = [path for _, listed in config.inputs() for path in listed]
        is_here = all(path.exists() and path.is_relative_to(tmp_path) for path in paths)
        if not is_here or not config.output_folder().is_relative_to(tmp_path):
            raise Checked
        return discover(config, *rest)

    def stop(*_):
        raise Checked

    monkeypatch.setattr(runner, "discover", only_what_is_here)
    monkeypatch.setattr(discovery, "discover", stop)  # so `submit` never reaches Slurm
    monkeypatch.setattr(stages.simulate, "with_tasks", stop)  # a large dump

    def run(words):
        for name in (one for one in words if re.fullmatch(r"[\w-]+\.yaml", one)):
            Path(name).write_text("input: dumps\noutput: results\nstages: [advisor, csv]")
        if words[0] == "timeline" and not Path(words[1]).is_dir():
            monkeypatch.setattr(cut_timeline, "open_run", stop)  # it needs the reader's run
        if words[0] == "sql" and not Path(words[1], "tables").is_dir():
            words = ["sql", str(finished), *words[2:]]
        done = CliRunner().invoke(app, words)
        if not isinstance(done.exception, Checked | SystemExit | None):
            raise done.exception
        is_fine = done.exit_code in (ExitCode.DONE, ExitCode.GATE_FAILED)
        assert is_fine or isinstance(done.exception, Checked), f"{words}: {done.output}"

    return run


@each(PAGES)
def test_commands_of_a_page_work(page, command, tmp_path):
    save_files_of(page, tmp_path)
    for words in commands_in("\n".join(blocks(page, *SHELL))):
        command(words)


@pytest.mark.parametrize(
    "line",
    [
        "npuflow export a -o b --sett x=1",
        "$ npuflow export a \\\n -o b --set 'decode.chunk=1'  # it's wrong",
        "for i in 0; do npuflow run job.yaml --shard $i/0 & done",
        'npuflow sql OUT "\n  SELECT nothing FROM kernels"',
    ],
)
def test_wrong_example_is_caught(line, command):
    [words] = commands_in(line)

    with pytest.raises((AssertionError, ConfigError), match=r"--sett|chunk|0/0|nothing"):
        command(words)


@each(PAGES)
def test_commands_and_flags_in_the_prose_exist(page):
    known = settings.commands()
    for token in tokens(page):
        if token.type == "code_inline" and (named := re.match(r"npuflow [a-z]+", token.content)):
            flags = {flag for parameter in known[named[0]].params for flag in parameter.opts}
            assert set(re.findall(r"(?<=[ \[])--?[a-z][-_a-z]*", token.content)) <= {
                *flags,
                "--help",
            }


@each(CONFIGS)
def test_config_runs_and_so_do_the_commands_in_its_comments(
    page, job, command, tmp_path, monkeypatch
):
    text = page.read_text(encoding="utf-8")
    for words in commands_in("\n".join(re.findall(r"^#(.*)", text, re.MULTILINE))):
        command(words)
    monkeypatch.undo()
    given = {"base": job, "other": job} if "compare" in load_config(page).stages else job

    result = npuflow.run({**yaml.safe_load(text), "input": given}, output=tmp_path / "out")

    assert result.exit_code == 0
    assert list(result.output.glob("csv/**/*.csv"))
    assert any(result.tables[name].height for name in result.tables if name != "problems")


@each(PAGES)
def test_configs_of_a_page_are_valid(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_files_of(page, tmp_path)
    for text in blocks(page, "yaml"):
        assert Plan(load_config({"stages": ["csv"], **yaml.safe_load(text)})).options()


@each(PAGES)
def test_python_of_a_page_runs(page, job, tmp_path, monkeypatch):
    """On the simulated job, whatever input it names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(InputSearch, "_expand", lambda *_: [job])
    scope = {"__name__": "__main__"}
    for text in blocks(page, "python"):
        assert set(re.findall(r"\bnpuflow\.(\w+)", text)) <= set(dir(npuflow))
        imported = (one for one in ast.walk(ast.parse(text)) if isinstance(one, ast.ImportFrom))
        # A cluster is never started, even where its library is installed.
        if all(one.module != "dask_jobqueue" for one in imported):
            exec(compile(text, page, "exec"), scope)


@pytest.mark.parametrize("name", ["long_kernels.py:STAGE", "long_kernels"])
def test_stage_of_the_manual_works_as_a_file_and_as_a_package(job, toys, name):  # noqa: F811
    page = ROOT / "docs/adding-a-stage.md"
    save_files_of(page, toys.site)
    [entry_points] = toys.site.glob("*/entry_points.txt")
    line = blocks(page, "toml")[0].splitlines()[1].replace('"', "")
    entry_points.write_text(f"[npuflow.stages]\n{line}\n")
    forget_packages()
    config = toys.site / "job.yaml"
    config.write_text(blocks(page, "yaml")[0].replace("long_kernels.py:STAGE", name))

    result = npuflow.run(config, input=job, output=toys.output)

    long = (result.tables["kernels"]["duration_ns"] >= 50_000).sum()
    assert 0 < result.tables["long_kernels"].height == long
    assert (toys.output / "csv/long_kernels.csv").is_file()


@each(PAGES)
def test_links_and_named_files_exist(page):
    broken = []
    for token in tokens(page):
        link = unquote(token.attrs.get("href") or token.attrs.get("src") or "")
        if link and not re.match(r"[a-z]+:", link):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(link)
        own = re.match(
            r"(configs|docs|npuflow|pipeline|scripts|stages|tests)/[\w./-]*( |$)", token.content
        )
        if token.type == "code_inline" and own and not (ROOT / own[0].strip()).exists():
            broken.append(own[0])

    assert broken == []
