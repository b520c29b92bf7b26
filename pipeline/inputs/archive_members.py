"""The members of a tar or zip archive, in the order in which they are stored."""

import bz2
import errno
import gzip
import lzma
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

from pipeline.encodings import encoding_of
from pipeline.inputs.contents import name_inside

_BLOCK_BYTES = 1 << 20
_MAX_HEADER_BYTES = 4 * _BLOCK_BYTES
_MAX_PADDING_BYTES = 64 << 20
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
"""A frame, or one of the skippable frames that pzstd begins with."""
_ZIP_IS_ENCRYPTED, _ZIP_NAME_IS_UTF_8 = 0x1, 0x800
_ZIP_INDEX_ENTRY = b"PK\x01\x02"
_DOS_FOLDER = 0x10

_CUT_OFF = "It ends early, so it was cut off. Copy it again."
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    OSError,
    ValueError,
    IndexError,
    OverflowError,
    NotImplementedError,
    RecursionError,
)
"""What the libraries raise for bytes that they cannot make sense of."""

FILE, FOLDER, LINK, SPECIAL = "a file", "a folder", "a link", "a device or a pipe"
REPEAT = "a hard link to itself"
"""GNU tar stores a file so when it is given it again, as by `find job | tar -c -T -`."""
_RECORD = "a record of a labelled, incremental or multi-volume tar"


class BadArchive(Exception):
    """The message gives the cause and what to do, in whole sentences with no path."""


class Member(NamedTuple):
    name: str
    kind: str
    size: int
    blocks: Callable[[], Iterator[bytes]]
    """Its bytes. In a tar they can be read only before the next member is asked for."""


def members(file: IO[bytes]) -> Iterator[Member] | list[Member]:
    """The members, as a list if they are known before any is read. The content tells the format."""
    with _reading():
        head = file.read(8)
        file.seek(0)
        if not head:
            raise BadArchive("It has no bytes. Copy it again.")
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")):
            return _of_zip(file)
        return _of_tar(_TarStream(file, head))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno == errno.EINVAL:  # a seek was refused
            raise BadArchive("It is corrupt (an impossible offset). Copy it again.") from error
        if isinstance(error, OSError) and error.errno:
            raise BadArchive(f"It cannot be read: {error.strerror}.") from error
        if isinstance(error, EOFError) or re.search("Truncated|unexpected end", str(error)):
            raise BadArchive(_CUT_OFF) from error
        if "Frame requires too much memory" in str(error):
            raise BadArchive(
                "It is compressed with a zstd window of more than 128 MiB, the limit. Unpack it "
                "with zstd -d --long=31, and give the tar."
            ) from error
        raise BadArchive(f"It is corrupt ({str(error)[:200]}). Copy it again.") from error


def _blocks(open_member: Callable[[], Any]) -> Iterator[bytes]:
    with _reading(), open_member() as stream:
        while block := stream.read(_BLOCK_BYTES):
            yield block


def _of_zip(file: IO[bytes]) -> list[Member]:
    if not zipfile.is_zipfile(file):  # its index is at its end
        file.seek(-1, 2)
        file.read(1)  # `is_zipfile` hides a failed read
        raise BadArchive(_CUT_OFF)
    archive = zipfile.ZipFile(file)
    if len({info.header_offset for info in archive.infolist()}) < len(archive.infolist()):
        raise zipfile.BadZipFile("its index gives several files the same bytes")
    found = []
    for info, name in zip(archive.infolist(), _zip_names(archive.infolist()), strict=True):
        if info.flag_bits & _ZIP_IS_ENCRYPTED:
            raise BadArchive("It is encrypted. Unpack it with its password, and give the folder.")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            method = zipfile.compressor_names.get(info.compress_type, info.compress_type)  # type: ignore[attr-defined]
            raise BadArchive(
                f"It is compressed with the method {method}, and only deflate is read. "
                "Unpack it, and give the folder."
            )
        kinds = {0: FILE, stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}
        mode = stat.S_IFMT(info.external_attr >> 16)
        is_folder = name.endswith("/") or (info.external_attr & _DOS_FOLDER and not info.file_size)
        kind = FOLDER if is_folder else kinds.get(mode, SPECIAL)
        # A zip's index has no checksum, and either of these would lose files without a word.
        if (kind == FOLDER and info.file_size) or _ZIP_INDEX_ENTRY in info.comment:
            raise zipfile.BadZipFile("its index is damaged")
        blocks = partial(_blocks, partial(archive.open, info))
        found.append(Member(name, kind, info.file_size, blocks))
    return found


