"""Puts the merged findings in the order in which to fix them, as the table `advice`."""

import polars as pl

from stages.advise.catalogue import RULES
from stages.advise.evidence import Row
from stages.advise.pricing import finding_id
from stages.advise.rule import PRIORITIES, Reach, priority_of
from stages.model.tables.advice import ADVICE

_Key = tuple[str, str]
"""A row's unit, such as its job, and its finding's id."""


def order_advice(verdicts: list[Row], rows: list[Row]) -> pl.DataFrame:
    """Fold symptoms under their causes, and number the rows."""
    rows = [_with_priority_by_gain(row) for row in rows]
    causes = _root_causes(verdicts, rows)

    def order(row: Row) -> tuple[object, ...]:
        gains = (-(row[name] or 0) for name in ("gain_share", "own_cost_ns"))
        urgency = PRIORITIES.index(row["priority"])
        return (_key(row) in causes, *gains, urgency, row["id"], row["unit"])

    in_order = [*verdicts, *sorted(rows, key=order)]
    numbers = {_key(row): number for number, row in enumerate(in_order, 1)}
    listed = []
    for number, row in enumerate(in_order, 1):
        listed.append(row | {"fix_order": number})
        if cause := causes.get(_key(row)):
            listed[-1] |= {"gain_ns": None, "gain_share": None, "folded_under": numbers[cause]}
    listed.sort(key=lambda row: (-(row["cost_ns"] or 0), row["fix_order"]))
    return pl.DataFrame(
        [
            {name: row.get(name) for name in ADVICE.schema} | {"place": place}
            for place, row in enumerate(listed, 1)
        ],
        schema=ADVICE.schema,
    )


def is_symptom(rule: str) -> bool:
    return rule in RULES and RULES[rule].reach != Reach.CAUSE


def _is_explained(row: Row) -> bool:
    """Whether others have most of its cost, and what is left has a low priority."""
    is_mostly = 2 * (row["own_cost_ns"] or 0) < (row["cost_ns"] or 0)
    return is_mostly and priority_of(row["gain_share"] or 0) == "low"


def _with_priority_by_gain(row: Row) -> Row:
    if row["gain_share"] is None or not is_symptom(row["rule"]):
        return row
    return row | {"priority": priority_of(row["gain_share"])}


def _key(row: Row) -> _Key:
    return row["unit"], finding_id(row["rule"], row["cause"])


def _root_causes(verdicts: list[Row], rows: list[Row]) -> dict[_Key, _Key]:
    """For each row that others explain, the row at the end of its chain of causes."""
    known = set(map(_key, verdicts + rows))
    causes: dict[_Key, _Key] = {}

    def root(key: _Key) -> _Key:
        while key in causes:
            key = causes[key]
        return key

    for row in filter(_is_explained, rows):
        cause = (row["unit"], row["part_of"])
        # Two findings can each explain the other, on different devices.
        if cause in known and root(cause) != _key(row):
            causes[_key(row)] = cause
    return {key: root(key) for key in causes}
