"""Orders the stages by their tables, adds missing prerequisites and drops what nothing needs."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from itertools import chain

from pipeline.config.model import Config
from pipeline.config.references import parse_reference, references_by_stage
from pipeline.config.registry import load_stage, options_model, stage_parts
from pipeline.config.user_code import UserCode, load_references
from pipeline.config.validation import validate
from pipeline.errors import ConfigError
from pipeline.options import ExtensibleOptions
from pipeline.plan.profile_plan import Node, ProfilePlan, connect, revised
from pipeline.problems import PROBLEMS
from pipeline.profile import PROFILE_NAMES
from pipeline.stage import Options, Stage
from pipeline.table import Table

ENGINE_TABLES = (PROBLEMS, PROFILE_NAMES)
"""Every run has these, whatever its stages."""


class Plan:
    """A checked config. Making one raises ConfigError for any mistake in the stages."""

    def __init__(self, config: Config, returned: Sequence[Table] = ()) -> None:
        """`returned` are tables that the caller wants, beside those that the stages need."""
        self.config = config
        self._returned = tuple(returned)
        self._loaded: dict[str, tuple[tuple[Stage, ...], Options]] = {}
        self._by_kind: dict[str, ProfilePlan] = {}
        self._user_code = _load_user_code(config)
        self.user_code = {
            stage: {reference: code.digest for reference, code in own.items()}
            for stage, own in self._user_code.items()
        }
        """By stage, the digest of each file or module that the config names for it."""
        self._chosen = list(config.stages)
        self._add_prerequisites()
        self._nodes = {name: self._nodes_of(name) for name in self._chosen}
        self._require_distinct_table_names()
        self.run_nodes = self._order_run_nodes()
        self.feedback_nodes = tuple(node for node in self._all_nodes() if _feeds_back(node))
        """The run-scope nodes that give a `fed_back` table. They run before all others."""

    def options(self) -> dict[str, Options]:
        return {name: self._load(name)[1] for name in self._chosen}

    def offered(self) -> list[Table]:
        """The public tables that the chosen stages give."""
        given = (t for name in self._chosen for part in self._load(name)[0] for t in _made(part))
        return [*dict.fromkeys(table for table in given if table.public), *ENGINE_TABLES]

    def keeps_nothing(self) -> bool:
        """Whether neither a sink nor a run-scope stage takes a table other than `problems`."""
        takers = [*self.run_nodes, *(node for node in self._all_nodes() if not node.stage.gives)]
        return all(table in ENGINE_TABLES for node in takers for table in node.needs)

    def for_kind(self, kind: str) -> ProfilePlan:
        if kind not in self._by_kind:
            self._by_kind[kind] = self._plan_profile(kind)
        return self._by_kind[kind]

    def _load(self, name: str) -> tuple[tuple[Stage, ...], Options]:
        if name not in self._loaded:
            origin = self.config.origin
            named = {key: code.value for key, code in self._user_code.get(name, {}).items()}
            try:
                parts = stage_parts(named[name], "it") if name in named else load_stage(name)
                model = options_model(parts)
                if named and issubclass(model, ExtensibleOptions):
                    model = model.extended({key: one for key, one in named.items() if key != name})
            except ConfigError as error:
                raise ConfigError(f"{origin}: stages.{name}: {error}") from error
            given = self.config.stages.get(name, {})
            self._loaded[name] = (parts, validate(model, given, origin, ["stages", name]))
        return self._loaded[name]

    def _nodes_of(self, name: str) -> list[Node]:
        parts, options = self._load(name)
        if self.config.input and not self.config.sided and any(part.sided for part in parts):
            raise ConfigError(
                f"{self.config.origin}: stages.{name}: needs two runs. Write "
                "'input: {base: PATH, other: PATH}', or use `npuflow compare BASE OTHER`."
            )
        nodes = []
        for number, part in enumerate(parts):
            try:
                needs = part.needs(options, self.offered()) if callable(part.needs) else part.needs
            except ConfigError as error:
                raise ConfigError(f"{self.config.origin}: stages.{name}: {error}") from error
            if self.config.select.steps or self.config.select.time_ns:
                needs = [*needs, *part.selection_needs]
            nodes.append(Node(name, part, options, tuple(dict.fromkeys(needs)), number))
        return nodes

    def _add_prerequisites(self) -> None:
        """Add stages until every needed table is given. Each can make the sinks need more."""
        listed = self._given()
        while True:
            given = self._given()
            missing = next((table for table in self._needed() if table not in given), None)
            if missing is None:
                missing = self._lacks_first_maker(listed)
            if missing is None:
                return
            maker = next((name for name in missing.made_by if name not in self._chosen), None)
            if maker is None:
                raise ConfigError(
                    f"{self.config.origin}: stages: no stage gives the table '{missing.name}'. "
                    "List the stage that makes it."
                )
            self._chosen.append(maker)

    def _lacks_first_maker(self, listed: set[Table]) -> Table | None:
        """A needed table that only a later one of its makers gives, added for another table.

        That matters to a sink that takes every offered table: without the first maker, what it
        writes would depend on the order of the stages.
        """
        needed = dict.fromkeys(self._needed())
        if not all(table.run_wide or table in needed for table in self.offered()):
            return None
        added = (table for table in needed if table.made_by and table not in listed)
        return next((table for table in added if table.made_by[0] not in self._chosen), None)

    def _given(self) -> set[Table]:
        parts = (part for name in self._chosen for part in self._load(name)[0])
        return {*ENGINE_TABLES, *(table for part in parts for table in _made(part))}

    def _needed(self) -> Iterator[Table]:
        """Fixed needs come first, so that a sink can name the table of a stage that they add."""
        yield from self._returned
        for name in self._chosen:
            for part in self._load(name)[0]:
                if not callable(part.needs):
                    yield from _for_all_kinds(part, part.needs)
        for name in self._chosen:
            for node in self._nodes_of(name):
                yield from _for_all_kinds(node.stage, node.needs)

    def _require_distinct_table_names(self) -> None:
        """Two tables with one name would be written to the same files."""
        offered = self.offered()
        for node in (node for node in self._all_nodes() if parse_reference(node.name)):
            for table in node.stage.gives:
                if any(other.name == table.name and other is not table for other in offered):
                    raise ConfigError(
                        f"{self.config.origin}: stages.{node.name}: its table '{table.name}' has "
                        "the name of another stage's table. Rename it."
                    )

    def _all_nodes(self) -> Iterable[Node]:
        return (node for name in self._chosen for node in self._nodes[name])

    def _order_run_nodes(self) -> tuple[Node, ...]:
        nodes = [node for node in self._all_nodes() if node.stage.scope == "run"]
        nodes = [node for node in nodes if not _feeds_back(node)]
        # Sinks go last, so that they see every problem.
        return self._ordered(
            {
                node: [
                    other
                    for other in nodes
                    if other is not node
                    and other.stage.gives
                    and (not node.stage.gives or set(other.stage.gives) & set(node.needs))
                ]
                for node in nodes
            }
        )

    def _plan_profile(self, kind: str) -> ProfilePlan:
        for_run = [*self._returned, *(table for node in self.run_nodes for table in node.needs)]
        kept = tuple(dict.fromkeys(table for table in for_run if not table.run_wide))
        sinks = [s for s in self._all_nodes() if _serves(s, kind) and not s.stage.gives]
        # With no sink, every stage still runs, for its problems.
        used = kept or any(sink.needs for sink in sinks)
        ends = kept if used else [table for table in self.offered() if not table.run_wide]
        serving = [node for node in self._all_nodes() if _serves(node, kind)]
        first_maker = cache(partial(self._producer, kind=kind))
        has_window = self.config.select.time_ns is not None
        sources = connect(ends, sinks, serving, first_maker, has_window)
        needed = {table for node in sources if node for table in node.needs}
        feeding = [node for node in self.feedback_nodes if needed & set(node.stage.gives)]
        if for_feedback := [table for node in feeding for table in node.needs]:
            kept = tuple(dict.fromkeys([*kept, *for_feedback]))
            ends = [*ends, *for_feedback]
            sources = connect(ends, sinks, serving, first_maker, has_window)
        graph = {node: list(filter(None, own.values())) for node, own in sources.items() if node}
        taken = {pair for own in sources.values() for pair in own.items()}
        gives = {node: [t for t in node.stage.gives if (t, node) in taken] for node in graph}
        wanted = frozenset(table for table, _ in taken)
        sources[None] = {table: sources[None][table] for table in kept}
        return ProfilePlan(self._ordered(graph), wanted, kept, gives, sources)

    def _producer(self, table: Table, kind: str) -> Node | None:
        def giving(names: Iterable[str]) -> list[Node]:
            nodes = (node for name in names for node in self._nodes[name])
            return [node for node in nodes if _serves(node, kind) and _makes(node.stage, table)]

        found = giving(self._chosen)
        for name in table.made_by:
            if not found:
                if name not in self._nodes:
                    self._nodes[name] = self._nodes_of(name)
                found = giving([name])
        if len(found) > 1:
            raise ConfigError(
                f"{self.config.origin}: stages: '{found[0].name}' and '{found[1].name}' both give "
                f"the table '{table.name}'. Keep one."
            )
        return found[0] if found else None

    def _ordered(self, graph: dict[Node, list[Node]]) -> tuple[Node, ...]:
        try:
            return tuple(TopologicalSorter(graph).static_order())
        except CycleError as error:
            names = " -> ".join(node.name for node in error.args[1])
            raise ConfigError(
                f"{self.config.origin}: stages: these need each other's tables: {names}."
            ) from error


def _load_user_code(config: Config) -> dict[str, dict[str, UserCode]]:
    by_stage = references_by_stage(config.stages)
    try:
        loaded = load_references(chain(*by_stage.values()))
    except ConfigError as error:
        raise ConfigError(f"{config.origin}: {error}") from error
    return {stage: {one: loaded[one] for one in own} for stage, own in by_stage.items() if own}


def _for_all_kinds(stage: Stage, needs: Sequence[Table]) -> list[Table]:
    """Return the needs to resolve at once. Those of a stage with `kinds` wait for such a profile.

    That way, a run of raw dumps does not import the readers of exports or offer their tables.
    """
    needs = [table for table in needs if table not in revised(stage)]
    return [table for table in needs if stage.kinds is None or not table.made_by]


def _made(stage: Stage) -> list[Table]:
    """The tables that a stage is the first to give."""
    changed = revised(stage)
    return [table for table in stage.gives if table not in changed]


def _makes(stage: Stage, table: Table) -> bool:
    return table in stage.gives and table not in revised(stage)


def _feeds_back(node: Node) -> bool:
    return node.stage.scope == "run" and any(table.fed_back for table in node.stage.gives)


def _serves(node: Node, kind: str) -> bool:
    return node.stage.scope != "run" and (node.stage.kinds is None or kind in node.stage.kinds)
