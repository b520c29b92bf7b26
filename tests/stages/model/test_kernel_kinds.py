import polars as pl
import pytest

from stages.model.kernel_kinds import classified
from stages.model.tables.device import COUNTERS, DEVICES, KERNELS
from stages.sinks.op_summary import op_summary
from tests.support import DATA, frame, needs_shared, tables_of

AT_LEVEL_0 = {
    "aclnnAddmm_MatMulCommon_MatMulV2": ("MatMulV2", "matmul"),
    "aclnnMatmul_TransposeAiCore_Transpose": ("Transpose", "vector"),
    "aclnnMm_MatMulCommon_MemSet": ("MemSet", "vector"),
    "aclnnConvolution_TransData_TransData": ("TransData", "vector"),
    "aclnnInplaceCopy_TensorMoveAiCore_TensorMove": ("TensorMove", "copy"),
    "aclnnIndexPutImpl_IndexPutAiCpu_IndexPut": ("IndexPut", "ai_cpu"),
    "Default/net/attention-Attention/Add-op12": ("Add", "vector"),
    "Default/net/gradBiasAdd-expand/BiasAddGrad-op7": ("BiasAddGrad", "vector"),
    "Default/net/FusionOp_MatMul_Relu-op31": ("FusionOp_MatMul_Relu", "matmul"),
    "Conv2D1": ("Conv2D", "conv"),
    "Conv2DBackpropFilter12": ("Conv2DBackpropFilter", "conv"),
    "Conv2DBackpropFilter6_MemSet": ("MemSet", "vector"),
    "MaxPoolWithArgmaxV12": ("MaxPoolWithArgmaxV1", "vector"),
    "MatMulV2": ("MatMulV2", "matmul"),
    "MatMulV2_ND_FP16_98499": ("MatMulV2", "matmul"),
    "trans_TransData_0": ("TransData", "vector"),
    "Atan2": ("Atan2", "vector"),
    "PYPTO_add_binary_kernel": ("PYPTO_add_binary_kernel", "vector"),
    None: (None, "vector"),
}
BY_TYPE = {
    "matmul": "QuantBatchMatmulV3 GroupedMatmulSwigluQuant MatmulAllReduce GemmV2 MlaPrologV2 "
    "mla_preprocess DispatchFFNCombine DispatchGmmCombineDecode FFN bgmv_shrink_half",
    "attention": "FusedInferAttentionScore FlashAttentionScoreGrad PagedAttentionMaskNdKernel "
    "MLAKernel RINGMLAPrefillBF16Kernel SparseFlashAttention LightningIndexer "
    "RecurrentGatedDeltaRule",
    "conv": "Conv3DV2 DepthwiseConv2D Deconvolution Conv2DTranspose",
    "vector": "ConvertWeightToINT4Pack GemmaRmsNorm SigmoidGrad PowGrad KvRmsNormRopeCache "
    "ReshapeAndCacheNdKernel MoeInitRoutingV3 DequantSwigluQuant AdaptiveAvgPool3dGrad",
}
ON_A_GPU = {
    "ampere_sgemm_128x64_tn": "matmul",
    "Cijk_Ailk_Bljk_SB_MT64x64x16": "matmul",
    "void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64_16x6_tn_align4>(Params)": "matmul",
    "sm80_xmma_fprop_implicit_gemm_f16f16": "conv",
    "void cudnn::cnn::wgrad_alg0_engine<float>(int)": "conv",
    "fmha_cutlassF_f16_aligned_64x64_rf_sm80": "attention",
    "void at::native::convert_indices_kernel<long>": "vector",
    "triton_poi_fused_convolution_relu_3": "vector",
    "void fbgemm_gpu::permute_indices_weights_kernel<false, int>": "vector",
}


def read(names, counters=None, **columns):
    own = {"device": 0, "kernel_id": range(len(names)), "role": "compute"}
    measured = frame(COUNTERS, device=0, kernel_id=[0], **counters or {})
    return classified(frame(KERNELS, name=list(names), **own | columns), lambda: measured)


def test_names_tell_the_type_and_the_kind_at_level_0():
    kernels = read(AT_LEVEL_0)

    assert dict(zip(AT_LEVEL_0, kernels["op_type", "kind"].rows(), strict=True)) == AT_LEVEL_0
    assert kernels["type_from_name"].all()


