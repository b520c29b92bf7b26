"""Finders read only the bytes that they asked for, and readers only a profile's parts."""

import gzip
import io
import json
import os
import shutil
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from pipeline.config.loading import load_config
from pipeline.execute import runner
from pipeline.inputs import mirror
from pipeline.inputs.relocation import Relocation
from pipeline.inputs.searches import Objects
from pipeline.problems import Problems
from pipeline.profile import Entry
from stages.sources.find import find_profiles
from tests.support import DATA, exports, needs_shared
from tests.support.copied_inputs import reused, run, write_every_form, write_traces
from tests.support.msprof_op import write_launch

_watchers = []


def _audit(event, arguments):
    if _watchers and event in ("open", "sqlite3.connect") and not isinstance(arguments[0], int):
        name = os.fsdecode(arguments[0])
        _watchers[-1](Path(unquote(urlsplit(name).path) if name.startswith("file:") else name))


@pytest.fixture(scope="module")
def opened():
    """For a `with` block: the paths that Python or its sqlite3 opens in it."""
    sys.addaudithook(_audit)

    @contextmanager
    def watch():
        _watchers.append((paths := []).append)
        try:
            yield paths
        finally:
            _watchers.pop()

    return watch


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = write_every_form(tmp_path_factory.mktemp("forms") / "job")
    write_launch(folder / "OPPROF_20250101000000_A")
    (worker,) = shutil.copytree(folder / "raw", folder / "all").glob("*_ascend_pt")
    shutil.copytree(folder / "both/ASCEND_PROFILER_OUTPUT", worker / "ASCEND_PROFILER_OUTPUT")
    dump = shutil.copytree(next(worker.glob("PROF_*")), folder / "PROF_000001_1_A")
    output = shutil.copytree(
        folder / "text/ASCEND_PROFILER_OUTPUT", dump / "mindstudio_profiler_output"
    )
    (output / "kernel_details.csv").rename(output / "op_summary_20250101000000.csv")
    (output / "trace_view.json").rename(output / "msprof_20250101000000.json")
    for name in ("npu_mem", "msprof_tx"):
        (output / f"{name}_20250101000000.csv").write_text("Device_id\n")
    for path in (folder / "数据库").rglob("ascend*"):
        shutil.copy(path, folder / f"renamed.db{path.name.partition('.db')[2]}")
    events = [{"ph": "X", "cat": "kernel", "pid": f"[rank{n // 99}] 1"} for n in range(199)]
    merged = json.dumps({"traceEvents": events}, indent=200).encode()
    (folder / "merged.json").write_bytes(merged)
    (folder / "merged.json.gz").write_bytes(gzip.compress(merged))
    return folder


class FolderAsBucket:
    url = Path("s3:/bucket")

    def __init__(self, folder):
        self.folder = folder

    def objects(self, prefix, one_level=False):
        files = filter(Path.is_file, self.folder.rglob("*"))
        sizes = {str(path.relative_to(self.folder)): path.stat().st_size for path in files}
        return {key: Entry(size, "etag", key) for key, size in sizes.items()}

    def read(self, entry, start, stop):
        with io.FileIO(self.folder / entry.key) as file:
            return os.pread(file.fileno(), stop - start, start)


class Checked(io.FileIO):
    """A file of the mirror, which refuses to give other bytes than the object has."""

    def read(self, size=-1):
        start, data = self.tell(), super().read(size)
        if data != FolderAsBucket.read(self.bucket, self.entry, start, start + len(data)):
            pytest.fail(f"{self.name} is read at {start} with no call of need_bytes")
        return data


