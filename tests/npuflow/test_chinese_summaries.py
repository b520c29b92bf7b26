"""With `language: zh`, no summary in the terminal has an English sentence."""

import re

import pytest
from typer.testing import CliRunner

from npuflow._cli.app import app
from tests.support.report import Read, write_trace

ENGLISH = r"\b[A-Za-z]+ [a-z]+ [a-z]+\b|Profiles|Rows|Open|Result|Notes|slower|difference"


@pytest.mark.parametrize("command", ["analyze", "export", "compare"])
def test_a_summary_with_damage_is_chinese(tmp_path, command):
    whole = write_trace(tmp_path / "a.json", {"gemm": 1000}, steps=3)
    cut = write_trace(tmp_path / "b.json", {"gemm": 1500}, steps=4)
    cut.write_text(cut.read_text()[:-30])
    inputs = [whole, cut, "--fail-over", "50%"] if command == "compare" else [cut]
    arguments = [command, *inputs, "-o", tmp_path / "out", "--set", "language=zh"]

    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    assert done.exit_code == 3
    assert f"{cut}: 文件在事件列表中间结束" in done.stdout
    assert not re.findall(ENGLISH, done.stdout)
    if command != "export":
        damage = Read(tmp_path / "out/report.html").rows["input"][1]
        assert damage[-1].startswith("文件在事件列表中间结束")
        assert "The file ends inside its list of events" in damage[-1]
