import random

import numpy as np
import polars as pl
import pytest

from scripts.benchmarks.steps import score, serving_job, training_job
from stages.analyze.structure.find_steps import FIND_STEPS
from stages.model.tables.device import KERNELS
from stages.model.tables.host import STEPS
from stages.simulate import simulate
from stages.simulate.serving import serve
from tests.support import DATA, frame, needs_shared, tables_of, through, with_kinds

PAUSE = None
LAYER = ["Norm", "MatMul", "Rope", "FlashAttention", "MatMul", "Add", "Norm", "Gelu", "MatMul"]
PLAIN_LAYER = ["a", "b", "c", "d", "b", "e"]
BACKWARD = ["MatMul", "GeluGrad", "MatMul", "FlashAttentionGrad", "NormGrad"]


def forward(layers=6, layer=LAYER):
    return [PAUSE, "Embedding", *layer * layers, "Norm", "MatMul", "ArgMax"]


def plain(layers=6):
    """A pass with no name that means anything."""
    return [PAUSE, "first", *PLAIN_LAYER * layers, "last"]


def microbatch():
    return ["Embedding", *LAYER * 4, "Loss", *BACKWARD * 4]


def kernels(names):
    """Each runs for 10 µs. `PAUSE` stands for 500 µs in which the host launches nothing."""
    starts = np.cumsum([500_000 if name is PAUSE else 12_000 for name in names])
    rows = [(name, start) for name, start in zip(names, starts, strict=True) if name is not PAUSE]
    names, starts = map(list, zip(*rows, strict=True))
    own = {"device": 0, "stream": 1, "role": "compute", "duration_ns": 10_000}
    rows = frame(KERNELS, name=names, start_ns=starts, kernel_id=range(len(names)), **own)
    return with_kinds(rows.with_columns(launch_ns=pl.col("start_ns") - 5000))


def found(rows):
    return through(
        [FIND_STEPS], {KERNELS: rows if isinstance(rows, pl.DataFrame) else kernels(rows)}
    )


def sizes(rows):
    steps = found(rows)[KERNELS].drop_nulls("step")
    return steps.group_by("step").len().sort("step")["len"].to_list()


def without_pauses(names):
    return [name for name in names if name is not PAUSE]


def size(names):
    return len(without_pauses(names))


@pytest.mark.parametrize("one", [forward(), forward(1), plain(), plain(2), plain(24)])
@pytest.mark.parametrize("count", [2, 3, 20])
@pytest.mark.parametrize("change", [list, without_pauses])
def test_steps_are_whole_passes_and_not_layers(one, count, change):
    assert sizes(change(one * count)) == [size(one)] * count


@pytest.mark.parametrize("layers", [LAYER * 6, ["MatMul", "Add"] * 4])
@pytest.mark.parametrize("count", [2, 5])
def test_passes_of_nothing_but_layers_are_told_by_the_pauses_between_them(layers, count):
    assert sizes([PAUSE, *layers] * count) == [len(layers)] * count


def shuffled(seed):
    return random.Random(seed).choices([*LAYER, *PLAIN_LAYER, "Embedding", "ArgMax"], k=600)


@pytest.mark.parametrize(
    "names",
    [
        forward(24),
        plain(24),
        LAYER * 24,
        forward(24)[:-40],
        forward(24)[40:],
        forward(4, [*LAYER * 5, "Global", *LAYER]),
        forward(8, [*LAYER, *["Index", "MatMul", "Silu", "MatMul", "IndexAdd"] * 16]),
        ["Add"] * 500,
        ["MatMul", "Add"] * 50,
        [f"kernel{number}" for number in range(300)],
        [*microbatch() * 4, *["ApplyAdamW", "Mul", "Sqrt"] * 100],
        *(shuffled(seed) for seed in range(12)),
        *(random.Random(count).choices("abcdefgh"[:count], k=5000) for count in (2, 3, 5, 8)),
    ],
    ids=lambda names: f"{names[1]}-{len(names)}",
)
def test_nothing_is_inferred_where_no_pass_repeats(names):
    tables = found(names)
    assert tables[STEPS].is_empty()
    assert tables[KERNELS]["step"].count() == 0


@pytest.mark.parametrize("update", [["ApplyAdamW"] * 3, ["Mul", "Axpy"] * 20])
@pytest.mark.parametrize("count", [2, 5])
def test_accumulated_microbatches_are_one_step(update, count):
    step = [PAUSE, *microbatch() * 4, *update]
    assert sizes(step * count) == [size(step)] * count


@pytest.mark.parametrize("one", [forward(), plain()])
def test_logging_at_an_interval_makes_no_longer_step(one):
    assert sizes([*one * 4, "Mean"] * 3) == [*[size(one)] * 3, size(one) + 1] * 3


@pytest.mark.parametrize("drafts", [1, 3])
def test_the_passes_of_a_draft_model_belong_to_the_step(drafts):
    step = [*forward(12), "Reject", *without_pauses(forward(1)) * drafts]
    assert sizes(step * 6) == [size(step)] * 6


def test_matmuls_may_be_named_after_the_batch_size():
    passes = [
        [name and name.replace("MatMul", f"gemm_{n % 5}") for name in forward()] for n in range(9)
    ]
    assert sizes([name for one in passes for name in one]) == [size(forward())] * 9


