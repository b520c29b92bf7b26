"""The folders that profilers write, and the forms (database, text, raw) that a profile has in them.

A dump's `host` and `device_N` folders are called its sides.
"""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pipeline.problems import Problems
from pipeline.profile import Profile
from stages.formats.json_values import section
from stages.formats.sqlite_opening import with_logs
from stages.model.profile_kinds import ASCEND, CPU_ONLY, DATABASE, RAW, TEXT_EXPORT
from stages.sources import file_names, form_contents
from stages.sources.form_contents import Contents
from stages.sources.listing import Listing
from stages.sources.lone_files import is_sqlite
from stages.sources.ranks import rank_of
from stages.sources.small_json import peek_object

_TASK_LOG = re.compile(r"(?:stars_soc|hwts|ts_track)\..*slice_\d+")


class Form(NamedTuple):
    kind: str
    source: Path
    parts: Sequence[Path]
    is_whole: bool = True
    """False for one that has no events, which is taken only where there is no other."""


def is_dump(folder: Listing) -> bool:
    """Whether msprof wrote it. Users also name folders of ranks `host` and `device_0`."""
    sides = folder.folders(file_names.HOST, file_names.DEVICE)
    return bool(
        folder.folders(file_names.DUMP_OUTPUT)
        or any(side.has_file(file_names.DEVICE_INFO) or _has_slices(side) for side in sides)
        or _is_old_export(folder)
        or (
            file_names.DUMP.fullmatch(folder.path.name)
            and (sides or folder.files(file_names.DUMP_DATABASE))
        )
    )


def _has_slices(side: Listing) -> bool:
    return any(data.has_file(file_names.SLICE) for data in side.folders(file_names.DATA))


def _is_old_export(folder: Listing) -> bool:
    sides = folder.folders(file_names.HOST, file_names.DEVICE)
    if not (sides or file_names.DUMP.fullmatch(folder.path.name)):
        return False
    return any(output.has_file(file_names.DUMP_EVENTS) for output in old_outputs(folder))


def old_outputs(dump: Listing) -> list[Listing]:
    """The `timeline` and `summary` folders of a dump, which together are one export."""
    homes = [dump, *dump.folders(file_names.HOST, file_names.DEVICE)]
    return [output for home in homes for output in home.folders(file_names.OLD_OUTPUT)]


def export_files(source: Path) -> list[Path]:
    """All files in the folder of a text export, or in the folders of an old one."""
    folder = Listing(source, Problems())
    folders = [folder] if folder.has_file(file_names.EVENTS) else [folder, *old_outputs(folder)]
    return [one.path / name for one in folders for name in one.file_names]


@dataclass(frozen=True)
class ProfileFolders:
    """The folders of one profile, of which any may be absent."""

    worker: Listing | None = None
    output: Listing | None = None
    dump: Listing | None = None

    def described_by(self) -> list[Path]:
        names = (file_names.WORKER_INFO, file_names.WORKER_METADATA)
        files = self.worker.files(*names) if self.worker else []
        sides = self.dump.folders(file_names.HOST, file_names.DEVICE) if self.dump else []
        return files + [side.path for side in sides]

    def forms(self) -> list[Form]:
        """The profile's forms, in the order in which they are preferred if they hold the same."""
        of_dump = list(dump_forms(self.dump)) if self.dump else []
        if self.worker and (framework := [one.path for one in _framework(self.worker)]):
            raw = [form._replace(parts=framework) for form in of_dump if form.kind == RAW]
            of_dump = raw + [form for form in of_dump if form.kind != RAW]
        forms = [*(output_forms(self.output) if self.output else ()), *of_dump]
        if self.worker and not forms and _is_cpu_only(self.worker):
            detail = (
                "The capture left out the NPU, so it has no kernels. `npuflow analyze` gives its "
                "ops and steps. For kernels, add ProfilerActivity.NPU to the activities."
            )
            self.worker.problems.note(self.worker.path, "cpu_only", 1, detail)
            return [Form(CPU_ONLY, self.worker.path, [one.path for one in _framework(self.worker)])]
        return forms

    def profile(self, path: Path, forms: Sequence[Form], prefer: str | None) -> Profile:
        whole = [one for one in forms if one.is_whole] or forms
        form = self._most_complete([one for one in whole if one.kind == prefer] or whole)
        if prefer == TEXT_EXPORT:
            form = next((one for one in forms if one.kind == TEXT_EXPORT), form)
        described = self.described_by()
        databases = [one.source for one in forms if one.kind == DATABASE]
        kinds = {one.kind for one in forms if one.is_whole} - {form.kind}
        return Profile(
            path,
            form.kind,
            form.source,
            (*_parts_read(form), *described),
            rank_of(described, databases[:1]),
            tuple(kind for kind in ASCEND if kind in kinds),
        )

    def event_files(self, forms: Sequence[Form]) -> tuple[tuple[Path, ...], ...]:
        """The sets of files by which a copy of the capture is known. It may have only one form."""
        sets: list[tuple[Path, ...]] = []
        for form in forms:
            sets += [(form.source,)] if form.kind == DATABASE else []
            sets += [(path,) for path in form.parts if file_names.EVENTS.fullmatch(path.name)]
        devices = self.dump.folders(file_names.DEVICE) if self.dump else []
        folders = (data for device in devices for data in device.folders(file_names.DATA))
        sets.append(tuple(path for data in folders for path in data.files(_TASK_LOG)))
        return tuple(filter(None, sets))

    def _most_complete(self, forms: Sequence[Form]) -> Form:
        """The form with the best `Contents`; of equal ones, the first."""
        if len(forms) == 1:
            return forms[0]
        found: list[Contents] = []
        for form in forms:
            found.append(self._contents(form, zip(forms, found, strict=False)))
            if all(found[-1]):
                break
        return forms[found.index(max(found))]

    def _contents(self, form: Form, earlier: Iterable[tuple[Form, Contents]]) -> Contents:
        if form.kind == TEXT_EXPORT:
            return form_contents.of_text(form.parts, _assumed_of_timeline(form, earlier))
        if form.kind == RAW and self.dump:
            return form_contents.of_dump(self.dump, _framework(self.worker) if self.worker else ())
        try:
            return form_contents.of_database(form.source)
        except sqlite3.Error as error:
            if folder := self.worker or self.dump:
                detail = f"It cannot be read ({error}). Another form is taken, if it has events."
                folder.problems.note(form.source, "not_a_database", 1, detail)
            return Contents()


