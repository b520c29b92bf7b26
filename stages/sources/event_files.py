"""The files by which a copy of a capture is known: those that hold the times of its events."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from stages.model.profile_kinds import DATABASE
from stages.sources import file_names
from stages.sources.folders import Form
from stages.sources.listing import Listing

_TASK_LOG = re.compile(r"(?:stars_soc|hwts|ts_track)\..*slice_\d+")


def event_files(forms: Iterable[Form], dump: Listing | None) -> tuple[tuple[Path, ...], ...]:
    """Of every form, since a copy may have only one of them."""
    sets: list[tuple[Path, ...]] = [(path,) for form in forms for path in _exported(form)]
    if dump:
        folders = (
            data
            for side in dump.folders(file_names.DEVICE)
            for data in side.folders(file_names.DATA)
        )
        sets.append(tuple(path for data in folders for path in data.files(_TASK_LOG)))
    return tuple(filter(None, sets))


def _exported(form: Form) -> Iterator[Path]:
    if form.kind == DATABASE:
        yield form.source
    for path in form.parts:
        if file_names.WORKER_EVENTS.fullmatch(path.name) or file_names.DUMP_EVENTS.fullmatch(
            path.name
        ):
            yield path
