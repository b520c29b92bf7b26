"""Stages and rules that a config names as `file.py:NAME` or `module:NAME`."""

import json
import os
import shlex
import sys
import types
from importlib import import_module

import pytest
from distributed import LocalCluster

import npuflow
from npuflow import ConfigError, NpuflowError, ProfileError
from pipeline.config.loading import load_config
from pipeline.execute import this_machine
from pipeline.plan.planner import Plan
from stages.simulate import Job, write_job
from tests.support import cli

# Tests replace the marks, and name the lines by their numbers.
STAGE = """\
import os
import polars as pl
import npuflow
#TOP
KERNELS = npuflow.table("kernels")
MARKS = npuflow.Table(
    "marks", "A mark.", [npuflow.Column("value", pl.Int64), npuflow.Column("pid", pl.Int64)]
)
class Factor(npuflow.Options):
    factor: int = 1
def mark(tables, options, context):
    #BODY
    return {MARKS: pl.DataFrame({"value": [10 * options.factor], "pid": [os.getpid()]})}
MARK = npuflow.Stage(mark, [KERNELS], [MARKS], options=Factor)
"""
RULE = """\
import npuflow
KERNELS = npuflow.table("kernels")
class Limits(npuflow.Options):
    top: int = 1
def longest(tables, options):
    "The longest kernels"
    #BODY
    return npuflow.Finding("Title A", tables[KERNELS].top_k(options.top, by="duration_ns"))
LONGEST = npuflow.Rule(longest, [KERNELS], Limits)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    write_job(Job(data_parallel=2, steps=1, layers=1), folder := tmp_path_factory.mktemp("job"))
    return folder


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """The working directory is not the config's folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NPUFLOW_DEBUG", raising=False)


