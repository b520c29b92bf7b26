"""An archive gives what its folder gives, and is unpacked no more often than it must be."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pyarrow
import pytest

import npuflow
from npuflow._cli.commands import submit
from pipeline.config.loading import load_config
from pipeline.errors import ConfigError, ProfileError
from pipeline.execute import runner, slurm
from pipeline.inputs import unpacking
from pipeline.plan.shard import Shard
from stages.sources.find import find_profiles
from tests.support import cli
from tests.support.copied_inputs import (
    STAGES,
    described,
    found,
    leftovers,
    manifest,
    reused,
    run,
    write_every_form,
    write_traces,
)
from tests.support.engine import wait_for


def pack(folder, path, top=None):
    top = folder.name if top is None else top
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(folder.rglob("*")):
                archive.write(file, Path(top, file.relative_to(folder)))
    elif path.suffix == ".zst":
        stream = pyarrow.CompressedOutputStream(str(path), "zstd")
        with stream, tarfile.open(fileobj=stream, mode="w|") as archive:
            archive.add(folder, top)
    else:
        method = {".tar": "", ".tgz": "gz"}.get(path.suffix, path.suffix[1:])
        with tarfile.open(path, f"w:{method}") as archive:
            archive.add(folder, top)
    return path


@pytest.fixture(scope="module")
def every_form(tmp_path_factory):
    folder = write_every_form(tmp_path_factory.mktemp("forms") / "job")
    run(folder, folder.parent / "out")
    return folder, described(folder.parent / "out", folder)


@pytest.fixture
def job(tmp_path):
    return write_traces(tmp_path / "job")


@pytest.fixture
def passes(monkeypatch):
    """An entry for each time that an archive is read."""
    seen, members = [], unpacking.members
    monkeypatch.setattr(unpacking, "members", lambda file: seen.append(file) or members(file))
    return seen


def ids(output):
    return [one["id"] for one in manifest(output)["profiles"]]


@pytest.mark.parametrize("name", ["a.tar.zst", "a.ZIP"])
def test_archive_gives_the_results_and_messages_of_its_folder(every_form, tmp_path, name):
    folder, expected = every_form
    archive = pack(folder, tmp_path / name)

    result = run(archive, tmp_path / "out")

    assert described(tmp_path / "out", archive / "job") == expected
    assert {one["kind"] for one in expected[0][0]} == {"raw", "text", "database", "kineto"}
    assert f"{archive}/job/cut.pt.trace.json" in result.tables["problems"]["path"]
    assert not leftovers(tmp_path)


@pytest.mark.parametrize("name", ["a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_archive_of_a_folders_contents_has_the_same_ids(job, tmp_path, name):
    profiles = found(pack(job, tmp_path / name, top="."))

    assert [one.id for one in profiles] == [f"rank{n}__a.pt.trace.json" for n in range(3)]


def test_content_and_not_the_name_tells_the_compression(job, tmp_path):
    archive = pack(job, tmp_path / "a.tar").rename(tmp_path / "a.tar.gz")

    assert [one.rank for one in found(archive)] == [0, 1, 2]


def test_file_that_tar_was_given_twice_is_no_link(job, tmp_path):
    with tarfile.open(archive := pack(job, tmp_path / "a.tar"), "a") as appended:
        again = tarfile.TarInfo("./job/rank0/a.pt.trace.json")
        again.type, again.linkname = tarfile.LNKTYPE, "job/rank0/a.pt.trace.json"
        appended.addfile(again)

    assert [one.rank for one in found(archive)] == [0, 1, 2]


def test_tar_is_read_once_and_not_at_all_by_a_rerun(job, tmp_path, passes):
    archive, output = pack(job, tmp_path / "a.tgz"), tmp_path / "out"

    run(archive, output)
    run(archive, output)

    assert len(passes) == 1
    assert reused(output) == [True] * 3


def test_new_archive_redoes_only_the_profiles_that_differ(job, tmp_path):
    archive, output = pack(job, tmp_path / "a.tgz"), tmp_path / "out"
    run(archive, output)
    trace = job / "rank1/a.pt.trace.json"
    trace.write_text(trace.read_text().replace("gemm", "gemv"))
    os.utime(job / "rank2/a.pt.trace.json", (1, 1))

    result = run(pack(job, archive), output)

    assert reused(output) == [True, False, True]
    assert result.tables["kernels"]["name"].cast(str).str.contains("gemv").sum() == 1


@pytest.mark.parametrize("name", ["a.tgz", "a.zip"])
def test_later_run_unpacks_only_what_it_needs_and_gets_the_same(every_form, tmp_path, name):
    folder, expected = every_form
    archive, output = pack(folder, tmp_path / name), tmp_path / "out"
    config = load_config({"stages": STAGES}, input=archive, output=output)

    for index in range(2):
        runner.run(config, find_profiles, runner.Watcher(), Shard(index, 2))
    run(archive, output)

    assert all(reused(output))
    assert described(output, archive / "job")[1] == expected[1]


def test_shard_that_follows_submit_does_not_search_again(job, tmp_path, monkeypatch):
    archive, output = pack(job, tmp_path / "a.tgz"), tmp_path / "out"
    (path := tmp_path / "run.yaml").write_text(f"stages: {STAGES}")
    monkeypatch.setattr(slurm, "max_array_tasks", lambda: 10)
    monkeypatch.setattr(slurm, "submit", lambda submission: ("1", "2"))
    submit.command(path, [archive], output)
    assert not leftovers(output)

    def no_search(*arguments):
        raise AssertionError

    config = load_config(path, input=archive, output=output)
    finished = runner.run(config, no_search, runner.Watcher(), Shard(1, 3))

    assert [(one.summary.rank, one.summary.status) for one in finished.outcomes] == [(1, "done")]


def test_last_member_of_a_name_counts_also_in_a_later_run(job, tmp_path):
    archive, output = pack(job, tmp_path / "a.tar"), tmp_path / "out"
    trace = job / "rank0/a.pt.trace.json"
    trace.write_text(trace.read_text().replace("gemm", "gemv"))
    with tarfile.open(archive, "a") as appended:
        appended.add(trace, "job/rank0/a.pt.trace.json")

    for _ in range(2):
        names = run(archive, output).tables["kernels"]["name"].cast(str)
        shutil.rmtree(output / "tables")

        assert names.str.contains("gemv").sum() == 1


def test_damaged_record_of_a_search_is_made_again(job, tmp_path, passes):
    archive, output = pack(job, tmp_path / "a.tgz"), tmp_path / "out"
    run(archive, output)
    (record,) = output.glob(".npuflow/inputs/*.json")
    record.write_bytes(bytes(record.stat().st_size))

    run(archive, output)

    assert (len(passes), reused(output)) == (2, [True] * 3)


def test_glob_of_archives_names_each_and_survives_a_broken_one(job, tmp_path):
    for rank in range(3):
        pack(job / f"rank{rank}", tmp_path / f"node{rank}.tgz", top="prof")
    os.truncate(tmp_path / "node1.tgz", 200)

    result = run(tmp_path / "node*.tgz", tmp_path / "out")

    assert result.tables["profile_names"]["name"].to_list() == ["node0.tgz", "node2.tgz"]
    damage = result.tables["problems"].filter(severity="damage")
    assert damage.select("path", "kind").rows() == [(f"{tmp_path}/node1.tgz", "bad_archive")]
    assert result.exit_code == 3


def test_archives_in_a_folder_are_read_only_when_asked_for(job, tmp_path):
    pack(job / "rank0", job / "rank0.zip")
    pack(job / "rank0", job / "rank1/inner.tar")
    pack(job / "rank1", job / "rank1.tgz")
    shutil.rmtree(job / "rank1")

    passed_over = run(job, tmp_path / "plain").tables["problems"].filter(kind="archive")
    searched = run(job, tmp_path / "out", search_archives=True).tables["problems"]

    assert passed_over["path"].to_list() == [f"{job}/rank0.zip", f"{job}/rank1.tgz"]
    assert "rank1.tgz__rank1__a.pt.trace.json" in ids(tmp_path / "out")
    assert searched.filter(kind="archive")["path"].to_list() == [f"{job}/rank1.tgz/rank1/inner.tar"]


def test_folder_beside_its_own_archive_is_noted_as_a_copy(job, tmp_path):
    with (job / "rank0/a.pt.trace.json").open("a") as trace:
        trace.write(" " * 3000)
    archive = pack(job / "rank0", tmp_path / "a.zip")

    problems = run([job, archive], tmp_path / "out").tables["problems"]

    assert problems.filter(kind="repeated_capture")["path"].to_list() == [
        f"{archive}/rank0/a.pt.trace.json"
    ]


def test_zip_from_windows_and_macos(job, tmp_path):
    trace = (job / "rank0/a.pt.trace.json").read_bytes()
    in_gbk = "性能\\甛 卡0\\a.pt.trace.json".encode("gbk")
    assert in_gbk.count(b"\\") == 3  # one is the second byte of a character
    archive, stand_in = tmp_path / "a.zip", "x" * len(in_gbk)
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr(stand_in, trace)
        packed.writestr("性能\\", b"")
        packed.writestr("__MACOSX/性能/._b.pt.trace.json", b"\0\5\26\7")
        packed.writestr("性能/b.pt.trace.json", trace.replace(b"gemm", b"gemv"))
    archive.write_bytes(archive.read_bytes().replace(stand_in.encode(), in_gbk))

    result = run(archive, tmp_path / "out")

    assert sorted(result.tables["profile_names"]["path"]) == [
        f"{archive}/性能/b.pt.trace.json",
        f"{archive}/性能/甛 卡0/a.pt.trace.json",
    ]
    assert result.exit_code == 0


def test_name_that_is_not_utf_8_survives_a_rerun(job, tmp_path, passes):
    (job / "rank0").rename(job / os.fsdecode("卡0".encode("gbk")))
    archive = pack(job, tmp_path / "a.tar")

    for _ in range(2):
        assert run(archive, tmp_path / "out").exit_code == 0

    assert (len(passes), reused(tmp_path / "out")) == (1, [True] * 3)


def test_archives_as_the_sides_of_a_comparison(job, tmp_path, monkeypatch):
    base, other = pack(job, tmp_path / "a.tgz"), pack(job, tmp_path / "b.zip")
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))

    assert npuflow.compare(base, other, "kernels") == npuflow.compare(job, job, "kernels")
    assert not list(temporary.iterdir())


def test_error_of_a_reader_names_the_member(job, tmp_path):
    (job / "rank0/a.pt.trace.json").write_text("no trace")
    archive = pack(job / "rank0", tmp_path / "a.tar")

    for start in (lambda: run(archive, tmp_path / "out"), lambda: npuflow.compare(archive, job)):
        with pytest.raises(ProfileError, match=f"{archive}/rank0/a.pt.trace.json: ") as raised:
            start()

        assert "npuflow-spill" not in str(raised.value)


def test_path_into_an_archive_says_what_to_give(job, tmp_path):
    with pytest.raises(ProfileError, match="lies in an archive"):
        run(pack(job, tmp_path / "a.tar") / "job/rank0", tmp_path / "out")


def test_archive_does_not_make_another_input_an_output_folder(job, tmp_path):
    with pytest.raises(ConfigError, match="both the input and the output"):
        run([pack(job, tmp_path / "a.tar"), job], job)

    assert not (job / ".npuflow").exists()


def test_plan_shows_members_and_leaves_nothing(job, tmp_path):
    archive, temporary = pack(job, tmp_path / "a.tgz"), tmp_path / "tmp"
    temporary.mkdir()

    shown = cli(
        *("plan", "analyze", "-i", archive, "-o", tmp_path / "out"),
        env={**os.environ, "TMPDIR": str(temporary)},
    )

    assert f"{archive}/job/rank2/a.pt.trace.json" in shown.stdout
    assert not (tmp_path / "out").exists()
    assert not list(temporary.iterdir())


def test_next_run_removes_what_a_killed_one_unpacked(toys):
    toys.hold(1)
    archive, scratch = pack(toys.input, toys.folder / "a.tgz"), toys.folder / "disk"
    arguments = ["run", toys.config, "-i", archive, "--set", f"executor.scratch={scratch}"]
    process = toys.start(*arguments)
    wait_for(toys.holders)
    process.kill()
    process.wait()
    assert list(scratch.rglob("rank1.json"))
    toys.release()

    assert toys.cli(*arguments).returncode == 0
    assert toys.total() == 60
    assert not list(scratch.iterdir())


def test_run_on_files_imports_none_of_this(job, tmp_path):
    program = (
        f"import sys, npuflow; npuflow.run({{'stages': {STAGES}}}, input='job', output='out');"
        "print({'s3fs', 'botocore', 'apsw', 'pipeline.inputs.copies'} & set(sys.modules))"
    )

    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)

    assert printed == "set()\n"
