"""What a rule is, and what it may answer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from typing import Any, Literal, get_args

import polars as pl
from pydantic import Field, model_validator

from pipeline.stage import Options, check_declaration
from pipeline.table import Table
from stages.algorithms.intervals import Intervals

Priority = Literal["high", "medium", "low"]
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
During = Literal["idle", "uncovered", "always"]


class RuleOptions(Options):
    enabled: bool = Field(True, description="`false` switches the rule off.")

    @model_validator(mode="before")
    @classmethod
    def _switch_alone(cls, value: object) -> object:
        """`memory_ops: false` stands for `memory_ops: {enabled: false}`."""
        return {"enabled": value} if isinstance(value, bool) else value


@dataclass(frozen=True, eq=False)
class Finding:
    """Something that a rule found on one device.

    `instances` has a row for each occurrence, with `name`, `start_ns` and `duration_ns`; `step`,
    `op_id`, `thread`, `size_bytes` and `note` are used where present. An instance wastes its whole
    duration, or only from `lost_from_ns` to `lost_until_ns` if it has those columns.
    """

    title: str
    instances: pl.DataFrame | None = None
    _: KW_ONLY
    during: During | None = None
    """Wasted time is a cost only while the device ran nothing (`idle`), while it ran no compute
    kernel (`uncovered`), or `always`. None for a finding that has no cost in time."""
    detail: str = ""
    advice: str = ""
    estimate: str = ""
    """How the cost was estimated. The default follows from `during`."""
    cause: str = ""
    """Tells apart several findings of one rule."""
    priority: Priority | None = None
    """The default follows from the cost's share of the captured time."""
    cost_ns: int | None = None
    """Set this if the total cost is known, but not when the time was lost."""
    lost: Intervals | None = None
    """Set this if the rule has itself worked out when the time was lost."""
    count: int | None = None
    """The default is the number of instances."""
    note: pl.Expr | None = None
    """Computes the `note` column. It is evaluated only for the instances kept as evidence."""
    distinct: Sequence[str] = ()
    """Show only the worst instance for each value of these columns."""


class NotChecked(Exception):
    """Raised by a rule when the capture lacks what it reads. Name the setting that records it."""


class NotApplicable(Exception):
    """Raised when the job has nothing of the kind that the rule judges."""


@dataclass(frozen=True)
class NothingFound:
    """A rule returns this instead of None to say what it saw. `detail` goes into `checks`."""

    detail: str


@dataclass(frozen=True, eq=False)
class Suspected:
    """A result that only other ranks can confirm: rows of `suspects`, and the time they lost."""

    rows: pl.DataFrame
    lost: Intervals


Outcome = Finding | Sequence[Finding] | NothingFound | Suspected | None


class Reach(IntEnum):
    """How general a rule is. Time that two findings claim goes to the less general one."""

    CAUSE = 0
    PATTERN = 1
    SYMPTOM = 2


@dataclass(frozen=True, eq=False)
class Rule:
    """`check(tables, options)` is called for each device, with that device's rows of `needs`.

    It returns a `Finding`, a list of them or None, or raises `NotChecked`. An entry point in
    the group `npuflow.rules` names a rule, and the entry point's name is the rule's id.
    """

    check: Callable[[Any, Any], Outcome]
    needs: Sequence[Table] = ()
    options: type[Options] = Options
    _: KW_ONLY
    platforms: Collection[str] = ("npu", "gpu")
    on_host: bool = False
    """The rule is about the host process. It is reported once, for the device that lost most."""
    reach: Reach = Reach.CAUSE

    def __post_init__(self) -> None:
        check_declaration(self.check, ("tables", "options"), self.needs, self.options)


NPU = ("npu",)


def share_of(cost_ns: int, captured_ns: int) -> float:
    """A finding's `share` of the captured time."""
    return min(cost_ns / captured_ns, 1.0) if captured_ns else 0.0


def priority_of(share: float) -> Priority:
    return "high" if share >= 0.05 else "medium" if share >= 0.03 else "low"
