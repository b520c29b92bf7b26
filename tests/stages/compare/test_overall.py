from functools import partial

import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from pipeline.errors import ConfigError
from stages.compare.noise_verdict import critical_t
from stages.model.tables.account import MOVES
from stages.model.tables.analysis import REPORTED_BREAKDOWN
from stages.model.tables.device import KERNELS
from stages.model.tables.host import MEMORY, STEPS
from tests.support import compare, frame
from tests.support.compare import called, kernels, looped

STEP = {"MatMul": 1000, "Add": 300, "hcom_allReduce": 200}
TIMED = ["overall", "waterfall"]
Compared = partial(compare.Compared, kinds=[*TIMED, "kernels"])

durations = st.dictionaries(st.sampled_from([*STEP, "Cast"]), st.integers(1, 999), min_size=1)
runs = st.lists(durations, min_size=1, max_size=7).map(lambda steps: looped(*steps))


def test_the_step_splits_into_computing_communication_and_free_time():
    base = {KERNELS: kernels(("MatMul", 0, 100), ("Cast", 80, 40), ("hcom_allReduce", 110, 50))}
    other = {KERNELS: kernels(("MatMul", 0, 150), ("hcom_allReduce", 170, 50))}

    assert Compared(base, other).by_key("overall", "base_ns", "other_ns") == {
        "step": (160, 220),
        "e2e": (160, 220),
        "computing": (120, 150),
        "matmul": (100, 150),
        "matmul_cube": (100, 150),
        "vector": (40, 0),
        "vector_trans": (40, 0),
        "concurrent": (-20, 0),
        "uncovered_communication": (40, 50),
        "unsplit": (40, 50),
        "free": (0, 20),
        "outside_e2e": (0, 0),
        "idle": (0, 20),
        "communication": (50, 50),
        "overlapped": (10, 0),
        "not_overlapped": (40, 50),
    }


@given(runs, runs)
@settings(derandomize=True, max_examples=8, deadline=None, phases=[Phase.generate])
def test_parts_and_waterfall_add_up_exactly_and_flip_with_the_sides(base, other):
    compared = Compared(base, other, kinds=TIMED)

    times = ["base_ns", "other_ns", "diff_ns"]
    wholes = compared.by_key("overall", *times)
    parts = compared["overall"].drop_nulls("parent").group_by("parent").agg(pl.sum(times))
    for parent, *sums in parts.iter_rows():
        assert tuple(sums) == wholes[parent]
    assert compared["waterfall"].select(pl.sum(times)).row(0) == wholes["step"]
    assert compared["waterfall"]["running_ns"][-1] == wholes["step"][1]
    swapped = Compared(other, base, kinds=TIMED)
    for kind in TIMED:
        flipped = {key: -diff for key, diff in swapped.by_key(kind, "diff_ns").items()}
        assert list(flipped.items()) == list(compared.by_key(kind, "diff_ns").items())


def test_three_steps_of_one_rank_equal_five_of_two():
    compared = Compared(looped(*[STEP] * 3), [looped(*[STEP] * 5)] * 2)

    assert set(compared.by_key("overall", "diff_ns").values()) == {0}
    assert compared.by_key("overall", "base_ns")["outside_e2e"] == 10
    assert compared.by_key("kernels", "other_ns", "other_calls")["MatMul"] == (1000, 1)
    assert compared.notes == ["profile_counts_differ"]


def test_the_first_and_last_step_do_not_pass_for_noise():
    # The account's steps are 1000, 1500 and 2000 long, though each mark is 1500.
    base, other = (looped(*[{"Add": 1000}] * n, between=gap) for n, gap in ((3, 500), (5, 530)))

    compared = Compared(base, other)

    overall = compared.by_key("overall", "diff_ns", "base_spread_ns", "other_spread_ns", "verdict")
    assert overall["step"] == overall["idle"] == (30, 0, 0, "slower")
    assert compared.notes == []


def test_a_lead_in_that_later_steps_hide_is_no_change():
    def behind_the_host(count):
        profile = looped(*[{"Add": 10_000}] * count, between=0)
        return profile | {STEPS: profile[STEPS].with_columns(pl.col("start_ns") - 3000)}

    compared = Compared(behind_the_host(3), behind_the_host(5))

    columns = "base_ns", "other_ns", "base_trimmed_ns", "other_trimmed_ns", "verdict"
    assert compared.by_key("overall", *columns)["step"] == (11000, 10600, 10000, 10000, "noise")
    assert "0.4 µs longer" in compared.by_key("notes", "text")["edges_lengthen_base"]


def test_choosing_the_last_step_says_that_it_holds_the_tail():
    profile = looped(*[{"Add": 1000}] * 3, between=500)

    compared = Compared(profile, profile, base_step=2, comparison_step=3)

    assert compared.by_key("overall", "base_ns", "other_ns")["step"] == (1500, 2000)
    assert "0.5 µs longer" in compared.by_key("notes", "text")["edges_lengthen_other"]


