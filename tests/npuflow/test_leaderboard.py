import json
import shutil

import polars as pl
import pytest
from typer.testing import CliRunner

import npuflow
from npuflow._cli.app import app
from pipeline.errors import ConfigError, ProfileError
from tests.support import DATA, needs_shared
from tests.support.compare import write_trace
from tests.support.kernel_calls import jittered, write_calls, write_loop
from tests.support.msprof_op import write_launch


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def ranked(tmp_path, *paths, **options):
    config = {"stages": [{"leaderboard": options}]}
    return npuflow.run(config, input=paths, output=tmp_path / "out")


def notes_of(result):
    return dict(result.tables["leaderboard_notes"]["kind", "variants"].drop_nulls().rows())


@pytest.fixture
def variants(tmp_path):
    folder = tmp_path / "add"
    write_calls(folder / "v2", [90.0, 50.0, *jittered(10, 98)], vec_ratio=0.3)
    write_calls(folder / "v10", jittered(5, 100), name="add_tiled", vec_ratio=0.6)
    write_calls(folder / "v3", jittered(12, 100), vec_ratio=0.32)
    return folder


def test_the_command_ranks_subfolders_against_the_first(variants, tmp_path):
    out = tmp_path / "out"

    done = invoke("leaderboard", variants, "-o", out)

    assert done.exit_code == 0, done.output
    board = pl.read_parquet(out / "tables/leaderboard/*.parquet")
    assert board["variant", "name", "calls", "warmup_calls", "median_ns", "p99_ns"].rows() == [
        ("v10", "add_tiled", 100, 0, 5000, 5100),
        ("v2", "add", 100, 2, 10_000, 10_200),
        ("v3", "add", 100, 0, 12_000, 12_240),
    ]
    assert board["ratio", "verdict"].rows() == [(0.5, "faster"), (1, "base"), (1.2, "slower")]
    assert board["moved_counters"].to_list() == [["aiv_vec_ratio"], [], []]
    assert pl.read_csv(out / "csv/leaderboard.csv")["ratio"].to_list() == [0.5, 1, 1.2]
    page = (out / "report.html").read_text()
    for text in ("v10 is the fastest, at 0.500 times", "aiv_vec 30% → 60%", "Warm-up is left out"):
        assert text in done.stdout
        assert text in page
    assert 'data-kind="histograms"' in page
    assert done.stdout.startswith("Profiles: 3"), "no account of time is made"


def test_a_winner_by_a_hair_is_said_to_be_one(variants, tmp_path):
    write_calls(variants / "v11", jittered(5.01, 100))

    assert "v11 is close behind" in invoke("leaderboard", variants, "-o", tmp_path / "o").stdout


def test_it_speaks_chinese_and_keeps_names_as_text(tmp_path):
    write_calls(tmp_path / "in/<b>a", jittered(10, 20), name="<script>x</script>")
    write_calls(tmp_path / "in/=b", jittered(5, 20))

    done = invoke("leaderboard", tmp_path / "in", "-o", tmp_path / "out", "--set", "language=zh")

    page = (tmp_path / "out/report.html").read_text()
    assert "=b 最快" in done.stdout
    assert "哪个变体最快" in page
    assert "<script>x" not in page
    assert "<b>a" not in page
    assert pl.read_csv(tmp_path / "out/csv/leaderboard.csv")["variant"][0] != "=b"


def test_each_of_several_paths_is_a_variant_whatever_it_holds(tmp_path):
    for run, us in enumerate([9.9, 10, 10.1]):
        write_launch(tmp_path / f"old/run{run}", us=us)
        write_launch(tmp_path / f"new/run{run}", us=us / 2)

    board = ranked(tmp_path, tmp_path / "old", tmp_path / "new").tables["leaderboard"]

    assert board["variant", "calls", "ratio", "verdict"].rows() == [
        ("new", 3, 0.5, "faster"),
        ("old", 3, 1, "base"),
    ]


