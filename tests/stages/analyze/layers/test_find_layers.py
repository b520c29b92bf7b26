import random

import polars as pl
import pytest

from stages.analyze.layers.layers_stage import LAYERS_STAGE
from stages.model.kernel_layers import with_layers
from stages.model.tables.device import KERNELS
from stages.model.tables.layers import LAYERS
from tests.support import models, through
from tests.support.models import (
    BACKWARD_ATTENTION,
    BACKWARD_MLP,
    FUSED,
    FUSED_EXPERTS,
    FUSED_MLP,
    LLAMA,
    RMS_NORM,
    US,
    deepseek,
    running,
)

DENSE, EXPERTS, BACKWARD = (
    FUSED + FUSED_MLP,
    FUSED + FUSED_EXPERTS,
    BACKWARD_MLP + BACKWARD_ATTENTION,
)
EMBED = "GatherV2 "
HEAD = "RmsNorm MatMulV2 ArgMaxV2 "
LOSS = "RmsNorm MatMulV2 CrossEntropyLoss CrossEntropyLossGrad MatMulV2 MatMulV2 RmsNormGrad "


def layers_of(*steps, **options):
    return through(LAYERS_STAGE[:1], running(*steps, **options))[LAYERS]


def texts(*steps, **options):
    """The op types of each layer that is found."""
    words = " ".join(steps).split()
    spans = layers_of(*steps, **options).select("first_kernel_id", "last_kernel_id").rows()
    return [" ".join(words[first : last + 1]) + " " for first, last in spans]


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("name", ["LLAMA", "QWEN3", "GEMMA2", "NEOX"])
def test_each_layer_of_a_known_model_is_found_from_its_first_kernel_to_its_last(name, marked):
    layer = getattr(models, name)
    step = f"{EMBED}BatchMatMulV2 Cos Sin Cast Add {layer * 5}{RMS_NORM}MatMulV2 ArgMaxV2 "

    assert texts(step, step, step, marked=marked) == [layer] * 15
    assert layers_of(step, step, step, marked=marked)["layer"].to_list() == [0, 1, 2, 3, 4] * 3


def test_a_row_has_the_step_and_times_of_its_kernels():
    layers = layers_of(EMBED + DENSE * 2 + HEAD, EMBED + DENSE * 2 + HEAD)

    columns = ("step", "layer", "start_ns", "duration_ns", "kernel_count")
    # 11 kernels of 10 µs with 2 µs between them; a step has 26.
    assert layers.select(columns).rows() == [
        (1, 0, 12 * US, 130 * US, 11),
        (1, 1, 144 * US, 130 * US, 11),
        (2, 0, 324 * US, 130 * US, 11),
        (2, 1, 456 * US, 130 * US, 11),
    ]


def test_a_first_layer_with_another_norm_and_more_kernels_is_a_layer_of_the_same_block():
    later = "AddRmsNorm MatMulV2 Rope PagedAttention MatMulV2 AddRmsNorm MatMulV2 SwiGlu MatMulV2 "
    first = later.replace("AddRmsNorm MatMulV2 Rope", "RmsNorm MatMulV2 Index Cast Rope")
    step = f"{EMBED}{first}{later * 3}AddRmsNorm Index MatMulV2 "

    assert texts(step) == [first, later, later, later]
    assert set(layers_of(step)["block"]) == {0}


@pytest.mark.parametrize(
    "kinds", [[DENSE] + [EXPERTS] * 5, [DENSE] * 3 + [EXPERTS] * 4, [DENSE, EXPERTS] * 4]
)
def test_dense_and_expert_layers_are_one_pass_of_two_blocks(kinds):
    step = EMBED + "".join(kinds) + HEAD
    layers = layers_of(step * 2)

    assert texts(step * 2) == kinds * 2
    assert layers["layer"].to_list() == list(range(len(kinds))) * 2
    assert len(set(zip(layers["block"], kinds * 2, strict=True))) == layers["block"].n_unique() == 2


