"""What the run tells single profiles once it has seen them all, such as other ranks' steps."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from hashlib import sha256

import polars as pl

from pipeline.context import RunContext
from pipeline.plan.planner import Plan
from pipeline.plan.profile_plan import ProfilePlan
from pipeline.profile import Summary
from pipeline.table import Table, Tables

Fed = dict[str, list[tuple[object, ...]]]
"""One profile's rows by table name. They are few, and travel to a worker with its job."""


def feedback(
    plan: Plan,
    summaries: Sequence[Summary],
    scan: Callable[[Sequence[Summary], Table], pl.LazyFrame],
) -> dict[str, Fed]:
    """Run the stages that give `fed_back` tables, and return the rows by profile id.

    What those stages read must not depend on what they give, so that one round settles it.
    """
    done = [one for one in summaries if one.status == "done"]
    found: dict[str, Fed] = defaultdict(dict)
    for node in plan.feedback_nodes if done else ():
        if not all(set(node.needs) <= set(plan.for_kind(one.kind).kept) for one in done):
            continue
        scans = {table: scan(done, table) for table in node.needs}
        given = node.call(scans, RunContext(done, plan.config.language))
        for table, frame in (given or {}).items():
            for (profile,), rows in frame.partition_by("profile", as_dict=True).items():
                found[profile][table.name] = table.conform(rows).rows()
    return dict(found)


def digest(fed: Fed) -> str:
    return sha256(repr(sorted(fed.items())).encode()).hexdigest() if fed else ""


def fed_tables(fed: Fed, plan: ProfilePlan) -> Tables:
    return {
        table: pl.DataFrame(fed[table.name], table.schema, orient="row")
        for table in plan.wanted
        if table.name in fed
    }
