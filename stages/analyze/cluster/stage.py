"""The `cluster` stage: each profile is boiled down first, so that the run reads little of it."""

from pipeline.stage import Stage
from stages.analyze.cluster.digest import digest
from stages.analyze.cluster.digest_tables import ARRIVALS, LANES, MEMBERSHIPS, SAMPLES, TRAFFIC
from stages.analyze.cluster.options import ClusterOptions
from stages.analyze.cluster.run import GIVES, analyse_cluster
from stages.analyze.cluster.statistics import rank_statistic
from stages.tables.analysis import BREAKDOWN
from stages.tables.cluster import RANK_STATISTIC
from stages.tables.communication import COLLECTIVE_TIMES, COLLECTIVES, GROUPS, LINKS
from stages.tables.device import DEVICES, KERNELS
from stages.tables.host import SETTINGS, STEPS
from stages.tables.statistics import API_STATISTIC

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