def test_a_rerun_follows_the_order_of_the_paths(variants, tmp_path):
    paths = [variants / "v2", variants / "v3"]
    ranked(tmp_path, *paths)

    board = ranked(tmp_path, *paths[::-1]).tables["leaderboard"]

    assert board.filter(verdict="base")["variant"].to_list() == ["v3"]


def test_variants_are_named_as_their_profiles_are(tmp_path):
    paths = [write_calls(tmp_path / name / "prof", jittered(10, 20)) for name in "ab"]

    tables = ranked(tmp_path, *paths).tables

    assert sorted(tables["leaderboard"]["variant"]) == ["a/prof", "b/prof"]
    assert sorted(tables["profile_names"]["name"]) == ["a/prof", "b/prof"]


def test_a_lone_variant_is_named_by_the_input_and_has_no_rival(tmp_path):
    write_launch(tmp_path / "mine/OPPROF_1_A")

    done = invoke("leaderboard", tmp_path / "mine", "-o", tmp_path / "out")

    assert (done.exit_code, "Only mine has kernels" in done.stdout) == (0, True)


def test_a_path_that_is_given_twice_is_one_variant(variants, tmp_path):
    assert ranked(tmp_path, variants, variants).tables["leaderboard_variants"].height == 1


def test_a_folder_that_only_wraps_the_variants_is_looked_through(tmp_path):
    for name in "ab":
        write_calls(tmp_path / "in/results" / name, jittered(10, 20))

    assert sorted(ranked(tmp_path, tmp_path / "in").tables["leaderboard"]["variant"]) == ["a", "b"]


def test_the_base_is_chosen_by_name_or_path(variants, tmp_path):
    for base in ("v10", str(variants / "v10")):
        board = ranked(tmp_path, variants, base=base).tables["leaderboard"]
        assert board["ratio"].to_list() == [1, 2, 2.4]
    with pytest.raises(ConfigError, match="no variant 'v1'"):
        ranked(tmp_path, variants, base="v1")


def test_another_base_reads_no_profile_again(variants, tmp_path):
    ranked(tmp_path, variants)

    ranked(tmp_path, variants, base="v10")

    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert [one["reused"] for one in manifest["profiles"]] == [True] * 3


def test_a_rerun_names_a_new_subfolder_that_has_no_profile(variants, tmp_path):
    assert "no_profile" not in notes_of(ranked(tmp_path, variants))
    (variants / "v7").mkdir()
    (variants / "latest").symlink_to("v3")

    assert notes_of(ranked(tmp_path, variants))["no_profile"] == ["v7"]


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_an_archives_subfolder_that_has_no_profile_is_named(variants, tmp_path, form):
    (variants / "v7").mkdir()
    (variants / "v7/crash.log").write_text("out of memory")
    archive = shutil.make_archive(tmp_path / "packed", form, tmp_path, variants.name)

    result = ranked(tmp_path, archive)

    assert notes_of(result)["no_profile"] == ["v7"]
    assert result.tables["problems"].is_empty()


def test_pages_name_profiles_by_the_folders_that_were_given(tmp_path):
    sides = [write_calls(tmp_path / name / f"PROF_{name}", [10] * 9).parent for name in "ab"]

    invoke("compare", *sides, "-o", tmp_path / "compared")
    invoke("analyze", sides[0], "-o", tmp_path / "one")

    assert "<h1>a → b</h1>" in (tmp_path / "compared/report.html").read_text()
    assert "<h1>a</h1>" in (tmp_path / "one/report.html").read_text()


def test_a_finding_names_a_job_of_one_profile_once(tmp_path):
    for name in ("old", "new"):
        write_loop(tmp_path / "in" / name, [("add", 2)] * 100)

    invoke("analyze", tmp_path / "in", "-o", tmp_path / "out")

    page = (tmp_path / "out/report.html").read_text()
    assert ("Job old<" in page, "old, old" in page) == (True, False)


