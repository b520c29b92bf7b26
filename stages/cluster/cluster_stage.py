"""The `cluster` stage. Each profile is summarized first, so the run-wide part reads little."""

from pipeline.stage import Stage
from stages.cluster.analyse_jobs import GIVES, analyse_cluster
from stages.cluster.cluster_options import ClusterOptions
from stages.cluster.duration_statistics import rank_statistic
from stages.cluster.rank_summary import RANK_SUMMARY
from stages.model.tables.account import STEP_TIME
from stages.model.tables.cluster import RANK_STATISTIC
from stages.model.tables.communication import COLLECTIVES
from stages.model.tables.device import KERNELS
from stages.model.tables.rank_summary import CAPTURES, DURATION_SAMPLES
from stages.model.tables.statistics import API_STATISTIC
from stages.model.tables.structure import STEP_LABELS

CLUSTER = (
    Stage(
        rank_statistic,
        (KERNELS, COLLECTIVES, API_STATISTIC, STEP_LABELS),
        (RANK_STATISTIC, DURATION_SAMPLES),
        options=ClusterOptions,
        columns={KERNELS: ("step", "role", "name", "op_type", "task_type", "duration_ns")},
    ),
    Stage(
        analyse_cluster,
        (*RANK_SUMMARY.gives, CAPTURES, STEP_TIME, DURATION_SAMPLES),
        GIVES,
        scope="run",
        options=ClusterOptions,
    ),
)
