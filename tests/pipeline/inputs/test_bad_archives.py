"""An archive that is damaged, or that is not safe to unpack, is refused with the cause."""

import gzip
import io
import random
import shutil
import stat
import tarfile
import zipfile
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
LAST_OFFSET = ZIP.rindex(b"PK\1\2") + 42
"""Where the zip's index says at which byte its last file starts."""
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
    "label": (tar(member("a", b"V")), "a record of a labelled, incremental or multi-volume tar"),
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
    "zip entry in a comment": (changed(ZIP, ZIP.index(b"PK\1\2") + 32, 99), "index is damaged"),
    "zip folder with bytes": (zipped("a", "b", mode=stat.S_IFDIR), "index is damaged"),
    "zip files that overlap": (
        ZIP[:LAST_OFFSET] + bytes(4) + ZIP[LAST_OFFSET + 4 :],
        "the same bytes",
    ),
    "zip offset": (changed(ZIP, len(ZIP) - 4, 99), "corrupt"),
    "zstd --long=31": (b"\x28\xb5\x2f\xfd\x00\xa8\x08\x00\x00a" * 9, "zstd -d --long=31"),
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


def test_gzip_of_zeros_is_past_the_limit_and_a_repetitive_trace_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "RATIO_FROM_BYTES", 0)

    def unpack(data):
        padded = member("a", size=len(data)).tobuf() + data + bytes(2048)
        raw = gzip.compress(padded)
        return unpacking.unpack_all(io.BytesIO(raw), len(raw), tmp_path, lambda: None)

    assert unpack(b'{"ph": "X", "name": "aten::add", "ts": 1},' * 10_000).files["a"].size == 420_000
    with pytest.raises(BadArchive, match="unpacks to more than"):
        unpack(bytes(2_000_000))


def with_header_checksums(raw):
    """So that a change in a tar's header reaches the code that reads its fields."""
    for at in range(0, len(raw), 512):
        if raw[at + 257 : at + 262] == b"ustar":
            raw[at + 148 : at + 156] = b" " * 8
            raw[at + 148 : at + 155] = b"%06o\0" % sum(raw[at : at + 512])
    return raw


SPARSE = {"GNU.sparse.map": "0,1000,9000,2000", "GNU.sparse.size": "11000"}
PAX = tar(member("job/" + "性" * 60), member("job/sparse", pax_headers=SPARSE))
ODD_BYTES = [b"\xff" * 12, b"\0" * 4, b"7" * 11, b"-1", b"../", b"/", *map(str.encode, "xgLS15")]


@pytest.mark.parametrize(
    ("raw", "has_checksum"),
    [
        (PAX, False),
        (zstd(PAX), False),
        (gzip.compress(PAX, mtime=0), True),
        (zipped("job/a", "job/b", data=b"a" * 99), True),
    ],
    ids=["tar", "zstd", "gzip", "zip"],
)
def test_random_damage_is_read_or_refused_and_stays_in_its_folder(tmp_path, raw, has_checksum):
    def unpack(damaged):
        (archive := tmp_path / "archive").write_bytes(damaged)
        shutil.rmtree(folder := tmp_path / "scratch/copy", ignore_errors=True)
        folder.mkdir(parents=True)
        with archive.open("rb") as file:
            return unpacking.unpack_all(file, len(damaged), folder, lambda: None).files

    chance, whole, refusals = random.Random(1), unpack(raw), []
    places = [at for at, byte in enumerate(raw) if (byte or len(raw) < 999)]
    places = [at for at in places if raw[at : at + 8] not in DATA]
    for _ in range(300):
        damaged, at = bytearray(raw), chance.choice(places)
        odd = chance.choice([chance.randbytes(1), chance.choice(ODD_BYTES)])
        damaged[at : at + len(odd)] = odd
        try:
            files = unpack(with_header_checksums(damaged))
        except BadArchive as error:
            refusals.append(str(error))
        else:
            assert files == whole or not has_checksum

    assert len(refusals) > 30
    assert not [one for one in refusals if "cannot be read" in one]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["archive", "scratch"]
    assert [path.name for path in (tmp_path / "scratch").iterdir()] == ["copy"]
