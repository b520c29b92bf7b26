import polars as pl
import pytest

from stages.compare.step_parts import METRICS
from stages.model.compared_step import account_view, metric_names
from stages.model.messages import LANGUAGES, say
from tests.support.report import Read, run_preset, write_trace


def compared(folder, base, other, options=None, **config):
    sides = {
        "base": write_trace(folder / "main/trace.json", base),
        "other": write_trace(folder / "branch/trace.json", other),
    }
    stages = [{"compare": options or {}}, "report"]
    return Read(run_preset("compare", sides, folder / "out", stages=stages, **config))


def test_the_slower_kernel_leads_and_the_waterfall_sums_to_the_other_step(tmp_path):
    page = compared(tmp_path, {"gemm": 1000, "relu": 300}, {"gemm": 1500, "norm": 100})

    assert "main/trace.json → branch/trace.json" in page.text["overview"]
    assert "gemm +500.0 µs 1.00 ms → 1.50 ms" in page.text["overview"]
    ((view,),) = page.charts["waterfall"].values()
    assert view["labels"][:2] == ["Base", "gemm"]
    assert sum(view["values"][:-1]) == pytest.approx(view["values"][-1])
    assert [(row[0], row[3], row[-1]) for row in page.rows["kernels"][1:4]] == [
        ("gemm", "+500.0 µs", "slower"),
        ("relu", "−300.0 µs", "only in base"),
        ("norm", "+100.0 µs", "only in other"),
    ]


@pytest.mark.parametrize(
    ("steps", "color", "coloured"), [(1, "idle_unknown", False), (3, "slower", True)]
)
def test_a_change_has_a_colour_only_if_it_is_told_from_noise(tmp_path, steps, color, coloured):
    sides = {
        side: write_trace(tmp_path / f"{side}.json", {"gemm": length}, steps)
        for side, length in (("base", 1000), ("other", 1500))
    }

    path = run_preset("compare", sides, tmp_path / "out", stages=["compare", "report"])

    ((view,),) = Read(path).charts["waterfall"].values()
    assert dict(zip(view["labels"], view["colors"], strict=True))["gemm"] == color
    assert ('class="number bad"' in path.read_text()) == coloured
    assert ('<b class="bad">' in path.read_text()) == coloured


def test_the_parts_of_the_step_have_the_run_reports_names():
    alike = {"vector": "vector", "tensor_move": "copy", "matmul": "matmul"}
    alike |= {name: name for name in ("idle_host", "idle_stream", "idle_other")}

    for language in LANGUAGES:
        names = metric_names(language)
        for metric, part in alike.items():
            assert names[metric] == say(f"report.step_part.{part}", language)


def test_a_run_against_itself_has_no_causes(tmp_path):
    page = compared(tmp_path, {"gemm": 1000}, {"gemm": 1000})

    assert "The step time is the same: 10.00 ms." in page.text["overview"]
    assert "waterfall" not in page.text


def test_only_the_kinds_that_were_asked_for_are_shown(tmp_path):
    page = compared(tmp_path, {"gemm": 1000}, {"gemm": 1500}, {"kinds": ["kernels"]})

    assert list(page.text) == ["overview", "kernels", "sides", "input"]
    assert "The step times were not compared." in page.text["overview"]


def test_a_longer_step_and_the_gate_that_it_fails_are_on_the_first_screen(tmp_path):
    sides = {
        "base": write_trace(tmp_path / "a.json", {"gemm": 1000}),
        "other": write_trace(tmp_path / "b.json", {"gemm": 1000}, step_us=12_000),
    }
    stages = [{"compare": {"fail_over": "5%"}}, "report"]

    first = Read(run_preset("compare", sides, tmp_path / "out", stages=stages)).text["overview"]

    assert "The step takes 20.0% longer: 10.00 ms → 12.00 ms." in first
    assert "The gate failed" in first


def test_the_catalogue_has_every_title_that_the_comparison_gives():
    overall = pl.DataFrame({"metric": list(METRICS), "depth": 0})

    shown = account_view(overall, "zh")

    assert shown.filter(pl.col("label") == pl.col("metric")).is_empty()
    assert dict(shown.select("metric", "label").rows())["wait"] == "等待其他 rank"
