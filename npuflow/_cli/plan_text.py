"""What `npuflow plan` shows."""

import json
from collections.abc import Iterable, Iterator, Sequence

from npuflow._cli.streams import plain
from pipeline.plan.planner import Plan
from pipeline.plan.profile_plan import Node
from pipeline.problems import Problem, printable
from pipeline.profile import Profile
from pipeline.table import Table
from stages.model.profile_kinds import EXPORTED, RAW


def show_plan(plan: Plan, profiles: Sequence[Profile], problems: Sequence[Problem]) -> None:
    kinds = sorted({profile.kind for profile in profiles}) or [RAW, *EXPORTED]
    by_kind = {kind: plan.for_kind(kind).nodes for kind in kinds}
    used = {node.name for nodes in (*by_kind.values(), plan.run_nodes) for node in nodes}
    config = plan.config
    lines = [
        f"Config: {config.origin} is valid",
        f"Output: {config.output or 'none yet: pass -o DIR'}",
        f"Executor: {config.executor.kind}",
        *_profiles(profiles),
        *(f"  {one.severity}: {one.path}: {one.detail}" for one in problems),
        *_stages(plan, used),
    ]
    graphs: dict[tuple[str, ...], list[str]] = {}
    for kind, nodes in by_kind.items():
        graph = tuple(_graph(nodes, plan.for_kind(kind).gives))
        graphs.setdefault(graph, []).append(kind)
    for graph, same in graphs.items():
        lines += [f"\nGraph of each {' or '.join(same)} profile", *(graph or ["  nothing"])]
    if plan.run_nodes:
        lines += ["\nThen, once for the run", *_graph(plan.run_nodes, {})]
    print(plain("\n".join(lines)))


def _profiles(profiles: Sequence[Profile]) -> Iterator[str]:
    if not profiles:
        yield "\nProfiles: no input yet: pass -i PATH"
        return
    yield f"\nProfiles: {len(profiles):,}"
    rows = [
        (
            one.name,
            one.id,
            "?" if one.rank is None else str(one.rank),
            one.kind,
            ", ".join(one.other_kinds) or "-",
            printable(one.source),
        )
        for one in profiles
    ]
    yield from _aligned([("name", "id", "rank", "read as", "other forms", "source"), *rows])


def _stages(plan: Plan, used: set[str]) -> Iterator[str]:
    yield "\nStages"
    options, rows = plan.options(), []
    for name in dict.fromkeys([*options, *sorted(used)]):
        why = "listed" if name in plan.config.stages else "added"
        own = options[name].model_dump(mode="json", exclude_unset=True) if name in options else {}
        if name in used:
            rows.append((name, why, json.dumps(own, ensure_ascii=False) if own else ""))
        elif name in plan.config.stages:
            rows.append((name, "not run", "nothing needs it for these profiles"))
    yield from _aligned(rows)


def _graph(nodes: Sequence[Node], taken: dict[Node, list[Table]]) -> Iterator[str]:
    def names(tables: Iterable[Table]) -> str:
        return ", ".join(table.name for table in tables)

    rows = []
    for node in nodes:
        gives = taken.get(node, node.stage.gives)
        flow = f"{names(node.needs) or '(input)'} -> {names(gives) or '(files)'}"
        rows.append((node.name, f"per {node.stage.scope}", flow))
    yield from _aligned(rows)


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
