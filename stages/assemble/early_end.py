"""Tells records that stop halfway from the few that the end of any capture cuts off."""

from stages.arrays import Array, Flags, count

_FEWEST = 4
_SHARE = 0.05


def lost_at_end(times: Array, lost: Flags, found: Flags) -> int:
    """How many `lost` rows follow the last `found` one, or 0 if a healthy capture loses as many.

    The host and the device do not stop recording at the same moment, so the last few rows of one
    may lack their partners in the other.
    """
    if count(lost) < _FEWEST or not found.any():
        return 0
    late = count(times[lost] > times[found].max())
    return late if late >= max(_FEWEST, _SHARE * (late + count(found))) else 0