def test_a_timeline_of_msprof_op_says_why_it_is_empty(tmp_path):
    analyzed = invoke("analyze", write_launch(tmp_path / "op"), "-o", tmp_path / "out")

    done = invoke("timeline", tmp_path / "out", "-o", tmp_path / "t.json")

    assert "records no start times, so nothing is drawn for op" in done.stdout
    assert "npuflow timeline" not in analyzed.stdout


def test_a_failed_variant_is_listed_and_the_rest_are_ranked(variants, tmp_path):
    (variants / "v1").mkdir()
    (variants / "v1/kernel_details.csv").write_text("")
    (variants / "v7").mkdir()

    result = ranked(tmp_path, variants)

    assert result.exit_code == 3
    assert result.tables["leaderboard_variants"]["variant", "status", "verdict"].rows() == [
        ("v10", "ranked", "faster"),
        ("v2", "ranked", "base"),
        ("v3", "ranked", "slower"),
        ("v1", "failed", None),
    ]
    assert (notes_of(result)["failed"], notes_of(result)["no_profile"]) == (["v1"], ["v7"])
    assert "unreadable" in invoke("leaderboard", variants, "-o", tmp_path / "shown").stdout
    with pytest.raises(ProfileError, match="is the base"):
        ranked(tmp_path, variants, base="v1")


def test_one_call_has_no_interval_and_says_so(tmp_path):
    paths = [write_launch(tmp_path / name, us=us) for name, us in (("a", 10), ("b", 8))]

    done = invoke("leaderboard", *paths, "-o", tmp_path / "out")

    row = pl.read_csv(tmp_path / "out/csv/leaderboard.csv").row(0, named=True)
    assert (row["ratio"], row["ratio_low"], row["iqr_ns"]) == (0.8, None, None)
    assert "The interval is unknown" in done.stdout


def test_models_are_ranked_by_their_kernel_time_in_a_step(tmp_path):
    split = write_trace(tmp_path / "split.json", *[{"mm": 500, "add": 200, "relu": 100}] * 3)
    fused = write_trace(tmp_path / "fused.json", *[{"mm": 500, "add_relu": 220}] * 5)

    done = invoke("leaderboard", split, fused, "-o", tmp_path / "out")

    rows = pl.read_parquet(tmp_path / "out/tables/leaderboard_variants/*.parquet")
    assert rows["variant", "basis", "time_ns", "ratio", "missing_kernels"].rows() == [
        ("fused.json", "step", 720_000, 0.9, ["add_kernel", "relu_kernel"]),
        ("split.json", "step", 800_000, 1, []),
    ]
    assert "no pair in the base" in done.stdout


def test_a_fused_kernel_compares_with_its_parts_round_by_round(tmp_path):
    split = write_loop(tmp_path / "split", [("mul", 10), ("add", 8), ("relu", 7)] * 200)
    fused = write_loop(tmp_path / "fused", [("fused", 20)] * 100)

    rows = ranked(tmp_path, split, fused).tables["leaderboard_variants"]

    assert rows["variant", "basis", "time_ns", "ratio"].rows() == [
        ("fused", "capture", 4_000_000, 0.8),
        ("split", "capture", 5_000_000, 1),
    ]


def test_variants_on_unlike_bases_each_show_the_bases_time(tmp_path):
    write_loop(tmp_path / "in/a", [("add", 20)] * 100)
    write_loop(tmp_path / "in/b", [("add", 10)] * 100)
    write_loop(tmp_path / "in/c", [("fill", 100), *[("add", 15)] * 100])

    done = invoke("leaderboard", tmp_path / "in", "-o", tmp_path / "out")

    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert any(line.startswith("1 b 10.00 µs 20.00 µs a call 0.500") for line in lines)
    assert any(line.startswith("2 c 1.600 ms 2.000 ms the capture 0.800") for line in lines)


def test_the_answer_names_a_variant_that_loses_only_by_its_set_up(tmp_path):
    write_loop(tmp_path / "in/a", [("add", 20)] * 100)
    write_loop(tmp_path / "in/b", [("add", 21)] * 100)
    write_loop(tmp_path / "in/c", [("fill", 900), *[("add", 15)] * 100])

    done = invoke("leaderboard", tmp_path / "in", "-o", tmp_path / "out")

    assert "But by its main kernel alone, c compares the other way." in done.stdout