@pytest.mark.parametrize("kind", BY_TYPE)
def test_the_types_of_large_models(kind):
    types = BY_TYPE[kind].split()

    assert read(types, op_type=types).filter(pl.col("kind") != kind)["name"].to_list() == []


def test_a_gpu_kernel_is_told_by_its_whole_name():
    kinds = read(ON_A_GPU, op_type="Kernel", task_type="GPU")["kind"]

    assert dict(zip(ON_A_GPU, kinds, strict=True)) == ON_A_GPU


@pytest.mark.parametrize(
    ("op_type", "core", "kind"),
    [("Cast", "AI_VECTOR_CORE", "vector"), ("MatMul", "AI_CPU", "ai_cpu")],
)
def test_type_and_core_outrank_the_name(op_type, core, kind):
    kernels = read(["my_matmul"], op_type=op_type, task_type=core)

    assert kernels["op_type", "kind", "type_from_name"].rows() == [(op_type, kind, False)]


def test_only_compute_kernels_have_a_kind():
    names = ["hcom_allReduce__586_0_1", "allreduceAicpuKernel"]
    kernels = read(names, role=["collective", "in_collective"], core=[None, "AI_CPU"])

    assert kernels["op_type"][0] == "hcom_allReduce_"
    assert kernels["kind"].to_list() == [None, None]


@pytest.mark.parametrize(
    ("core", "counters", "core_of_add", "kind"),
    [
        ("AI_CORE", {}, "AI_VECTOR_CORE", "matmul"),
        ("AI_CORE", {}, "AI_CORE", "vector"),
        ("AI_CORE", {"aic_mac_ratio": 0.04}, "AI_CORE", "matmul"),
        ("AI_CORE", {"aic_total_cycles": 0, "aiv_total_cycles": 9}, "AI_VECTOR_CORE", "vector"),
        ("MIX_AIC", {}, "AI_VECTOR_CORE", "matmul"),
        ("MIX_AIC", {"aic_mac_ratio": 0.0}, "AI_VECTOR_CORE", "vector"),
        ("MIX_AIV", {}, "AI_VECTOR_CORE", "vector"),
        ("AI_CPU", {}, "AI_VECTOR_CORE", "ai_cpu"),
    ],
)
def test_counters_and_then_the_core_tell_a_custom_kernel(core, counters, core_of_add, kind):
    kernels = read(["my_kernel", "Add"], counters, core=[core, core_of_add])

    assert kernels["kind"].to_list() == [kind, "vector"]


def test_a_mix_kernel_with_the_cubes_runtime_type_is_not_taken_for_a_matmul():
    kernels = read(["ReduceSum7", "Add"], core=["AI_CORE", "AI_VECTOR_CORE"], context_id=[0, None])

    assert kernels["core", "kind"].row(0) == (None, "vector")


def test_the_vendors_summary_has_no_type_that_came_from_a_name():
    kernels = read(["Conv2D1", "Add2"], op_type=[None, "Add"], start_ns=0, duration_ns=1, wait_ns=0)

    cells = op_summary({KERNELS: kernels, COUNTERS: COUNTERS.empty(), DEVICES: DEVICES.empty()})

    assert kernels["op_type"].to_list() == ["Conv2D", "Add"]
    assert cells["OP Type"].to_list() == [None, "Add"]


def totals(case, by):
    kernels = tables_of(DATA / case, KERNELS)[KERNELS].filter(role="compute")
    sums = kernels.group_by(by).agg(pl.len(), (pl.col("duration_ns").sum() / 1e6).round(2))
    return sums.sort("duration_ns", descending=True).rows()


@needs_shared
def test_real_captures():
    by_kind = totals("raw/910b-l0-mix/dump", "kind")
    assert by_kind == [
        ("ai_cpu", 600, 30.19),
        ("vector", 300, 13.93),
    ]
    assert totals("more-real/custom-matmul", "kind") == [("matmul", 1, 0.01)]
    by_type = [(name, ms) for name, _, ms in totals("raw/910b-l0-qwen/dump", "op_type")]
    assert by_type[:3] == [("MatMulV2", 10.13), ("Transpose", 9.16), ("Mul", 6.13)]


@needs_shared
def test_every_form_and_level_of_one_model_has_the_same_kinds():
    forms = [f"{form}/level{level}" for form in ("text", "db") for level in (0, 1)]
    first, *others = (
        {row[:3] for row in totals(f"exported/two-ranks/{form}", ["op_type", "kind"])}
        for form in forms
    )

    assert others == [first] * 3
