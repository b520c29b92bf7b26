"""The tests with a real Slurm run under `scripts/slurm-node run`, and skip without it."""

import os
import subprocess

import pytest

from pipeline.execute import slurm
from pipeline.execute.shell_quoting import command_line
from tests.support.engine import needs_slurm, results, wait_for

ODD = 'it\'s "$HOME" `a` %j 100%\n结果'


def test_bash_reads_back_the_words_of_a_command_line():
    words = [ODD, "", "a\\b\t'", "\x1b1", "\udcff", "~"]
    script = command_line(["printf", "%s\\0", *words])

    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout

    assert os.fsdecode(printed).split("\0")[:-1] == words
    assert script.isprintable()


@pytest.mark.parametrize(
    ("asked", "profiles", "limit", "shards"),
    [(None, 17, 1001, 2), (None, 9999, 1001, 100), (8, 3, 1001, 3), (2000, 4096, 1001, 1001)],
)
def test_shards_fit_the_profiles_and_the_largest_array(asked, profiles, limit, shards):
    assert slurm.shard_count(asked, profiles, limit) == shards


def test_array_limit_is_the_lower_of_two_settings(monkeypatch):
    shown = "MaxArraySize            = 100001\nSchedulerParameters     = a,max_array_tasks=500\n"
    monkeypatch.setattr(slurm, "_call", lambda command: shown)

    assert slurm.max_array_tasks() == 500


def test_dry_run_prints_scripts_that_work_and_writes_nothing(toys):
    toys.output = toys.folder / ODD
    options = ["--shards=2", "--max-running=1", "--memory=2G", "--sbatch=--comment=a b"]

    done = toys.cli("submit", "run.yaml", "-o", ODD, "--dry-run", *options)

    assert not toys.output.exists()
    array, last = done.stdout.split("\n\n")
    assert {"#SBATCH --array=0-1%1", "#SBATCH --mem=2G", '#SBATCH --comment="a b"'} <= set(
        array.splitlines()
    )
    assert "--dependency=afterany:" in last
    for script, index in ((array, "0"), (array, "1"), (last, "")):
        environ = toys.environ | {"SLURM_ARRAY_TASK_ID": index}
        subprocess.run(["bash", "-c", script], env=environ, check=True, capture_output=True)
    assert [one["reused"] for one in toys.manifest()["profiles"]] == [True] * 3


@pytest.mark.parametrize(
    ("option", "code", "message"),
    [
        ("--set=total.at_mots=1", 2, "Did you mean"),
        ("--set=executor={kind: address, address: a}", 2, "shards use no scheduler"),
        ("--partition=a", 1, "Submit from a Slurm login node"),
    ],
)
def test_mistake_shows_before_anything_is_submitted(toys, option, code, message):
    done = toys.cli("submit", "run.yaml", option, env=toys.environ | {"PATH": str(toys.folder)})

    assert (done.returncode, message in done.stderr) == (code, True)
    assert not toys.output.exists()


@pytest.mark.parametrize("option", ["--time=1\necho hello", "--sbatch=--array=0-9"])
def test_option_cannot_add_a_line_to_the_script_or_change_the_array(toys, option):
    done = toys.cli("submit", "run.yaml", "--dry-run", option)

    assert (done.returncode, done.stdout) == (2, "")


@needs_slurm
@pytest.mark.parametrize(("name", "logs"), [(ODD, 5), ("back\\slash %j", 1)], ids=["odd", "slash"])
def test_slurm_runs_the_array_and_then_the_last_job(toys, name, logs):
    toys.output = toys.folder / name
    toys.write(3, do="damage")
    toys.write(4)
    options = ["--shards=5", "--cpus=1", "--time=10", '--sbatch=--comment=a "b" #c']
    site = {"SBATCH_PARTITION": "nowhere"}  # it wins over a directive in the script

    done = toys.cli(
        "submit", "run.yaml", "-o", name, *options, "--sbatch=-p test", env=toys.environ | site
    )

    assert done.returncode == 0, done.stderr
    assert "4 shards, not 5" in done.stderr  # the node's MaxArraySize
    wait_for((toys.output / "manifest.json").exists, seconds=300)
    assert [one["reused"] for one in toys.manifest()["profiles"]] == [True] * 5
    assert len(list(toys.output.glob("slurm/*.log"))) == logs
    assert results(toys.output) == toys.clean_results()


@needs_slurm
def test_refusal_of_sbatch_is_passed_on(toys):
    done = toys.cli("submit", "run.yaml", "--partition=nowhere")

    assert done.returncode == 1
    assert "invalid partition" in done.stderr.lower()
