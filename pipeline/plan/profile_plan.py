"""The graph of one kind of profile: which part of which stage takes each table from which."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from pipeline.errors import BrokenContract, ConfigError, is_users_fault, not_among_needs, place_of
from pipeline.plan.window_parts import narrowing_stage
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables


@dataclass(frozen=True, eq=False)
class Node:
    """A part of a stage in the graph, with its options checked and its needs worked out."""

    name: str
    stage: Stage
    options: Options
    needs: tuple[Table, ...]
    part: int = 0
    """Its place among the parts of its stage."""

    def call(self, tables: object, context: object) -> Tables | None:
        """Call the stage's function, and explain the mistakes that a user's is likely to have."""
        try:
            return self.stage.function(tables, self.options, context)
        except ConfigError as error:  # it ends the run as it is, so it needs the line here
            if is_users_fault(error):
                error.args = (f"{error} ({place_of(error)})",)
            raise
        except KeyError as error:
            key = error.args[0] if error.args else None
            is_name = isinstance(key, str) and key in (table.name for table in self.needs)
            is_unlisted = isinstance(key, Table) and key not in self.needs
            if (is_name or is_unlisted) and is_users_fault(error):
                error.args = (not_among_needs(key, "stage"),)
            raise

    def checked(
        self, given: object, tables: Sequence[Table], extra_columns: Sequence[str] = ()
    ) -> dict[Table, pl.DataFrame]:
        """These tables of what its function returned. Raises if they are not as declared.

        They may also have the `extra_columns`.
        """
        given = {} if given is None else given
        try:
            if not isinstance(given, Mapping):
                raise TypeError(
                    f"Stage '{self.name}' must return a dict from its tables to frames."
                )
            if missing := [table.name for table in tables if table not in given]:
                hint = " The keys are tables, not their names." if missing[0] in given else ""
                raise TypeError(f"Stage '{self.name}' did not give {', '.join(missing)}.{hint}")
            for table in tables:
                rows = given[table]
                if extra_columns and isinstance(rows, pl.DataFrame):
                    undeclared = [name for name in extra_columns if name not in table.schema]
                    rows = rows.drop(undeclared, strict=False)
                table.check(rows, self.name)
        except TypeError as error:
            raise BrokenContract(str(error), self.stage.function) from None
        return {table: given[table] for table in tables}


Sources = dict[Node | None, dict[Table, Node | None]]
"""The node that each node takes each table from. The key None stands for the kept tables."""


@dataclass(frozen=True)
class ProfilePlan:
    """What is done to one kind of profile, in order."""

    nodes: tuple[Node, ...]
    wanted: frozenset[Table]
    """Every table that is used. One that no node gives is empty."""
    kept: tuple[Table, ...]
    """The tables that are stored for the run-wide stages, or returned to the caller."""
    gives: dict[Node, list[Table]]
    """The tables that are used from each node. Another node may give the rest of its tables."""
    sources: Sources

    @property
    def needs_all_in_full(self) -> bool:
        """Whether some stage must see all there is of the steps that are not selected."""
        return any(node.stage.needs_all_in_full(node.options) for node in self.nodes)


def revised(stage: Stage) -> list[Table]:
    """The tables that a stage both needs and gives. Later stages take them from it."""
    if stage.scope == "run" or callable(stage.needs):
        return []
    return [table for table in stage.gives if table in stage.needs]


def connect(
    kept: Sequence[Table],
    sinks: Sequence[Node],
    nodes: Sequence[Node],
    first_maker: Callable[[Table], Node | None],
    has_window: bool = False,
) -> Sources:
    """Walk back from `kept` and the sinks, and return the `sources` of the nodes that are needed.

    A table has one first maker, and `nodes` may revise it, in their order. A node takes the last
    revision, except that:
    - a part of the revising stage takes the last that is declared before it;
    - a node that a revision depends on takes the first maker's, as does one that is `as_recorded`.

    With a time window, a table that is `part_of` another passes through a node that narrows it.
    """
    revisers: dict[Table, list[Node]] = {}
    for node in nodes:
        for table in revised(node.stage):
            revisers.setdefault(table, []).append(node)

    def first_makers(node: Node) -> Iterable[Node | None]:
        return map(first_maker, node.needs)

    def makers(tables: Iterable[Table]) -> list[Node | None]:
        return [one for table in tables for one in (first_maker(table), *revisers.get(table, ()))]

    possible = _reached([*makers(kept), *sinks], lambda node: makers(node.needs))
    before_revisions = _reached((node for node in possible if revised(node.stage)), first_makers)

    def source(taker: Node | None, table: Table) -> Node | None:
        found = revisers.get(table, [])
        if taker is not None and any(one.name == taker.name for one in found):
            found = [one for one in found if nodes.index(one) < nodes.index(taker)]
        elif taker is not None and (taker.stage.as_recorded or taker in before_revisions):
            found = []
        return found[-1] if found else first_maker(table)

    narrowing: Sources = {}

    def narrowed_source(taker: Node | None, table: Table) -> Node | None:
        maker = source(taker, table)
        if not (has_window and maker and table.part_of) or (taker and taker.stage.all_steps):
            return maker
        owner, id_column = table.part_of
        inputs = {table: maker, owner: source(taker, owner)}
        node = next((one for one, own in narrowing.items() if own == inputs), None)
        if node is None:
            stage = narrowing_stage(table, owner, id_column)
            node = Node(maker.name, stage, maker.options, (table, owner), part=-1)
            narrowing[node] = inputs
        return node

    def sources(taker: Node | None) -> dict[Table, Node | None]:
        if taker in narrowing:
            return narrowing[taker]
        return {table: narrowed_source(taker, table) for table in (taker.needs if taker else kept)}

    needed = _reached([*sources(None).values(), *sinks], lambda node: sources(node).values())
    return {taker: sources(taker) for taker in (None, *needed)}


def _reached(
    starts: Iterable[Node | None], inputs: Callable[[Node], Iterable[Node | None]]
) -> dict[Node, None]:
    """`starts` and every node that they take tables from, as an ordered set."""
    found: dict[Node, None] = {}
    pending = list(starts)
    while pending:
        if (node := pending.pop()) is not None and node not in found:
            found[node] = None
            pending.extend(inputs(node))
    return found
