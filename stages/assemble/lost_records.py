"""Tells records that stop halfway from the few that the edges of any capture cut off.

The host and the device do not start and stop recording at the same moment, so the first and the
last rows of one may lack their partners in the other. Rows are `found` if they have a partner, and
`lost` if they should have one.
"""

import numpy as np

from stages.algorithms.arrays import Array, Flags, count

_FEWEST = 4
_SHARE = 0.05


def lost_at_end(times: Array, lost: Flags, found: Flags) -> int:
    """How many lost rows follow the last found one, or 0 if a healthy capture loses as many."""
    if count(lost) < _FEWEST or not found.any():
        return 0
    return _if_many(count(times[lost] > times[found].max()), found)


def lost_in_a_row(times: Array, lost: Flags, found: Flags) -> int:
    """The same for the longest run of lost rows, anywhere after the first found one."""
    if not _if_many(count(lost), found) or not found.any():
        return 0
    found_before = np.searchsorted(np.sort(times[found]), times[lost])
    return _if_many(int(np.bincount(found_before)[1:].max(initial=0)), found)


def _if_many(lost: int, found: Flags) -> int:
    return lost if lost >= max(_FEWEST, _SHARE * (lost + count(found))) else 0
