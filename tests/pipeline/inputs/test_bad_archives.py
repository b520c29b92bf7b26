"""An archive that is damaged, or that is not safe to unpack, is refused with the cause."""

import gzip
import io
import random
import shutil
import stat
import tarfile
import zipfile
from contextlib import suppress
from types import SimpleNamespace

import pyarrow
import pytest

from pipeline.errors import ProfileError
from pipeline.inputs import unpacking
from pipeline.inputs.archive_members import BadArchive
from tests.support.copied_inputs import leftovers, run

DATA = random.Random(0).randbytes(3000)


def member(name, kind=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(DATA) * (kind == tarfile.REGTYPE)
    for field, value in fields.items():
        setattr(info, field, value)
    return info


def tar(*members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for info in members:
            archive.addfile(info, io.BytesIO(DATA))
    return file.getvalue()


def zipped(*names, data=DATA, method=zipfile.ZIP_DEFLATED, mode=0):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            info = zipfile.ZipInfo(name)
            info.external_attr = mode << 16
            archive.writestr(info, data, method)
    return file.getvalue()


def changed(raw, at, value=None):
    return raw[:at] + bytes([raw[at] ^ 0x55 if value is None else value]) + raw[at + 1 :]


def zstd(raw):
    return pyarrow.compress(raw, "zstd", asbytes=True)


TAR, ZIP = tar(member("a"), member("b")), zipped("a", "b")
SECOND_HEADER = 512 + 3072
CASES = {
    "parent": (tar(member("job/../../escaped")), "'job/../../escaped' would land outside"),
    "absolute": (tar(member("/escaped")), "would land outside"),
    "zip parent": (zipped("a", "..\\escaped"), "would land outside"),
    "drive": (zipped("C:\\escaped"), "would land outside"),
    "link": (tar(member("a", tarfile.SYMTYPE, linkname="..")), "'a' is a link.*--dereference"),
    "hard link": (tar(member("a"), member("b", tarfile.LNKTYPE, linkname="a")), "'b' is a link"),
    "zip link": (zipped("a", mode=stat.S_IFLNK), "is a link"),
    "device": (tar(member("a", tarfile.CHRTYPE)), "is a device or a pipe"),
    "pipe": (tar(member("a", tarfile.FIFOTYPE)), "is a device or a pipe"),
    "long name": (tar(member("x" * 300)), "a name that no file can have"),
    "deep name": (tar(member("x/" * 100 + "a")), "a name that no file can have"),
    "file and folder": (tar(member("a"), member("a/b")), "both a file and a folder"),
    "stated size": (member("a", size=1 << 32).tobuf(), "unpacks to more than 268 MB"),
    "huge header": (member("a", tarfile.XHDTYPE, size=1 << 32).tobuf(), "no tar or zip|corrupt"),
    "no bytes": (b"", "has no bytes"),
    "empty tar": (tar(), "holds no files"),
    "empty zip": (zipped(), "holds no files"),
    "only folders": (tar(member("a", tarfile.DIRTYPE)), "holds no files"),
    "web page": (b"<html>404</html>", "no tar or zip archive"),
    "gzip of no tar": (gzip.compress(DATA), "no tar or zip archive"),
    "cut in a member": (TAR[:2000], "cut off"),
    "cut between members": (TAR[:SECOND_HEADER], "cut off"),
    "cut in a header": (TAR[: SECOND_HEADER + 99], "cut off"),
    "cut gzip": (gzip.compress(TAR)[:2000], "cut off"),
    "gzip with no checksum": (gzip.compress(TAR)[:-8], "cut off"),
    "cut zstd": (zstd(TAR)[:-9], "cut off"),
    "cut zip": (ZIP[:-30], "cut off"),
    "bad header": (changed(TAR, SECOND_HEADER), "corrupt"),
    "zeroed header": (TAR[:SECOND_HEADER] + bytes(512) + TAR[SECOND_HEADER + 512 :], "end mark"),
    "joined": (TAR + TAR, "several archives were joined"),
    "bad gzip": (changed(gzip.compress(TAR), 1500), "corrupt"),
    "bad zip": (changed(ZIP, 1500), "corrupt"),
    "encrypted": (changed(ZIP, ZIP.index(b"PK\1\2") + 8, 1), "is encrypted"),
    "other method": (zipped("a", method=zipfile.ZIP_BZIP2), "the method bzip2"),
}


def refusal(raw, folder):
    (archive := folder / "a.tar.gz").write_bytes(raw)
    with pytest.raises(ProfileError) as raised:
        run(archive, folder / "out")
    assert str(raised.value).startswith(f"{archive}: ")
    assert "npuflow-spill" not in str(raised.value)
    assert not leftovers(folder)
    return raised


@pytest.mark.parametrize("case", CASES)
def test_refusal_names_the_archive_and_the_cause(tmp_path, case):
    raw, cause = CASES[case]

    refusal(raw, tmp_path).match(cause)

    assert not list(tmp_path.rglob("escaped"))


def test_zip_that_expands_too_far_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "RATIO_FROM_BYTES", 1 << 20)
    raw = zipped("a", "b", data=bytes(600_000))

    with pytest.raises(BadArchive, match="unpacks to more than 1 MB"):
        unpacking.unpack_all(io.BytesIO(raw), len(raw), tmp_path, lambda: None)

    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "raw", [zipped(*"abcd"), tar(*map(member, "abcd")), tar(member("a/b/c/d"))]
)
def test_too_many_members(tmp_path, monkeypatch, raw):
    monkeypatch.setattr(unpacking, "MAX_MEMBERS", 3)

    refusal(raw, tmp_path).match("more than 3 members")


@pytest.mark.parametrize(
    "raw",
    [zipped("a", data=bytes(5_000_000)), member("a", size=5_000_000).tobuf()],
    ids=["zip", "tar"],
)
def test_too_little_scratch_space(tmp_path, monkeypatch, raw):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=2_000_000))

    refusal(raw, tmp_path).match("needs another 5 MB of scratch space, and 2 MB are free")


@pytest.mark.parametrize("raw", [TAR, ZIP, gzip.compress(TAR), zstd(TAR)], ids=range(4))
def test_random_damage_raises_nothing_but_a_refusal(tmp_path, raw):
    chance, refused = random.Random(1), 200
    for attempt in range(200):
        at = chance.choice([chance.randrange(160), len(raw) - 1 - chance.randrange(160)])
        damaged = changed(raw, at, chance.randrange(256))
        (folder := tmp_path / str(attempt)).mkdir()
        with suppress(BadArchive):
            unpacking.unpack_all(io.BytesIO(damaged), len(raw), folder, lambda: None)
            refused -= 1

    assert refused > 5
