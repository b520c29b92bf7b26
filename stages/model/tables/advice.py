"""What the advisor found, what it checked, and the evidence."""

from dataclasses import replace

import polars as pl

from pipeline.table import TEXT, Column, Table

RULE = Column("rule", TEXT, "The rule's stable id, such as `memory_ops`.")
CAUSE = Column("cause", TEXT, "Tells apart the findings of one rule, such as `waiting`; or empty.")
PRIORITY = Column("priority", TEXT, "`high`, `medium` or `low`.")
_DEVICE = Column("device", pl.Int32, "The device; null if the profile has none.")
_WORDS = (
    Column("title", pl.String, "What is wrong, in a line."),
    Column("detail", pl.String, "What was seen, with its figures."),
    Column("advice", pl.String, "What to try."),
    Column("estimate", pl.String, "How `cost_ns` was estimated."),
)

FINDINGS = Table(
    "findings",
    "Something that wastes time or memory on one device. Its cost is over all steps.",
    [
        _DEVICE,
        RULE,
        CAUSE,
        PRIORITY,
        Column("cost_ns", pl.Int64, "Time that the device lost to it; null if no time can be put."),
        Column(
            "own_cost_ns",
            pl.Int64,
            "The part of the cost that no more specific or costlier finding has too. These may "
            "be added up within a device; `cost_ns` may not.",
        ),
        Column("share", pl.Float64, "The cost over the captured time, from 0 to 1."),
        Column("count", pl.Int64, "How many instances there are."),
        Column("steps", pl.List(pl.Int64), "The steps that have one."),
        *_WORDS,
        Column(
            "part_of",
            TEXT,
            "If under half of the cost is its own, the finding that has most of the rest, as "
            "`rule` or `rule/cause`.",
        ),
        Column("sampled", pl.String, "What system samples add to `detail`, if anything."),
    ],
    made_by=("advisor",),
    summary=True,
)

EVIDENCE = Table(
    "evidence",
    "One of the worst instances of the row of `findings` or `advice` with the same `device`, "
    "`rule` and `cause`.",
    [
        _DEVICE,
        RULE,
        CAUSE,
        Column("place", pl.Int32, "1 for the worst."),
        Column("name", pl.String, "The call, op, kernel, collective or variable."),
        Column("step", pl.Int64, "Its step."),
        Column("start_ns", pl.Int64, "When it began."),
        Column("duration_ns", pl.Int64, "How long it took."),
        Column("cost_ns", pl.Int64, "Time that the device lost to it."),
        Column("size_bytes", pl.Int64, "What it moved or held."),
        Column("note", pl.String, "Its shapes, its bandwidth, or whatever else the rule judged."),
        Column("call_stack", pl.String, "Of the op behind it: one frame a line, innermost first."),
        Column(
            "kernel_id",
            pl.Int64,
            "With `device`, its row of `kernels`; for idle time, the kernel that ran next. Null "
            "for a host's op or call, and for a sum over many kernels.",
        ),
    ],
    made_by=("advisor",),
    in_window=lambda window: None,  # it is found in rows that the window has taken
)

UNSETTLED_FINDINGS = replace(FINDINGS, name="unsettled_findings", public=False, summary=False)
"""The findings on exposed communication of a device that has `unsplit` time."""
UNSETTLED_EVIDENCE = replace(EVIDENCE, name="unsettled_evidence", public=False)

CHECKS = Table(
    "checks",
    "What became of one rule on one profile.",
    [
        RULE,
        Column(
            "status",
            TEXT,
            "`found`; `nothing_found`; `not_checked` (the capture lacks the data); "
            "`switched_off`; `not_applicable`; or `failed` (the rule crashed).",
        ),
        Column("subject", TEXT, "What the rule looks for, in a few words."),
        Column("detail", pl.String, "Why; for `not_checked`, the setting that would let it run."),
    ],
    made_by=("advisor",),
    summary=True,
)

UNSETTLED_CHECKS = replace(CHECKS, name="unsettled_checks", public=False, summary=False)
"""The check of exposed communication on a profile whose fused kernels may hold waiting."""

ADVICE = Table(
    "advice",
    "The findings of one rule and cause on all ranks of a job, or a cause that the rule `cluster` "
    "takes from `what_if`; costliest first. Ranks run side by side, so the figures and the words "
    "are those of the worst device, and never a sum.",
    [
        Column("profile", TEXT, "The profile of the worst device."),
        Column("rank", pl.Int32, "Its rank."),
        Column("device", pl.Int32, "The worst device."),
        Column("place", pl.Int32, "1 for the costliest."),
        Column(
            "fix_order",
            pl.Int32,
            "1 for the best thing to fix: the cluster's verdict, then by `gain_share`. Folded "
            "rows come last.",
        ),
        RULE,
        CAUSE,
        Column(
            "priority", TEXT, "The highest on any device; a symptom's follows its `gain_share`."
        ),
        Column("cost_ns", pl.Int64, "Time that the worst device lost."),
        Column(
            "own_cost_ns",
            pl.Int64,
            "The part that no other finding has too, or explains from another rank.",
        ),
        Column("share", pl.Float64, "The cost over that device's captured time, from 0 to 1."),
        Column("mean_cost_ns", pl.Int64, "The mean over the devices that have the finding."),
        Column(
            "profile_count",
            pl.Int64,
            "How many profiles have it. For exposed communication, all that add to the gain.",
        ),
        Column("ranks", pl.List(pl.Int32), "Their ranks."),
        Column("steps", pl.List(pl.Int64), "The steps that have it on any of them."),
        *_WORDS,
        Column("job", pl.Int32, "Its row of `jobs`; null for a profile with no device time."),
        Column(
            "gain_ns",
            pl.Int64,
            "The headline figure: the time that a step would gain. It is `own_cost_ns` per step; "
            "for exposed communication, the mean over the job. Null if no time can be put on it, "
            "or if it is folded.",
        ),
        Column("gain_share", pl.Float64, "The gain over the step time, from 0 to 1."),
        Column("folded_under", pl.Int32, "The `fix_order` of the row that explains this one."),
    ],
    made_by=("advisor",),
    run_wide=True,
    summary=True,
)

SUSPECTS = Table(
    "suspects",
    "A collective whose RDMA transfer took seconds. Its other ranks tell whether it was resent.",
    [
        _DEVICE,
        Column("name", TEXT),
        Column("kernel_id", pl.Int64),
        Column("group", TEXT),
        Column("step", pl.Int64),
        Column("start_ns", pl.Int64),
        Column("duration_ns", pl.Int64),
        Column("size_bytes", pl.Int64),
        Column("cost_ns", pl.Int64, "No two suspects of a device count the same moment."),
        Column("captured_ns", pl.Int64, "The device's captured time."),
    ],
    made_by=("advisor",),
    public=False,
)
