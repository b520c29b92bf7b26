import pytest
import yaml

from tests.support import cli


def answers_in(folder):
    return yaml.safe_load((folder / "answers/answers.yaml").read_text("utf-8"))


def test_default_is_a_healthy_job_of_eight_ranks(tmp_path):
    done = cli("simulate", "-o", tmp_path)

    assert done.returncode == 0, done.stderr
    assert "Synthetic job: 8 ranks (tensor 2 x pipeline 1 x data 4)" in done.stdout
    assert len(list(tmp_path.glob("*_ascend_pt"))) == 8
    assert answers_in(tmp_path)["faults"] == []


def test_flags_and_settings_shape_the_job(tmp_path):
    done = cli(
        *("simulate", "-o", tmp_path, "--ranks", 6, "--steps", 2, "--seed", 7),
        *("--set", "pipeline_parallel=2", "--set", "faults=[{kind: ai_cpu, stage: 0, size: 5}]"),
        *("--fault", "slow_kernels:4"),
    )

    assert done.returncode == 0, done.stderr
    answers = answers_in(tmp_path)
    assert answers["synthetic"] is True
    assert [answers["job"][key] for key in ("data_parallel", "steps", "seed")] == [3, 2, 7]
    assert [(one["kind"], one["ranks"], one["size"]) for one in answers["faults"]] == [
        ("ai_cpu", [0, 1, 2], 5),
        ("slow_kernels", [4], 0.3),
    ]
    assert "Planted: slow_kernels on rank 4" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "layer=3"], "Did you mean 'layers'?"),
        (["--fault", "slow_link:first"], "faults.0.rank"),
        (["--ranks", "5", "--set", "tensor_parallel=2"], "--ranks 5 is not tensor_parallel 2"),
        (["--tasks", "1000000000"], "too large"),
    ],
)
def test_mistake_is_explained_and_nothing_is_written(tmp_path, arguments, message):
    done = cli("simulate", "-o", tmp_path / "out", *arguments)

    assert done.returncode == 2
    assert message in done.stderr
    assert not (tmp_path / "out").exists()
