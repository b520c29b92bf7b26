"""The `cluster` stage. Each profile is summarized first, so the run-wide part reads little."""

from pipeline.stage import Stage
from stages.cluster.analyse_jobs import GIVES, analyse_cluster
from stages.cluster.duration_statistics import rank_statistic
from stages.cluster.options import ClusterOptions
from stages.cluster.rank_summary import summarize_profile
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.cluster import RANK_STATISTIC
from stages.model.tables.communication import COLLECTIVE_TIMES, COLLECTIVES, GROUPS, LINKS
from stages.model.tables.device import DEVICES, KERNELS
from stages.model.tables.host import SETTINGS, STEPS
from stages.model.tables.rank_summary import (
    CALLS,
    DEVICE_STEPS,
    DURATION_SAMPLES,
    MEMBERSHIPS,
    TRAFFIC,
)
from stages.model.tables.statistics import API_STATISTIC

_SUMMARY = (DEVICE_STEPS, CALLS, MEMBERSHIPS, TRAFFIC)

CLUSTER = (
    Stage(
        summarize_profile,
        (
            KERNELS,
            COLLECTIVES,
            COLLECTIVE_TIMES,
            STEPS,
            BREAKDOWN,
            GROUPS,
            LINKS,
            DEVICES,
            SETTINGS,
        ),
        _SUMMARY,
        options=ClusterOptions,
    ),
    Stage(
        rank_statistic,
        (KERNELS, COLLECTIVES, API_STATISTIC),
        (RANK_STATISTIC, DURATION_SAMPLES),
        options=ClusterOptions,
    ),
    Stage(
        analyse_cluster, (*_SUMMARY, DURATION_SAMPLES), GIVES, scope="run", options=ClusterOptions
    ),
)
