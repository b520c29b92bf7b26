"""What is decided about a URL before any request."""

import sys
from pathlib import Path

import pytest

from pipeline.config.loading import load_config
from pipeline.errors import ConfigError
from pipeline.inputs.object_storage import needs_bucket_in_host
from pipeline.urls import as_given
from tests.support import cli
from tests.support.copied_inputs import run
from tests.support.object_storage import keep_to_loopback


def inputs(source, **arguments):
    config = load_config(source, **arguments)
    return [as_given(path) for _, paths in config.inputs() for path in paths]


def test_url_is_not_made_relative_to_the_config(tmp_path, monkeypatch):
    monkeypatch.setenv("JOB", "job-1")
    config = tmp_path / "run.yaml"
    config.write_text("input: {base: 's3://b/${JOB}/', other: here}\nstages: [csv]")

    assert inputs(config) == ["s3://b/job-1", f"{tmp_path}/here"]
    assert inputs(config, input=[Path("s3://b/r?nk*"), "S3://b"]) == ["s3://b/r?nk*", "s3://b"]


def test_folder_that_is_named_like_a_url_stays_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s3:/b/job").mkdir(parents=True)

    assert inputs({"stages": ["csv"]}, input="s3://b/job") == [f"{tmp_path}/s3:/b/job"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://KEY:SECRET@bucket/job", "may hold no credentials"),
        ("s3://KEY:SE/SECRET@bucket/job", "may hold no credentials"),
        ("s3://bucket/job?X-Amz-Signature=SECRET", "may hold no credentials"),
        ("obs://KEY:SECRET@bucket/job", "write s3://BUCKET/KEY and set AWS_ENDPOINT_URL"),
        ("s3://", "s3://BUCKET/KEY"),
        ("s3://dumps-*/job", "whole name"),
        ("s3://bucket/../job", "no '..'"),
    ],
)
def test_refusal_of_a_url_does_not_repeat_it(url, message):
    with pytest.raises(ConfigError, match=message) as raised:
        inputs({"stages": ["csv"]}, input=url)

    assert "SECRET" not in str(raised.value).replace("AWS_SECRET", "")


@pytest.mark.parametrize("key", ["output", "executor.scratch"])
def test_only_the_input_can_be_a_url(key):
    with pytest.raises(ConfigError, match=f"{key}: only the input can be in object storage"):
        load_config({"stages": ["csv"]}, settings=[f"{key}=s3://bucket/out"])


@pytest.mark.parametrize("command", [["simulate"], ["timeline", "out"], ["analyze", "job"]])
def test_no_command_takes_a_url_for_a_folder_to_write(tmp_path, command):
    done = cli(*command, "-o", "s3://bucket/out", cwd=tmp_path)

    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "--output: only the input can be in object storage" in done.stderr


def test_missing_extra_says_how_to_install_it(tmp_path, monkeypatch):
    keep_to_loopback(monkeypatch, 0)
    monkeypatch.setitem(sys.modules, "s3fs", None)

    with pytest.raises(ConfigError, match=r's3://bucket/job: .* s3fs.*pip install "\.\[s3\]"'):
        run("s3://bucket/job", tmp_path / "out")

    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("endpoint", "expected"),
    [
        ("https://obs.cn-north-4.myhuaweicloud.com", True),
        ("https://obs.eu-west-101.myhuaweicloud.eu:443/", True),
        ("http://127.0.0.1:8333", False),
    ],
)
def test_obs_is_known_by_its_endpoint(endpoint, expected):
    assert needs_bucket_in_host(endpoint) is expected
