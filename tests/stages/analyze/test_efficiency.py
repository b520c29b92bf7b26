import pytest

from stages.analyze.efficiency import EfficiencyOptions, efficiency
from stages.model.tables.analysis import EFFICIENCY
from stages.model.tables.device import COUNTERS, DEVICES, KERNELS
from stages.model.tables.host import HOST_OPS
from tests.support import context_of, frame, with_kinds

NPU = frame(DEVICES, device=[0], platform=["npu"], cube_cores=[20], rated_mhz=[1000])


def rows_of(table, **columns):
    count = len(next(iter(columns.values())))
    ids = {"device": [0] * count, "kernel_id": range(count), "role": ["compute"] * count}
    return frame(table, **ids, **columns)


def run(kernels, counters=None, devices=NPU, ops=None, **options):
    tables = {
        KERNELS: with_kinds(kernels),
        COUNTERS: COUNTERS.empty() if counters is None else counters,
        DEVICES: devices,
        HOST_OPS: HOST_OPS.empty() if ops is None else ops,
    }
    given = efficiency(tables, EfficiencyOptions(**options), context_of())
    return EFFICIENCY.check(given[EFFICIENCY], "")


MATMULS = rows_of(
    KERNELS,
    op_type=["MatMulV2", "MatMulV2", "Add"],
    duration_ns=[25_000] * 3,
    input_shapes=["1000,1024;1024,1000"] * 3,
    output_shapes=["1000,1000"] * 3,
    input_dtypes=["DT_BF16;DT_BF16", "FLOAT;FLOAT", "FLOAT;FLOAT"],
)


def test_the_peak_comes_from_the_cores_and_is_unknown_for_fp32():
    rows = run(MATMULS)

    assert rows["tflops"].to_list() == pytest.approx([81.92, 81.92])
    assert rows["peak_share"].to_list() == [pytest.approx(0.5), None]  # of 20 x 1 GHz x 8192


def test_an_option_sets_a_peak_for_a_chip_that_is_not_described():
    rows = run(MATMULS, devices=DEVICES.empty(), peak_tflops={"fp32": 102.4})

    assert rows["peak_share"].to_list() == [None, pytest.approx(0.8)]


def test_gpu_kernels_share_the_flops_of_the_op_that_launched_them():
    kernels = rows_of(
        KERNELS, name=["sgemm_a", "sgemm_b", "fill"], duration_ns=[300, 100, 50], op_id=[5] * 3
    )
    shapes = {"input_shapes": ["100,195;195,100"], "input_dtypes": ["float;float"]}
    ops = frame(HOST_OPS, op_id=[5], name=["aten::mm"], **shapes)
    gpu = frame(DEVICES, device=[0], platform=["gpu"], chip=["NVIDIA A100-SXM4-40GB"])

    rows = run(kernels, devices=gpu, ops=ops)

    assert rows.select("flops", "flops_from").rows() == [(2_925_000, "op"), (975_000, "op")]
    assert rows["peak_share"].to_list() == pytest.approx([0.5, 0.5])


def test_the_bound_is_read_from_the_side_that_did_the_work():
    counters = rows_of(
        COUNTERS,
        aic_time_ns=[0, 10, 900, 900],
        aiv_time_ns=[900, 900, 900, 0],
        aic_scalar_ratio=[0.0, 0.99, 0.1, 0.1],
        aic_mac_ratio=[0.0, 0.0, 0.3, 0.6],
        aiv_mte2_ratio=[0.98, 0.5, 0.2, 0.0],
        aiv_vec_ratio=[0.1, 0.1, 0.85, 0.0],
    )

    rows = run(rows_of(KERNELS, name=["A"] * 4), counters)

    assert rows["busiest_pipe"].to_list() == ["mte2", "mte2", "vec", "mac"]
    assert rows["bound"].to_list() == ["mte2", None, "vec", None]


def test_counters_give_flops_where_shapes_do_not():
    counters = rows_of(COUNTERS, aiv_vector_fops=[4000.0, 0.0])

    rows = run(rows_of(KERNELS, name=["A", "B"], duration_ns=[2, 2]), counters)

    assert rows.select("tflops", "flops_from", "peak_share").rows() == [(2.0, "counters", None)]