def search_both_ways(folder, scratch, monkeypatch, opened, find=find_profiles):
    """What is found in a mirror, whose every read is checked, and what is found on disk."""
    bucket, known, usual_open = FolderAsBucket(folder), [], Path.open

    def checked_open(path, mode="r", *arguments, **options):
        if path.is_relative_to(scratch):
            known.append(path)
            if mode == "rb":
                file = Checked(path)
                file.bucket, file.entry = bucket, Entry(0, "", path.relative_to(scratch))
                return file
            assert mode in ("wb", "r+b"), "only the mirror opens its files in another way"
        return usual_open(path, mode, *arguments, **options)

    monkeypatch.setattr(mirror, "_BLOCK_BYTES", 512)  # so that small files have gaps too
    monkeypatch.setattr(Path, "open", checked_open)
    with opened() as paths:
        place = Objects(bucket.url, bucket, bucket.objects(""))
        found, _ = place.search(scratch, lambda root, said: find(root, None, said), lambda: None)
    in_mirror = [path for path in paths if path.is_relative_to(scratch)]
    assert sorted(in_mirror) == sorted(known), "a file of the mirror is opened unchecked"

    back, problems = Relocation(folder, bucket.url), Problems()
    on_disk = [back.profile(one) for one in find_profiles(folder, None, problems)]
    return (
        ([replace(one, origin=None) for one in found.profiles], found.problems),
        (on_disk, [back.problem(one) for one in problems.listed()]),
    )


def test_search_of_a_mirror_reads_no_byte_that_was_not_fetched(job, tmp_path, monkeypatch, opened):
    pytest.importorskip("apsw")

    in_mirror, on_disk = search_both_ways(job, tmp_path, monkeypatch, opened)

    assert in_mirror == on_disk
    assert {one.kind for one in on_disk[0]} == {"raw", "text", "database", "kineto", "msprof_op"}
    assert any(one.label for one in on_disk[0])


@needs_shared
@pytest.mark.parametrize("name", ["exported", "more-real", "raw"])
def test_search_of_a_mirror_of_real_profiles(name, tmp_path, monkeypatch, opened):
    pytest.importorskip("apsw")

    in_mirror, on_disk = search_both_ways(DATA / name, tmp_path, monkeypatch, opened)

    assert in_mirror == on_disk
    assert len(on_disk[0]) > 5


@pytest.mark.parametrize("read", [Path.read_bytes, lambda path: io.FileIO(path).close()])
def test_finder_that_forgets_to_fetch_is_caught(tmp_path, monkeypatch, opened, read):
    def forgetful(root, prefer, problems):
        read(root / "rank0/a.pt.trace.json")
        return []

    folder = write_traces(tmp_path / "job", 1)

    with pytest.raises((pytest.fail.Exception, AssertionError), match=r"need_bytes|unchecked"):
        search_both_ways(folder, tmp_path / "mirror", monkeypatch, opened, forgetful)


def test_every_file_that_a_reader_opens_is_a_part_of_its_profile(job, tmp_path, opened):
    # With no `event_files`, which the search for repeated captures would open.
    profiles = [replace(one, event_files=()) for one in find_profiles(job, "text", Problems())]
    parts = {part for one in profiles for part in one.parts}
    stages = ["load", "metadata", "samples", "ranges", "parquet"]
    in_this_process = {"kind": "threads"}  # where the opened files are seen
    config = load_config(
        {"stages": stages, "executor": in_this_process}, input=job, output=tmp_path
    )

    with opened() as paths:
        runner.run(config, lambda *arguments: profiles, runner.Watcher())

    read = {path for path in paths if path.is_relative_to(job) and path.is_file()}
    assert not [path for path in read if parts.isdisjoint([path, *path.parents])]
    assert {"l2_cache.csv", "npu_mem_20250101000000.csv"} <= {path.name for path in read}


def test_edit_of_an_export_of_counters_redoes_the_profile(tmp_path):
    exports.write_text_export(folder := tmp_path / "job")
    run(folder, tmp_path / "out")
    (counters,) = folder.rglob("l2_cache.csv")
    counters.write_text(counters.read_text().replace("0.066608", "0.5"))

    run(folder, tmp_path / "out")

    assert reused(tmp_path / "out") == [False]
