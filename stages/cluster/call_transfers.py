"""How long each call moved data, by the evidence that the account of time accepts."""

import numpy as np

from stages.algorithms.arrays import Flags, Ints
from stages.algorithms.group_ids import first_rows, group_ids
from stages.cluster.match_collectives import Matches
from stages.cluster.step_batch import StepBatch, int_column
from stages.cluster.waits import Waits


def transfer_times(batch: StepBatch, matches: Matches, waits: Waits) -> Ints:
    """For each call, its own profile's transfer time, else the shortest stay among its ranks.

    It is -1 if some rank may lack a profile: all the others may then have waited for that one.
    So it is for a fused kernel, whose transfer cannot be told from its computing.
    """
    own = int_column(batch.calls, "transfer_ns")
    is_shown = has_every_rank(batch, matches) & ~batch.is_fused
    return np.where(own >= 0, own, np.where(is_shown, waits.transit, -1))


def has_every_rank(batch: StepBatch, matches: Matches) -> Flags:
    """For each call, whether the files show that all who took part in it were found.

    A group is whole if it has as many ranks as it states, or if the whole job has been profiled.
    """
    size = int_column(batch.stated, "size")
    seen = _rank_count(batch, matches.group)
    is_whole_step = _whole_steps(batch)[batch.step]
    found = np.bincount(matches.collective + 1)[matches.collective + 1]
    is_whole = np.where(size > 0, found >= size, is_whole_step) & (found >= seen)
    # A call that names no peer may also serve a rank other than the partner that was found.
    names_peer = int_column(batch.calls, "peer") >= 0
    is_only_partner = names_peer | is_whole_step | ((size > 0) & (seen >= size))
    is_paired = (matches.partner >= 0) & is_only_partner
    return np.asarray((size == 1) | is_paired | ((matches.collective >= 0) & is_whole))


def _rank_count(batch: StepBatch, group: Ints) -> Ints:
    """For each call, how many ranks use its group in its step."""
    ids = group_ids(batch.step, group)
    return np.bincount(ids[first_rows(group_ids(ids, batch.rank_index))])[ids]


def _whole_steps(batch: StepBatch) -> Flags:
    """For each step, whether the world size is recorded and that many ranks have calls in it."""
    world_size = int_column(batch.job_ranks, "world_size").max()
    ranks = np.where(batch.rank >= 0, batch.rank, np.arange(len(batch.rank)))
    each = first_rows(group_ids(batch.step_of_rank_step, ranks[batch.rank_of_rank_step]))
    return np.asarray((np.bincount(batch.step_of_rank_step[each]) >= world_size) & (world_size > 0))
