"""Walks a path for profiles."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pipeline.files import PRIVATE
from pipeline.inputs.on_demand import in_copy, look_ahead, need_folder
from pipeline.problems import Problems
from pipeline.profile import Profile
from stages.formats.sqlite_opening import with_logs
from stages.model.profile_kinds import DATABASE, KINETO, MSPROF_OP
from stages.sources import file_names
from stages.sources.files_read import files_read
from stages.sources.listing import Listing
from stages.sources.lone_files import ANALYSIS_ALONE, kind_of_file
from stages.sources.merged_traces import merged_profiles, note_originals
from stages.sources.op_results import launch_profile, with_launches_joined
from stages.sources.profile_folders import (
    Form,
    ProfileFolders,
    dump_forms,
    dumps_in,
    folders_of,
    is_dump,
    is_worker,
    old_outputs,
    output_forms,
)
from stages.sources.ranks import rank_of

_OUTPUTS = (file_names.WORKER_OUTPUT, file_names.DUMP_OUTPUT)
_INNER_FOLDERS = (*_OUTPUTS, file_names.FRAMEWORK_FOLDER, file_names.HOST, file_names.DEVICE)


def find_profiles(root: Path, prefer: str | None, problems: Problems) -> list[Profile]:
    """The profiles at or under a path, each in the preferred form if it has that."""
    profiles = _profiles_at(root, _Finder(prefer, problems))
    return [replace(one, reads=files_read(one)) for one in profiles] if in_copy() else profiles


def _profiles_at(root: Path, finder: "_Finder") -> list[Profile]:
    if root.name in ("", ".."):
        root = root.resolve()
    if root.is_dir():
        found = list(finder.inside_a_profile(root)) or list(finder.walk(root))
        return with_launches_joined(found, root)
    if root.is_file():
        return list(finder.lone_file(root, given=True))
    detail = "A pipe or a device is not read. Give a saved file."
    finder.problems.note(root, "not_a_profile", 1, detail)
    return []


@dataclass(frozen=True)
class _Finder:
    prefer: str | None
    problems: Problems

    def walk(self, root: Path) -> Iterator[Profile]:
        # Links come last, so that a folder is found under its own name where it has two.
        pending: list[Path] = [root]
        links: list[Path] = []
        seen: set[str] = set()
        while pending or links:
            path = (pending or links).pop()
            if (real := os.path.realpath(path)) in seen:
                self.problems.note(path, "repeated_folder", 1, "A link to a folder already read.")
                continue
            seen.add(real)
            folder = Listing(path, self.problems)
            if PRIVATE in folder.folder_names:
                if path == root:
                    detail = (
                        "This is an output folder of npuflow. Give the profiles it was made of."
                    )
                    self.problems.note(path, "not_a_profile", 1, detail)
                continue
            profiles, rest = self._in_folder(folder)
            yield from profiles
            look_ahead(partial(self._rehearse, path), rest)
            for child in (path / name for name in reversed(rest) if name != "__MACOSX"):
                (links if child.is_symlink() else pending).append(child)

    def _rehearse(self, parent: Path, name: str) -> None:
        folder = Listing(parent / name, Problems())
        if PRIVATE not in folder.folder_names:
            _Finder(self.prefer, folder.problems)._in_folder(folder)

    def _in_folder(self, folder: Listing) -> tuple[list[Profile], list[str]]:
        """The profiles in a folder, and the names of its subfolders that are still to search."""
        if is_worker(folder):
            dumps = {dump.path.name for dump in dumps_in(folder)}
            rest = [name for name in _others(folder) if name not in dumps]
            own = folder.files(file_names.WORKER_INFO, file_names.WORKER_METADATA)
            return [*self._of_worker(folder), *self._lone_files(folder, own)], rest
        if is_dump(folder):
            own = folder.files(
                file_names.DUMP_DATABASE, file_names.DUMP_EVENTS, file_names.DUMP_SUMMARIES
            )
            dump = self._of(ProfileFolders(dump=folder), folder.path)
            exported = {output.path for output in old_outputs(folder)}
            rest = [name for name in _others(folder) if folder.path / name not in exported]
            return [*dump, *self._lone_files(folder, own)], rest
        return list(self._loose(folder)), folder.folder_names

    def _of_worker(self, worker: Listing) -> Iterator[Profile]:
        for profile in self._of(folders_of(worker), worker.path):
            yield profile
            for dump in dumps_in(worker)[:-1]:
                if file_names.WORKER_OUTPUT.search(os.path.relpath(profile.source, worker.path)):
                    detail = "A second dump of a worker that has an export. Give it by name."
                    self.problems.note(dump.path, "other_dump", 1, detail)
                    continue
                for other in self._of(ProfileFolders(dump=dump), dump.path):
                    yield replace(other, rank=profile.rank if other.rank is None else other.rank)

    def _of(
        self, folders: ProfileFolders, path: Path, forms: list[Form] | None = None
    ) -> Iterator[Profile]:
        if forms := folders.forms() if forms is None else forms:
            profile = folders.profile(path, forms, self.prefer)
            yield replace(profile, event_files=folders.event_files(forms))
        elif folders.output and folders.output.has_file(file_names.ANALYSIS_DATABASE):
            self.problems.damage(path, "empty_profile", 1, ANALYSIS_ALONE)
        else:
            detail = "It has no database, no text export and no PROF_* dump. Copy it again, whole."
            self.problems.damage(path, "empty_profile", 1, detail)

    def inside_a_profile(self, path: Path) -> Iterator[Profile]:
        """If `path` is a part of a profile: the whole profile, in a form that this part has."""
        if file_names.OLD_OUTPUT.fullmatch(path.name):
            yield from self.inside_a_profile(path.parent)
            return
        is_inner = any(name.fullmatch(path.name) for name in _INNER_FOLDERS)
        if not (is_inner or file_names.DUMP.fullmatch(path.name)):
            return
        if is_inner and is_worker(Listing(path, Problems())):  # a rank's folder named `device_0`
            return
        home = path.parent if is_inner else path
        if folders := self._folders_at(home):
            forms = folders.forms()
            own = [form for form in forms if form.source.is_relative_to(path)]
            if is_inner and not own:
                own = [form for form in forms if folders.dump and form.source == folders.dump.path]
            if own:
                yield from self._of(folders, home, own)

    def _folders_at(self, home: Path) -> ProfileFolders | None:
        """The folders of the profile that `home`, a worker's folder or a dump, belongs to."""
        folder = Listing(home, Problems())
        if is_worker(folder):
            return folders_of(folder)
        if not is_dump(folder):
            return None
        need_folder(home.parent)
        if any(home.parent.glob("profiler_info*.json")) or (home.parent / "FRAMEWORK").is_dir():
            folders = folders_of(Listing(home.parent, Problems()))
            if folders.dump and folders.dump.path == home:
                return folders
        return ProfileFolders(dump=folder)

    def _loose(self, folder: Listing) -> Iterator[Profile]:
        """The files of one export are one profile under any folder name. Others are one each."""
        forms = _forms_of_one_export(folder)
        if forms:
            yield from self._of(ProfileFolders(worker=folder), folder.path, forms)
        yield from self._lone_files(folder, [path for form in forms for path in form.parts])

    def _lone_files(self, folder: Listing, besides: list[Path]) -> Iterator[Profile]:
        taken = {path.name for path in besides}
        paths = [folder.path / name for name in folder.file_names if name not in taken]
        look_ahead(lambda path: kind_of_file(path, False, Problems()), paths)
        for path in paths:
            yield from self.lone_file(path, given=False)

    def lone_file(self, path: Path, given: bool) -> Iterator[Profile]:
        if not (found := kind_of_file(path, given, self.problems)):
            return
        if found.is_merged:
            if not given:
                note_originals(path, self.problems)
            yield from merged_profiles(path)
            return
        if found.kind == MSPROF_OP:
            yield launch_profile(path, given)
            return
        if found.kind == KINETO:
            yield Profile(path, KINETO, path, (path,), found.rank, event_files=((path,),))
            return
        in_output = any(name.fullmatch(path.parent.name) for name in _OUTPUTS)
        home = path.parent.parent if in_output else path.parent
        is_own = in_output or file_names.DUMP_DATABASE.fullmatch(path.name)
        folders = self._folders_at(home) if given and is_own else None
        parts = [path, *(folders.described_by() if folders else ())]
        if found.kind == DATABASE:
            output = folders and folders.output
            summaries = output.files(file_names.ANALYSIS_DATABASE) if output else []
            parts[:1] = with_logs([path, *summaries])
        rank = rank_of(parts, [path] if found.kind == DATABASE else [])
        yield Profile(path, found.kind, path, tuple(parts), rank, event_files=((path,),))


