"""Floating-point operations from shapes. A multiply and its add are two; unknown is None."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

Shape = tuple[int, ...]

# FRACTAL_NZ rounds an axis up to a whole block, of at most 64 elements (int4).
_MAX_PADDING = 64
# The backward pass recomputes the scores, and so has five products where forward has two.
_BACKWARD_ATTENTION = 2.5
# The fixed mask that selects the kernel's causal modes, whatever the sequence length.
_CAUSAL_MASK = (2048, 2048)
_CHANNEL_AXES = {"NHWC": (3,), "NDHWC": (4,), "NC1HWC0": (1, 4), "NDC1HWC0": (2, 5)}


class Tensor(NamedTuple):
    shape: Shape
    format: str = ""

    @property
    def matrix(self) -> Shape:
        """The shape as a batch of matrices: FRACTAL_NZ stores (m, n) as (n1, m1, m0, n0)."""
        if self.format.startswith("FRACTAL_NZ") and len(self.shape) >= 4:
            *batch, n1, m1, m0, n0 = self.shape
            return (*batch, m1 * m0, n1 * n0)
        return self.shape


def tensors(shapes: str | None, formats: str | None = None) -> list[Tensor]:
    """A tensor with a dynamic or unreadable axis gets no shape, like a scalar."""
    names = (formats or "").split(";")
    found = []
    for index, text in enumerate((shapes or "").split(";")):
        axes = [axis.strip() for axis in text.split(",")]
        known = all(axis.isdecimal() and len(axis) < 12 and int(axis) < 2**32 - 2 for axis in axes)
        name = names[index].strip().removeprefix("FORMAT_") if index < len(names) else ""
        found.append(Tensor(tuple(map(int, axes)) if known else (), name.partition(":")[0]))
    return found


def kernel_flops(
    kind: str, op_type: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> float | None:
    """The FLOPs of an NPU kernel, from its shapes. `op_type` is in lower case."""
    if len(inputs) < 2:
        return None
    if kind == "matmul" and "grouped" in op_type:
        return _grouped_matmul(op_type, inputs, outputs)
    if kind == "matmul":
        if not op_type.endswith("mm") and "matmul" not in op_type and "gemm" not in op_type:
            return None  # A custom or fused kernel's first two inputs need not be its factors.
        return _matmul(inputs[0].matrix, inputs[1].matrix, outputs[0].matrix)
    if kind == "conv":
        return _convolution(op_type, inputs, outputs[0])
    return _attention(op_type, inputs, outputs) if kind == "attention" else None


def _matmul(left: Shape, right: Shape, result: Shape) -> float | None:
    """The FLOPs of a matmul, or None if its shapes do not tell.

    Transposes are not recorded: the inner axis is the one of `right` that the result lacks.
    """
    if not left or len(right) < 2 or not result:
        return None
    outer, inner = sorted(right[-2:], key=lambda axis: abs(axis - result[-1]))
    shared = min(left[-2:], key=lambda axis: abs(axis - inner))
    if max(abs(outer - result[-1]), abs(shared - inner)) >= _MAX_PADDING or not shared:
        return None
    # Broadcasting makes the result the taller; a fused reduce-scatter makes it the shorter.
    rows = prod(result[:-1])
    if prod(left) // shared >= 2 * rows + _MAX_PADDING:
        rows = prod(left) // shared
    return 2.0 * rows * min(shared, inner) * min(outer, result[-1])


def _grouped_matmul(
    op_type: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> float | None:
    """The FLOPs of a grouped matmul, or None if its shapes do not tell.

    Each element of a left matrix is multiplied by the weights of just one group.
    """
    results = [one.matrix for one in outputs if len(one.shape) >= 2]
    lefts = [one.matrix for one in inputs[: len(results)]]
    if not results or len(lefts) < len(results) or any(len(left) < 2 for left in lefts):
        return None
    if len(results) > 1 and len({result[0] for result in results} - {one[0] for one in lefts}):
        # One left matrix whose rows are split among several results.
        return sum(2.0 * prod(result) * lefts[0][-1] for result in results)
    gated = 2 if "swiglu" in op_type else 1
    return sum(2.0 * prod(a) * c[-1] * gated for a, c in zip(lefts, results, strict=True))


def _convolution(op_type: str, inputs: Sequence[Tensor], output: Tensor) -> float | None:
    """The FLOPs of a convolution or of its gradient, or None if its shapes do not tell.

    Every weight is used once at each position of the forward convolution's output.
    """
    operands = [one for one in inputs if len(one.shape) >= 3]
    if len(operands) < 2:
        return None
    if "backpropfilter" in op_type:
        weights, small = output, operands[1]
    elif "backpropinput" in op_type:
        weights, small = operands[:2]
    elif "transpose" in op_type:
        small, weights = operands[:2]
    else:
        weights, small = operands[1], output
    if len(small.shape) < 3 or len(weights.shape) < 3:
        return None
    channels = _CHANNEL_AXES.get(small.format, (1,))
    positions = prod(size for axis, size in enumerate(small.shape) if axis not in channels)
    return 2.0 * positions * prod(weights.shape)


def _attention(op_type: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> float | None:
    """The FLOPs of a flash attention kernel, or None if its shapes do not tell.

    The layout is not recorded, but the softmax statistics are always (B, N, S, 8).
    """
    if not op_type.startswith("flashattentionscore") or len(inputs) < 3:
        return None
    is_backward = "grad" in op_type
    query, key, value = (one.shape for one in inputs[:3])
    candidates = (one.shape for one in (inputs[4:] if is_backward else outputs))
    statistics = next((one for one in candidates if len(one) == 4 and one[3] == 8), None)
    if statistics is None or not len(query) == len(key) == len(value) or 0 in (*key, *statistics):
        return None
    batch, heads, length, _ = statistics
    if len(query) == 3:
        key_length = key[0] * key[1] // batch
    elif len(query) == 4:
        key_length = key[2] if query[1:3] == (heads, length) else key[1]
    else:
        return None
    flops = 2.0 * prod(query) * key_length * (1 + value[-1] / key[-1])
    if key_length == length and any(one.shape == _CAUSAL_MASK for one in inputs[3:]):
        flops /= 2
    return flops * (_BACKWARD_ATTENTION if is_backward else 1)


# The position of the left matrix among a framework op's inputs; the right one follows it.
PRODUCTS = {
    **dict.fromkeys(["aten::mm", "aten::bmm", "aten::matmul", "aten::linear"], 0),
    **dict.fromkeys(["aten::_scaled_mm", "aten::_int_mm", "aten::mv"], 0),
    **dict.fromkeys(["aclnnMm", "aclnnMatmul", "aclnnBatchMatMul"], 0),
    **dict.fromkeys(["aten::addmm", "aten::baddbmm", "aten::addbmm", "aten::addmv"], 1),
    **dict.fromkeys(["aten::addmm_", "aten::baddbmm_", "aten::_addmm_activation"], 1),
}
# The sequence axis of each family of attention ops.
_SEQUENCE_AXES = {
    "aten::_scaled_dot_product_": 2,
    "aten::scaled_dot_product_attention": 2,
    "aten::_flash_attention_": 1,
    "aten::_efficient_attention_": 1,
}


def op_flops(name: str, inputs: Sequence[Tensor]) -> float | None:
    """The FLOPs of a framework op. Its shapes are logical, and its results are not recorded."""
    shapes = [one.shape for one in inputs]
    if name in PRODUCTS:
        left, right = [*shapes[PRODUCTS[name] :], (), ()][:2]
        return _product(left, right[::-1] if name == "aten::linear" else right)
    axis = next((axis for start, axis in _SEQUENCE_AXES.items() if name.startswith(start)), None)
    is_backward = "backward" in name
    query, key, value = [*shapes[is_backward:], (), (), ()][:3]
    if axis is None or not len(query) == len(key) == len(value) == 4:
        return None
    flops = 2.0 * prod(query[:3]) * key[axis] * (query[3] + value[3])
    return flops * (_BACKWARD_ATTENTION if is_backward else 1)


def _product(left: Shape, right: Shape) -> float | None:
    if not left or not right:
        return None
    *batch, inner, columns = right if len(right) > 1 else (*right, 1)
    if inner != left[-1]:
        return None
    width = max(len(batch), len(left) - 2)
    pairs = zip(_widened(batch, width), _widened(left[:-2], width), strict=True)
    return 2.0 * prod(max(pair) for pair in pairs) * prod(left[-2:]) * columns


def _widened(batch: Sequence[int], width: int) -> list[int]:
    return [1] * (width - len(batch)) + list(batch)
