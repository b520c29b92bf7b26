"""Every rule by its id: ours, then those that other packages register."""

import re
from importlib.metadata import EntryPoint
from inspect import getdoc

from pipeline.config.registry import extensions, load_entry
from pipeline.errors import ConfigError
from stages.advise.rule import Rule
from stages.advise.rules import (
    affinity,
    communication,
    computation,
    data_loading,
    environment,
    fusible,
    lost_time,
    memory_ops,
    memory_use,
    retransmission,
    scheduling,
    shapes,
)
from stages.model.messages import say

GROUP = "npuflow.rules"

BUILT_IN = {
    "memory_ops": memory_ops.MEMORY_OPS,
    "memory_peak": memory_use.MEMORY_PEAK,
    "memory_fragmentation": memory_use.MEMORY_FRAGMENTATION,
    "memory_growth": memory_use.MEMORY_GROWTH,
    "stream_sync": scheduling.STREAM_SYNC,
    "garbage_collection": scheduling.GARBAGE_COLLECTION,
    "suspected_collection": scheduling.SUSPECTED_COLLECTION,
    "op_compilation": scheduling.OP_COMPILATION,
    "slow_dispatch": scheduling.SLOW_DISPATCH,
    "sync_batch_norm": scheduling.SYNC_BATCH_NORM,
    "affinity_api": affinity.AFFINITY_API,
    "fusible_sequence": fusible.FUSIBLE_SEQUENCE,
    "slow_dataloader": data_loading.SLOW_DATALOADER,
    "ai_cpu": computation.AI_CPU,
    "block_count": computation.BLOCK_COUNT,
    "pipe_bound": computation.PIPE_BOUND,
    "frequency_drop": computation.FREQUENCY_DROP,
    "dynamic_shape": shapes.DYNAMIC_SHAPE,
    "unaligned_shape": shapes.UNALIGNED_SHAPE,
    "small_packets": communication.SMALL_PACKETS,
    "byte_alignment": communication.BYTE_ALIGNMENT,
    "low_bandwidth": communication.LOW_BANDWIDTH,
    "bandwidth_contention": communication.BANDWIDTH_CONTENTION,
    "retransmission": retransmission.RETRANSMISSION,
    "environment": environment.ENVIRONMENT,
    "exposed_communication": lost_time.EXPOSED_COMMUNICATION,
    "device_idle": lost_time.DEVICE_IDLE,
}


def _installed() -> dict[str, Rule]:
    rules = dict(BUILT_IN)
    theirs = (entry for entry in extensions() if entry.group == GROUP)
    for entry in sorted(theirs, key=lambda entry: entry.name):
        if entry.name in rules or not re.fullmatch("[a-z][a-z0-9_]*", entry.name):
            raise ConfigError(
                f"the rule {entry.value} cannot have the id '{entry.name}': an id is lower-case "
                "letters, digits and _, and no other rule has it. Rename its entry point."
            )
        rules[entry.name] = _loaded(entry)
    return rules


def _loaded(entry: EntryPoint) -> Rule:
    rule = load_entry("rule", entry)
    if not isinstance(rule, Rule):
        raise ConfigError(f"rule '{entry.name}': {entry.value} is not an npuflow.Rule.")
    return rule


RULES = _installed()


def subject_of(name: str, language: str) -> str:
    """What a rule looks for. Another package's rule says so in its docstring's first line."""
    if name in BUILT_IN:
        return say(f"advisor.subject.{name}", language)
    return (getdoc(RULES[name].check) or name).partition("\n")[0]