def test_a_loop_over_experts_is_inside_a_layer_whatever_its_length():
    kinds = [deepseek(experts) for experts in (0, 0, 9, 4, 12, 7, 3)]

    assert texts(f"{EMBED}{''.join(kinds)}{RMS_NORM}MatMulV2") == kinds


def test_a_layer_does_not_reach_into_the_step_before_it():
    layer = "RmsNorm MatMulV2 FlashAttentionScore MatMulV2 Add "

    assert texts(layer * 4, layer * 4) == [layer] * 8


def test_layers_are_found_around_an_attention_kernel_of_unknown_name():
    kinds = [one.replace("FlashAttentionScore", "MyKernel") for one in [DENSE] * 2 + [EXPERTS] * 5]

    assert texts(EMBED + "".join(kinds) + HEAD) == kinds


def test_a_hybrid_model_has_both_kinds_of_attention_in_one_pass():
    linear = DENSE.replace(
        "RotaryPositionEmbedding FlashAttentionScore", "Exp Softplus Cumsum L2 GatedDeltaRule Gate"
    )
    kinds = [linear, linear, linear, DENSE] * 3

    assert texts(EMBED + "".join(kinds) + HEAD) == kinds
    assert layers_of(EMBED + "".join(kinds) + HEAD)["layer"].to_list() == list(range(12))


@pytest.mark.parametrize(
    "attention",
    [
        "IncreFlashAttention PromptFlashAttention",
        "FlashAttentionScore MatMulV3 RmsNorm MatMulV3 Attn",
    ],
)
def test_several_attention_kernels_in_a_layer_are_one_layer(attention):
    layer = DENSE.replace("FlashAttentionScore", attention)

    assert texts(EMBED + layer * 4 + HEAD) == [layer] * 4


def test_each_microbatch_has_a_forward_pass_and_a_backward_pass_that_counts_down():
    microbatch = f"{EMBED}{DENSE * 3}{LOSS}{BACKWARD * 3}EmbeddingDenseGrad "
    step = microbatch * 2 + "Sub ApplyAdamW " * 30
    layers = layers_of(step)

    assert texts(step) == ([DENSE] * 3 + [BACKWARD] * 3) * 2
    assert layers["layer"].to_list() == [0, 1, 2, 2, 1, 0] * 2
    assert layers["direction"].to_list() == (["forward"] * 3 + ["backward"] * 3) * 2
    assert layers["pass_id"].to_list() == [0] * 3 + [1] * 3 + [2] * 3 + [3] * 3


@pytest.mark.parametrize(
    "backward", [DENSE + BACKWARD, BACKWARD.replace("Flash", "FlashAttentionScore Flash")]
)
def test_recomputed_activations_are_part_of_the_backward_layer(backward):
    step = f"{EMBED}{DENSE * 4}{LOSS}{backward * 4}EmbeddingDenseGrad "

    assert texts(step) == [DENSE] * 4 + [backward] * 4


def test_a_middle_pipeline_stage_has_a_pass_after_each_receive():
    step = f"hcom_receive_ {DENSE * 3}hcom_send_ " * 3

    assert texts(step) == [DENSE] * 9
    assert layers_of(step)["layer"].to_list() == [0, 1, 2] * 3


def test_collectives_in_a_layer_are_its_own_and_so_is_the_one_that_ends_it():
    layer = DENSE.replace("Add RmsNorm", "hcom_allReduce_ Add RmsNorm") + "hcom_allReduce_ "

    assert texts(f"{EMBED}{layer * 3}hcom_send_ {HEAD}") == [layer] * 3


