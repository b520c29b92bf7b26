"""Puts a cost on findings, and shares out the time that several of them have."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stages.advise.device_view import Capture
from stages.advise.rule import Finding, Reach
from stages.algorithms.intervals import Intervals


@dataclass(eq=False)
class Priced:
    rule: str
    reach: Reach
    finding: Finding
    lost: Intervals | None
    cost_ns: int | None
    own_cost_ns: int | None = None


def price(capture: Capture, rule: str, reach: Reach, finding: Finding) -> Priced:
    if finding.cost_ns is not None:
        return Priced(rule, reach, finding, None, finding.cost_ns)
    lost = finding.lost
    if lost is None and finding.during and finding.instances is not None:
        lost = capture.lost(finding.instances, finding.during)
    return Priced(rule, reach, finding, lost, None if lost is None else lost.length)


def share_out(capture: Capture, found: Sequence[Priced], taken: Intervals) -> None:
    """Set `own_cost_ns`: each lost moment goes to the most specific finding, then the costliest.

    A finding known only as a total has no moments. Such totals and the findings beside them are
    held, together, to the idle or uncovered time that the device had.
    """
    costed = [one for one in found if one.cost_ns is not None]
    untimed = {one.finding.during for one in costed if one.lost is None}
    left = Counter[str | None]()
    if untimed and capture.total("span_ns"):
        left["idle"] = capture.at_most_idle(capture.captured_ns)
        left["uncovered"] = capture.total("not_overlapped_ns")
    for one in sorted(costed, key=lambda p: (p.reach, -(p.cost_ns or 0), p.rule, p.finding.cause)):
        own_ns = one.cost_ns or 0
        if one.lost is not None:
            before_ns = taken.length
            taken |= one.lost
            own_ns = taken.length - before_ns
        if (during := one.finding.during) in untimed and during in left:
            own_ns = min(own_ns, left[during])
            left[during] -= own_ns
        one.own_cost_ns = own_ns
