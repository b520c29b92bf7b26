"""The causes of idle time that the page lists. Each is a key of `report.step_part`."""

from stages.sinks.report.wording import Row

_LEAST_NS = 50
"""Less would be printed as 0, and may be only what is left over from rounding the means."""


def cause_columns(mean: Row) -> dict[str, str]:
    """For each cause, its column of `mean_steps`."""
    # Without launch times the host may have caused any gap, so none is called `other`.
    rest = "idle_unknown" if mean["idle_host_ns"] is None else "idle_other"
    return {"idle_host": "idle_host_ns", "idle_stream": "idle_stream_ns", rest: "idle_other_ns"}


def idle_causes(mean: Row) -> dict[str, int]:
    """The time of each cause that a row of `mean_steps` has."""
    times = {cause: mean[column] or 0 for cause, column in cause_columns(mean).items()}
    return {cause: time_ns for cause, time_ns in times.items() if time_ns >= _LEAST_NS}
