"""The ranks of a job side by side: who waited for whom, why, and what a fix would gain."""

import polars as pl

from pipeline.table import TEXT, Column, Table
from stages.model.tables.columns import DEVICE
from stages.model.tables.communication import GROUP, KIND


def _run_wide(name: str, doc: str, *columns: Column, summary: bool = True) -> Table:
    return Table(name, doc, columns, made_by=("cluster",), run_wide=True, summary=summary)


JOB = Column("job", pl.Int32, "Numbers the jobs of a run from 0, the largest first; by side.")
_RANK_IDENTITY = (
    Column("profile", TEXT, "The rank's profile; the first, if it has several."),
    Column("rank", pl.Int32, "The rank, where the files state one."),
    JOB,
    DEVICE,
)
_STEP = Column("step", pl.Int64, "The step; null for profiles that have none.")
_STAGE = Column("stage", pl.Int32, "The pipeline stage, from 0; null where it cannot be told.")
_CAUSE = Column(
    "cause",
    TEXT,
    "`slow_kernels`, `stalled_host`, `slow_link`, `popular_expert`, `overloaded_stage` or "
    "`uneven_work`; null if there is none.",
)
_TIMES = (
    Column("step_ns", pl.Int64, "As in `step_time`."),
    Column("computing_ns", pl.Int64, "As in `step_time`."),
    Column("communication_ns", pl.Int64, "As in `breakdown`; null for an inferred step."),
    Column("overlapped_ns", pl.Int64, "As in `breakdown`; null for an inferred step."),
    Column("not_overlapped_ns", pl.Int64, "As in `breakdown`; null for an inferred step."),
    Column("free_ns", pl.Int64, "As in `breakdown`; null for an inferred step."),
    Column("bubble_ns", pl.Int64, "As in `breakdown`; null for an inferred step."),
)
_STATES = tuple(
    Column(f"{state}_ns", pl.Int64, "As in `step_time`.")
    for state in ("transfer", "waiting", "unsplit", "idle")
)
_WAIT = Column(
    "wait_ns",
    pl.Int64,
    "Time in collectives spent waiting for other ranks, also while kernels ran. Where the transfer "
    "time is unknown, only the wait for the profiled ranks.",
)
_TRANSIT = Column(
    "transit_ns",
    pl.Int64,
    "Time in collectives in which data moved, also while kernels ran. Null if nothing shows it.",
)
_DELAY = Column("delay_caused_ns", pl.Int64, "The others' waiting traced to it, for any cause.")

JOBS = _run_wide(
    "jobs",
    "The profiles of a run that belong to one job, and the verdict on it.",
    JOB,
    Column("rank_count", pl.Int32, "How many ranks have a profile."),
    Column("world_size", pl.Int32, "How many the job had, where the files tell."),
    Column("missing_ranks", pl.List(pl.Int32), "Those with no profile."),
    Column("missing_wait_ns", pl.Int64, "How much of a step seems to be a wait for those."),
    Column("stage_count", pl.Int32, "How many pipeline stages were seen."),
    Column("step_count", pl.Int32, "How many steps were seen."),
    Column("step_ns", pl.Int64, "The mean of its rows of `step_time`."),
    Column("matched", pl.Int64, "Rows of `collectives` that were found on another rank too."),
    Column("unmatched", pl.Int64, "Those that were not, but for groups of one rank."),
    Column(
        "verdict",
        TEXT,
        "`healthy`; the `cause` whose fix gains most without removing work; or `unknown`.",
    ),
    Column("gain_ns", pl.Int64, "How much shorter that fix makes a step. Null with no cause."),
    Column(
        "unknown_reason",
        TEXT,
        "Why the verdict is `unknown`: `one_rank`, `no_match`, `failed_profile`, "
        "`waits_for_missing`, `many_unmatched`, `may_wait_for_missing`, `partial_steps` or "
        "`no_world_size`.",
    ),
    Column("name", pl.String, "What its profiles' folders or files have in common, and no others."),
    Column("fused_ns", pl.Int64, "The mean of its rows of `step_time`."),
)

