import pytest

from stages.model.tables.analysis import EFFICIENCY
from stages.model.tables.device import COUNTERS, DEVICES, FREQUENCY
from tests.support.advice import US, advised, at, kernels, rows

CHIP = rows(DEVICES, {"device": 0, "cube_cores": 24, "vector_cores": 48, "rated_mhz": 1800.0})


def test_an_ai_cpu_kernel_costs_only_what_no_other_kernel_hides():
    result = advised(
        kernels(
            at("IndexPut", 0, 100, task_type="AI_CPU", input_dtypes="DOUBLE;INT64", stream=2),
            at("Add", 70, 500),
        )
    )

    assert result.costs_us("ai_cpu") == {"": 70}
    assert "float64" in result.finding("ai_cpu")["advice"]


def test_a_long_kernel_on_another_core_does_not_make_the_ai_cpu_slow():
    result = advised(kernels(at("Cast", 0, 19, task_type="AI_CPU"), at("Add", 20, 500)))

    assert result.status("ai_cpu") == "nothing_found"


@pytest.mark.parametrize(
    ("core", "blocks", "duration_us", "costs"),
    [
        ("AI_CORE", 18, 400, {"": 100}),
        ("AI_CORE", 30, 400, {"": 150}),  # two rounds have 48 slots
        ("AI_CORE", 48, 400, {}),
        ("AI_VECTOR_CORE", 24, 400, {"": 200}),
        ("MIX_AIC", 24, 400, {}),
        ("AI_CORE", 1, 19, {}),
    ],
)
def test_blocks_that_leave_cores_empty_cost_that_share(core, blocks, duration_us, costs):
    result = advised(CHIP, kernels(at("Op", 0, duration_us, task_type=core, block_num=blocks)))

    assert result.costs_us("block_count") == costs


def test_core_counts_may_come_from_the_config():
    uneven = kernels(at("Op", 0, 400, task_type="AI_CORE", block_num=15))

    assert advised(uneven).status("block_count") == "not_checked"
    assert advised(uneven, block_count={"cube_cores": 20}).costs_us("block_count") == {"": 100}


@pytest.mark.parametrize(("ratio", "costs"), [(0.2, {"": 300}), (0.8, {}), (0.986, {})])
def test_a_kernel_with_no_busy_pipe_could_shrink_until_it_has_one(ratio, costs):
    pipes = {"device": 0, "kernel_id": 0, "busiest_pipe": "mte2", "busiest_ratio": ratio}

    result = advised(kernels(at("Add", 0, 400)), rows(EFFICIENCY, pipes))

    assert result.costs_us("pipe_bound") == costs


@pytest.mark.parametrize(("vector_ratio", "costs"), [(0.2, {"scalar": 300}), (0.85, {})])
def test_a_scalar_bound_kernel_could_shrink_until_another_pipe_is_busy(vector_ratio, costs):
    key = {"device": 0, "kernel_id": 0}

    result = advised(
        kernels(at("Div", 0, 400)),
        rows(EFFICIENCY, key | {"busiest_pipe": "scalar", "busiest_ratio": 0.98}),
        rows(COUNTERS, key | {"aiv_scalar_ratio": 0.98, "aiv_vec_ratio": vector_ratio}),
    )

    assert result.costs_us("pipe_bound") == costs


def test_an_operators_own_scheduler_on_the_ai_cpu_is_not_told_to_change_its_dtype():
    result = advised(kernels(at("op", 0, 100, task_type="AI_CPU", stream=2), at("op", 40, 50)))

    assert "dtype" not in result.finding("ai_cpu")["advice"]


def clock(*readings):
    return rows(FREQUENCY, *({"time_ns": us * US, "mhz": mhz} for us, mhz in readings), device=0)


@pytest.mark.parametrize(
    ("readings", "costs"),
    [
        ([(0, 1800.0), (600, 900.0)], {"": 200 + 50}),
        ([(0, 1710.0)], {"": 50 + 5}),
        ([(0, 1720.0)], {}),
        ([(0, 1800.0), (1_000, 800.0), (5_000, 1800.0)], {}),  # an idle chip slows down
    ],
)
def test_a_low_clock_costs_its_shortfall_while_kernels_run(readings, costs):
    result = advised(CHIP, clock(*readings), kernels(at("MatMul", 0, 1_000), at("Add", 5_000, 100)))

    assert result.costs_us("frequency_drop") == costs


@pytest.mark.parametrize("slow_die", [0, 1])
def test_one_die_of_two_at_half_its_clock_costs_a_quarter(slow_die):
    dies = [{"die": die, "mhz": 900.0 if die == slow_die else 1800.0} for die in (0, 1)]
    readings = rows(FREQUENCY, *dies, device=0, time_ns=0)

    result = advised(CHIP, readings, kernels(at("MatMul", 0, 1_000)))

    assert result.costs_us("frequency_drop") == {"": 250}


def test_a_chip_with_a_lower_clock_of_its_own_is_healthy():
    check = advised(clock((0, 1650.0)), kernels(at("MatMul", 0, 100))).check("frequency_drop")

    assert check["status"] == "nothing_found"
    assert "1,650 MHz" in check["detail"]


def two_steps(second_width):
    shapes = [
        (step, f"{n},{width}") for step, width in ((1, 8), (2, second_width)) for n in range(5)
    ]
    return kernels(
        *(
            at("Add", 100 * n, 60, step=step, input_shapes=one)
            for n, (step, one) in enumerate(shapes)
        ),
        op_state="dynamic",
    )


def test_new_shapes_cost_the_idle_time_before_their_kernels():
    assert advised(two_steps(9)).costs_us("dynamic_shape") == {"": 5 * 40}


def test_being_marked_dynamic_is_no_evidence():
    one_step = kernels(at("Add", 0, 9, step=1, input_shapes="8"), op_state="dynamic")

    assert advised(two_steps(8)).status("dynamic_shape") == "nothing_found"
    assert advised(one_step).status("dynamic_shape") == "not_checked"


@pytest.mark.parametrize(
    ("op_type", "shapes", "dtype", "costs"),
    [
        ("MatMulV2", "100,384;384,512", "FLOAT16", {"matmul": 250}),
        ("MatMulV2", "100,384;384,512", "FLOAT", {}),
        ("MatMulV2", "100,4096;4096,4095", "DT_BF16", {"matmul": 100}),  # the assumed tenth
        ("MatMulV2", "100,4096;4096,64", "FLOAT16", {}),
        ("MatMulV2", "-1,-1;", "FLOAT16", {}),
        ("FlashAttentionScore", "2,32,4096,96;2,32,4096,96", "DT_BF16", {"attention": 250}),
        ("FlashAttentionScore", "192,2,4096;192,2,4096", "DT_BF16", {"attention": 250}),
        ("FlashAttentionScore", "2,4096,32,128;2,4096,8,128", "DT_BF16", {}),
        ("Add", "100,384;100,384", "FLOAT16", {}),
    ],
)
def test_an_unaligned_axis_costs_its_padding(op_type, shapes, dtype, costs):
    kernel = at("k", 0, 1_000, op_type=op_type, input_shapes=shapes, input_dtypes=dtype)

    assert advised(kernels(kernel)).costs_us("unaligned_shape") == costs
