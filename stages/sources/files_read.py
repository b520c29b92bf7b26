"""Which of a profile's files its readers open. Only those are copied from a bucket or archive."""

from collections.abc import Iterator
from pathlib import Path

from pipeline.problems import Problems
from pipeline.profile import Profile
from stages.model.profile_kinds import RAW
from stages.sources import file_names
from stages.sources.listing import Listing


def files_read(profile: Profile) -> tuple[Path, ...]:
    """The files, and the folders in which every file may be read."""
    return tuple(path for part in profile.parts for path in _of_part(part, profile.kind))


def _of_part(part: Path, kind: str) -> Iterator[Path]:
    is_side = file_names.HOST.fullmatch(part.name) or file_names.DEVICE.fullmatch(part.name)
    if not (is_side and part.is_dir()):
        yield part
        return
    # Of a dump beside an export, only the files that describe the capture are read.
    side = Listing(part, Problems())
    yield from (part / name for name in side.file_names)
    if kind == RAW:
        yield from (part / name for name in side.folder_names if file_names.DATA.fullmatch(name))