def _others(folder: Listing) -> list[str]:
    """The subfolders of a profile to search further: not those where vendor tools leave files."""
    return [
        name
        for name in folder.folder_names
        if not any(inner.fullmatch(name) for inner in _INNER_FOLDERS)
        and name not in ("analyze", "mindstudio_profiler_log")
    ]


def _forms_of_one_export(folder: Listing) -> list[Form]:
    """The forms of the folder's files, if their names show that they are of one export."""
    if len(folder.file_names) < 2:
        return []
    of_worker = folder.files(file_names.WORKER_DATABASE, file_names.WORKER_EVENTS)
    of_dump = folder.files(file_names.DUMP_DATABASE, file_names.DUMP_EVENTS)
    if not of_dump and len(folder.files(file_names.WORKER_DATABASE)) <= 1:
        beside = folder.files(
            file_names.WORKER_SUMMARIES, file_names.ANALYSIS_DATABASE, file_names.WORKER_INFO
        )
        if len(of_worker + beside) > 1:
            return list(output_forms(folder))
    if not of_worker and len(folder.files(file_names.DUMP_DATABASE)) <= 1:
        suffixes = {path.suffix.lower() for path in of_dump}
        is_sliced = any("_slice_" in path.name for path in of_dump)
        if of_dump and (
            len(suffixes) > 1 or is_sliced or folder.has_file(file_names.DUMP_SUMMARIES)
        ):
            return [form for form in dump_forms(folder) if form.parts]
    return []
