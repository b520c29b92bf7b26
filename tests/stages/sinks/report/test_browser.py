"""The report as a reader gets it, in the Chromium on PATH."""

import re

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

from stages.model.tables.advice import ADVICE, EVIDENCE
from stages.simulate import Fault, Job, write_job
from tests.support import CHROMIUM, DATA, needs_chromium, needs_shared
from tests.support.report import finding, large_job, report_of, rows, run_preset, write_trace

pytestmark = needs_chromium

SCRIPT = "</script><script>window.ran=1</script>"
MARKUP = "<b>x</b><br>&lt;%{y}\"'<!--"
PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=PATIENCE_MS)
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Opens a report, and fails the test on any complaint or any request for something else."""
    pages, trouble = [], []

    def opened(path, **options):
        page = browser.new_page(**{"viewport": {"width": 1366, "height": 768}, **options})
        page.set_default_timeout(PATIENCE_MS)
        own = (path.as_uri(), "data:")
        page.on("request", lambda one: one.url.startswith(own) or trouble.append(one.url))
        page.on("console", lambda one: one.type == "error" and trouble.append(one.text))
        page.on("pageerror", trouble.append)
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield opened
    for page in pages:
        page.close()
    assert not trouble


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    faults = [Fault(kind="slow_kernels", rank=2), Fault(kind="slow_dataloader")]
    write_job(Job(data_parallel=4, layers=1, faults=faults), folder / "dumps")
    return folder / "dumps"


@pytest.fixture(scope="module")
def report(job):
    return run_preset("analyze", job, job.with_name("out"))


def drawn(page):
    """How many bars, lines and heat maps each chart has, by its title."""
    marks = ".point path, .scatterlayer .js-line, .hm image"
    charts = page.locator(".chart").all()
    return [(one.get_attribute("aria-label"), one.locator(marks).count()) for one in charts]


def hover_text(page, chart, target, x=0.5, y=0.5):
    chart.scroll_into_view_if_needed()
    box = chart.locator(target).first.bounding_box()
    page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
    return chart.locator(".hovertext").first.text_content()


def test_the_first_screen_answers_and_every_chart_is_drawn(visit, report):
    page = visit(report)

    for text in ("The step is", "Rank 2 is a straggler: slow kernels"):
        expect(page.locator("#overview").get_by_text(text)).to_be_in_viewport(ratio=1)
    cards = page.locator(".cards li")
    assert cards.count() == 3
    expect(cards.last.locator(".figure")).to_be_in_viewport(ratio=1)
    assert cards.locator(".advice").evaluate_all(
        "all => all.every(one => one.scrollHeight <= one.clientHeight)"
    )
    assert "The loop waits for its data loader" in cards.locator("h3").all_inner_texts()
    assert drawn(page)[:4] == [
        ("Ranks by step", 1),
        ("Link matrix", 1),
        ("By step", 12),
        ("By rank", 16),
    ]
    assert drawn(page)[-1] == ("Device memory over time", 2)
    expect(page.locator("#breakdown .legendtext").first).to_be_visible()


def test_the_keyboard_opens_a_finding_sorts_a_table_and_changes_a_chart(visit, report):
    page = visit(report)

    page.locator(".cards a").first.press("Enter")
    expect(page.locator("#finding-1").get_by_text("What to try")).to_be_in_viewport()

    table = page.locator("#kernels table").first
    assert table.locator("td").first.inner_text() == "MatMulV3"
    table.get_by_role("button", name="Type").press("Enter")
    names = table.locator("td:first-child").all_inner_texts()
    assert names == sorted(names, key=str.lower)
    for descending in (True, False):
        table.get_by_role("button", name="Time a step").press("Space")
        texts = table.locator("td:nth-child(3)").all_inner_texts()
        times = [float(text[:-3]) * {"ms": 1000, "µs": 1}[text[-2:]] for text in texts]
        assert min(times) < 1000 < max(times)
        assert times == sorted(times, reverse=descending)
    assert table.locator("th[aria-sort]").get_attribute("aria-sort") == "ascending"

    page.locator("#job-0 select").nth(1).press("ArrowDown")
    expect(page.locator("#job-0 .chart").nth(1)).to_contain_text("GB/s")


def test_the_page_and_its_charts_follow_the_system_and_the_toggle(visit, report):
    page = visit(report, color_scheme="dark")
    panel, chart = page.locator(".hero"), page.locator(".chart .main-svg").first

    def shows(color):
        for one in (panel, chart):
            expect(one).to_have_css("background-color", color)

    shows("rgb(24, 28, 37)")
    page.locator("#theme").press("Enter")
    shows("rgb(255, 255, 255)")
    page.reload()
    shows("rgb(255, 255, 255)")
    page.locator("#theme").click()
    shows("rgb(24, 28, 37)")
    page.emulate_media(color_scheme="light")
    shows("rgb(255, 255, 255)")


def test_a_narrow_window_does_not_scroll_sideways(visit, report):
    page = visit(report)

    page.set_viewport_size({"width": 360, "height": 700})
    page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")

    expect(page.locator(".chart .main-svg").first).to_have_attribute(
        "width", re.compile(r"^\d{3}$")
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_in_chinese_no_sentence_is_english(visit, job):
    page = visit(run_preset("analyze", job, job.with_name("zh"), language="zh"))
    page.locator("details.panel").evaluate_all("all => all.forEach(one => one.open = true)")

    assert page.locator("html").get_attribute("lang") == "zh-CN"
    assert "rank 2 是慢卡" in page.locator("#overview").inner_text()
    assert page.locator("#breakdown .legendtext").first.text_content() == "计算"
    assert not re.findall(r"\b[a-z]+ [a-z]+ [a-z]+\b", page.locator("body").inner_text())


def test_names_from_a_profile_stay_text_in_the_title_and_the_tables(visit, tmp_path):
    for name in ("<script>", "<b>"):
        write_trace(tmp_path / "<i>" / f"{name}.json", {"<script>": 900, SCRIPT: 500, MARKUP: 100})

    page = visit(run_preset("analyze", tmp_path / "<i>", tmp_path / "out"))

    assert page.title() == "<i> · npuflow"
    names = page.locator("#host td:first-child:visible").all_inner_texts()
    assert sorted(names) == sorted(["<script>", SCRIPT, MARKUP])
    assert page.locator("#kernels td:first-child").first.inner_text() == "<script>"
    clip = page.locator("#timeline .clip-lanes").first
    clip.scroll_into_view_if_needed()
    clip.locator(".kernel .clip-slice").nth(2).hover()
    assert clip.locator(".clip-tip").inner_text().startswith(f"{MARKUP} · 100.0 µs")
    assert SCRIPT in clip.locator(".kernel .clip-slice").all_text_contents()
    assert page.evaluate("[window.ran, document.scripts.length]") == [None, 3]


def test_a_comparison_draws_its_waterfall_with_names_as_text(visit, tmp_path):
    sides = {
        "base": write_trace(tmp_path / "a.json", {MARKUP: 100, SCRIPT: 100}),
        "other": write_trace(tmp_path / "b.json", {MARKUP: 1900, SCRIPT: 1000}, step_us=12_000),
    }

    page = visit(run_preset("compare", sides, tmp_path / "out"))

    expect(page.get_by_text("The step takes 20.0% longer")).to_be_in_viewport()
    chart = page.locator("#waterfall .chart")
    labels = chart.locator(".ytick text").all_text_contents()
    assert labels[:2] == ["Base", MARKUP]
    assert SCRIPT in labels
    assert drawn(page)[0][1] == len(labels)
    assert hover_text(page, chart, ".point:nth-child(2) path") == f"{MARKUP}+1.80 ms"
    assert page.evaluate("window.ran") is None


def test_at_4096_ranks_pointing_at_the_hot_cell_names_the_slow_rank(visit, tmp_path):
    page = visit(report_of(tmp_path, large_job(4096, 20, slow=2731), ranks=4096))

    assert all(marks for _, marks in drawn(page))
    chart = page.get_by_role("img", name="Ranks by step")
    assert hover_text(page, chart, ".nsewdrag", x=2728 / 4096, y=0.01).startswith(
        "rank 2731, Step 0"
    )
    assert page.evaluate("document.querySelectorAll('*').length") < 20_000


def test_a_heat_map_is_read_with_the_arrow_keys(visit, tmp_path):
    page = visit(report_of(tmp_path, large_job(8, 3, slow=5), ranks=8))
    chart = page.get_by_role("img", name="Ranks by step")
    reading = page.locator("figure", has=chart).locator("output")

    assert reading.inner_text() == "rank 5, Step 0: 210 ms"
    assert chart.locator(".heatmap-label text").all_text_contents().count("210") == 3
    chart.press("ArrowDown")
    chart.press("ArrowLeft")
    assert reading.inner_text() == "rank 4, Step 1: 0 ms"


def test_a_search_finds_the_shortest_of_many_kernel_types(visit, tmp_path):
    kernels = {f"kernel{index}x": 500 - index for index in range(60)}
    trace = write_trace(tmp_path / "a.json", kernels, step_us=200_000)
    section = visit(run_preset("analyze", trace, tmp_path / "out")).locator("#kernels")

    section.get_by_role("searchbox").fill("KERNEL59")

    assert section.locator("td:first-child:visible").all_inner_texts() == ["kernel59x"]
    assert section.locator("output").inner_text() == "1 / 60"
    assert "shapes were not recorded" in section.inner_text()


def test_a_call_stack_opens_in_view(visit, tmp_path):
    stack = "\n".join(f"/opt/{'package/' * 15}model.py({line}): forward" for line in range(9))
    figures = dict.fromkeys(("step", "duration_ns", "cost_ns", "size_bytes"), 10**6)
    instance = {"rule": "rule", "cause": "", "name": "aclnnMatmul_" * 6, "note": "A note. " * 9}
    instance |= figures | {"start_ns": 17 * 10**17, "call_stack": stack}
    tables = large_job(2, 2, slow=1) | {
        ADVICE: rows(ADVICE, pl.DataFrame([finding()])),
        EVIDENCE: rows(EVIDENCE, pl.DataFrame([instance | {"place": n} for n in range(1, 11)])),
    }
    page = visit(report_of(tmp_path, tables, ranks=2))
    page.locator("#finding-1 > summary").click()
    opener = page.locator("#finding-1 td.stack summary").last

    for width in (1100, 1440):
        page.set_viewport_size({"width": width, "height": 768})
        opener.click()
        expect(page.locator(".opened pre")).to_be_in_viewport(ratio=0.99)
        expect(page.locator("#finding-1 td.name").last).to_be_in_viewport(ratio=0.9)
        opener.click()
        expect(page.locator(".opened")).to_have_count(0)


def test_two_clicks_from_the_demos_first_card_show_the_slow_kernel_above_the_wait(visit, tmp_path):
    faults = [Fault(kind="slow_kernels", rank=5), Fault(kind="ai_cpu")]
    write_job(Job(tensor_parallel=2, data_parallel=4, faults=faults), tmp_path / "job")
    page = visit(run_preset("analyze", tmp_path / "job", tmp_path / "out"))

    page.locator(".cards a").first.click()
    opener = page.locator("#finding-1 .clip-opener").first
    expect(opener).to_be_in_viewport()
    opener.click()

    late, waiting = page.locator("#clip-1-1 .clip-part").all()
    assert [one.locator("h4").inner_text() for one in (late, waiting)] == [
        "rank 5: arrives last",
        "rank 4: waits",
    ]
    kernel, wait = late.locator(".chosen"), waiting.locator(".clip-mark").first
    for one in (kernel, wait):
        expect(one).to_be_in_viewport(ratio=0.99)
    assert kernel.bounding_box()["y"] < wait.bounding_box()["y"]
    assert kernel.bounding_box()["x"] < wait.bounding_box()["x"]
    kernel.hover()
    tip = page.locator("#clip-1-1 .clip-tip").inner_text()
    assert re.search(r"MatMulV3 \[[\d,;]+\] · \d\.\d\d ms", tip)


@needs_shared
def test_the_worst_wait_of_a_real_job_is_placed_in_its_step(visit, tmp_path):
    page = visit(run_preset("analyze", DATA / "exported/two-ranks/text/level1", tmp_path))

    page.locator(".cards a").first.click()
    page.get_by_role("button", name="45.51 ms into step 50").click()

    clip = page.locator("#clip-1-1")
    assert clip.locator("h3").inner_text().endswith("79.09 ms · 45.51 ms into step 50")
    assert [one[:6] for one in clip.locator("h4").all_inner_texts()] == ["rank 1", "rank 0"]
    expect(clip.get_by_text("75.29 ms lost")).to_be_in_viewport()
    page.set_viewport_size({"width": 1100, "height": 768})
    assert page.locator("nav").evaluate("menu => menu.scrollWidth <= menu.clientWidth")


def test_the_keyboard_opens_reads_zooms_and_closes_a_clip(visit, report):
    page = visit(report)
    page.locator(".cards a").first.press("Enter")
    opener, clip = page.locator("#finding-1 .clip-opener").first, page.locator("#clip-1-1")
    reading, kernel = clip.locator("output"), clip.locator(".chosen")

    opener.press("Enter")
    page.keyboard.press("ArrowRight")
    assert re.match(r"rank 2: arrives last, Stream \d+: \w+MatMulV3 ", reading.inner_text())

    before = kernel.bounding_box()
    page.keyboard.press("+")
    assert kernel.bounding_box()["width"] == pytest.approx(2 * before["width"], abs=2)
    page.keyboard.press("0")
    assert kernel.bounding_box() == before

    page.keyboard.press("ArrowUp")
    assert "Runtime calls" in reading.inner_text()
    page.keyboard.press("Escape")
    expect(clip).to_be_hidden()
    expect(opener).to_be_focused()


def test_a_typical_step_is_zoomed_and_dragged(visit, report):
    page = visit(report)
    clip = page.locator("#timeline .clip").first
    clip.scroll_into_view_if_needed()
    ticks = clip.locator(".clip-axis span")
    expect(ticks.first).to_have_text("0 ms")

    clip.get_by_role("button", name="Zoom in").click()
    zoomed = float(ticks.first.inner_text()[:-3])
    box = clip.locator(".clip-axis").bounding_box()
    page.mouse.move(box["x"] + 600, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 5)

    assert 0 < zoomed < float(ticks.first.inner_text()[:-3])
