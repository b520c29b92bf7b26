"""Gives a profile's task the files that it reads, where they are in an archive or a bucket."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pipeline.errors import ConfigError, ProfileError
from pipeline.inputs.relocation import Relocation
from pipeline.inputs.room import NoRoom, cannot_copy, require_room
from pipeline.problems import printable
from pipeline.profile import Origin, Profile
from pipeline.storage.scratch_space import spill_folder

_REQUESTS_AT_ONCE = 8


@contextmanager
def local_copy(profile: Profile, scratch: Path) -> Iterator[tuple[Profile, Relocation]]:
    """The profile with the paths of a copy, and the way back. Raises ProfileError."""
    origin = profile.origin
    assert origin is not None
    if origin.error:
        raise ProfileError(origin.error)
    if origin.unpacked:
        yield _at(profile, origin, origin.unpacked)
        return
    with spill_folder(scratch, 0) as parent:
        parent.chmod(0o700)  # it may lie in a folder that all users share
        folder = parent / "copy" / origin.root.name
        try:
            _download(origin, folder)
        except NoRoom as error:
            raise ProfileError(f"{printable(profile.path)}: {error}") from error
        yield _at(profile, origin, folder)


def _at(profile: Profile, origin: Origin, folder: Path) -> tuple[Profile, Relocation]:
    local = Relocation(origin.root, folder).profile(profile)
    # The calls of a spread profile each carry it, and need no list of its files.
    return replace(local, origin=Origin(origin.root)), Relocation(folder, origin.root)


def _download(origin: Origin, folder: Path) -> None:
    from pipeline.inputs.object_storage import PIECE_BYTES, Bucket

    def fetch(name: str, start: int) -> None:
        entry = origin.files[name]
        try:
            data = bucket.read(entry, start, min(start + PIECE_BYTES, entry.size))
        except OSError as error:
            url = printable(origin.root / name)
            raise ProfileError(f"{url}: cannot be read: {error.strerror}.") from None
        with (folder / name).open("r+b") as file:
            file.seek(start)
            file.write(data)

    try:
        bucket = Bucket(origin.root)
    except OSError as error:
        raise ProfileError(f"{printable(origin.root)}: cannot be read: {error.strerror}.") from None
    except ConfigError as error:  # the process that was started has the extra
        raise ConfigError(f"On a worker: {error}") from None
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
    try:
        for name in origin.folders:
            (folder / name).mkdir(parents=True, exist_ok=True)
        require_room(folder, sum(entry.size for entry in origin.files.values()))
        for name in origin.files:
            (folder / name).touch()
        pieces = [
            pool.submit(fetch, name, start)
            for name, entry in origin.files.items()
            for start in range(0, entry.size, PIECE_BYTES)
        ]
        for piece in pieces:
            piece.result()
    except OSError as error:
        raise cannot_copy(error) from error
    finally:
        pool.shutdown(cancel_futures=True)
