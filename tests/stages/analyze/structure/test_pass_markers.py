import polars as pl

from stages.analyze.structure.issued_kernels import IssuedKernels
from stages.model.kernel_kinds import BACKWARD
from stages.model.tables.device import KERNELS


def test_a_winograd_convolution_computes_no_gradient():
    names = ["volta_scudnn_winograd_128x128_ldg1", "wgrad_alg0_engine", "LayerNormGradV3", "Add"]
    rows = pl.DataFrame({"name": names, "start_ns": range(4)})

    sequence = IssuedKernels(KERNELS.conform(rows.with_columns(role=pl.lit("compute"))))

    assert sequence.named(BACKWARD).tolist() == [False, True, True, False]
