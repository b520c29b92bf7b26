import numpy as np
import polars as pl
import pytest

from pipeline.table import identify
from scripts.benchmarks.kernel_gate import Workload, halves, rates, simulated
from stages.compare.calls.caveats import caveats_of, caveats_of_own
from stages.compare.calls.kernel_times import kernel_times
from stages.compare.calls.ratios import ratios
from stages.compare.calls.series import call_series
from stages.compare.kernel_gate import KernelGate
from stages.model.tables.device import KERNELS
from stages.model.tables.leaderboard import COMPARED_CALLS
from stages.model.tables.structure import STEP_LABELS
from tests.support import DATA, frame, needs_shared


def calls(name, durations_us, shapes=None, step=None, op_type=None, role="compute"):
    return [(name, op_type or name, shapes, step, role, round(us * 1000)) for us in durations_us]


def times(*runs, warmup=None, phases=None, partial=(), core=None, are_ranks=False):
    """Each run is a list of `calls`, in their order."""
    names = ["name", "op_type", "input_shapes", "step", "role", "duration_ns"]
    parts = []
    for number, run in enumerate(runs):
        columns = dict(zip(names, zip(*run, strict=True), strict=True))
        kernels = frame(KERNELS, device=0, kernel_id=range(len(run)), core=core, **columns)
        steps = kernels["step"].drop_nulls().unique().to_list()
        labels = STEP_LABELS.conform(
            pl.DataFrame(
                [(step, "marks", (phases or {}).get(step), step in partial) for step in steps],
                STEP_LABELS.schema,
                orient="row",
            )
        )
        made = call_series({KERNELS: kernels, STEP_LABELS: labels}, COMPARED_CALLS, 0.99, warmup)
        rank = number if are_ranks else None
        parts.append({t: identify(made[t], str(number), rank, None, False) for t in made})
    scans = {table: pl.concat(part[table] for part in parts).lazy() for table in COMPARED_CALLS}
    return kernel_times(scans, COMPARED_CALLS, dict.fromkeys(map(str, range(9)), "v"), 0.99)["v"]


def pairs(own, base):
    rows = ratios(times(own), times(base)).kernels
    return rows["name", "input_shapes", "base_name", "ratio"].rows()


def model(step, first_us):
    """A step of ten kernels with no shapes. `relu` gets a large tensor, then small ones."""
    others = [call for n in range(9) for call in calls(f"op{n}", [5] * 3, step=step)]
    return calls("relu", [first_us, *[10] * 5], step=step) + others


@pytest.mark.parametrize(
    ("durations", "warmup"),
    [
        ([50, 30, *[10] * 18], 2),
        ([10, 50, *[10] * 18], 0),
        ([10.4, *[10] * 19], 0),
        ([50, 10, 10, 10], 0),
        ([30, 10, 10] * 10, 0),
        ([*[50] * 10, *[10] * 10], 10),
    ],
)
def test_warm_up_is_the_first_calls_that_are_slower_than_the_later_half(durations, warmup):
    assert times(calls("k", durations)).kernels["warmup_calls"].to_list() == [warmup]


def test_a_fixed_warm_up_keeps_the_last_call():
    rows = times(calls("a", [9, 8, 7, 6]) + calls("b", [3, 2]), warmup=3).kernels

    assert rows["warmup_calls", "median_ns"].rows() == [(3, 6000), (1, 2000)]


@pytest.mark.parametrize(("firsts", "warmup"), [([90], 0), ([90, 90], 0), ([500, 90], 1)])
def test_a_models_large_first_call_is_no_warm_up(firsts, warmup):
    run = [call for step, us in enumerate(firsts) for call in model(step, us)]

    assert times(run).kernels.filter(name="relu")["warmup_calls"].item() == warmup


def test_figures_are_of_all_calls_of_all_runs():
    random = np.random.default_rng(1)
    runs = [random.integers(10, 90, count) for count in (37, 163)]

    row = times(*(calls("k", run) for run in runs), warmup=0).kernels.row(0, named=True)

    ordered = np.sort(np.concatenate(runs)) * 1000
    assert (row["median_ns"], row["mean_ns"]) == (np.median(ordered), ordered.mean())
    assert (row["p99_ns"], row["iqr_ns"]) == (ordered[197], ordered[149] - ordered[49])


