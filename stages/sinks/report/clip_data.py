"""Turns the lanes of a clip into what clips.js draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from stages.model.messages.number_text import shortened
from stages.model.tables.account import IDLE_CAUSES, STATES
from stages.sinks.report.clip_lanes import LANE, Lanes, View
from stages.sinks.report.page_model import Clip
from stages.sinks.report.wording import Wording

_COLORS = {
    "op": "clip-op",
    "api": "clip-api",
    "kernel": "computing",
    "collective": "communication",
    "task": "clip-task",
    "path": "text",
}
_TEXT_LENGTH = 120


@dataclass(frozen=True)
class Part:
    """One device's lanes in a clip."""

    label: str
    view: View
    cost_ns: int | None = None
    """The lost time that labels its mark."""


@dataclass(frozen=True)
class ClipPlan:
    id: str
    title: str
    parts: Sequence[Part]
    """They show the same stretch of time."""
    zero_ns: int
    """The time that the axis counts from: the start of the step."""
    notes: Sequence[str] = ()


def drawn(plan: ClipPlan, cut: Mapping[View, Lanes], words: Wording) -> Clip | None:
    """The clip that `plan` describes, or None if its devices have no event in that time."""
    lanes = [cut[part.view] for part in plan.parts]
    if all(one.slices.is_empty() for one in lanes):
        return None
    encoder, view = _Encoder(plan.zero_ns, words), plan.parts[0].view
    parts = [encoder.part(part, cut[part.view]) for part in plan.parts]
    data = {
        "start": view.start_ns - plan.zero_ns,
        "end": view.end_ns - plan.zero_ns,
        "parts": parts,
        "texts": list(encoder.texts),
    }
    notes = list(plan.notes)
    if any((one.slices["count"] > 1).any() for one in lanes):
        notes.append(words.say("clips.merged"))
    if left_out := sum(one.left_out for one in lanes):
        notes.append(words.say("clips.lanes_left_out", count=left_out))
    return Clip(plan.id, plan.title, data, sorted(encoder.legend.items()), words.join(notes))


class _Encoder:
    """A slice is [start, duration, name, detail, colour, count, is chosen], with the three texts
    as their places in `texts`."""

    def __init__(self, zero_ns: int, words: Wording) -> None:
        self._zero_ns, self._words = zero_ns, words
        self.texts: dict[str, int] = {}
        self.legend: dict[str, str] = {}
        """The name of each colour of the account of time that was used."""
        self._states = {state: words.say(f"account.state.{state}") for state in STATES}
        self._states |= {f"idle_{one}": words.say(f"clips.idle.{one}") for one in IDLE_CAUSES}

    def part(self, part: Part, lanes: Lanes) -> dict[str, Any]:
        if part.cost_ns:
            label = self._words.say("clips.lost", cost=part.cost_ns)
        elif part.view.lost and part.view.lost.states:
            label = self._words.say("clips.waits", cost=lanes.lost_ns)
        else:
            label = ""
        by_lane = lanes.slices.partition_by(LANE, as_dict=True).items()
        return {
            "label": part.label,
            "lost": label,
            "marks": [[start - self._zero_ns, end - start] for start, end in lanes.marks],
            "lanes": [self._lane(str(category), lane, rows) for (category, lane), rows in by_lane],
        }

    def _lane(self, category: str, number: object, rows: pl.DataFrame) -> dict[str, Any]:
        label = self._words.say(f"clips.lane.{category}")
        columns = (
            "start_ns",
            "duration_ns",
            "name",
            "op_type",
            "input_shapes",
            "count",
            "is_chosen",
        )
        return {
            "label": label if number is None else f"{label} {number}",
            "category": category,
            "slices": [self._slice(category, *row) for row in rows.select(columns).rows()],
        }

    def _slice(self, category: str, *row: Any) -> list[int]:
        start_ns, duration_ns, name, op_type, shapes, count, is_chosen = row
        if category == "segment":
            color = name.replace(": ", "_")
            color = color if color in self._states else name.partition(":")[0]
            name = self.legend[color] = self._states[color]
        else:
            color = _COLORS[category]
        details = [op_type if op_type != name else None, shapes and f"[{shapes}]"]
        detail = " ".join(filter(None, details)) if count == 1 else ""
        texts = (self._place(one) for one in (name or "", detail, color))
        return [start_ns - self._zero_ns, duration_ns, *texts, count, int(is_chosen)]

    def _place(self, text: str) -> int:
        return self.texts.setdefault(shortened(text, _TEXT_LENGTH), len(self.texts))