def _parts_read(form: Form) -> Sequence[Path]:
    """The files by which a form is known, and the others that the reader of a text export opens."""
    if form.kind != TEXT_EXPORT:
        return form.parts
    read = filter(file_names.export_name, export_files(form.source))
    return list(dict.fromkeys([*form.parts, *read]))


def _assumed_of_timeline(form: Form, earlier: Iterable[tuple[Form, Contents]]) -> Contents:
    """What a timeline holds beyond its start, going by the database that was exported with it.

    msprof finds the same launches for both. torch_npu adds its ops to both, and MindSpore only to
    the timeline.
    """
    ops = any(file_names.WORKER_EVENTS.fullmatch(path.name) for path in form.parts)
    for other, held in earlier:
        if other.kind == DATABASE and held.kernels:
            is_torch = file_names.TORCH_DATABASE.fullmatch(other.source.name)
            return held if is_torch else Contents(True, ops, ops, held.launches)
    return Contents(True, ops, ops, launches=True)


def _framework(worker: Listing) -> list[Listing]:
    folders = worker.folders(file_names.FRAMEWORK_FOLDER)
    return [folder for folder in folders if folder.has_file(file_names.FRAMEWORK_FILE)]


def _is_cpu_only(worker: Listing) -> bool:
    """Whether the capture recorded the CPU alone, in which case torch_npu writes no dump."""
    infos = map(peek_object, worker.files(file_names.WORKER_INFO))
    activities = [section(info, "config", "common_config").get("activities") for info in infos]
    stated = str(activities).upper()
    return bool(_framework(worker)) and "CPU" in stated and "NPU" not in stated


def is_worker(folder: Listing) -> bool:
    """Whether it is a `*_ascend_pt` or `*_ascend_ms` folder, under whatever name."""
    return bool(
        folder.folders(file_names.WORKER_OUTPUT)
        or _framework(folder)
        or (folder.has_file(file_names.WORKER_INFO) and dumps_in(folder))
    )


def dumps_in(worker: Listing) -> list[Listing]:
    """A worker's dumps. The last is its own: the latest in which a device recorded something."""
    dumps = [child for child in map(worker.child, worker.folder_names) if is_dump(child)]
    return sorted(dumps, key=_recency) if len(dumps) > 1 else dumps


def _recency(dump: Listing) -> tuple[bool, list[str]]:
    return any(map(_has_slices, dump.folders(file_names.DEVICE))), dump.path.name.split("_")[2:]


def folders_of(worker: Listing) -> ProfileFolders:
    output = next(iter(worker.folders(file_names.WORKER_OUTPUT)), None)
    return ProfileFolders(worker, output, next(reversed(dumps_in(worker)), None))


def output_forms(output: Listing) -> Iterator[Form]:
    """The forms in a folder that torch_npu or MindSpore exported to."""
    yield from _databases(output, file_names.WORKER_DATABASE)
    if files := output.files(file_names.WORKER_EVENTS, file_names.WORKER_SUMMARIES):
        yield Form(TEXT_EXPORT, output.path, files, output.has_file(file_names.WORKER_EVENTS))


def dump_forms(dump: Listing) -> Iterator[Form]:
    yield from _databases(dump, file_names.DUMP_DATABASE)
    for output in [*dump.folders(file_names.DUMP_OUTPUT), dump]:
        if files := output.files(file_names.DUMP_EVENTS, file_names.DUMP_SUMMARIES):
            yield Form(TEXT_EXPORT, output.path, files, output.has_file(file_names.DUMP_EVENTS))
    if _is_old_export(dump) and not dump.has_file(file_names.DUMP_EVENTS):
        wanted = (file_names.DUMP_EVENTS, file_names.DUMP_SUMMARIES)
        files = [path for output in old_outputs(dump) for path in output.files(*wanted)]
        yield Form(TEXT_EXPORT, dump.path, files)
    # A dump that lacks a side is still found, so that the decoder can say what is missing.
    if sides := dump.folders(file_names.HOST, file_names.DEVICE):
        yield Form(RAW, dump.path, (), any(map(_has_slices, sides)))


def _databases(folder: Listing, name: file_names.Name) -> Iterator[Form]:
    """A form for each database, newest first. An export that was killed leaves an empty file."""
    for path in reversed(folder.files(name)):
        whole = is_sqlite(path)
        if not whole:
            detail = "It is empty, unreadable or no SQLite file. Another form is taken, if any."
            folder.problems.note(path, "not_a_database", 1, detail)
        yield Form(
            DATABASE, path, with_logs([path, *folder.files(file_names.ANALYSIS_DATABASE)]), whole
        )
