import pytest

from stages.model.kernel_kinds import kernel_kinds
from stages.model.tables.device import KERNELS
from tests.support import frame

BY_NAME = {
    "aclnnAddmm_MatMulCommon_MatMulV2": "matmul",
    "aclnnMatmul_TransposeAiCore_Transpose": "vector",
    "aclnnConvolutionBackward_Conv2DBackpropInput_Conv2DBackpropInput": "conv",
    "aclnnConvolution_TransData_TransData": "vector",
    "aclnnFlashAttentionScore_FlashAttentionScore_FlashAttentionScore": "attention",
    "aclnnInplaceCopy_TensorMoveAiCore_TensorMove": "copy",
    "aclnnIndexPutImpl_IndexPutAiCpu_IndexPut": "ai_cpu",
    "Default/net/attention-Attention/Add-op12": "vector",
    "ampere_sgemm_128x64_tn": "matmul",
    "Cijk_Ailk_Bljk_SB_MT64x64x16": "matmul",
    "sm80_xmma_fprop_implicit_gemm_f16f16": "conv",
    "fmha_cutlassF_f16_aligned_64x64_rf_sm80": "attention",
    "void at::native::convert_indices_kernel<long>": "vector",
    "triton_poi_fused_convolution_relu_3": "vector",
    "void fbgemm_gpu::permute_indices_weights_kernel<false, int>": "vector",
    None: "vector",
}


def test_names_tell_the_kind_where_there_is_no_type():
    kinds = kernel_kinds(frame(KERNELS, name=list(BY_NAME)))

    assert dict(zip(BY_NAME, kinds, strict=True)) == BY_NAME


@pytest.mark.parametrize(
    ("op_type", "core", "kind"),
    [("Cast", "AI_VECTOR_CORE", "vector"), ("MatMul", "AI_CPU", "ai_cpu")],
)
def test_type_and_core_outrank_the_name(op_type, core, kind):
    kernels = frame(KERNELS, name=["my_matmul"], op_type=[op_type], task_type=[core])

    assert kernel_kinds(kernels).to_list() == [kind]


def test_a_gpu_kernel_is_told_by_its_template_arguments():
    name = "void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64_16x6_tn_align4>(Params)"
    kernels = frame(KERNELS, name=[name], op_type=["Kernel"], task_type=["GPU"])

    assert kernel_kinds(kernels).to_list() == ["matmul"]
