"""The words for a job's rows of `replay_gains`, the same in the terminal and in the report."""

import polars as pl

from stages.model.messages import say
from stages.model.messages.number_text import shortened

_NEGLIGIBLE_SHARE = 0.01
"""A gain of less than this share of the step is next to nothing."""
_NAME_WIDTH = 40


def main_phase(gains: pl.DataFrame, step_time: pl.DataFrame) -> pl.DataFrame:
    """Of one job's rows, those of the phase that has most of its time."""
    sums = step_time.group_by("phase").agg(pl.col("step_ns").sum())
    replayed = sums.join(gains, "phase", "semi", nulls_equal=True).sort("step_ns", "phase")
    if replayed.is_empty():
        return gains
    return gains.filter(pl.col("phase").eq_missing(replayed["phase"][-1]))


def gain_sentence(gains: pl.DataFrame, language: str) -> str:
    """What a free host and the best faster kernel type would gain, for one job and phase."""

    def words(key: str, **values: object) -> str:
        return say(f"critical_path.gain.{key}", language, **values)

    host = gains.filter(change="free_host").row(0, named=True)
    if host["unknown_reason"]:
        return words(host["unknown_reason"])
    step_ns, phase = host["step_ns"], host["phase"]
    step = words("step", step=step_ns)
    if phase:
        step = words("phase_step", step=step_ns, phase=say(f"account.phase.{phase}", language))
    text = words("host", step=step, gain=host["gain_ns"], share=host["gain_ns"] / step_ns)
    faster = gains.filter(change="faster_kernels").sort(-pl.col("gain_ns"), maintain_order=True)
    for best in faster.head(1).to_dicts():
        share, name = best["gain_ns"] / step_ns, shortened(best["op_type"], _NAME_WIDTH)
        if share >= _NEGLIGIBLE_SHARE:
            return words("and_kernel", host=text, name=name, gain=best["gain_ns"], share=share)
        return words("and_no_kernel", host=text)
    return words("alone", host=text)
