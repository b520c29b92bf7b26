import polars as pl

from stages.analyze.layers.layers_stage import LAYERS_STAGE
from stages.analyze.segments import OWN_ACCOUNT
from stages.model.tables.device import KERNELS
from stages.model.tables.layers import FOLDED_LAYER, SLOW_LAYERS
from stages.model.tables.structure import STEP_LABELS
from tests.support import frame, through
from tests.support.models import FUSED, FUSED_EXPERTS, FUSED_MLP, US, running

DENSE = FUSED + FUSED_MLP


def analysed(tables):
    return through([OWN_ACCOUNT[0], *LAYERS_STAGE], tables)


def test_the_folded_layer_has_medians_so_that_one_slow_run_does_not_show():
    slow = DENSE.replace("SwiGlu", "SwiGlu*50")

    folded = analysed(running(f"GatherV2 {DENSE * 2}{slow}{DENSE * 2}"))[FOLDED_LAYER]

    assert folded["op_type"].to_list() == DENSE.split()
    figures = folded.select("median_ns", "idle_before_ns", "folded_runs", "layers_per_pass")
    assert figures.unique().rows() == [(10 * US, 2 * US, 5, 5)]


def test_runs_in_which_another_stream_starts_elsewhere_are_folded_together():
    early, late = (DENSE.replace(word, f"{word} Cast@2*3") for word in ("Embedding", "Score"))

    folded = analysed(running(f"GatherV2 {early}{late}{early}"))[FOLDED_LAYER]

    assert folded["folded_runs"][0] == 3
    assert folded.filter(op_type="Cast").select("place", "median_ns").rows() == [(3, 30 * US)]


def test_a_slow_layer_stands_out_with_the_kernel_that_made_it_so():
    slow = DENSE.replace("SwiGlu", "SwiGlu*8")
    step = f"GatherV2 {DENSE * 2}{slow}{DENSE * 3}RmsNorm MatMulV2 "

    rows = analysed(running(step * 2, marked=False))[SLOW_LAYERS]

    assert rows.select("layer", "runs", "slow_runs", "excess_ns", "state", "op_type").rows() == [
        (2, 2, 2, 140 * US, "computing", "SwiGlu")
    ]


def test_a_stall_inside_a_layer_stands_out_and_the_wait_before_a_pass_does_not():
    kernels = running(f"GatherV2 {DENSE * 5}")[KERNELS]
    stalls = (pl.col("kernel_id") >= 1).cast(int) + (pl.col("kernel_id") >= 37)

    tables = analysed({KERNELS: kernels.with_columns(pl.col("start_ns") + stalls * 900 * US)})

    assert tables[SLOW_LAYERS].select("layer", "excess_ns", "state", "op_type").rows() == [
        (3, 900 * US, "idle", "FlashAttentionScore")
    ]


def test_expert_layers_are_not_slow_for_being_longer_than_dense_ones():
    experts = FUSED + FUSED_EXPERTS.replace("GroupedMatmul", "GroupedMatmul*9")

    tables = analysed(running(f"GatherV2 {DENSE * 5}{experts * 3}"))

    assert tables[SLOW_LAYERS].is_empty()
    assert tables[FOLDED_LAYER].select("block", "block_runs").unique().sort("block").rows() == [
        (0, 3),
        (1, 5),
    ]


def test_prefill_and_decode_are_folded_apart():
    prefill = DENSE.replace("Score", "Score*99")
    steps = frame(STEP_LABELS, step=[1, 2, 3], phase=["prefill", "decode", "decode"])
    kernels = running(*(f"GatherV2 {layer * 3}" for layer in (prefill, DENSE, DENSE)))

    tables = through(LAYERS_STAGE, kernels | {STEP_LABELS: steps})

    attention = tables[FOLDED_LAYER].filter(kind="attention")
    assert attention.select("phase", "median_ns").rows() == [
        ("prefill", 990 * US),
        ("decode", 10 * US),
    ]


def test_the_layers_of_a_partial_step_are_in_no_median_and_do_not_stand_out():
    slow, slower = (DENSE.replace("SwiGlu", f"SwiGlu*{times}") for times in (5, 50))
    kernels = running(f"GatherV2 {DENSE * 3}", f"GatherV2 {slow * 3}{slower}{slow}")
    labels = frame(STEP_LABELS, step=[1, 2], is_partial=[False, True])

    tables = analysed(kernels | {STEP_LABELS: labels})

    assert tables[FOLDED_LAYER].select("median_ns", "block_runs").unique().rows() == [(10 * US, 3)]
    assert tables[SLOW_LAYERS].is_empty()