def test_steps_with_no_marks_go_by_their_spans_unless_both_sides_have_as_many():
    three, five = ({KERNELS: looped(*[{"Add": 1000}] * n, between=300)[KERNELS]} for n in (3, 5))

    unlike, alike = Compared(three, five), Compared(three, three)

    assert unlike.by_key("overall", "base_ns", "other_ns")["step"] == (1000, 1000)
    assert unlike.notes == ["span_for_step"]
    assert alike.by_key("overall", "base_ns", "base_spread_ns")["step"] == (1200, 0)


def test_a_step_with_no_kernels_counts_in_every_mean():
    profile = looped({"Add": 300}, {}, {"Add": 300}, between=100)

    overall = Compared(profile, profile).by_key("overall", "base_ns")

    assert (overall["step"], overall["computing"], overall["idle"]) == (300, 200, 100)
    alone = Compared(profile, profile, kinds="kernels")
    assert alone.by_key("kernels", "base_ns") == {"Add": 200}


def test_a_kernel_between_two_steps_is_a_cause_under_its_own_type():
    base = looped({"Add": 100}, {"Add": 100}, between=100)
    rows = kernels(("Add", 0, 100), ("Cast", 120, 40), ("Add", 200, 100), step=[1, None, 2])

    causes = Compared(base, base | {KERNELS: rows}).by_key("waterfall", "diff_ns")

    assert causes == {"Cast": 20, "Free Time": -20, "Add": 0}


def test_a_side_with_no_kernels_has_the_hosts_step_time_and_no_parts():
    compared = Compared({STEPS: looped(STEP, STEP)[STEPS]}, looped(STEP))

    overall = compared.by_key("overall", "base_ns", "other_ns")
    assert (overall["step"], overall["idle"]) == ((1510, 1510), (None, 10))
    assert "host_time_for_step" in compared.notes


def test_several_jobs_on_a_side_are_named_with_their_step_times():
    jobs = [looped({"Add": 90}), looped({"Add": 490}) | {"job": 1}]

    notes = Compared(jobs, [looped(STEP)] * 2).by_key("notes", "text")

    assert list(notes) == ["several_jobs"]
    assert (
        "base side holds 2 separate jobs, whose steps take 0.1 µs, 0.5 µs" in notes["several_jobs"]
    )


def test_a_slower_op_type_tops_the_waterfall_even_if_it_only_ate_into_a_gap():
    base = {KERNELS: kernels(("MatMul", 0, 100), ("Add", 200, 10))}
    other = {KERNELS: kernels(("MatMul", 0, 120), ("Add", 200, 10))}

    causes = Compared(base, other).by_key("waterfall", "diff_ns")

    assert list(causes.items()) == [("MatMul", 20), ("Free Time", -20), ("Add", 0)]


def test_chosen_steps_reach_every_table():
    profile = looped(STEP, STEP, STEP | {"Add": 350}, STEP)

    compared = Compared(profile, profile, base_step=2, comparison_step=3)

    assert compared.by_key("overall", "diff_ns")["step"] == 50
    assert compared.by_key("kernels", "diff_ns") == {"Add": 50, "MatMul": 0}
    assert compared["sides"]["steps"].to_list() == [[2], [3]]


def test_an_unknown_step_is_refused_with_those_that_exist():
    with pytest.raises(ConfigError, match=r"--comparison-step 9: the other side .* has 1, 2\."):
        Compared(looped(STEP), looped(STEP, STEP), comparison_step=9)
    with pytest.raises(ConfigError, match="the base side marks no steps"):
        Compared({KERNELS: kernels(("Add", 0, 1))}, looped(STEP), base_step=1)


def test_a_side_without_steps_is_held_against_the_span_of_a_step_with_a_warning():
    compared = Compared({KERNELS: kernels(("MatMul", 0, 1400))}, looped(STEP, STEP))

    assert compared.by_key("overall", "base_ns", "other_ns")["step"] == (1400, 1500)
    assert "no_steps" in compared.notes


@pytest.mark.parametrize(
    ("language", "start"), [("en", "The base side marks"), ("zh", "基准方没有")]
)
def test_a_note_names_its_side_in_the_runs_language(language, start):
    compared = Compared({KERNELS: kernels(("Add", 0, 1))}, looped(STEP), language=language)

    assert compared.by_key("notes", "text")["no_steps"].startswith(start)


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        ([1010, 990, 1030, 970, 1020], "noise"),
        ([1210, 1190, 1230, 1170, 1220], "slower"),
        ([810, 790, 830, 770, 9000], "faster"),  # one slow step lifts the plain mean
        ([1005], "noise"),
    ],
)
def test_a_change_is_told_from_the_spread_across_steps(other, verdict):
    base, other = ([{"Add": n} for n in one] for one in ([1000, 980, 1020, 990, 1010], other))

    compared = Compared(looped(*base), looped(*other))

    # The squares of 0, 20, 20, 10 and 10 sum to 1000, and the root of 1000 / 4 is 15.8.
    assert compared.by_key("kernels", "base_trimmed_ns", "base_spread_ns") == {"Add": (1000, 16)}
    assert compared.by_key("overall", "verdict")["step"] == verdict
    assert compared.by_key("waterfall", "verdict")["Add"] == verdict