@pytest.mark.parametrize(
    ("calls", "doubt"),
    [
        ([("randn", 300)] * 2, "But b lacks most of the base's work."),
        ([("add", 20)] * 100, "But by its main kernel alone, b compares the other way."),
    ],
)
def test_the_answer_doubts_a_winner_that_did_less(tmp_path, calls, doubt):
    write_loop(tmp_path / "in/a", [("randn", 300)] * 2 + [("add", 18)] * 100)
    write_loop(tmp_path / "in/b", calls)

    done = invoke("leaderboard", tmp_path / "in", "-o", tmp_path / "out")

    assert doubt in done.stdout
    assert doubt.replace("'", "&#39;") in (tmp_path / "out/report.html").read_text()


def test_a_better_median_does_not_hide_that_the_long_calls_doubled(tmp_path):
    write_loop(tmp_path / "in/a", [("k", 10), ("k", 10), ("k", 100)] * 100)
    write_loop(tmp_path / "in/b", [("k", 9), ("k", 9), ("k", 198)] * 100)
    gate = ["--fail-over=5%", "--gate=kernels"]

    board = invoke("leaderboard", tmp_path / "in", "-o", tmp_path / "out")
    compared = invoke("compare", tmp_path / "in/a", tmp_path / "in/b", "-o", tmp_path / "c", *gate)

    assert "The base, a, is the fastest. Next is b, at 1.800 times" in board.stdout
    assert compared.exit_code == 4
    assert "Both sides: No shapes were recorded" in compared.stdout


def test_shards_and_a_last_run_give_the_whole_board(variants, tmp_path):
    command = ["run", "leaderboard", "-i", variants, "-o", tmp_path / "out"]
    for shard in ("0/2", "1/2"):
        assert invoke(*command, "--shard", shard).exit_code == 0

    invoke(*command)

    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert all(one["reused"] for one in manifest["profiles"])
    assert pl.read_csv(tmp_path / "out/csv/leaderboard.csv")["ratio"].to_list() == [0.5, 1, 1.2]


def test_a_spilled_profile_gives_the_same_board(variants, tmp_path):
    config = {"stages": ["leaderboard"], "executor": {"window_rows": 30}}

    spilled = npuflow.run(config, input=variants, output=tmp_path / "spilled")

    assert spilled.tables["leaderboard"].equals(ranked(tmp_path, variants).tables["leaderboard"])


def test_analyze_points_separate_experiments_and_msprof_op_to_the_leaderboard(variants, tmp_path):
    for number, path in enumerate([variants, write_launch(tmp_path / "op")]):
        done = invoke("analyze", path, "-o", out := tmp_path / f"out{number}")

        assert done.exit_code == 0
        assert "`npuflow leaderboard`" in done.stdout
        assert "<code>npuflow leaderboard</code>" in (out / "report.html").read_text()
        assert "has no kernel" not in done.stdout


