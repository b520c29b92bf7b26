"""Unpacks an archive into a scratch folder in one pass, within limits."""

import errno
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from pipeline.inputs.archive_members import FILE, FOLDER, LINK, REPEAT, BadArchive, Member, members
from pipeline.inputs.contents import Contents, name_inside
from pipeline.inputs.room import cannot_copy, require_room
from pipeline.profile import Entry

MAX_MEMBERS = 500_000
"""Files and folders. A rank has up to a few hundred."""

MAX_RATIO = 500
"""How many times its own size an archive may unpack to, once that is over `RATIO_FROM_BYTES`.
Real profiles reach about 80, and zeros with gzip about 1,000."""
RATIO_FROM_BYTES = 256 << 20

_CHECK_ROOM_FROM_BYTES = 1 << 20
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_NAME_CLASH = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR)
_UNPACK_IT = "If you trust it, unpack it yourself and give the folder."


def unpack_all(file: IO[bytes], size: int, folder: Path, go_on: Callable[[], None]) -> Contents:
    """Unpack an archive of `size` bytes. `go_on` is called often, and raises to stop the work."""
    contents = Contents()
    found = members(file)
    if isinstance(found, list):  # so a zip is refused before a byte is written
        require_room(folder, sum(member.size for _, member in _checked(found, size)))
    for name, member in _checked(found, size):
        entry = _write(member, folder / name, go_on)
        if member.kind == FILE:
            contents.add_file(name, entry)
        else:
            contents.add_folder(name)
        if len(contents.files) + len(contents.folders) > MAX_MEMBERS:
            raise _too_many()
    if not contents.files:
        raise BadArchive("It holds no files. Pack the profiles again.")
    return contents


def unpack_some(
    file: IO[bytes],
    size: int,
    folder: Path,
    wanted: Mapping[str, Entry],
    go_on: Callable[[], None],
) -> None:
    """Unpack the files that an earlier pass has listed, and read no further than the last."""
    missing = dict(wanted)
    require_room(folder, sum(entry.size for entry in missing.values()))
    for name, member in _checked(members(file), size):
        go_on()
        # Of members with one name, the last counts, and the checksum tells which that is.
        if name in missing and _write(member, folder / name, go_on) == missing[name]:
            del missing[name]
            if not missing:
                return
    raise BadArchive("It changed while it was read. Run again when the copy has ended.")


def _checked(found: Iterable[Member], archive_bytes: int) -> Iterator[tuple[str, Member]]:
    """Each member that is to be unpacked, with its name below the folder."""
    limit_bytes, total_bytes = max(RATIO_FROM_BYTES, MAX_RATIO * archive_bytes), 0
    for count, member in enumerate(found, 1):
        shown = f"Its member {member.name[:200]!r}"
        if count > MAX_MEMBERS:
            raise _too_many()
        if _ABSOLUTE.match(member.name) or ".." in member.name.split("/"):
            raise BadArchive(
                f"{shown} would land outside the folder that it is unpacked to. Pack it again "
                "with relative paths."
            )
        if (name := name_inside(member.name)) is None:
            raise BadArchive(f"{shown} has a name that no file can have. Pack it again.")
        if member.kind == REPEAT:
            continue
        if member.kind not in (FILE, FOLDER):
            how = "with tar --dereference --hard-dereference, or zip without -y"
            advice = f"Pack it again {how if member.kind == LINK else 'without that'}."
            raise BadArchive(f"{shown} is {member.kind}, which is never unpacked. {advice}")
        if member.size < 0:
            raise BadArchive(f"{shown} has a negative size, so it is corrupt. Copy it again.")
        if (total_bytes := total_bytes + member.size) > limit_bytes:
            raise BadArchive(
                f"It unpacks to more than {limit_bytes / 1e6:,.0f} MB, the limit for its size: "
                f"{MAX_RATIO} times that, and at least {RATIO_FROM_BYTES >> 20} MiB. {_UNPACK_IT}"
            )
        if not _is_from_macos(name):
            yield name, member


def _too_many() -> BadArchive:
    return BadArchive(f"It has more than {MAX_MEMBERS:,} members, the limit. {_UNPACK_IT}")


def _is_from_macos(name: str) -> bool:
    """Whether it holds another file's attributes, which macOS packs as members of their own."""
    return any(part == "__MACOSX" or part.startswith("._") for part in name.split("/"))


def _write(member: Member, path: Path, go_on: Callable[[], None]) -> Entry:
    go_on()
    size = checksum = 0
    try:
        (path if member.kind == FOLDER else path.parent).mkdir(parents=True, exist_ok=True)
        if member.kind == FILE:
            if member.size >= _CHECK_ROOM_FROM_BYTES:
                require_room(path.parent, member.size)
            with path.open("wb") as file:
                for block in member.blocks():
                    go_on()
                    size += file.write(block)
                    checksum = zlib.crc32(block, checksum)
    except OSError as error:
        if error.errno in _NAME_CLASH:
            raise BadArchive(
                f"Its member {member.name[:200]!r} needs one name for both a file and a folder. "
                "Pack it again."
            ) from error
        raise cannot_copy(error) from error
    return Entry.with_checksum(size, checksum)
