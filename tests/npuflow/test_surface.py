"""What is public stays, and the pages that list it follow the code."""

import re

import pytest

import npuflow
from scripts.reference import promises, settings
from scripts.reference.pages import PAGES
from tests.support import ROOT, cli


def test_nothing_that_was_promised_has_gone():
    promised = promises.promised()

    assert "table kernels.start_ns: Int64" in promised
    assert sorted(promised - promises.surface()) == []


def test_renamed_parameter_breaks_a_promise(monkeypatch):
    def run(config, *, inputs=None, output=None) -> None:
        """Run it."""

    monkeypatch.setattr(npuflow, "run", run, raising=False)

    assert "python npuflow.run takes input" in promises.promised() - promises.surface()


@pytest.mark.parametrize("name", PAGES)
def test_generated_page_is_current(name):
    is_current = (ROOT / name).read_text(encoding="utf-8") == PAGES[name]()

    assert is_current, "run `python -m scripts.reference`"


def test_every_option_is_described():
    keys = [*settings.config_keys(), *(key for *_, keys in settings.stages() for key in keys)]

    assert [key.path for key in keys if not key.description] == []


def test_listed_environment_variables_are_those_of_the_code():
    files = (
        path for name in ("npuflow", "pipeline", "stages") for path in (ROOT / name).rglob("*.py")
    )
    source = "".join(path.read_text(encoding="utf-8") for path in files)

    assert set(re.findall(r'"((?:NPUFLOW|SLURM|POLARS)_\w+)"', source)) == set(settings.ENVIRONMENT)


def test_private_key_is_neither_promised_nor_in_the_schema():
    schema = cli("stages", "--schema").stdout

    assert "key executor.memory_limit" in promises.surface()
    assert "key executor.window_rows" not in promises.surface()
    assert '"memory_limit"' in schema
    assert "window_rows" not in schema


def test_stage_with_several_parts_is_described_as_a_whole():
    described = {name: description for name, description, _ in settings.stages()}

    assert described["compare"].startswith("Compare two runs")
