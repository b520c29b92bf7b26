"""The ranks of a trace that was merged from several, by the labels on its events."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import ProfileError
from pipeline.inputs.on_demand import need_bytes
from pipeline.problems import Problems
from pipeline.profile import Profile
from stages.formats.text_blocks import text_blocks
from stages.model.profile_kinds import KINETO

_PLACE = r"(?:TP|DP|PP|EP)\d{1,4}"
LABEL = rf"(?i)^\[?({_PLACE}(?:-{_PLACE})*|rank[ _-]?\d{{1,9}})(?:\D|$)"
"""SGLang writes the pid 4102 as `[TP02-PP01] 4102`. Other mergers write `[rank2] 4102`,
`rank2_pid4102` or `Rank 2`."""

RANK_ARGUMENT = "rank="
"""How a label begins where the rank is among each event's arguments. TraceLens puts it there, and
keeps the pid that it changed as `pid_raw`."""

_RANK = re.compile(rb'"rank"\s*:\s*(\d{1,9})[\s,}]')
_PID = re.compile(rb'"pid"\s*:\s*(?:"([^"]{0,200})"|-?\d)')
_LONGEST_PID_BYTES = 512
_SGLANG_FILE = re.compile(r"merged-(.+)\.trace\.json\.gz")


class _Place(NamedTuple):
    """An SGLang process's parallel ranks. Its expert rank follows from its tensor rank."""

    data: int
    pipeline: int
    tensor: int


def is_merged(head: str) -> bool:
    """Whether a trace is merged. Mergers label every event, so its `head` is enough to tell."""
    pids = _PID.findall(head.encode())
    return (bool(pids) and all(map(_label_of, pids))) or _has_rank_arguments(head.encode())


def _has_rank_arguments(text: bytes) -> bool:
    return b'"pid_raw"' in text and bool(_RANK.search(text))


def merged_profiles(path: Path) -> list[Profile]:
    """A profile for each rank. Its path is that of the file, with the label as one more part."""
    labels = _labels_in(path)
    if not labels:
        return [Profile(path, KINETO, path, (path,))]
    return [
        Profile(path / name, KINETO, path, (path,), rank, label=label, event_files=((path,),))
        for label, (name, rank) in _names_and_ranks(labels).items()
    ]


def _label_of(pid: bytes) -> str | None:
    found = re.match(LABEL, pid.decode(errors="replace"))
    return found[1] if found else None


def _labels_in(path: Path) -> list[str]:
    """All rank labels in the file. It is searched to its end, since ranks may follow each other."""
    found: set[bytes] = set()
    pattern, rest = None, b""
    try:
        need_bytes(path)
        # The reader of each rank reports the file's damage.
        for block in text_blocks(path, Problems()):
            text = rest + block
            pattern = pattern or (_RANK if _has_rank_arguments(text) else _PID)
            found.update(pattern.findall(text))
            rest = text[-_LONGEST_PID_BYTES:]
    except (OSError, ProfileError):  # the reader fails in the same way, with the one profile
        return []
    if pattern is _RANK:
        return sorted(RANK_ARGUMENT + number.decode() for number in found)
    return sorted(set(filter(None, map(_label_of, found))))


def _names_and_ranks(labels: Collection[str]) -> dict[str, tuple[str, int]]:
    found: dict[str, tuple[str, int]] = {}
    places: dict[str, _Place] = {}
    for label in labels:
        numbers = {key: int(n) for key, n in re.findall(r"([A-Z]+)\D?(\d+)", label.upper())}
        if "RANK" in numbers:
            found[label] = re.sub("[ =]", "_", label), numbers["RANK"]
        else:
            places[label] = _Place(*(numbers.get(key, 0) for key in ("DP", "PP", "TP")))
    tensor_size = max((place.tensor for place in places.values()), default=0) + 1
    ranks = {label: one.pipeline * tensor_size + one.tensor for label, one in places.items()}
    # With data-parallel attention, the tensor rank counts through all the data ranks. Without it,
    # each data rank is a replica: a job with ranks of its own, which a folder sets apart.
    has_replicas = len(set(ranks.values())) < len(ranks)
    for label, rank in ranks.items():
        found[label] = (f"DP{places[label].data:02}/{label}" if has_replicas else label), rank
    return found


def note_originals(path: Path, problems: Problems) -> None:
    """Note a merged SGLang trace that lies beside the traces that it was made of."""
    if named := _SGLANG_FILE.fullmatch(path.name):
        beside = (one.name for one in path.parent.glob("*TP-*.trace.json.gz"))
        detail = "It was merged from the traces beside it. Both are read: give either it or them."
        is_repeat = any(name.startswith(f"{named[1]}-") for name in beside)
        problems.note(path, "repeated_capture", is_repeat, detail)