def test_corrupt_durations_do_not_wrap_round_to_short_ones():
    row = times(calls("k", [9 * 10**15] * 12)).kernels.row(0, named=True)

    assert (row["median_ns"], row["mean_ns"]) == (9e18, 9e18)


def test_collectives_are_left_out():
    run = calls("k", [1]) + calls("hcom", [50], role="collective")

    assert times(run).kernels["name"].to_list() == ["k"]


@pytest.mark.parametrize(("count", "verdict"), [(1, "untested"), (9, "untested"), (10, "slower")])
def test_an_interval_needs_ten_calls(count, verdict):
    own, base = (times(calls("k", [us] * count)) for us in (12, 10))

    assert ratios(own, base).kernels["verdict"].item() == verdict


@pytest.mark.parametrize(("steps", "is_known"), [(2, False), (3, True)])
def test_a_model_with_no_shapes_needs_three_steps_for_an_interval(steps, is_known):
    own = times([call for step in range(steps) for call in model(step, 90) * 3])

    margin = own.kernels.filter(name="relu")["mean_margin"].item()

    assert margin < 0.01 if is_known else margin is None


def test_a_level_that_drifts_is_no_evidence_though_the_calls_are_many():
    own = times(calls("k", [9] * 200 + [10.5] * 300 + [12] * 200))

    assert ratios(own, times(calls("k", [10] * 700))).whole["verdict"] == "noise"


def test_runs_that_disagree_widen_the_interval_and_get_a_note():
    own = times(*(calls("k", [us] * 100) for us in (9, 11, 12)))

    assert ratios(own, times(calls("k", [10] * 100))).whole["verdict"] == "noise"
    assert "repeats_differ" in caveats_of_own(own.kernels)


def test_runs_of_other_code_in_one_variant_leave_the_interval_unknown():
    own = times(calls("k", [3] * 100), calls("k", [80_000] * 20))

    assert ratios(own, times(calls("k", [10] * 100))).whole["verdict"] == "untested"


def test_one_slow_rank_is_a_change_and_no_variation_between_runs():
    def rank(us):
        return (calls("mm", [us]) + calls("add", [us])) * 50

    own, base = (times(rank(10), rank(us), are_ranks=True) for us in (20, 10))

    assert KernelGate(ratios(own, base), 1.05).fails


def test_ranks_are_no_repeats():
    own = times(*[calls("k", [10])] * 4, are_ranks=True)

    assert ratios(own, own).whole["verdict"] == "untested"


@pytest.mark.parametrize(("core", "base_us", "us"), [(None, 2, 2.02), ("GPU", 3, 4)])
def test_one_tick_of_the_timer_is_no_change(core, base_us, us):
    own, base = (times(calls("k", [one] * 100), core=core) for one in (us, base_us))

    assert ratios(own, base).whole["verdict"] == "noise"


def test_a_few_outliers_leave_the_median_in_charge():
    own = times(calls("k", [*[9] * 24, 900] * 4))

    assert ratios(own, times(calls("k", [10] * 100))).whole["ratio"] == 0.9


@pytest.mark.parametrize(("slow_calls", "is_noted"), [(10, False), (100, True)])
def test_a_warm_up_that_may_be_larger_tensors_gets_a_note(slow_calls, is_noted):
    own = times(calls("k", [100] * slow_calls + [10] * 100))

    assert ("long_warmup" in caveats_of_own(own.kernels)) == is_noted


@pytest.mark.parametrize(("first", "is_noted"), [("AI_CPU", True), ("MIX_AIC", False)])
def test_tasks_of_one_name_on_several_kinds_of_core_get_a_note(first, is_noted):
    own = times(calls("k", [60, 40] * 10), core=[first, "MIX_AIC"] * 10)

    assert ("several_cores" in caveats_of_own(own.kernels)) == is_noted


def test_shapes_are_never_pooled_and_pair_with_their_like():
    base = calls("mm", [10], "8") + calls("mm", [100], "64")
    own = calls("mm_v2", [50], "64") + calls("mm_v2", [20], "8") + calls("mm_v2", [1], "1")

    assert pairs(own, base) == [
        ("mm_v2", "64", "mm", 0.5),
        ("mm_v2", "8", "mm", 2),
        ("mm_v2", "1", None, None),
    ]


def test_calls_with_no_shapes_pair_with_no_single_one_of_several():
    base = calls("mm", [10], "8") + calls("mm", [100], "64")

    assert pairs(calls("mm", [10, 100]), base) == [("mm", None, None, None)]


