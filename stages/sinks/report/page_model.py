"""What a page is made of. Strings are plain text; `macro` names the macro of page.html to use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

Tone = Literal["", "good", "warn", "bad"]


@dataclass(frozen=True)
class Text:
    macro: ClassVar = "text"
    lines: Sequence[str]
    tone: Tone = ""
    title: str = ""


@dataclass(frozen=True)
class Cell:
    text: str
    number: float | None = None
    """The value by which its column is sorted."""
    bar: float | None = None
    """The length of the bar drawn in the cell, from 0 to 1."""
    tone: Tone = ""
    depth: int = 0
    folded: str = ""
    """Shown when the cell is opened: the whole of a long name, or a call stack."""
    clip: str = ""
    """The id of the clip that it opens."""


@dataclass(frozen=True)
class Heading:
    text: str
    style: str


@dataclass(frozen=True)
class PageTable:
    macro: ClassVar = "grid"
    title: str
    headings: Sequence[Heading]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    sortable: bool = True
    folded: bool = False
    half: bool = False
    """It takes half the page's width, so that another block fits beside it."""


@dataclass(frozen=True)
class Chart:
    macro: ClassVar = "chart"
    title: str
    kind: Literal["stack", "lines", "heat", "waterfall", "histograms"]
    views: Sequence[dict[str, Any]]
    """What charts.js draws. With several, the reader chooses by their `label`."""
    note: str = ""
    half: bool = False


@dataclass(frozen=True)
class Clip:
    """A small timeline."""

    macro: ClassVar = "clip"
    id: str
    """Only a finding's clip has one. It is hidden until it is opened."""
    title: str
    data: dict[str, Any]
    """What clips.js draws."""
    legend: Sequence[tuple[str, str]]
    """Colours and their names."""
    note: str


@dataclass(frozen=True)
class FindingBlock:
    macro: ClassVar = "finding"
    id: str
    priority: str
    """Or `folded`, for a finding that the one above explains."""
    title: str
    where: str
    gain: str
    share: float | None
    facts: Sequence[tuple[str, str]]
    evidence: PageTable | None
    clips: Sequence[Clip] = ()
    openers: Sequence[Cell] = ()
    """Buttons for the clips that no row of the evidence opens."""
    note: str = ""


@dataclass(frozen=True)
class ChainBox:
    """A box of a blame chain."""

    label: str
    who: str
    detail: str


@dataclass(frozen=True)
class Chains:
    macro: ClassVar = "chains"
    title: str
    chains: Sequence[tuple[Tone, Sequence[ChainBox]]]
    note: str


Block = Text | PageTable | Chart | Clip | FindingBlock | Chains


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    blocks: Sequence[Block | None]
    """None stands for a block that has nothing to show."""
    lead: str = ""
    menu: str = ""
    """Its name in the menu, if that is not its title."""


@dataclass(frozen=True)
class BarPart:
    name: str
    color: str
    value: str
    share: float | None
    parts: Sequence["BarPart"] = ()
    is_labelled: bool = True
    """Whether its share is written in the bar."""


@dataclass(frozen=True)
class Bar:
    label: str
    value: str
    length: float
    """Its length over that of the longest bar."""
    slices: Sequence[BarPart]
    caption: tuple[str, str] | None = None
    """A name and a sentence, shown above it."""


@dataclass(frozen=True)
class Card:
    target: str
    title: str
    figure: str
    caption: str
    text: str
    tone: Tone = ""
    tag: str = ""


@dataclass(frozen=True)
class Banner:
    target: str
    text: Text


@dataclass(frozen=True)
class Overview:
    """The first screen."""

    question: str
    answer: str
    lead: str = ""
    bars: Sequence[Bar] = ()
    legend: Sequence[BarPart] = ()
    cards_title: str = ""
    cards: Sequence[Card] = ()
    cards_note: str = ""
    banners: Sequence[Banner] = ()


@dataclass(frozen=True)
class Page:
    title: str
    facts: Sequence[str]
    overview: Overview
    sections: Sequence[Section]