class TestGate:
    @pytest.fixture
    def sides(self, tmp_path):
        """A kernel gets 21% slower on a device that is mostly idle."""
        return [write_calls(tmp_path / str(us), jittered(us, 100)) for us in (10, 12.1)]

    def test_the_steps_gate_passes_and_warns(self, sides, tmp_path):
        done = invoke("compare", *sides, "-o", tmp_path / "out", "--fail-over", "5%")

        assert done.exit_code == 0
        warning = "Warning: add [1024 FLOAT] is 21.0% slower over 100 calls"
        assert warning in done.stdout
        assert warning in (tmp_path / "out/report.html").read_text()

    @pytest.mark.parametrize(("limit", "code"), [("5%", 4), ("25%", 0)])
    def test_the_kernels_gate_holds_the_leaderboards_figures(self, sides, tmp_path, limit, code):
        out = tmp_path / "compared"
        done = invoke("compare", *sides, "-o", out, "--fail-over", limit, "--gate", "kernels")

        assert done.exit_code == code
        row = ranked(tmp_path, *sides).tables["leaderboard"].row(1, named=True)
        assert f"{row['ratio_low']:.3f}–{row['ratio_high']:.3f}" in done.stdout
        assert ("21.0% slower" in (out / "report.html").read_text()) == bool(code)

    def test_equal_kernels_give_no_warning(self, sides, tmp_path):
        done = invoke("compare", sides[0], sides[0], "-o", tmp_path / "out", "--fail-over", "5%")

        assert "Warning" not in done.stdout

    def test_it_needs_a_limit(self, sides, tmp_path):
        config = {"stages": [{"compare": {"gate": "kernels"}}]}

        with pytest.raises(ConfigError, match="needs a limit"):
            npuflow.run(config, input={"base": sides[0], "other": sides[1]}, output=tmp_path / "o")

    def test_it_holds_only_the_steps_that_were_chosen(self, tmp_path):
        trace = write_trace(tmp_path / "t.json", {"mm": 500}, {"mm": 600}, {"mm": 500})
        command = ["compare", trace, trace, "-o", tmp_path / "out", "--gate", "kernels"]
        command += ["--fail-over", "5%", "--base-step", "1", "--comparison-step"]

        assert [invoke(*command, step).exit_code for step in (2, 3)] == [4, 0]

    def test_it_judges_single_launches_of_msprof_op_by_their_ratio(self, tmp_path):
        sides = [write_launch(tmp_path / str(us), us=us) for us in (10, 11)]

        done = invoke("compare", *sides, "-o", tmp_path / "o", "--fail-over=5%", "--gate=kernels")

        assert done.exit_code == 4
        assert "The interval is unknown" in done.stdout

    def test_a_result_of_msprof_op_beside_a_whole_profile_changes_nothing(self, sides, tmp_path):
        write_launch(sides[0] / "OPPROF_1_A", name="add", us=500)

        done = invoke("compare", *sides, "-o", tmp_path / "o", "--fail-over=5%", "--gate=kernels")

        assert done.exit_code == 4
        assert "21.0% slower" in done.stdout


@needs_shared
def test_a_real_benchmark_equals_the_vendors_export(tmp_path):
    cases = [DATA / "raw" / name for name in ("910b-l0-add", "910b-l0-mix")]

    board = ranked(tmp_path, *(case / "dump" for case in cases)).tables["leaderboard"]

    assert board["warmup_calls"].to_list() == [10, 4]
    for case, row in zip(cases, board.to_dicts(), strict=True):
        exported = pl.read_csv(next((case / "expected").rglob("op_summary*.csv")))
        steady = exported["Task Duration(us)"][row["warmup_calls"] :] * 1000
        assert row["calls"] == exported.height
        assert row["median_ns"] == pytest.approx(steady.median(), abs=1)
        assert row["mean_ns"] == pytest.approx(steady.mean(), abs=1)


@needs_shared
@pytest.mark.parametrize(
    ("base", "other"),
    [
        ("two-ranks/db/level1", "two-ranks/text/level1"),
        ("two-ranks/db/level1", "two-ranks/db/level0"),
        # cuDNN's autotuner gives one kernel 90 calls in the one run, and 156 in the other.
        ("gpu/resnet50-2021/num-workers-4.json.gz", "gpu/resnet50-2021/num-workers-0.json.gz"),
        ("gpu/resnet50-2021/num-workers-0.json.gz", "gpu/resnet50-2021/num-workers-4.json.gz"),
    ],
)
def test_real_repeats_pass_the_gate_on_kernels(tmp_path, base, other):
    config = {"stages": [{"compare": {"gate": "kernels", "fail_over": "5%", "kinds": "kernels"}}]}
    sides = {"base": DATA / "exported" / base, "other": DATA / "exported" / other}

    assert npuflow.run(config, input=sides, output=tmp_path).exit_code == 0
