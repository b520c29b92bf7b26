import json
import os
import pty
import resource
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.engine import finish, results, wait_for


def test_run_logs_plain_lines_and_ends_with_a_summary(toys):
    toys.write(1, do="damage")

    done = toys.cli("run", "run.yaml")

    assert done.returncode == 3
    assert [line.split(" ", 2)[2][:3] for line in done.stderr.splitlines()[1:]] == [
        "1/3",
        "2/3",
        "3/3",
    ]
    assert "Profiles: 3 (3 kineto)" in done.stdout
    assert f"cut x 1: {toys.input}/rank1.json: One number is cut." in done.stdout
    assert done.stdout.endswith(f"Results are in {toys.output}\n")


def test_terminal_gets_a_bar_and_no_log(toys):
    reader, writer = pty.openpty()

    done = toys.cli("run", "run.yaml", stderr=writer, env={**toys.environ, "TERM": "xterm"})

    shown = os.read(reader, 1 << 16).decode(errors="replace")
    for descriptor in (reader, writer):
        os.close(descriptor)
    assert done.returncode == 0
    assert "\x1b[" in shown
    assert "profiles found" not in shown


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["run", "gone.yaml"], 2, "gone.yaml: cannot be read"),
        (["run", "run.yaml", "--set", "total.at_mots=1"], 2, "Did you mean 'at_most'"),
        (["run", "run.yaml", "-o", ""], 2, "the path is empty"),
        (["export", "", "-o", "out"], 2, "the path is empty"),
        (["run", "run.yaml", "--shard", "3/3"], 2, "I from 0"),
        (["run", "run.yaml", "-i", "gone\x1b[2J"], 1, "gone\\x1b[2J: there is no such file"),
        (["run", "run.yaml", "--set", "total.at_most=1"], 4, "3/3"),
    ],
)
def test_mistake_gets_its_exit_code_and_no_traceback(toys, arguments, code, message):
    done = toys.cli(*arguments)

    assert done.returncode == code
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_ends_a_busy_run_and_a_rerun_finishes_it(toys, number):
    toys.write(0, rows=[(0, 1, 1)] * 99)  # the largest, so it is done first
    toys.hold(1)
    running = toys.start("run", "run.yaml", "--set", "executor.profiles_in_flight=1")
    wait_for(toys.holders)
    # Rank 1 starts while rank 0 is still being stored.
    state = toys.output / ".npuflow/state/rank0.json.json"
    wait_for(lambda: state.exists() and json.loads(state.read_bytes())["key"])

    running.send_signal(number)
    stopped = finish(running)

    if number != signal.SIGKILL:
        assert stopped.returncode == 128 + number
        assert "Traceback" not in stopped.stderr
        assert f"To continue: npuflow {shlex.join(running.args[3:])}" in stopped.stderr
        assert not list(toys.output.glob(".npuflow/scratch*"))
    toys.release()
    assert "1 already done" in toys.cli("run", "run.yaml").stdout
    assert results(toys.output) == toys.clean_results()
    assert not list(toys.output.glob(".npuflow/scratch*"))


def test_failed_write_exits_with_1_and_a_rerun_finishes(toys):
    toys.write(1, rows=[(0, 1, n * 7919 % 10007) for n in range(5000)])
    toys.config.write_text(
        "input: in\noutput: out\nstages: [total, parquet, numbers: {chunk: 9999}]"
    )

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    # Python would leave a cut .pyc file, which then breaks every import of its module.
    no_bytecode = toys.environ | {"PYTHONDONTWRITEBYTECODE": "1"}

    done = toys.cli("run", "run.yaml", preexec_fn=small_disk, env=no_bytecode)

    assert done.returncode == 1
    assert "numbers/rank1.json.parquet: cannot be written: File too large. Free some" in done.stderr
    assert "To continue: npuflow run run.yaml" in done.stderr
    assert toys.cli("run", "run.yaml").returncode == 0
    assert results(toys.output) == toys.clean_results()


def test_shards_run_at_once_in_a_new_folder(toys):
    for rank in range(3):
        toys.hold(rank)
    shards = [toys.start("run", "run.yaml", "--shard", f"{index}/3") for index in range(3)]
    wait_for(lambda: len(toys.holders()) == 3)
    toys.release()

    assert [finish(shard).returncode for shard in shards] == [0, 0, 0]
    assert "3 already done" in toys.cli("run", "run.yaml").stdout
    assert results(toys.output) == toys.clean_results()