def test_kernels_of_another_stream_at_any_place_do_not_hide_the_layers():
    chance = random.Random(1)
    words = (EMBED + LLAMA * 8 + RMS_NORM + "MatMulV2").split()
    noise = ["", "", "", " Cast@2", " GatherV2@3", " hcom_allGather_"]

    found = texts(" ".join(word + chance.choice(noise) for word in words))

    own = [[word for word in one.split() if "@" not in word and "_" not in word] for one in found]
    assert own == [LLAMA.split()] * 8


def test_a_graph_whose_pieces_have_a_stream_each_keeps_its_layers():
    kinds = [DENSE.replace(" ", f"@{stream} ") for stream in range(10, 14)]

    assert texts(EMBED + "".join(kinds) + HEAD) == kinds


def test_a_layer_that_the_capture_cut_short_is_left_out():
    assert texts(EMBED + DENSE * 3 + FUSED) == [DENSE] * 3


@pytest.mark.parametrize("marked", [True, False])
def test_a_model_without_attention_has_the_block_that_repeats_back_to_back(marked):
    block = "LayerNorm Cast MatMulV2 Cast MatMulV2 Gelu MatMulV2 Add "
    step = f"Transpose Conv2D Relu {block * 6}ReduceMean MatMulV2 "

    assert texts(step, step, step, marked=marked) == [block] * 18


def test_a_block_that_a_sample_shows_is_found_in_the_whole_capture(monkeypatch):
    monkeypatch.setattr("stages.analyze.layers.repeated_runs._SAMPLE", 100)
    block = "LayerNorm MatMulV2 Gelu MatMulV2 Add "

    assert texts(*[f"Conv2D {block * 6}ReduceMean"] * 20) == [block] * 120


@pytest.mark.parametrize("seed", range(30))
def test_any_mix_of_pieces_gives_layers_that_are_in_order_and_do_not_overlap(seed):
    chance = random.Random(seed)
    pieces = [DENSE, EXPERTS, BACKWARD, FUSED, LLAMA, models.NEOX, EMBED, HEAD, "hcom_send_ "]
    pieces += ["FlashAttentionScore ", "Cast@2 ", "RmsNorm ", "MatMulV2 Relu Cast ", "Gelu "]
    pieces = chance.sample(pieces, 5)
    words = "".join(chance.choice(pieces) * chance.randint(1, 4) for _ in range(12)).split()
    cut = chance.randrange(len(words))

    tables = through(LAYERS_STAGE, running(" ".join(words[cut:]), " ".join(words[:cut])))

    edges = tables[LAYERS].select("first_kernel_id", pl.col("last_kernel_id") + 1).rows()
    assert all(first < stop for first, stop in edges)
    assert (flat := [edge for pair in edges for edge in pair]) == sorted(flat)


@pytest.mark.parametrize(
    "steps",
    [
        ["Conv2D Relu MaxPool Conv2D Relu MatMulV2 Relu MatMulV2 NLLLoss " * 5],
        ["MatMulV2 " * 100],
        ["MatMulV2 Cast " * 100],
        ["Mul Sub ApplyAdamW " * 50 + "MatMulV2"],
        [EMBED + DENSE + HEAD] * 10,
        ["FlashAttentionScore"],
    ],
)
def test_iterations_benchmarks_and_optimizers_are_no_layers(steps):
    assert layers_of(*steps).is_empty()


@pytest.mark.parametrize("seed", range(10))
def test_random_kernels_have_no_layers(seed):
    types = sorted(set((LLAMA + DENSE).split()) - ({"FlashAttentionScore"} if seed % 2 else set()))

    assert layers_of(" ".join(random.Random(seed).choices(types, k=2_000))).is_empty()


def test_each_kernel_is_told_its_layer():
    tables = through(LAYERS_STAGE[:1], running(EMBED + DENSE * 2 + HEAD))

    kernels = with_layers(tables[KERNELS].reverse(), tables[LAYERS], "layer")

    assert kernels.sort(pl.col("kernel_id"))["layer"].to_list() == [
        None,
        *[0] * 11,
        *[1] * 11,
        *[None] * 3,
    ]
