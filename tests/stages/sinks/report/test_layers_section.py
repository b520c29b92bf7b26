import pytest

from stages.simulate import Job, write_job
from tests.support.report import Read, run_preset


@pytest.mark.parametrize(("language", "title"), [("en", "4 layers a pass"), ("zh", "每轮 4 层")])
def test_the_page_has_the_folded_layers_and_the_modules(tmp_path, language, title):
    write_job(Job(layers=4, steps=2), tmp_path / "job")

    page = Read(run_preset("analyze", tmp_path / "job", tmp_path / "out", language=language))

    assert page.text["layers"].count(title) == 2
    assert any(row[:2] == ["0", "RmsNorm"] for row in page.rows["layers"])
    assert any(row[:3] == ["TransformerLayer", "4", "16"] for row in page.rows["layers"])
