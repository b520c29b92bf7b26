"""The `advisor` stage: run the rules on each profile, settle what needs other ranks, merge."""

from collections.abc import Sequence

from pipeline.context import RunContext
from pipeline.stage import Stage
from pipeline.table import Scans, Table, Tables
from pipeline.windows import Windowed
from stages.advise import cluster_verdicts, sampled_causes, settle_communication
from stages.advise.advisor_options import AdvisorOptions
from stages.advise.apply_rules import advise, advise_spilled
from stages.advise.device_view import SHARED_NEEDS
from stages.advise.merge_findings import merge_findings
from stages.advise.rules.retransmission import confirm_suspects
from stages.model.tables.account import SEGMENTS, STEP_TIME
from stages.model.tables.advice import (
    ADVICE,
    CHECKS,
    EVIDENCE,
    FINDINGS,
    SUSPECTS,
    UNSETTLED_CHECKS,
    UNSETTLED_EVIDENCE,
    UNSETTLED_FINDINGS,
)
from stages.model.tables.analysis import EFFICIENCY
from stages.model.tables.cluster import JOBS
from stages.model.tables.communication import COLLECTIVES, TRANSFERS
from stages.model.tables.critical_path import REPLAY_GAINS
from stages.model.tables.device import COUNTERS, DEVICES, KERNELS
from stages.model.tables.host import API, MEMORY, OPS
from stages.model.tables.platform import PLATFORM
from stages.model.tables.samples import LOADS, SAMPLES
from stages.model.tables.structure import STEP_LABELS


def _needs(options: AdvisorOptions, offered: Sequence[Table]) -> list[Table]:
    of_rules = (table for rule in options.enabled().values() for table in rule.needs)
    loads = [LOADS] if SAMPLES in offered else []
    return [*SHARED_NEEDS, DEVICES, STEP_LABELS, *of_rules, PLATFORM, *loads]


def _load_needs(options: AdvisorOptions, offered: Sequence[Table]) -> list[Table]:
    return [SAMPLES] if SAMPLES in offered else []


def _across_ranks(scans: Scans, options: AdvisorOptions, context: RunContext) -> Tables:
    late_peers, own = options.of("exposed_communication").enabled, options.of("retransmission")
    return confirm_suspects(scans, own, late_peers, options.instances, context.language)


def _merge_needs(options: AdvisorOptions, offered: Sequence[Table]) -> list[Table]:
    verdicts = cluster_verdicts.NEEDS if JOBS in offered else ()
    gains = [REPLAY_GAINS] if REPLAY_GAINS in offered else []
    return [FINDINGS, CHECKS, STEP_TIME, *verdicts, *gains]


_LARGE = (KERNELS, SEGMENTS, API, COUNTERS, EFFICIENCY, TRANSFERS, OPS, MEMORY)
_RESULTS = (FINDINGS, EVIDENCE, CHECKS)

ADVISOR = (
    Stage(
        advise,
        _needs,
        (*_RESULTS, SUSPECTS, UNSETTLED_FINDINGS, UNSETTLED_EVIDENCE, UNSETTLED_CHECKS),
        options=AdvisorOptions,
        windowed=Windowed(advise_spilled, _LARGE),
    ),
    Stage(_across_ranks, (SUSPECTS, COLLECTIVES), _RESULTS, "run", AdvisorOptions),
    Stage(
        settle_communication.settle_communication,
        settle_communication.NEEDS,
        _RESULTS,
        "run",
        AdvisorOptions,
    ),
    Stage(merge_findings, _merge_needs, (ADVICE, EVIDENCE), "run", AdvisorOptions),
    Stage(
        sampled_causes.loads,
        _load_needs,
        (LOADS,),
        options=AdvisorOptions,
        columns={SAMPLES: sampled_causes.COLUMNS},
    ),
)
