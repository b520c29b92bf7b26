"""The peak matrix rate of a chip, by precision. docs/analysis.md cites the sources."""

import re
from typing import Literal

Precision = Literal["fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8"]

# A cube core multiplies two 16 x 16 half-precision blocks in a cycle, or 16 x 32 by 32 x 16 bytes.
_CUBE_OPERATIONS: dict[Precision, int] = {"fp16": 8192, "bf16": 8192, "int8": 16384}

# Dense TFLOP/s, by a pattern for the product's name.
_GPUS: dict[str, dict[Precision, float]] = {
    r"H100.*(HBM3|SXM)": {
        "fp32": 66.9,
        "tf32": 494.7,
        "fp16": 989.4,
        "bf16": 989.4,
        "int8": 1978.9,
    },
    r"H100.*PCIe": {"fp32": 51.2, "tf32": 378, "fp16": 756, "bf16": 756, "int8": 1513},
    r"\bA100(?!.*MIG)\b": {"fp32": 19.5, "tf32": 156, "fp16": 312, "bf16": 312, "int8": 624},
    r"V100-SXM": {"fp64": 7.8, "fp32": 15.7, "fp16": 125},
    r"V100-PCIE": {"fp64": 7, "fp32": 14, "fp16": 112},
    r"\bT4\b": {"fp32": 8.1, "fp16": 65, "int8": 130},
}

_PRECISIONS: dict[str, Precision] = {
    r"bf(loat)?16": "bf16",
    r"float16|half": "fp16",
    r"float8": "fp8",
    r"double|float64": "fp64",
    r"float": "fp32",
    r"^(dt_)?int8|^signed char": "int8",
}


def precision_of(dtype: str, reduced: bool) -> Precision | None:
    """From CANN's or PyTorch's name of a type. `reduced` is whether fp32 runs as TF32 or HF32."""
    name = dtype.strip().lower()
    found = next((one for text, one in _PRECISIONS.items() if re.search(text, name)), None)
    return "tf32" if found == "fp32" and reduced else found


def default_peaks(
    platform: str | None, chip: str | None, cube_cores: int | None, rated_mhz: float | None
) -> dict[Precision, float]:
    """TFLOP/s for the precisions whose peak is known."""
    if platform == "gpu":
        known = (rates for name, rates in _GPUS.items() if re.search(name, chip or "", re.I))
        return next(known, {})
    if not cube_cores or not rated_mhz:
        return {}
    return {one: cube_cores * rated_mhz * count / 1e6 for one, count in _CUBE_OPERATIONS.items()}
