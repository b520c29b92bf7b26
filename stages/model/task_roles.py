"""The `role` and the kind of core that follow from a task's type, however that is spelled."""

import polars as pl

from stages.algorithms.arrays import filled, is_one_of
from stages.algorithms.text_columns import each_distinct

KERNEL_CORES = {
    "KERNEL_AICORE": "AI_CORE",
    "KERNEL_AIVEC": "AI_VECTOR_CORE",
    "KERNEL_SIMT": "AI_VECTOR_CORE",
    "KERNEL_AICPU": "AI_CPU",
    "KERNEL_MIX_AIC": "MIX_AIC",
    "KERNEL_MIX_AIV": "MIX_AIV",
}
"""The runtime types of kernels, each with its `task_type`. They are ops even with no launch."""

# A device's or a timeline's `AI_CORE` is any core, and in early 2024 most tasks were `Other`.
_CORES = {
    **{name: name for name in ("AI_VECTOR_CORE", "AI_CPU", "MIX_AIC", "MIX_AIV", "DSA_SQE")},
    **KERNEL_CORES,
}

# The first match wins.
_OF_ANY_TASK = {
    "copy": r"^(?:MEMCPY|SDMA|PCIE_DMA|UBDMA|ASYNCDMA)",
    "wait": r"(?i)^(?:EVENT|NOTIFY|STREAM)[_ ]WAIT",
}
_WITHOUT_A_LAUNCH = {
    "compute": r"^(?:KERNEL_|MIX_|AI_CORE|AI_VECTOR|AI_?CPU|AI[CV](?:_SQE)?$|DSA|FUSION)",
    "communication": r"^(?:COMMUNICATION|HCCL|Notify |Write Value|SDMA$)",
    **_OF_ANY_TASK,
}


def hidden_in_summary(ops: pl.DataFrame) -> pl.Series:
    """Whether the op summary leaves each op's task out. Such a task is no kernel."""
    types = ops["task_type"]
    is_inside = (types == "COMMUNICATION") & ~ops["name"].cat.ends_with("AivKernel")
    is_hidden = is_one_of(types, "WRITE_BACK", "INVALID", "HCCL_AI_CPU")
    return pl.Series(is_hidden | filled(is_inside, False))


def core_by_type(types: pl.Series) -> pl.Series:
    """The kind of core for each type of task, or null where the type does not tell."""
    return each_distinct(
        types, lambda own: own.replace_strict(_CORES, default=None, return_dtype=pl.String)
    )


def copy_or_wait(types: pl.Series) -> pl.Series:
    """The role `copy` or `wait` for each type, or null. For tasks of no op and no collective."""
    return each_distinct(types, _first_match, tuple(_OF_ANY_TASK.items()))


def role_by_type(types: pl.Series) -> pl.Series:
    """The role of each type, or null. For a timeline, which does not say which tasks are ops."""
    return each_distinct(types, _first_match, tuple(_WITHOUT_A_LAUNCH.items()))


def _first_match(types: pl.Series, patterns: tuple[tuple[str, str], ...]) -> pl.Series:
    tests = (pl.when(pl.first().str.contains(text)).then(pl.lit(role)) for role, text in patterns)
    return types.to_frame().select(pl.coalesce(tests)).to_series()
