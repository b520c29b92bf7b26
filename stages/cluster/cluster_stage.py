"""The `cluster` stage: each profile is boiled down first, so that the run reads little of it."""

from pipeline.stage import Stage
from stages.cluster.analyse_jobs import GIVES, analyse_cluster
from stages.cluster.duration_statistics import rank_statistic
from stages.cluster.options import ClusterOptions
from stages.cluster.rank_summary import digest
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.cluster import RANK_STATISTIC
from stages.model.tables.communication import COLLECTIVE_TIMES, COLLECTIVES, GROUPS, LINKS
from stages.model.tables.device import DEVICES, KERNELS
from stages.model.tables.host import SETTINGS, STEPS
from stages.model.tables.rank_summary import ARRIVALS, LANES, MEMBERSHIPS, SAMPLES, TRAFFIC
from stages.model.tables.statistics import API_STATISTIC

_DIGEST = (LANES, ARRIVALS, MEMBERSHIPS, TRAFFIC)

CLUSTER = (
    Stage(
        digest,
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
        _DIGEST,
        options=ClusterOptions,
    ),
    Stage(
        rank_statistic,
        (KERNELS, COLLECTIVES, API_STATISTIC),
        (RANK_STATISTIC, SAMPLES),
        options=ClusterOptions,
    ),
    Stage(analyse_cluster, (*_DIGEST, SAMPLES), GIVES, scope="run", options=ClusterOptions),
)