EXCESS_OF_CAUSE = {
    "slow_kernels": "excess_computing_ns",
    "stalled_host": "excess_idle_ns",
    "slow_link": "excess_transit_ns",
}
"""For each cause that a straggler can have, the column of `stragglers` that measures it."""

STRAGGLERS = _run_wide(
    "stragglers",
    "A rank, with means per step. Stragglers come first, then ranks with another cause, those "
    "that lag at no cost, and the rest, each by the delay caused.",
    *_RANK_IDENTITY,
    _STAGE,
    _DELAY,
    Column("gain_ns", pl.Int64, "Step time gained with this rank alone at its peers' median."),
    _CAUSE,
    Column("is_straggler", pl.Boolean, "Whether it is late by a lasting fault of its own."),
    _WAIT,
    Column("excess_computing_ns", pl.Int64, "Its kernel time less the median of its peers."),
    Column("excess_idle_ns", pl.Int64, "The same for time with no kernel, and no collective due."),
    Column("excess_transit_ns", pl.Int64, "Transfer time that its slow link adds."),
    Column("clock_offset_ns", pl.Int64, "How far its clock is ahead of the first rank's."),
    Column(
        "excess_expert_ns",
        pl.Int64,
        "Its time in experts beyond an even share, in the layers in which it is the busiest rank. "
        "`excess_computing_ns` leaves out what uneven routing adds. Null with no experts.",
    ),
)

RANK_STEPS = _run_wide(
    "rank_steps",
    "One step of one rank.",
    *_RANK_IDENTITY,
    _STEP,
    _STAGE,
    *_TIMES,
    _WAIT,
    _TRANSIT,
    _DELAY,
    *_STATES,
)

STAGE_STEPS = _run_wide(
    "stage_steps",
    "One step of one pipeline stage: the largest figure among its ranks.",
    JOB,
    _STEP,
    _STAGE,
    Column("ranks", pl.List(pl.Int32), "The stage's ranks."),
    *_TIMES,
    *_STATES,
)

BLAME_CHAIN = _run_wide(
    "blame_chain",
    "Waiting of one rank for another, traced to the rank that was late by its own doing. Means "
    "per step, the longest first; at most four for each rank that waited.",
    *_RANK_IDENTITY,
    Column("waited_for", pl.Int32, "The rank that arrived last."),
    Column("culprit", pl.Int32, "The rank at the chain's end; `waited_for` if it is that rank."),
    Column("culprit_profile", TEXT, "Its profile."),
    Column("hops", pl.Int32, "The fewest waits between the two: 1 if it waited for the culprit."),
    GROUP,
    Column("wait_ns", pl.Int64, "How long it waited."),
)

WHAT_IF = _run_wide(
    "what_if",
    "The step replayed with one thing put right. Means per step, the largest gain first.",
    JOB,
    Column(
        "fix",
        TEXT,
        "`rank`: a straggler at its peers' median. `late_ranks`: in each step, every late rank "
        "at that median. `stage`: a stage at the median of the others. `balanced_stages`: work "
        "spread evenly over the stages. `even_work`: each step's work spread evenly over each "
        "stage's ranks. `links`: slow groups at the speed of their like. `even_experts`: each "
        "layer's expert work spread evenly over each stage's ranks.",
    ),
    _STAGE,
    Column("ranks", pl.List(pl.Int32), "The ranks put right or relieved; empty if it is all."),
    _CAUSE,
    Column("step_ns", pl.Int64, "The step time as it was."),
    Column("gain_ns", pl.Int64, "How much shorter it would be."),
    Column(
        "removes_work",
        pl.Boolean,
        "Whether real work would have to vanish. Such a gain is a bound, and decides no verdict.",
    ),
)