def _zip_names(infos: list[zipfile.ZipInfo]) -> list[str]:
    """Windows writes names in its code page, and some of its tools with backslashes."""
    unmarked = {
        info: info.orig_filename.encode("cp437")  # as which the library has decoded them
        for info in infos
        if not info.flag_bits & _ZIP_NAME_IS_UTF_8
    }
    encoding = encoding_of(b"\n".join(raw for raw in unmarked.values() if not raw.isascii()))
    names = (
        unmarked[info].decode(encoding, "surrogateescape")
        if info in unmarked
        else info.orig_filename
        for info in infos
    )
    return [name.replace("\\", "/") for name in names]


class _TarStream:
    """A tar's bytes, decompressed, from front to back."""

    def __init__(self, file: IO[bytes], head: bytes) -> None:
        self._stream: Any = _decompressed(file, head)
        self._can_skip = self._stream is file
        self._position = 0
        self.last_read = b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER_BYTES:  # the library reads a header whole
            raise tarfile.ReadError(f"a header of {size:,} bytes")
        self.last_read = data = bytes(self._stream.read(size))
        self._position += len(data)
        return data

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("members that overlap")
        if self._can_skip:
            self._position = self._stream.seek(position)
        while position > self._position and self.read(min(position - self._position, _BLOCK_BYTES)):
            pass

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True


def _decompressed(file: IO[bytes], head: bytes) -> Any:
    if head.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file, mode="rb")
    if _ZSTD.match(head):
        import pyarrow

        return pyarrow.CompressedInputStream(pyarrow.PythonFile(file, "r"), "zstd")
    if head.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(file)
    return bz2.BZ2File(file) if re.match(rb"BZh\d1AY", head) else file


def _of_tar(stream: _TarStream) -> Iterator[Member]:
    with _reading():
        try:
            archive = tarfile.TarFile(fileobj=stream)  # type: ignore[arg-type]
        except tarfile.ReadError as error:
            if not 0 < stream.tell() <= tarfile.BLOCKSIZE:  # not the first header's fault
                raise
            raise BadArchive(
                "It is no tar or zip archive, whatever its name says. Copy it again, or unpack it "
                "and give the folder."
            ) from error
        while (info := archive.next()) is not None:
            archive.members.clear()  # type: ignore[attr-defined]
            blocks = partial(_blocks, partial(archive.extractfile, info))
            yield Member(info.name, _kind_in_tar(info), info.size, blocks)
        _require_proper_end(stream)


def _kind_in_tar(info: tarfile.TarInfo) -> str:
    if info.islnk() and name_inside(info.linkname) == name_inside(info.name):
        return REPEAT
    if info.issym() or info.islnk():
        return LINK
    if info.isreg():
        return FILE
    return FOLDER if info.isdir() else SPECIAL if info.isdev() else _RECORD


def _require_proper_end(stream: _TarStream) -> None:
    """The library takes any bad header for the end. Reading on also checks gzip's checksum."""
    if len(stream.last_read) < tarfile.BLOCKSIZE:
        raise BadArchive(_CUT_OFF)
    if any(stream.last_read):
        raise tarfile.ReadError("a member's header is damaged")
    end = stream.tell()
    while block := stream.read(_BLOCK_BYTES):
        if block.strip(b"\0") or stream.tell() - end > _MAX_PADDING_BYTES:
            raise BadArchive(
                "It goes on after its end mark, so it is damaged or several archives were joined. "
                "Copy it again, or give each on its own."
            )
