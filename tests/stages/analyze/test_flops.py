import pytest

from stages.analyze.flops import kernel_flops, op_flops, tensors

NZ = "FRACTAL_NZ"


def flops(kind, op_type, inputs, outputs, formats=None, output_formats=None):
    return kernel_flops(kind, op_type, tensors(inputs, formats), tensors(outputs, output_formats))


@pytest.mark.parametrize("inputs", ["20,300;300,500", "300,20;300,500", "20,300;500,300;500"])
def test_transposes_do_not_change_a_matmul(inputs):
    assert flops("matmul", "matmulv2", inputs, "20,500") == 2 * 20 * 300 * 500


@pytest.mark.parametrize(
    ("op_type", "inputs", "formats", "outputs", "expected"),
    [
        ("matmul", "3,5;7,5", None, "3,7", 2 * 3 * 5 * 7),
        ("matmul", "20,300;32,19,16,16", f"ND;{NZ}", "20,500", 2 * 20 * 300 * 500),
        ("batchmatmul", "6,10,200;6,200,30", None, "6,10,30", 2 * 6 * 10 * 200 * 30),
        ("batchmatmul", "10,200;6,200,30", None, "6,10,30", 2 * 6 * 10 * 200 * 30),
        ("matmulreducescatter", "800,128;128,256", None, "100,256", 2 * 800 * 128 * 256),
        ("groupedmatmul", "90,128;8,128,256;;8", None, "90,256", 2 * 90 * 128 * 256),
        ("groupedmatmul", "90,128;90,256;;8", None, "8,128,256", 2 * 90 * 128 * 256),
        ("groupedmatmul", "2,8;3,8;8,4;8,4", None, "2,4;3,4", 2 * 5 * 8 * 4),
        ("matmul", "-1,300;300,500", None, "-1,500", None),
        ("matmul", "20,300;900,500", None, "20,500", None),
        ("matmul", "20,300", None, None, None),
    ],
)
def test_matmul_families(op_type, inputs, formats, outputs, expected):
    assert flops("matmul", op_type, inputs, outputs, formats) == expected


def test_fractal_operands_and_result():
    count = flops("matmul", "matmul", "8,2,16,16;16,8,16,16", "16,2,16,16", f"{NZ};{NZ}", NZ)

    assert count == 2 * 32 * 128 * 256


def test_the_three_passes_of_a_convolution_cost_the_same():
    x, w, y = "32,24,13,13,8", "216,24,16,8", "32,48,13,13,8"
    blocked, fractal = "NC1HWC0", "FRACTAL_Z"

    counts = {
        flops("conv", "conv2d", f"{x};{w};384", y, f"{blocked};{fractal};ND", blocked),
        flops("conv", "conv2dbackpropinput", f"4;{w};{y}", x, f"ND;{fractal};{blocked}", blocked),
        flops("conv", "conv2dbackpropfilter", f"{x};4;{y}", w, f"{blocked};ND;{blocked}", fractal),
        flops("conv", "conv2d", "32,192,13,13;384,192,3,3", "32,384,13,13", "NCHW;NCHW", "NCHW"),
    }

    assert counts == {2 * 32 * 13 * 13 * 384 * 192 * 3 * 3}


@pytest.mark.parametrize(
    ("query", "key"),
    [("2,4,100,64", "2,1,300,64"), ("2,100,4,64", "2,300,1,64"), ("100,2,256", "300,2,64")],
)
def test_attention_in_any_layout(query, key):
    count = flops("attention", "flashattentionscore", f"{query};{key};{key}", "2,4,100,8")

    assert count == 4 * 2 * 4 * 100 * 300 * 64


def test_causal_attention_is_half_and_backward_is_two_and_a_half_times():
    qkv = ";".join(["4096,1,128"] * 3)
    dense = 4 * 4096 * 4096 * 128

    forward = flops("attention", "flashattentionscore", f"{qkv};;;;2048,2048", "1,2,4096,8")
    backward = flops("attention", "flashattentionscoregrad", f"{qkv};4096,1,128;1,2,4096,8", "")

    assert (forward, backward) == (dense / 2, dense * 2.5)


def test_packed_sequences_of_unknown_lengths_have_no_count():
    assert flops("attention", "flashattentionscore", "9,4,64;9,4,64;9,4,64", "9,4,8") is None


@pytest.mark.parametrize(
    ("name", "shapes", "expected"),
    [
        ("aten::addmm", "7;3,5;5,7;;", 2 * 3 * 5 * 7),
        ("aten::linear", "2,3,5;7,5;7", 2 * 6 * 5 * 7),
        ("aten::matmul", "4,1,3,5;6,5,7", 2 * 24 * 3 * 5 * 7),
        ("aten::_flash_attention_forward", "2,10,4,8;2,30,4,8;2,30,4,8", 4 * 2 * 4 * 10 * 30 * 8),
        ("aten::cudnn_convolution", "1,3,8,8;4,3,3,3", None),
        ("aten::mm", "3,5", None),
    ],
)
def test_framework_ops(name, shapes, expected):
    assert op_flops(name, tensors(shapes)) == expected