def write(path, text):
    """Every version of a file gets the same time, as edits within one second do."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (1e9, 1e9))
    return path


@pytest.fixture
def configure(tmp_path, job):
    def make(stages, **files):
        for name, text in files.items():
            write(tmp_path / "project" / f"{name}.py", text)
        text = f"input: {job}\noutput: ../out\nstages: {stages}\n"
        return write(tmp_path / "project/job.yaml", text)

    return make


def values(result, table="marks"):
    return result.tables[table]["value"].to_list()


def reused(result):
    profiles = json.loads((result.output / "manifest.json").read_text())["profiles"]
    return {one["reused"] for one in profiles}


def test_stage_lies_beside_the_config_and_has_options(configure):
    config = configure("[{mine.py:MARK: {factor: 2}}]", mine=STAGE)

    assert values(npuflow.run(config)) == [20, 20]
    assert values(npuflow.run(config, settings={"mine.py:MARK.factor": 3})) == [30, 30]
    assert sorted(path.name for path in config.parent.iterdir()) == ["job.yaml", "mine.py"]
    with pytest.raises(ConfigError, match=r"MARK.factr: unknown key. Did you mean 'factor'"):
        npuflow.run(config, settings={"mine.py:MARK.factr": 3})


@pytest.mark.parametrize(
    ("setting", "listed"),
    [
        ("mine.py:MARK.factor=2", {"project/mine.py:MARK": {"factor": 2}}),
        ("stages../mine.py:MARK.factor=2", {"project/mine.py:MARK": {"factor": 2}}),
        ("project/mine.py:MARK.factor=2", {"project/mine.py:MARK": {"factor": 2}}),
        ("mine.py:MARK=false", {}),
        ("stages=[csv, mine.py:MARK]", {"mine.py:MARK": {}}),
        ("stages.py:A=true", {"project/mine.py:MARK": {}, "stages.py:A": {}}),
        ("report.py:A.b.c=1", {"project/mine.py:MARK": {}, "report.py:A": {"b": {"c": 1}}}),
        ("my.module:A=true", {"project/mine.py:MARK": {}, "my.module:A": {}}),
        ("csv.map.aten:mm=x", {"project/mine.py:MARK": {}, "csv": {"map": {"aten:mm": "x"}}}),
    ],
)
def test_set_finds_a_listed_file_and_takes_any_other_from_the_working_directory(
    configure, tmp_path, setting, listed
):
    stages = load_config(configure("[csv, mine.py:MARK]"), settings=[setting]).stages

    found = {name.removeprefix(f"{tmp_path}/"): one for name, one in stages.items()}
    assert found == {"csv": {}, **listed}


@pytest.mark.parametrize(
    ("stages", "settings", "message"),
    [
        ("[mine.py:MARK, ./mine.py:MARK]", [], "is listed twice"),
        ("[mine.py:MARK]", ["mien.py:MARK=false"], "no such stage. Did you mean .*mine.py:MARK"),
        ("[mine.py]", [], "file.py:NAME"),
        ("[mine.py:MRAK]", [], "mine.py: has no name 'MRAK'. Did you mean 'MARK'"),
        ("[mine.py:mark]", [], r"mine.py:mark: it is not a Stage.*npuflow.Stage\("),
        ("[gone.py:MARK]", [], "project/gone.py: cannot be read: No such file"),
        ("[no.such:MARK]", [], "no module 'no' on Python's path.*no/such.py:MARK"),
        ("[rule.py:LONGEST]", [], "It is a rule"),
        ("[{advisor: {rules: {mine.py:MARK: {}}}}]", [], "mine.py:MARK: it is not a Rule"),
        ("[{advisor: {rules: {rule.py:LONGEST: {tpo: 1}}}}]", [], "LONGEST.tpo: .*mean 'top'"),
        ("[mine.py:MARK, copy.py:MARK]", [], "'marks' has the name of another stage's table"),
    ],
)
def test_mistake_in_a_reference_is_named(configure, stages, settings, message):
    config = configure(stages, mine=STAGE, copy=STAGE, rule=RULE)

    with pytest.raises(ConfigError, match=message):
        Plan(load_config(config, settings=settings))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("def broken(:", "SyntaxError"),
        ("import json; json.loads('{')", "JSONDecodeError"),
        ("npuflow.table('kernls')", "kernels"),
        ("npuflow.Stage(print, scope='rank')", "scope is one of"),
        ("npuflow.Stage(lambda tables: None)", r"must take \(tables, options, context\)"),
        ("npuflow.Stage(print, options={'top': 1})", "derives from npuflow.Options"),
        ("npuflow.Rule(print, ['kernels'])", r"npuflow.table\(name\)"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import helpers", "write 'from . import helpers'"),
        ("from . import nothing", "cannot import name 'nothing'"),
    ],
)
def test_failed_import_points_at_the_line(configure, line, cause):
    config = configure("[mine.py:MARK]", mine=STAGE.replace("#TOP", line), helpers="")

    with pytest.raises(ConfigError, match=cause) as refusal:
        npuflow.run(config)

    assert f"({config.parent}/mine.py, line 4)" in str(refusal.value)


@pytest.mark.parametrize("scope", ["profile", "run"])
@pytest.mark.parametrize(
    ("body", "cause", "line"),
    [
        ("import json; json.loads('{')", "JSONDecodeError", 12),
        ("open('limits.csv')", "limits.csv", 12),
        ("tables[KERNELS].lazy().select('nope').collect()", "nope", 12),
        ("return {MARKS: pl.DataFrame({'valeu': [1]})}", "other columns.*valeu", 11),
        ("return {MARKS: MARKS.empty().lazy()}", "as a LazyFrame", 11),
        ("return MARKS.empty()", "must return a dict", 11),
        ("return", "did not give marks", 11),
        ("return {'marks': MARKS.empty()}", "tables, not their names", 11),
        ("tables['kernels']", "kernels is a name", 12),
        ("tables[npuflow.table('ops')]", "not among the stage's needs", 12),
        ("{}['limit']", "KeyError: 'limit'", 12),
    ],
)
def test_failure_in_the_function_points_at_the_line(configure, scope, body, cause, line):
    source = STAGE.replace("#BODY", body).replace("options=Factor", f"'{scope}', Factor")
    config = configure("[mine.py:MARK, {parquet: {tables: [marks]}}]", mine=source)

    with pytest.raises(ProfileError if scope == "profile" else NpuflowError, match=cause) as error:
        npuflow.run(config, settings={"select.ranks": 0})

    assert f"({config.parent}/mine.py, line {line})" in str(error.value)
    assert "report it" not in str(error.value)


@pytest.mark.parametrize("scope", ["profile", "run"])
def test_misspelt_table_in_the_function_points_at_the_line(configure, scope):
    source = STAGE.replace("#BODY", "npuflow.table('kernls')")
    source = source.replace("options=Factor", f"'{scope}', Factor")
    config = configure("[mine.py:MARK, {parquet: {tables: [marks]}}]", mine=source)

    with pytest.raises(ConfigError) as error:
        npuflow.run(config, settings={"select.ranks": 0})

    assert str(error.value).endswith(f"Did you mean 'kernels'? ({config.parent}/mine.py, line 12)")


def test_edit_of_the_file_or_of_what_it_imports_redoes_the_results(configure):
    source = STAGE.replace("#BODY", "from .helpers import BASE").replace("10 *", "10 * BASE *")
    config = configure("[mine.py:MARK]", mine=source, helpers="BASE = 1", unused="")
    assert values(npuflow.run(config)) == [10, 10]

    write(config.parent / "unused.py", "A = 1")
    assert reused(npuflow.run(config)) == {True}
    write(config.parent / "mine.py", source.replace("10 *", "20 *"))
    assert values(npuflow.run(config)) == [20, 20]
    write(config.parent / "helpers.py", "BASE = 2")
    assert values(npuflow.run(config)) == [40, 40]


def test_edit_of_a_run_wide_stage_keeps_the_profiles(configure):
    source = STAGE.replace("options=Factor", "'run', Factor").replace("]\n)", "], run_wide=True)")
    config = configure("[mine.py:MARK]", mine=source)
    npuflow.run(config)

    write(config.parent / "mine.py", source.replace("10 *", "20 *"))
    result = npuflow.run(config)

    assert (values(result), reused(result)) == ([20], {True})


def test_module_is_imported_again_once_it_is_edited(configure, tmp_path, monkeypatch):
    write(tmp_path / "site/team/__init__.py", "")
    path = write(tmp_path / "site/team/marks.py", STAGE)
    monkeypatch.syspath_prepend(tmp_path / "site")
    config = configure("[team.marks:MARK]")
    import_module("team.marks")  # as a notebook may, before the first edit
    try:
        for value in (20, 30):
            write(path, STAGE.replace("10 *", f"{value} *"))
            assert values(npuflow.run(config)) == [value, value]
        assert reused(npuflow.run(config)) == {True}
    finally:
        del sys.modules["team"], sys.modules["team.marks"]


def test_stage_with_no_file_is_never_reused(configure, monkeypatch):
    monkeypatch.setitem(sys.modules, "cells", cells := types.ModuleType("cells"))
    for value in (10, 20):
        exec(STAGE.replace("10 *", f"{value} *"), vars(cells))
        assert values(npuflow.run(configure("[cells:MARK]"))) == [value, value]


def test_files_with_one_name_stay_apart_and_neighbours_share_a_table(configure):
    doubled = STAGE.replace("#TOP", "from .mine import MARKS as FIRST").replace('"marks"', '"more"')
    doubled = doubled.replace("[KERNELS]", "[FIRST]").replace("10 *", "tables[FIRST][0, 0] + 1 *")
    other = STAGE.replace('"marks"', '"others"').replace("10 *", "20 *")
    files = {"a/mine": STAGE, "a/my-next.v2": doubled, "b/mine": other}
    config = configure("[a/my-next.v2.py:MARK, a/mine.py:MARK, b/mine.py:MARK]", **files)

    result = npuflow.run(config)

    assert [values(result, name)[0] for name in ("marks", "more", "others")] == [10, 11, 20]


def own_findings(result):
    findings = result.tables["findings"].filter(rank=0)
    return {rule: (title, n) for rule, title, n in findings["rule", "title", "count"].rows()}


def test_rules_have_options_and_ids_of_their_own_and_follow_edits(configure):
    rules = "{a/rule.py:LONGEST: {top: 2}, b/rule.py:LONGEST: }"
    files = {"a/rule": RULE, "b/rule": RULE.replace("Title A", "Title B")}
    config = configure(f"[{{advisor: {{rules: {rules}}}}}]", **files)

    first = own_findings(npuflow.run(config))
    write(config.parent / "b/rule.py", RULE.replace("Title A", "Title C"))
    edited = own_findings(result := npuflow.run(config))
    written = json.loads((result.output / "manifest.json").read_text())["config"]
    off = npuflow.run(written, settings={"advisor.rules.project/a/rule.py:LONGEST": False})

    assert (first["longest"], first["longest_2"]) == (("Title A", 2), ("Title B", 1))
    assert edited["longest_2"] == ("Title C", 1)
    checks = off.tables["checks"].filter(rank=0, subject="The longest kernels")
    assert checks["rule", "status"].rows() == [("longest", "switched_off"), ("longest_2", "found")]
    assert "longest" not in own_findings(npuflow.run(configure("[advisor]")))


@pytest.mark.parametrize(
    ("body", "cause", "line"),
    [
        ("tables[KERNELS].select('nope')", "nope", 7),
        ("return npuflow.Finding('A', tables[KERNELS].select('name'), during='always')", "_ns", 5),
        ("tables['kernels']", "kernels is a name", 7),
        ("return tables[KERNELS]", "a list of them or None, not this DataFrame", 5),
    ],
)
def test_failed_rule_points_at_the_line_and_says_how_to_switch_it_off(configure, body, cause, line):
    config = configure("[{advisor: {rules: {r.py:LONGEST: true}}}]", r=RULE.replace("#BODY", body))

    result = npuflow.run(config, settings={"select.ranks": 0})

    [detail] = result.tables["problems"].filter(kind="failed_rule:longest")["detail"]
    assert result.exit_code == 3
    assert cause in detail
    assert f"({config.parent}/r.py, line {line})" in detail
    setting = detail.rpartition(" with ")[2].removesuffix(".")
    plan = Plan(load_config(config, settings=[setting]))
    assert "longest" not in plan.options()["advisor"].enabled()


BOTH = "[mine.py:MARK, {advisor: {rules: {rule.py:LONGEST: {top: 2}}}}]"


def test_worker_processes_run_the_edited_code(configure, monkeypatch):
    monkeypatch.setattr(this_machine, "_WORK_PER_PROCESS_BYTES", 1)
    monkeypatch.setattr(this_machine, "_MOST_PROCESSES_WITH_FIRST", 0)
    settings = {"executor.threads": 1}
    for value in (10, 20):
        config = configure(BOTH, mine=STAGE.replace("10 *", f"{value} *"), rule=RULE)

        result = npuflow.run(config, settings=settings)

        assert values(result) == [value, value]
        assert os.getpid() not in result.tables["marks"]["pid"]
        assert own_findings(result)["longest"] == ("Title A", 2)


def test_dask_worker_runs_the_edited_code_also_on_a_spread_profile(configure, monkeypatch):
    from pipeline.execute import dask_client

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        settings = {"executor": {"kind": "address", "address": cluster.scheduler_address}}
        for value in (10, 20):
            config = configure(BOTH, mine=STAGE.replace("10 *", f"{value} *"), rule=RULE)

            result = npuflow.run(config, settings=settings)

            assert (values(result), result.exit_code) == ([value, value], 0)
            assert os.getpid() not in result.tables["marks"]["pid"]
            assert own_findings(result)["longest"] == ("Title A", 2)
            monkeypatch.setattr(
                dask_client, "worth_spreading", lambda _, jobs, slots: {jobs[0].profile.id}
            )


def test_plan_and_the_commands_that_submit_writes(configure, tmp_path):
    config = configure("[mine.py:MARK, parquet]", mine=STAGE)
    given = [config, "--set", "mine.py:MARK.factor=4"]

    plan = cli("plan", *given).stdout
    scripts = cli("submit", *given, "--dry-run").stdout
    last = shlex.split(scripts.splitlines()[-1])
    arguments = last[last.index("run") :]
    shard = cli(*arguments, "--shard", "0/2")
    whole = cli(*arguments)

    assert 'mine.py:MARK  listed  {"factor": 4}' in plan
    assert (shard.returncode, whole.returncode) == (0, 0), shard.stderr + whole.stderr
    result = npuflow.open(tmp_path / "out")
    assert (values(result), reused(result)) == ([40, 40], {True, False})


def test_reading_an_output_folder_runs_none_of_its_code(job, tmp_path):
    leaves_a_trace = f"open({str(tmp_path / 'imported')!r}, 'w').close()\n"
    write(tmp_path / "mine.py", leaves_a_trace + STAGE)
    write(tmp_path / "rule.py", leaves_a_trace + RULE)
    added = {"mine.py:MARK": True, "advisor.rules.rule.py:LONGEST": True, "report": False}
    npuflow.analyze(job, "out", settings=added)
    (tmp_path / "imported").unlink()

    opened = npuflow.open("out")
    shown = opened._repr_html_()
    query = cli("sql", "out", "-f", "csv", "SELECT SUM(value) FROM marks")
    timeline = cli("timeline", "out", "-o", "timeline.json", "--ranks", "0")

    assert (values(opened), query.stdout.split()[-1], timeline.returncode) == ([10, 10], "20", 0)
    assert "Title A" in shown
    assert not (tmp_path / "imported").exists()
