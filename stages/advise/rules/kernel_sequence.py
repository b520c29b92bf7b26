"""The rule `kernel_sequence`: known blocks of a model, written out as separate kernels."""

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from stages.advise.device_view import DeviceView
from stages.advise.kernel_patterns import PATTERNS, matches
from stages.advise.rule import NPU, Finding, Outcome, Reach, Rule, RuleOptions
from stages.algorithms.arrays import Flags, Ints, filled, run_starts, taken
from stages.algorithms.intervals import Intervals, bounds
from stages.model.tables.account import SEGMENTS
from stages.model.tables.device import KERNELS

_COLUMNS = ("kernel_id", "step", "op_id", "op_type", "start_ns", "duration_ns")


class SequenceOptions(RuleOptions):
    min_matches: PositiveInt = Field(2, description="A pattern needs this many matches.")
    min_share: NonNegativeFloat = Field(
        0.001, description="Fires when a pattern costs this share of the captured time."
    )
    max_launch_us: PositiveFloat = Field(
        100, description="The most idle time that one launch explains. The rest has another cause."
    )


def kernel_sequence(view: DeviceView, options: SequenceOptions) -> Outcome:
    """Kernels that a fused op replaces, or that need not run."""
    kernels = view.compute_kernels("stream", "op_type", "kind")
    order = np.argsort(filled(kernels["stream"], -1), kind="stable")
    found = list(matches(taken(kernels[["op_type", "kind"]], order), options.min_matches))
    if not found:
        return None
    launches = _Launches(view, options)
    is_explained = view.is_explained(view.compute_kernels("kernel_id"))[order]
    findings = []
    for cause, rows, numbers in found:
        members = view.compute_kernels_at(order[rows], *_COLUMNS)
        # `affinity_api` has listed a match already if it has half of its kernels.
        is_new = (2 * np.bincount(numbers, is_explained[rows]) < np.bincount(numbers))[numbers]
        view.explain(members["kernel_id"].filter(~is_new))
        members, begins_match = members.filter(is_new), run_starts(numbers[is_new])
        if is_new.any() and (
            finding := _finding(view, options, launches, cause, members, begins_match)
        ):
            findings.append(finding)
            view.explain(members["kernel_id"])
    return findings


class _Launches:
    """The idle time that the launch of each kernel caused: the gap before it, up to a limit.

    A kernel caused none if it waited for another stream, or had been queued for longer than a
    launch takes, as in a replayed graph.
    """

    def __init__(self, view: DeviceView, options: SequenceOptions) -> None:
        limit_ns = round(options.max_launch_us * 1e3)
        kernels = view.rows(KERNELS, "kernel_id", "start_ns", "launch_ns")
        ids = kernels["kernel_id"].to_numpy()
        self._ends, idle_ns = np.zeros((2, ids.max() + 1), np.int64)
        self._ends[ids] = kernels["start_ns"].fill_null(0).to_numpy()
        # The kernel that ends a time window's last gap is not in the window.
        is_gap = (pl.col("state") == "idle") & (pl.col("kernel_id") <= ids.max())
        idle = view.rows(SEGMENTS, "kernel_id", "duration_ns", "cause", where=is_gap)
        np.add.at(idle_ns, idle["kernel_id"].to_numpy(), idle["duration_ns"].to_numpy())
        idle_ns[idle.filter(cause="stream")["kernel_id"].to_numpy()] = 0
        queued_ns = (kernels["start_ns"] - kernels["launch_ns"]).fill_null(0).to_numpy()
        idle_ns[ids[queued_ns > limit_ns]] = 0
        self._starts = self._ends - np.minimum(idle_ns, limit_ns)

    def before(self, kernel_ids: Ints) -> tuple[Ints, Ints]:
        return self._starts[kernel_ids], self._ends[kernel_ids]


def _finding(
    view: DeviceView,
    options: SequenceOptions,
    launches: _Launches,
    cause: str,
    members: pl.DataFrame,
    begins_match: Flags,
) -> Finding | None:
    firsts = np.flatnonzero(begins_match)
    starts, ends = bounds(members)
    is_fused = not PATTERNS[cause].removes
    # A fused kernel is launched where the first one was, and takes as long as the longest.
    saves_launch = ~(begins_match & is_fused)
    saves_time = ~(_is_longest(ends - starts, begins_match) & is_fused)
    idle_starts, idle_ends = launches.before(members["kernel_id"].to_numpy())
    idle = Intervals.union(idle_starts[saves_launch], idle_ends[saves_launch])
    computing = view.lost_computing(members.filter(saves_time))
    lost = idle | computing
    if not lost or view.share(lost.length) < options.min_share:
        return None
    costs = (idle_ends - idle_starts) * saves_launch + computing.covered(starts, ends)
    instances = members[firsts].select(
        "step",
        "kernel_id",
        "op_id",
        "start_ns",
        name="op_type",
        duration_ns=np.maximum.reduceat(ends, firsts) - starts[firsts],
        cost_ns=np.add.reduceat(costs, firsts),
    )
    first_match = members["op_type"][: firsts[1] if len(firsts) > 1 else None]
    values = {
        "count": len(firsts),
        "kernels": members.height,
        "example": " → ".join(first_match),
        "launches": int(saves_launch.sum()),
        "computing": computing.length,
        "idle": idle.length,
    }
    estimate = view.say(f"sequences.estimate.{'fused' if is_fused else 'removed'}")
    key = f"sequences.kernel_sequence.{cause}"
    return view.finding(key, instances, values, during="always", lost=lost, estimate=estimate)


def _is_longest(durations: Ints, begins_match: Flags) -> Flags:
    """Marks one kernel of each match: the first of its longest."""
    numbers = np.cumsum(begins_match) - 1
    longest = np.maximum.reduceat(durations, np.flatnonzero(begins_match))
    rows = np.flatnonzero(durations == longest[numbers])
    marks = np.zeros(len(durations), bool)
    marks[rows[run_starts(numbers[rows])]] = True
    return marks


KERNEL_SEQUENCE = Rule(kernel_sequence, (), SequenceOptions, platforms=NPU, reach=Reach.PATTERN)
