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
    part_of: str | None = None
    """The `finding_id` of the finding that has most of the cost that is not its own."""


def finding_id(rule: str, cause: str) -> str:
    return f"{rule}/{cause}" if cause else rule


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
    if untimed and view.total("step_ns"):
        left["idle"] = view.total("idle_ns")
        left["uncovered"] = view.exposed_ns
    costed.sort(key=lambda p: (p.reach, -(p.cost_ns or 0), p.rule, p.finding.cause))
    for place, one in enumerate(costed):
        own_ns = one.cost_ns or 0
        if one.lost is not None:
            before_ns = taken.length
            taken |= one.lost
            own_ns = taken.length - before_ns
        if (during := one.finding.during) in untimed and during in left:
            own_ns = min(own_ns, left[during])
            left[during] -= own_ns
        one.own_cost_ns = own_ns
        if 2 * own_ns < (one.cost_ns or 0):
            one.part_of = _explained_by(one, costed[:place])


def _explained_by(one: PricedFinding, earlier: Sequence[PricedFinding]) -> str | None:
    def shared_ns(other: PricedFinding) -> int:
        if one.lost is not None and other.lost is not None:
            return (one.lost & other.lost).length
        return (other.own_cost_ns or 0) * (one.finding.during == other.finding.during)

    shared = {finding_id(other.rule, other.finding.cause): shared_ns(other) for other in earlier}
    return max(shared, key=shared.__getitem__) if any(shared.values()) else None