def test_generations_of_equal_length_are_not_one_step_each():
    prefill = forward(layer=[*LAYER, "Mask", "Fill"])
    assert sizes([*prefill, *forward() * 4] * 3) == [size(prefill), *[size(forward())] * 4] * 3


@pytest.mark.parametrize("one", [forward(), plain()])
def test_set_up_and_tear_down_are_in_no_step(one):
    names = [*["Random", "Zeros", "Copy"] * 30, *one * 4, PAUSE, "Equal", "All", "Save"]
    assert sizes(names) == [size(one)] * 4


@pytest.mark.parametrize("make", [forward, plain])
@pytest.mark.parametrize("seed", range(8))
def test_passes_may_differ_in_length(make, seed):
    rng, passes = random.Random(seed), []
    for _ in range(12):
        one = make(12)
        for _ in range(rng.randrange(5)):
            one.insert(rng.randrange(3, len(one) - 1), rng.choice(["Cast", "Pad", "Slice"]))
        passes.append(one)
    assert sizes([name for one in passes for name in one]) == [size(one) for one in passes]


@pytest.mark.parametrize("one", [forward(), plain()])
def test_a_capture_that_starts_and_ends_in_mid_step_has_two_partial_steps(one):
    steps = found([*one[-20:], *one * 3, *one[:12]])[STEPS]
    assert steps.select("step", "is_partial").rows() == [
        *((0, True), (1, False), (2, False), (3, False), (4, True))
    ]
    assert set(steps["source"]) == {"repetition"}


def test_a_kernel_that_another_stream_runs_late_stays_in_the_step_that_launched_it():
    rows = kernels([*forward(), "Offload"] * 3)
    late = (pl.col("name") == "Offload") * 700_000
    rows = rows.with_columns(pl.col("start_ns") + late).sort("start_ns")
    steps = found(rows.with_columns(kernel_id=pl.int_range(pl.len())))[KERNELS]
    assert steps.filter(name="Offload")["step"].to_list() == [1, 2, 3]


@pytest.mark.parametrize(
    ("attention", "shapes", "phase"),
    [
        (["PromptFlashAttention"], None, "prefill"),
        (["IncreFlashAttention"], None, "decode"),
        (["PagedAttentionMaskNdKernel", "UnpadFlashAttentionBF16NdKernel"], None, "mixed"),
        (["flashinfer::BatchPrefillWithRaggedKVCacheKernel"], None, "prefill"),
        (["FlashAttentionScore"], None, "prefill"),
        (["FusedInferAttentionScore"], "4,32,1,128", "decode"),
        (["FusedInferAttentionScore"], "4,32,700,128", "prefill"),
        (["FusedInferAttentionScore"], "4,1,4096", "decode"),
    ],
)
def test_attention_kernels_tell_the_phase(attention, shapes, phase):
    def one(names):
        return forward(layer=["Norm", "MatMul", *names, "MatMul", "Gelu"])

    decode = one(["PagedAttention"])
    rows = kernels([*decode * 2, *one(attention), *decode * 2])
    rows = KERNELS.conform(rows.with_columns(input_shapes=pl.lit(shapes)))
    assert found(rows)[STEPS]["phase"].to_list() == ["decode", "decode", phase, "decode", "decode"]


@pytest.mark.parametrize("shapes", ["4,32,700,64;4,32,700,64", "700,1,4096;700,1,4096"])
def test_forward_passes_that_generate_nothing_have_no_phase(shapes):
    rows = KERNELS.conform(kernels(forward() * 3).with_columns(input_shapes=pl.lit(shapes)))
    assert found(rows)[STEPS]["phase"].to_list() == [None] * 3


@pytest.mark.parametrize("seed", [0, 4, 7, 10, 17])
def test_simulated_jobs_get_their_steps_back(seed):
    trained = simulate(training_job(seed)).tables[KERNELS].partition_by("rank")
    for rank in (serve(serving_job(seed))[0], trained[-1]):
        result = score(rank)
        assert (result.exact, result.false) == (result.boundaries, 0)


@needs_shared
@pytest.mark.parametrize(
    "path",
    [
        "more-real/mlp-cann9",
        *(f"exported/gpu/{one}" for one in ("nccl.json.gz", "resnet50-2021", "pair", "two-ranks")),
    ],
)
def test_real_profiles_get_their_marked_steps_back(path):
    for rows in tables_of(DATA / path, KERNELS)[KERNELS].partition_by("profile"):
        inferred = found(KERNELS.conform(rows.drop("step")))[KERNELS]["step"]
        # A kernel that was launched before the capture is of the step before the first mark.
        expected = (rows["step"] - rows["step"].min() + 1) * rows["launch_ns"].is_not_null()
        assert inferred.to_list() == expected.to_list()


@needs_shared
@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("raw/910b-l0-qwen/dump", [1319] * 3),
        ("raw/910b-l0-mix/dump", []),
        ("exported/two-ranks/text/level1", []),
        ("exported/four-ranks-partial", []),
        ("exported/old-2024", []),
    ],
)
def test_real_captures_with_no_marks(path, expected):
    for rows in tables_of(DATA / path, KERNELS)[KERNELS].partition_by("profile"):
        assert sizes(KERNELS.conform(rows.drop("step"))) == expected