def test_chinese_paths_work_in_an_ascii_locale(toys):
    (toys.input / "节点 一").mkdir()
    (toys.input / "rank0.json").rename(toys.input / "节点 一/rank0.json")
    toys.config.write_text("input: in\noutput: in/结果\nstages: [total]", encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    done = [toys.cli("run", "run.yaml", env=toys.environ | ascii_only) for _ in range(2)]

    assert (toys.input / "结果/total.txt").read_text() == "60"
    assert "Profiles: 3 (3 kineto, 3 already done)" in done[1].stdout


def test_closed_pipe_gets_no_traceback_and_keeps_the_exit_code(toys):
    toys.write(1, do="damage")
    running = toys.start("run", "run.yaml", env=toys.environ | {"PYTHONUNBUFFERED": ""})
    running.stdout.close()

    assert "Error" not in running.stderr.read()
    assert (running.wait(), toys.total()) == (3, 60)


@pytest.mark.parametrize(
    ("redirection", "code", "message"),
    [
        (">&- 2>&- <&-", 0, ""),
        ("2>/dev/full", 0, ""),
        (">/dev/full", 1, "npuflow: the standard output cannot be written: No space left"),
    ],
)
def test_run_outlives_a_stream_that_is_closed_or_full(toys, redirection, code, message):
    script = f'"$0" -m npuflow run run.yaml {redirection}'

    done = subprocess.run(
        ["bash", "-c", script, sys.executable],
        cwd=toys.folder,
        env=toys.environ,
        capture_output=True,
        text=True,
    )

    assert (done.returncode, toys.total()) == (code, 60)
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["pipeline", "stages"])
def test_user_s_module_of_a_private_name_does_not_break_the_command(toys, name):
    (toys.folder / f"{name}.py").write_text("raise SystemExit('the wrong one')")
    (toys.folder / "script.py").write_text("import npuflow")

    assert toys.cli("run", "run.yaml").returncode == 0
    assert f"{name}.py hides npuflow's own" in toys.cli(program=["script.py"]).stderr


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"polars", "dask", "pydantic", "plotly", "numpy"}),
        (["run", "run.yaml"], {"distributed", "plotly"}),
    ],
)
def test_heavy_libraries_are_imported_only_when_needed(toys, arguments, unwanted):
    done = toys.cli(*arguments, program=["-X", "importtime", "-m", "npuflow"])

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted


def test_stages_does_not_pass_off_some_of_a_stage_s_needs_as_all(toys):
    listed = toys.cli("stages", "advisor").stdout

    assert (
        "needs: collectives, step_time, segments, (tables that depend on its options)\n" in listed
    )


def test_plan_shows_profiles_stages_and_graph_and_writes_nothing(toys):
    done = toys.cli("plan", "run.yaml", "--set", "numbers.scale=2")

    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert any(line.startswith("rank2.json ") and " kineto - " in line for line in lines)
    assert {'numbers listed {"scale": 2}', "sums added"} <= set(lines)
    assert {"sums per device numbers -> sums", "total per run sums -> total"} <= set(lines)
    assert not toys.output.exists()


def test_plan_works_with_no_input(toys):
    toys.config.write_text("stages: [total]")

    done = toys.cli("plan", "run.yaml")

    assert done.returncode == 0
    assert "Graph of each raw or text or database or kineto or msprof_op profile" in done.stdout


@pytest.mark.parametrize(
    ("stages", "warns"), [("[numbers]", True), ("[parquet]", True), ("[numbers, parquet]", False)]
)
def test_a_config_that_keeps_no_table_says_so(toys, stages, warns):
    toys.config.write_text(f"input: in\noutput: out\nstages: {stages}")

    done = toys.cli("run", toys.config)

    assert (done.returncode, "stages: only `problems` and" in done.stderr) == (0, warns)


def test_stages_lists_a_user_s_stage_with_its_options(toys):
    listed = toys.cli("stages").stdout

    assert "numbers: Read the numbers.\n  scope: chunk\n  gives: numbers\n" in listed
    assert "option scale = 1  Multiplies each number." in listed


def test_schema_describes_a_config_as_it_is_written(toys):
    schema = json.loads(toys.cli("stages", "--schema").stdout)

    definitions, keys = schema["$defs"], schema["properties"]
    assert "origin" not in keys
    assert {"type": "string"} in keys["input"]["anyOf"]
    assert "numbers" in keys["stages"]["anyOf"][0]["items"]["anyOf"][0]["enum"]
    assert {"$ref": "#/$defs/NumberOptions"} in definitions["Stages"]["properties"]["numbers"][
        "anyOf"
    ]
    ranks = definitions["Selection"]["properties"]["ranks"]["anyOf"]
    assert {one["type"] for one in ranks} == {"array", "integer", "null"}


def test_python_run_returns_frames_and_prints_nothing(toys, capsys):
    import npuflow

    result = npuflow.run({"stages": ["total"]}, input=toys.input, output=toys.output)

    assert result.exit_code == 0
    assert result.tables["numbers"]["value"].sum() == 60
    assert result.timings.stats("sums").count == 6
    assert capsys.readouterr() == ("", "")


def test_warning_that_cannot_be_written_does_not_fail_the_command(toys):
    toys.run()
    (toys.output / "manifest.json").unlink()

    with Path("/dev/full").open("w") as full:
        done = toys.cli("sql", "out", "SELECT 41 + 1 AS n", "-f", "csv", stderr=full)

    assert (done.returncode, done.stdout.split()) == (0, ["n", "42"])
