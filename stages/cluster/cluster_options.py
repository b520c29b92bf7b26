"""The thresholds of the cluster analysis."""

from pydantic import Field

from pipeline.stage import Options
from stages.cluster.job_batches import BATCH_COLLECTIVES


class ClusterOptions(Options):
    min_step_share: float = Field(
        0.03, gt=0, lt=1, description="A cause must amount to this share of the step to be named."
    )
    min_rank_excess: float = Field(
        0.05, gt=0, description="A straggler computes or idles this share longer than its peers."
    )
    min_significance: float = Field(
        4.5,
        gt=0,
        description="A straggler's excess is this many standard errors of its peers' variation.",
    )
    min_stage_excess: float = Field(
        0.1, gt=0, description="An overloaded stage computes this share longer than the others."
    )
    min_uneven_excess: float = Field(
        0.1,
        gt=0,
        description="Work is uneven if a step's busiest rank is this share above its peers.",
    )
    min_expert_excess: float = Field(
        0.1,
        gt=0,
        description="An expert is popular if the layers' busiest ranks spend this share more time "
        "in experts than the mean.",
    )
    slow_link_ratio: float = Field(
        2.0, gt=1, description="A slow link or group takes this many times as long as its like."
    )
    replayed_ranks: int = Field(
        8,
        ge=1,
        description="How many of each step's latest ranks are replayed. The others gain nothing "
        "in that step.",
    )
    batch_collectives: int = Field(
        BATCH_COLLECTIVES,
        ge=1,
        description="Whole steps are analysed together up to this many collectives, counted on "
        "every rank. It bounds the memory.",
    )
