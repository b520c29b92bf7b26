import polars as pl
import pytest

from stages.advise.kernel_patterns import PATTERNS
from stages.model.messages import messages
from stages.model.tables.advice import CHECKS, FINDINGS
from tests.support import DATA, models, needs_shared, tables_of
from tests.support.advice import advised, at, ops
from tests.support.models import FUSED, FUSED_MLP, LLAMA, RMS_NORM, US, running

RULE = "kernel_sequence"


def counts(text, **options):
    found = advised(running(text, marked=False), **options).findings(RULE)
    return {one["cause"]: one["count"] for one in found}


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (LLAMA, {"rms_norm": 2, "rotary": 2, "swiglu": 1}),
        (models.QWEN3, {"rms_norm": 4, "rotary": 2, "swiglu": 1}),
        (models.GEMMA2, {"rms_norm": 4, "rotary": 2, "geglu": 1}),
        (models.NEOX, {"rotary": 2, "attention": 1}),
        (models.deepseek(experts=3), {"rms_norm": 4, "rotary": 2, "swiglu": 4}),
        (FUSED + FUSED_MLP, {}),
        (FUSED + models.FUSED_EXPERTS + models.BACKWARD_MLP + models.BACKWARD_ATTENTION, {}),
    ],
)
def test_known_models_have_each_of_their_blocks_found(layer, expected):
    assert counts(layer * 3) == {cause: 3 * count for cause, count in expected.items()}


@pytest.mark.parametrize(
    ("cause", "kernels"),
    [
        ("rms_norm", "Pow ReduceMeanD Adds Rsqrt Mul Mul"),
        ("rms_norm", "Cast Square ReduceMean Add Sqrt RealDiv Cast Mul"),
        ("rms_norm", "Mul ReduceSum Muls Add Sqrt Reciprocal Mul Mul"),
        ("rms_norm", "Pows ReduceMean Add Pows Mul Cast"),
        ("layer_norm", "ReduceMean Sub Pows ReduceMean Sub Add Sqrt RealDiv Mul Add"),
        ("layer_norm", "Cast ReduceMean Sub Pows ReduceMean Sub Add Rsqrt Mul Cast Mul Cast"),
        ("rotary", "Transpose Mul AsStrided Neg AsStrided ConcatD Mul Add"),
        ("rotary", "Mul StridedSlice Neg StridedSlice Pack Mul Add"),
        ("rotary", "Slice Mul Slice Mul Sub Slice Mul Slice Mul Add ConcatD"),
        ("swiglu", "Slice Swish Slice Mul"),
        ("swiglu", "Sigmoid Mul Mul"),
        ("gelu", "Mul Pows Mul Add Mul Tanh Add Mul"),
        ("gelu", "Mul RealDiv Erf Add Mul"),
        ("gelu", "Mul Sigmoid Mul"),
    ],
)
def test_other_spellings_are_matched_whole(cause, kernels):
    result = advised(running(f"MatMulV2 {kernels} MatMulV2 " * 2, marked=False))

    assert result.finding(RULE)["cause"] == cause
    assert f"such as {kernels.replace(' ', ' → ')}." in result.finding(RULE)["detail"]


@pytest.mark.parametrize(
    "kernels",
    [
        "Mul Add Mul Mul Add Sqrt RealDiv Add RealDiv Mul Add",  # Adam
        "LpNormV2 Pows Add Pows Reciprocal Mul",  # gradient clipping
        "Sub Pows ReduceMean Add Sqrt",  # a loss
        "MatMulV2 Swish MatMulV2 Add",  # no gate
        "ReduceMean Conv2D Swish Conv2D Sigmoid Mul",  # squeeze and excitation
        "MatMulV2 SoftmaxV2 MatMulV2",  # a classifier
        "MatMulV2 RealDiv Tanh Mul",  # capped logits
        "Transpose MatMulV2 FlashAttentionScore MatMulV2 Transpose",
    ],
)
def test_kernels_that_only_look_alike_are_not_matched(kernels):
    assert counts(f"{kernels} " * 4) == {}


def test_a_mask_is_waste_in_every_layer_but_not_once_in_a_pass():
    plain = FUSED + FUSED_MLP
    masked = plain.replace("Flash", "OnesLike Triu Flash")

    assert counts(masked * 4) == {"causal_mask": 4}
    assert counts((masked + plain * 3) * 3) == {}


