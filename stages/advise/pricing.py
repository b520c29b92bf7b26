"""Works out each finding's cost, and splits up the time that several findings claim."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stages.advise.device_view import DeviceView
from stages.advise.rule import Finding, Reach
from stages.algorithms.intervals import Intervals


@dataclass(eq=False)
class PricedFinding:
    rule: str
    reach: Reach
    finding: Finding
    lost: Intervals | None
    cost_ns: int | None
    own_cost_ns: int | None = None


def price(view: DeviceView, rule: str, reach: Reach, finding: Finding) -> PricedFinding:
    """The cost is the one that the rule stated, or else the length of the lost intervals."""
    if finding.cost_ns is not None:
        return PricedFinding(rule, reach, finding, None, finding.cost_ns)
    lost = finding.lost
    if lost is None and finding.during and finding.instances is not None:
        lost = view.lost(finding.instances, finding.during)
    return PricedFinding(rule, reach, finding, lost, None if lost is None else lost.length)


def assign_own_costs(view: DeviceView, found: Sequence[PricedFinding], taken: Intervals) -> None:
    """Set `own_cost_ns`, so that no lost time counts twice. `taken` is time already assigned.

    Shared time goes to the finding of least reach, then to the costliest. If one has only a total,
    all findings with its `during` are together capped at the device's idle or uncovered time.
    """
    costed = [one for one in found if one.cost_ns is not None]
    untimed = {one.finding.during for one in costed if one.lost is None}
    left = Counter[str | None]()
    if untimed and view.total("span_ns"):
        left["idle"] = view.at_most_idle(view.captured_ns)
        left["uncovered"] = view.total("not_overlapped_ns")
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