CLUSTER_GROUPS = _run_wide(
    "cluster_groups",
    "A communication group, with means per step and rank.",
    JOB,
    GROUP._replace(doc=f"{GROUP.doc} `inferred-FIRST-LAST` if only the timing shows the group."),
    Column("role", TEXT, "Such as `dp`, `tp` or `pp`, where the files state it."),
    Column("ranks", pl.List(pl.Int32), "The ranks that were seen to use it."),
    Column("size", pl.Int32, "How many ranks it has, where the files state it."),
    _WAIT,
    _TRANSIT,
    Column("is_slow", pl.Boolean, "Whether it moves data much more slowly than its like."),
    Column("unsplit_ns", pl.Int64, "The rest: transfer, or a wait for a rank with no profile."),
)

CLUSTER_COLLECTIVES = _run_wide(
    "cluster_collectives",
    "A collective, matched across its group. Sends and receives are not listed.",
    JOB,
    _STEP,
    GROUP,
    KIND,
    Column("name", TEXT, "Its name on the rank that arrived last."),
    Column("rank_count", pl.Int32, "On how many ranks it was found."),
    Column("last_rank", pl.Int32, "The rank that arrived last, and so spent least time in it."),
    Column("first_rank", pl.Int32, "The rank that spent most."),
    Column("transit_ns", pl.Int64, "The shortest duration. It has any wait for a missing rank."),
    Column("mean_ns", pl.Int64, "The mean duration."),
    Column("max_ns", pl.Int64, "The longest duration."),
    Column("size_bytes", pl.Int64, "The payload."),
    Column("gb_s", pl.Float64, "The payload over `transfer_ns`, in GB/s."),
    Column("transfer_ns", pl.Int64, "How long data moved on `last_rank`; null if unknown."),
    summary=False,
)

LINK_MATRIX = _run_wide(
    "link_matrix",
    "All the traffic from one rank to another over one kind of link.",
    JOB,
    Column("source", pl.Int32, "The sender's rank in the job."),
    Column("target", pl.Int32, "The receiver's; the same for a copy on the chip."),
    Column("link", TEXT, "As in `links`."),
    Column("size_bytes", pl.Int64, "What was moved."),
    Column("transit_ns", pl.Int64, "The summed time of that."),
    Column("gb_s", pl.Float64, "The bandwidth, in GB/s."),
    Column(
        "typical_gb_s", pl.Float64, "The median of such links that carried as much, from 1 MiB up."
    ),
    Column("is_slow", pl.Boolean, "Whether it is far below that."),
)

_SUBJECT = (
    Column("subject", TEXT, "`kernel`, `collective` or `api`."),
    Column("name", TEXT, "A kernel's op type, else its name; a collective's kind; an API's name."),
    Column("detail", TEXT, "A kernel's core, or an API's level."),
)
_FIGURES = (
    Column("count", pl.Int64, "How many."),
    Column("total_ns", pl.Int64, "Their summed duration."),
    Column("mean_ns", pl.Float64, "The mean."),
    Column("std_ns", pl.Float64, "The sample standard deviation."),
    Column("min_ns", pl.Int64, "The shortest."),
    Column("q1_ns", pl.Float64, "The first quartile. APIs have no quartiles."),
    Column("median_ns", pl.Float64, "The median."),
    Column("q3_ns", pl.Float64, "The third quartile."),
    Column("max_ns", pl.Int64, "The longest."),
)

RANK_STATISTIC = Table(
    "rank_statistic",
    "The durations of one type of kernel, collective or API call in one profile. Kernels and "
    "collectives of partial steps are left out.",
    [*_SUBJECT, *_FIGURES],
    made_by=("cluster",),
)

CLUSTER_STATISTIC = _run_wide(
    "cluster_statistic",
    "The durations of one type of kernel, collective or API call on all the ranks of a job. "
    "Quartiles are estimates once a profile has over 128 of them, or the job over 4,096.",
    JOB,
    *_SUBJECT,
    *_FIGURES,
    Column("fastest_rank", pl.Int32, "The rank with the lowest mean."),
    Column("slowest_rank", pl.Int32, "The rank with the highest mean."),
)
