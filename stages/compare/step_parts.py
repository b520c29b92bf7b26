"""The rows of the overall comparison: each metric's title, and what it is a part of."""

from typing import NamedTuple


class Metric(NamedTuple):
    label: str
    parent: str | None = None


def _family(metric: str, label: str) -> dict[str, Metric]:
    return {
        metric: Metric(label, "computing"),
        f"{metric}_cube": Metric(f"{label} (Cube)", metric),
        f"{metric}_vector": Metric(f"{label} (Vector)", metric),
    }


METRICS = {
    "step": Metric("Step Time"),
    "e2e": Metric("E2E Time", "step"),
    "computing": Metric("Computing Time", "e2e"),
    **_family("attention_forward", "Flash Attention (Forward)"),
    **_family("attention_backward", "Flash Attention (Backward)"),
    **_family("conv_forward", "Conv (Forward)"),
    **_family("conv_backward", "Conv (Backward)"),
    **_family("matmul", "Matmul"),
    "paged_attention": Metric("Page Attention", "computing"),
    "fused_collective": Metric("Matmul Fused with a Collective", "computing"),
    "vector": Metric("Vector", "computing"),
    "vector_trans": Metric("Vector (Trans)", "vector"),
    "vector_no_trans": Metric("Vector (No Trans)", "vector"),
    "cube": Metric("Cube", "computing"),
    "tensor_move": Metric("SDMA (Tensor Move)", "computing"),
    # Categories are sums and computing is a union, so this is 0 or less.
    "concurrent": Metric("Kernels Running at Once", "computing"),
    "uncovered_communication": Metric("Uncovered Communication Time", "e2e"),
    "wait": Metric("Wait", "uncovered_communication"),
    "transmit": Metric("Transmit", "uncovered_communication"),
    "unsplit": Metric("Wait or Transmit", "uncovered_communication"),
    "free": Metric("Free Time", "e2e"),
    "free_host": Metric("Waiting for the Host", "free"),
    "free_stream": Metric("Waiting for a Stream", "free"),
    "free_other": Metric("Other Gaps", "free"),
    "outside_e2e": Metric("Between Steps", "step"),
    # The account's idle time: `free` and `outside_e2e` together.
    "idle": Metric("Idle Time"),
    "idle_host": Metric("Idle: Waiting for the Host", "idle"),
    "idle_stream": Metric("Idle: Waiting for a Stream", "idle"),
    "idle_other": Metric("Idle: Other Gaps", "idle"),
    "communication": Metric("Communication Time"),
    "overlapped": Metric("Overlapped with Computing", "communication"),
    "not_overlapped": Metric("Not Overlapped", "communication"),
    "idle_copies": Metric("SDMA (Copies While Idle)"),
}

ALWAYS_SHOWN = (
    *("step", "e2e", "computing", "uncovered_communication", "free", "outside_e2e", "idle"),
    *("communication", "overlapped", "not_overlapped"),
)
"""Any other row is left out where no side has time in it."""


def parts_of(metric: str) -> list[str]:
    return [name for name, one in METRICS.items() if one.parent == metric]


def ancestry(metric: str) -> list[str]:
    """The metric, then what it is a part of, and so on."""
    parent = METRICS[metric].parent
    return [metric, *(ancestry(parent) if parent else ())]


CATEGORIES = [name for name in METRICS if "computing" in ancestry(name)[1:]]
NEED_CORES = [name for name in CATEGORIES if name == "cube" or name.endswith(("_cube", "_vector"))]