def test_a_kernel_on_its_only_shape_pairs_with_another_and_says_so():
    found = ratios(times(calls("mm", [30], "64")), times(calls("mm", [10], "8")))

    assert found.kernels["ratio", "inputs_differ"].rows() == [(3, True)]
    assert "inputs_differ" in caveats_of(found)


def test_other_names_pair_by_op_type_and_not_by_being_left_over():
    base = calls("mm", [90]) + calls("Cast_a1", [8], op_type="Cast") + calls("fill", [1])
    own = calls("mm", [90]) + calls("Cast_b2", [4], op_type="Cast") + calls("sort", [1])

    assert [row[2:] for row in pairs(own, base)] == [("mm", 1), ("Cast_a1", 0.5), (None, None)]


def test_a_longer_capture_is_not_slower_but_an_added_call_is():
    base = times((calls("mm", [90]) + calls("cast", [10])) * 20)
    longer = times((calls("mm", [90]) + calls("cast", [10])) * 60)
    more_casts = times((calls("mm", [90]) + calls("cast", [10, 10])) * 60)

    assert [ratios(one, base).whole["ratio"] for one in (longer, more_casts)] == [1, 1.1]


def test_marked_steps_show_that_three_short_calls_cost_more_than_a_long_one():
    fused = times([call for step in range(4) for call in calls("fused", [20], step=step)])
    split = times([call for step in range(6) for call in calls("add", [10] * 3, step=step)])

    found = ratios(split, fused)

    assert (found.kernels["ratio"].item(), found.whole["ratio"]) == (0.5, 1.5)


def test_a_partial_step_and_the_mix_of_phases_change_no_ratio():
    def serving(decodes):
        run = calls("mm", [100, 100], step=0)
        run += [call for step in range(1, decodes + 1) for call in calls("mm", [5, 5], step=step)]
        phases = {0: "prefill"} | dict.fromkeys(range(1, decodes + 2), "decode")
        run += calls("mm", [5], step=decodes + 1)
        return times(run, phases=phases, partial=[decodes + 1])

    whole = ratios(serving(9), serving(3)).whole

    assert (whole["time_ns"], whole["ratio"]) == (57_500, 1)  # (200 + 3 * 10) / 4


@pytest.mark.parametrize(("small_us", "fails"), [(3, True), (0.5, False)])
def test_one_slower_kernel_fails_the_gate_if_it_has_a_hundredth_of_the_time(small_us, fails):
    base, own = (times((calls("mm", [100]) + calls("add", [small_us * f])) * 50) for f in (1, 1.3))

    gate = KernelGate(ratios(own, base), 1.05)

    assert (gate.whole_fails, gate.fails) == (False, fails)


def test_a_kernel_that_an_autotuner_gives_other_layers_fails_no_gate():
    def run(first_algorithm):
        steps = []
        for step in range(5):
            layers = [("a" if n < first_algorithm else "b", us) for n, us in enumerate(sizes)]
            steps += [call for name, us in layers for call in calls(name, [us], step=step)]
            steps += model(step, 90)
        return times(steps)

    sizes = [200, 200, 50, 50, 50, 50, 50]
    found = ratios(run(3), run(6))

    assert found.kernels.filter(name="a")["ratio", "inputs_differ"].row(0) == (4, True)
    assert not KernelGate(found, 1.05).fails


def test_an_added_kernel_fails_the_gate():
    base, own = times(calls("mm", [100] * 50)), times((calls("mm", [100]) + calls("c", [9])) * 50)

    assert KernelGate(ratios(own, base), 1.05).cause("en") == "kernel time grew by 9.0%"
    assert KernelGate(ratios(own, base), 1.05).fails


def test_correlated_calls_give_no_false_alarm_and_no_miss():
    failures, coverage = rates(simulated(Workload(correlation=0.95), trials=12))

    assert (failures[0], failures[-1]) == (0, 1)
    assert coverage >= 0.9


@needs_shared
def test_halves_of_real_benchmarks_give_no_false_alarm_and_no_miss():
    cases = ("910b-l0-add", "910b-l0-mix", "910b-l1-div")

    failures, _ = rates(halves([DATA / "raw" / case / "dump" for case in cases]))

    assert (failures[0], failures[-1]) == (0, 1)
