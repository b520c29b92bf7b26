"""The public Python names, with their signatures and docs as the source spells them."""

import ast
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from textwrap import dedent
from typing import Any

import npuflow
from pipeline.context import Context, RunContext
from pipeline.files import Files
from pipeline.problems import Problems
from pipeline.profile import Profile, Summary
from pipeline.timings import TimingStats

FOR_OUR_STAGES = {
    "Finding": {"lost", "count", "note", "distinct"},
    "Options": {"model_config"},
    "Rule": {"reach"},
    "Stage": {
        "each_table",
        "stores_needs",
        "sided",
        "as_recorded",
        "windowed",
        "in_outline",
        "selection_needs",
        "needs_all_in_full",
    },
    "Table": {
        "narrowed",
        "check",
        "provisional",
        "settled",
        "fed_back",
        "in_window",
        "part_of",
        "rows_in",
        "has_events",
    },
}
"""Members of exported classes that stay private."""

HANDED_OUT: dict[type, tuple[str, ...]] = {
    Context: ("profile", "device", "language", "problems", "files", "rank"),
    RunContext: ("profiles", "language", "problems", "files"),
    Profile: ("id", "path", "kind"),
    Summary: ("id", "name", "path", "kind", "rank", "side", "status"),
    Problems: ("note", "damage"),
    Files: ("create",),
    TimingStats: (
        *("label", "records", "count", "total", "mean", "trimmed_mean", "max", "min", "top"),
        "describe",
    ),
}
"""Users get these objects and never make them. Only the listed members are public."""


@dataclass(frozen=True)
class Member:
    name: str
    spelled: str
    """The member as the source declares it: with its type and default, or its parameters."""
    doc: str
    call: Callable[..., Any] | None = None


@dataclass(frozen=True)
class Name:
    name: str
    signature: str
    doc: str
    call: Callable[..., Any] | None = None
    """None where users do not call it."""
    members: tuple[Member, ...] = ()


def exported() -> Iterator[Name]:
    for name in dir(npuflow):
        value, full = getattr(npuflow, name), f"npuflow.{name}"
        if inspect.isfunction(value):
            yield Name(full, full + _parameters(_tree(value)), _doc(value), value)
        elif not inspect.isclass(value):
            yield Name(full, f"{full}: {type(value).__name__}", "")
        elif issubclass(value, Exception | npuflow.Options):
            yield Name(full, f"class {full}({value.__base__.__name__})", _doc(value))  # type: ignore[union-attr]
        else:
            own = [one for one in members(value) if one.name not in FOR_OUR_STAGES.get(name, ())]
            made = None if value is npuflow.Result else value
            signature = f"class {full}{_constructor(value, own) if made else ''}"
            shown = tuple(one for one in own if not one.name.startswith("_"))
            yield Name(full, signature, _doc(value), made, shown)


def handed_out() -> Iterator[Name]:
    for kind, names in HANDED_OUT.items():
        own = tuple(one for one in members(kind) if one.name in names)
        yield Name(kind.__name__, "", _doc(kind), None, own)


def members(kind: type) -> Iterator[Member]:
    """Yield a class's fields and methods in source order. A field's doc is the string below."""
    for node, below in pairwise([*_tree(kind).body, None]):
        if isinstance(node, ast.AnnAssign | ast.Assign):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            doc = ast.literal_eval(below.value) if isinstance(below, ast.Expr) else ""
            yield Member(ast.unparse(target), ast.unparse(node).partition(" = field(")[0], doc)
        elif isinstance(node, ast.FunctionDef):
            doc, value = ast.get_docstring(node) or "", getattr(kind, node.name)
            if inspect.isfunction(value):
                yield Member(node.name, node.name + _parameters(node), doc, value)
            elif node.returns:
                yield Member(node.name, f"{node.name}: {ast.unparse(node.returns)}", doc)


def _constructor(kind: type, own: list[Member]) -> str:
    if written := next((one for one in own if one.name == "__init__"), None):
        return written.spelled.removeprefix("__init__").removesuffix(" -> None")
    names = {"_": "*", **{name: name for name in inspect.signature(kind).parameters}}
    return f"({', '.join(names[one.name] for one in own if one.name in names)})"


def _parameters(node: Any) -> str:
    listed = ast.unparse(node.args).removeprefix("self").removeprefix(", ")
    return f"({listed}) -> {ast.unparse(node.returns)}"


def _tree(value: Any) -> Any:
    return ast.parse(dedent(inspect.getsource(value))).body[0]


def _doc(value: Any) -> str:
    return ast.get_docstring(_tree(value)) or ""
