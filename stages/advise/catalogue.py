"""Every rule by its id: the built-in ones, then those that other packages register."""

import re
from collections.abc import Mapping
from inspect import getdoc
from itertools import chain, count

from pipeline.config.registry import extensions, load_entry
from pipeline.errors import ConfigError
from stages.advise.cluster_verdicts import RULE as CLUSTER_RULE
from stages.advise.rule import Rule
from stages.advise.rules import (
    affinity_api,
    core_use,
    environment,
    exposed_and_idle_time,
    frequency_drop,
    fusible_sequence,
    host_stalls,
    kernel_sequence,
    link_use,
    memory_ops,
    memory_use,
    retransmission,
    slow_dataloader,
    tensor_shapes,
)
from stages.model.messages import say

GROUP = "npuflow.rules"

BUILT_IN = {
    "memory_ops": memory_ops.MEMORY_OPS,
    "memory_peak": memory_use.MEMORY_PEAK,
    "memory_fragmentation": memory_use.MEMORY_FRAGMENTATION,
    "memory_growth": memory_use.MEMORY_GROWTH,
    "stream_sync": host_stalls.STREAM_SYNC,
    "garbage_collection": host_stalls.GARBAGE_COLLECTION,
    "suspected_collection": host_stalls.SUSPECTED_COLLECTION,
    "op_compilation": host_stalls.OP_COMPILATION,
    "slow_dispatch": host_stalls.SLOW_DISPATCH,
    "sync_batch_norm": host_stalls.SYNC_BATCH_NORM,
    # Of the next three, each leaves out the kernels that an earlier one explains.
    "affinity_api": affinity_api.AFFINITY_API,
    "kernel_sequence": kernel_sequence.KERNEL_SEQUENCE,
    "fusible_sequence": fusible_sequence.FUSIBLE_SEQUENCE,
    "slow_dataloader": slow_dataloader.SLOW_DATALOADER,
    "ai_cpu": core_use.AI_CPU,
    "block_count": core_use.BLOCK_COUNT,
    "pipe_bound": core_use.PIPE_BOUND,
    "frequency_drop": frequency_drop.FREQUENCY_DROP,
    "dynamic_shape": tensor_shapes.DYNAMIC_SHAPE,
    "unaligned_shape": tensor_shapes.UNALIGNED_SHAPE,
    "small_packets": link_use.SMALL_PACKETS,
    "byte_alignment": link_use.BYTE_ALIGNMENT,
    "low_bandwidth": link_use.LOW_BANDWIDTH,
    "bandwidth_contention": link_use.BANDWIDTH_CONTENTION,
    "retransmission": retransmission.RETRANSMISSION,
    "environment": environment.ENVIRONMENT,
    "exposed_communication": exposed_and_idle_time.EXPOSED_COMMUNICATION,
    "device_idle": exposed_and_idle_time.DEVICE_IDLE,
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
        if not isinstance(rule := load_entry("rule", entry), Rule):
            raise ConfigError(f"rule '{entry.name}': {entry.value} is not an npuflow.Rule.")
        rules[entry.name] = rule
    return rules


RULES = _installed()


def ids_of(named: Mapping[str, object]) -> dict[str, str]:
    """An id for each rule that a config names as `file.py:NAME` or `module:NAME`, by reference.

    It is NAME in lower case, with a number if another rule has that.
    """
    ids: dict[str, str] = {}
    for reference, rule in named.items():
        if not isinstance(rule, Rule):
            raise ConfigError(
                f"rules.{reference}: it is not a Rule. Name a variable that holds "
                "npuflow.Rule(function, ...)."
            )
        name = reference.rpartition(":")[2].lower()
        taken = {*RULES, *ids.values(), CLUSTER_RULE}
        candidates = chain([name], (f"{name}_{number}" for number in count(2)))
        ids[reference] = next(one for one in candidates if one not in taken)
    return ids


def summary_of(rule: Rule) -> str:
    """The first line of the docstring of the rule's function."""
    return (getdoc(rule.check) or "").partition("\n")[0]


def subject_of(name: str, rule: Rule, language: str) -> str:
    """What a rule looks for, as `checks` shows it. Only built-in rules are translated."""
    if name in BUILT_IN:
        return say(f"advisor.subject.{name}", language)
    return summary_of(rule) or name