@pytest.mark.parametrize(("steps", "verdict"), [(3, "noise"), (30, "slower")])
def test_few_steps_need_a_larger_change(steps, verdict):
    base, other = (
        looped(*[{"Add": mean + shift} for shift in (-10, 0, 10)] * (steps // 3))
        for mean in (1000, 1030)
    )

    # Three steps a side: 30 is 3.7 standard errors, and Student's t asks for 4.6.
    assert Compared(base, other).by_key("overall", "verdict")["step"] == verdict


@pytest.mark.parametrize(("freedom", "t"), [(1, 63.657), (4, 4.604), (30, 2.750), (10**5, 2.576)])
def test_critical_values_are_those_of_the_tables(freedom, t):
    assert critical_t(0.99, freedom) == pytest.approx(t, rel=0.001)


def test_one_step_a_side_leaves_a_change_untested():
    compared = Compared(looped({"Add": 10}), looped({"Add": 20}))

    assert compared.by_key("overall", "verdict", "noise_ns")["step"] == ("untested", None)


@pytest.mark.parametrize(("slower", "fails"), [(1040, False), (1041, True), (500, False)])
def test_the_gate_fails_only_past_its_limit(slower, fails):
    base, other = looped({"Add": 990}), looped({"Add": slower})  # 1000 with the time between

    compared = Compared(base, other, fail_over="5%", kinds="api")

    assert any(notice.fails_gate for notice in compared.context.notices) == fails


def test_waiting_is_known_only_where_a_side_recorded_the_transit():
    level_0 = {KERNELS: kernels(("Add", 0, 20), ("hcom_allReduce", 0, 100))}
    moves = frame(MOVES, device=[0], kernel_id=1, start_ns=75, duration_ns=25)

    compared = Compared(level_0, level_0 | {MOVES: moves})

    overall = compared.by_key("overall", "base_ns", "other_ns", "ratio")
    assert (overall["wait"], overall["transmit"]) == ((None, 55, None), (None, 25, None))
    assert compared.by_key("waterfall", "diff_ns") == {"Add": 0, "Uncovered Communication Time": 0}


def test_a_profile_of_reported_totals_has_unknown_kernels_and_not_none():
    times = {"computing_ns": 1200, "not_overlapped_ns": 200, "free_ns": 0}
    reported = {REPORTED_BREAKDOWN: frame(REPORTED_BREAKDOWN, device=[0], step=1, **times)}

    compared = Compared(reported, looped(STEP))

    assert compared.by_key("overall", "base_ns", "other_ns")["matmul"] == (None, 1000)
    assert compared.by_key("kernels", "base_ns", "only_in")["MatMul"] == (None, None)
    assert compared.by_key("waterfall", "diff_ns")["Computing Time"] == 100


def test_an_op_claims_its_kernels_only_if_both_sides_have_ops():
    with_ops = called(("aten::conv2d", [("aten::mm", 70)]), ("aten::add", 5))
    without = {KERNELS: with_ops[KERNELS].with_columns(op_id=pl.lit(None, pl.Int64))}

    assert Compared(with_ops, with_ops).by_key("overall", "base_ns")["conv_forward_vector"] == 70
    lopsided = Compared(with_ops, without)
    assert lopsided.by_key("overall", "base_ns", "other_ns")["vector"] == (75, 75)
    assert "categories_by_kernel" in lopsided.notes


def test_the_waterfall_from_a_gpu_is_by_category():
    gpu = {"platform": "gpu", KERNELS: kernels(("ampere_sgemm_128x64_nn", 0, 100))}

    compared = Compared(gpu, {KERNELS: kernels(("MatMulV2", 0, 130))})

    assert compared.by_key("waterfall", "diff_ns") == {"Matmul (Cube)": 30}


def test_peak_memory_is_the_highest_of_any_rank_and_unknown_where_not_recorded():
    def rank(reserved):
        samples = frame(MEMORY, step=1, component="framework", reserved_bytes=[5, reserved])
        return looped(STEP) | {MEMORY: samples}

    figures = ("peak_memory", "base_bytes", "other_bytes", "ratio")
    assert Compared([rank(10), rank(20)], rank(30)).by_key(*figures) == {
        "peak_reserved": (20, 30, 1.5)
    }
    assert Compared(looped(STEP), rank(30)).by_key(*figures) == {"peak_reserved": (None, 30, None)}