def test_rotary_tables_are_waste_in_every_layer_but_not_once_in_a_pass():
    tables = "Cos Mul Cast Sin Mul Cast "

    assert counts((tables + FUSED) * 4) == {"rotary_tables": 4}
    assert counts((tables + FUSED * 4) * 3) == {}


def test_kernels_of_another_stream_do_not_break_a_match():
    assert counts(RMS_NORM.replace("Rsqrt", "Rsqrt Fill@2") * 2) == {"rms_norm": 2}


@pytest.mark.parametrize(
    ("gap_us", "launch_ns", "idle_us"),
    [
        (5, pl.col("start_ns"), 7 * 5),
        (5, pl.lit(None), 7 * 5),
        (5, pl.col("start_ns") - 8 * US, 7 * 5),  # the launch itself takes time
        (5, pl.lit(-1_000 * US), 0),  # queued long before, so fewer launches gain nothing
        (900, pl.col("start_ns"), 7 * 100),  # no launch takes that long
    ],
)
def test_fusing_saves_all_kernels_but_the_longest_and_all_launches_but_the_first(
    gap_us, launch_ns, idle_us
):
    text = f"MatMulV2 {RMS_NORM.replace('Pows', 'Pows*3')}" * 2

    result = advised(running(text, marked=False, gap_us=gap_us, launch_ns=launch_ns))

    assert result.costs_us(RULE) == {"rms_norm": 2 * (7 * 10 + idle_us)}
    assert result.evidence(RULE, "cost_ns") == [((7 * 10 + idle_us) * US,)] * 2
    assert "saves 14 launches" in result.finding(RULE)["detail"]


def test_kernels_that_another_stream_hides_cost_nothing():
    [(table, kernels)] = running("Conv2D@2*99 " + RMS_NORM * 2, marked=False).items()
    hidden = kernels.with_columns(start_ns=pl.col("kernel_id") * 12 * US)

    assert advised({table: hidden}).status(RULE) == "nothing_found"


def test_a_known_block_is_not_also_listed_as_a_fusible_sequence():
    kernels = running(f"MatMulV2 {RMS_NORM}" * 8, marked=False, gap_us=50)

    assert advised(kernels).findings("fusible_sequence") == []
    assert advised(kernels, kernel_sequence=False).status("fusible_sequence") == "found"


def test_a_block_that_framework_ops_show_is_listed_once():
    names = ["matmul", "to", "pow", "mean", "add", "rsqrt", "mul", "to", "mul"] * 2
    host = ops(*(at(f"aten::{name}", 12 * n, 5, kernel_count=1) for n, name in enumerate(names)))
    kernels = running(f"MatMulV2 {RMS_NORM}" * 2, marked=False, op_id=pl.col("kernel_id"))

    both = advised(kernels, host)

    assert (both.status("affinity_api"), both.findings(RULE)) == ("found", [])
    assert advised(kernels, host, affinity_api=False).finding(RULE)["count"] == 2


def test_every_pattern_has_a_title_and_advice():
    keys = {f"{RULE}.{cause}.{part}" for cause in PATTERNS for part in ("title", "advice")}

    assert keys <= set(messages("sequences", "en"))


@needs_shared
def test_qwen_at_level_0():
    findings = tables_of(DATA / "raw/910b-l0-qwen/dump", FINDINGS)[FINDINGS].filter(rule=RULE)

    assert dict(findings.select("cause", "count").rows()) == {
        "rms_norm": 147,
        "rotary": 144,
        "swiglu": 72,
        "causal_mask": 72,
        "repeated_heads": 72,
        "attention_transposes": 72,
    }
    assert "144 launches: 3.3" in findings.filter(cause="causal_mask")["detail"].item()


@needs_shared
@pytest.mark.parametrize(
    ("path", "causes"),
    [
        ("exported/two-ranks/text/level0", set()),
        ("exported/old-2024", set()),
        ("more-real/mindspore-2023", set()),
        ("more-real/mlp-cann9", set()),
        # Fused norms and rotary, but Cos and Sin run twice in each layer.
        ("exported/four-ranks-partial", {"rotary_tables"}),
    ],
)
def test_other_real_profiles_match_only_what_they_have(path, causes):
    stages = [{"advisor": {"rules": {RULE: {"min_share": 0, "min_matches": 1}}}}]

    tables = tables_of(DATA / path, FINDINGS, CHECKS, stages=stages)

    assert set(tables[FINDINGS].filter(rule=RULE)["cause"]) == causes
    assert "failed" not in tables[CHECKS]["status"]
