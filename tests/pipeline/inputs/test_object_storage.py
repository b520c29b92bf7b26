"""Runs on a real S3 server, which is reached through a proxy on loopback."""

import json
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from itertools import count

import pytest

import npuflow
from pipeline.config.loading import load_config
from pipeline.errors import ProfileError
from pipeline.execute import runner
from pipeline.inputs import object_storage
from pipeline.problems import Problems
from pipeline.urls import as_given
from stages.simulate import Job, write_job
from stages.sources.find import find_profiles
from tests.support import cli, exports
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
from tests.support.engine import results
from tests.support.object_storage import (
    ADMIN,
    BUCKET,
    NO_LISTING,
    READER,
    Proxy,
    keep_to_loopback,
    needs_s3_server,
    running_server,
)

pytestmark = needs_s3_server
TRACE = "a.pt.trace.json"


@pytest.fixture(scope="module")
def server():
    with running_server() as running:
        yield running


@pytest.fixture(scope="module")
def relay(server):
    """One port for all tests, since an S3 client for a new endpoint is slow to make."""
    with Proxy(server.port) as running:
        yield running
        running.shutdown()


@pytest.fixture(autouse=True)
def proxy(relay, monkeypatch):
    relay.reset()
    keep_to_loopback(monkeypatch, relay.server_port)
    return relay


@pytest.fixture
def job(tmp_path):
    return write_traces(tmp_path / "job")


@pytest.fixture
def url(server, job, tmp_path):
    return server.upload(job, f"{tmp_path.name}/job")


def damage(result):
    return result.tables["problems"].filter(severity="damage").select("kind", "detail").rows()


def test_bucket_gives_the_results_and_messages_of_the_folder(server, tmp_path):
    folder = write_every_form(tmp_path / "job")
    url = server.upload(folder, "forms/a b+c%20")

    run(folder, tmp_path / "local")
    result = run(url, tmp_path / "out")

    assert described(tmp_path / "out", url) == described(tmp_path / "local", folder)
    assert f"{url}/cut.pt.trace.json" in result.tables["problems"]["path"]
    assert manifest(tmp_path / "out")["config"]["input"] == [url]
    assert not leftovers(tmp_path)


def test_listing_of_over_1000_keys_is_read_to_its_end(server, proxy, job):
    server.put({f"many/logs/{number:04}.log": b"" for number in range(1005)})

    assert [one.rank for one in found(server.upload(job, "many"))] == [0, 1, 2]
    assert len(proxy.listings) == 2
    assert not any("encoding-type" in one or "list-type" in one for one in proxy.listings)


def test_rerun_reads_no_object_and_an_upload_redoes_one_profile(server, proxy, job, url, tmp_path):
    run(url, tmp_path / "out")
    proxy.reads.clear()

    run(url, tmp_path / "out")
    assert (proxy.reads, reused(tmp_path / "out")) == ([], [True] * 3)

    trace = job / "rank1" / TRACE
    trace.write_text(trace.read_text().replace("gemm", "gemv"))
    run(server.upload(job, f"{tmp_path.name}/job"), tmp_path / "out")
    assert reused(tmp_path / "out") == [True, False, True]


def test_only_the_form_that_is_read_is_copied(server, proxy, tmp_path):
    write_job(Job(layers=1, steps=1, microbatches=1), tmp_path / "job")
    (worker,) = (tmp_path / "job").glob("*_ascend_pt")
    exports.write_database_export(tmp_path / "export")
    shutil.move(tmp_path / "export/ASCEND_PROFILER_OUTPUT", worker)
    (worker / "ASCEND_PROFILER_OUTPUT/trace_view.json").write_text("[]")
    (database,) = worker.rglob("ascend*.db")
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("CREATE TABLE FILLER AS SELECT zeroblob(5000000)")
    url = server.upload(tmp_path / "job", "chosen")

    assert [one.kind for one in found(url)] == ["database"]
    assert 0 < proxy.bytes_read(".db") < 500_000

    assert run(url, tmp_path / "out").tables["kernels"].height == 2
    assert proxy.bytes_read(database.name) > 5_000_000
    assert not any(map(proxy.bytes_read, ("/data/", "FRAMEWORK", "trace_view")))


def test_part_of_a_profile_stands_for_the_whole_as_on_disk(server, tmp_path):
    folder = write_every_form(tmp_path / "job")
    url = server.upload(folder, "parts")
    (dump,) = folder.glob("raw/*/PROF_*")
    (database,) = folder.glob("数据库/*/ascend*.db")

    for number, part in enumerate(
        [dump / "host", folder / "text/ASCEND_PROFILER_OUTPUT", database]
    ):
        local, remote = tmp_path / f"local{number}", tmp_path / f"remote{number}"
        run(part, local)
        run(f"{url}/{part.relative_to(folder)}", remote)

        assert described(remote, url) == described(local, folder)


@pytest.mark.parametrize(
    ("pattern", "ranks"),
    [("rank[02]", [0, 2]), ("*/*.json", [0, 1, 2]), ("**/a.*", [0, 1, 2]), (f"r*1/{TRACE}", [1])],
)
def test_glob(url, pattern, ranks):
    paths = [as_given(one.path) for one in found(f"{url}/{pattern}")]

    assert paths == [f"{url}/rank{rank}/{TRACE}" for rank in ranks]


def test_prefix_is_a_whole_name_and_folder_marks_are_no_files(server, job):
    trace = (job / "rank0" / TRACE).read_bytes()
    server.put({"marks/job/": b"", f"marks/job/{TRACE}": trace, f"marks/job2/{TRACE}": trace})

    assert [one.id for one in found(f"s3://{BUCKET}/marks/job/")] == [TRACE]


@pytest.mark.parametrize("suffix", ["tar.gz", "zip"])
def test_archive_in_a_bucket(server, proxy, job, tmp_path, suffix):
    (packed := tmp_path / "packed").mkdir()
    shutil.make_archive(packed / "a", {"zip": "zip", "tar.gz": "gztar"}[suffix], tmp_path, "job")
    folder = server.upload(packed, tmp_path.name)
    run(job, tmp_path / "local")

    run(f"{folder}/a.{suffix}", tmp_path / "out")
    proxy.reads.clear()
    expected = described(tmp_path / "local", job)
    assert described(tmp_path / "out", f"{folder}/a.{suffix}/job") == expected
    run(f"{folder}/*.{suffix}", tmp_path / "out")
    assert proxy.reads == []

    assert run(folder, tmp_path / "all", search_archives=True).tables["profile_names"].height == 3


def test_denied_read_fails_its_profile_alone_until_it_is_allowed(
    server, proxy, tmp_path, monkeypatch
):
    for rank in range(2):
        exports.write_text_export(tmp_path / f"job/rank{rank}")
    url = server.upload(tmp_path / "job", "half")
    keep_to_loopback(monkeypatch, proxy.server_port, READER)

    denied = run(url, tmp_path / "out")

    assert [one["status"] for one in manifest(tmp_path / "out")["profiles"]] == ["done", "failed"]
    [(kind, detail)] = damage(denied)
    assert (kind, denied.exit_code) == ("failed_profile", 3)
    assert detail.startswith(f"{url}/rank1/")
    assert "AccessDenied" in detail

    keep_to_loopback(monkeypatch, proxy.server_port, ADMIN)
    assert run(url, tmp_path / "out").exit_code == 0
    assert reused(tmp_path / "out") == [True, False]


def test_one_object_needs_no_right_to_list(proxy, url, tmp_path, monkeypatch):
    keep_to_loopback(monkeypatch, proxy.server_port, NO_LISTING)

    assert run(f"{url}/rank1/{TRACE}", tmp_path / "out").tables["kernels"].height == 2
    with pytest.raises(ProfileError, match="AccessDenied"):
        found(url)


def test_database_that_cannot_be_looked_into_is_damage(server, proxy, job, tmp_path, monkeypatch):
    with closing(sqlite3.connect(job / "renamed.db")) as connection, connection:
        connection.execute("CREATE TABLE FILLER AS SELECT zeroblob(200000)")
        for number in range(100):  # so that the list of tables goes on after the first read
            connection.execute(f"CREATE TABLE T{number} ({'column' * 20})")
    monkeypatch.setattr(object_storage, "READ_ATTEMPTS", 1)
    reads, problems = count(), Problems()
    proxy.drop = lambda key: key.endswith(".db") and next(reads) > 0

    assert len(found(server.upload(job, "look"), problems)) == 3
    assert [(one.path, one.kind, one.severity) for one in problems.listed()] == [
        (f"s3://{BUCKET}/look/renamed.db", "unreadable_file", "damage")
    ]


def test_dropped_connection_is_retried(proxy, job, url, tmp_path):
    seen = {}
    proxy.drop = lambda key: next(seen.setdefault(key, count())) % 2 == 0  # listings too
    run(job, tmp_path / "local")

    run(url, tmp_path / "out")

    assert described(tmp_path / "out", url) == described(tmp_path / "local", job)
    assert len(proxy.reads) == 3 * 2 * 2


@pytest.mark.parametrize(("whole_reads", "kind"), [(0, "unreadable_file"), (1, "failed_profile")])
def test_connection_that_always_drops_costs_one_profile_and_one_run(
    proxy, url, tmp_path, monkeypatch, whole_reads, kind
):
    monkeypatch.setattr(object_storage, "READ_ATTEMPTS", 2)
    reads = count()
    proxy.drop = lambda key: "rank1" in key and next(reads) >= whole_reads

    dropped = run(url, tmp_path / "out")

    [(found_kind, detail)] = damage(dropped)
    assert found_kind == kind
    assert "was dropped 2 times" in detail
    assert dropped.tables["kernels"]["rank"].unique().sort().to_list() == [0, 2]

    proxy.drop = lambda key: False
    assert run(url, tmp_path / "out").exit_code == 0
    assert reused(tmp_path / "out") == [True, False, True]


def test_object_that_changes_during_the_run_is_not_read(server, job, url, tmp_path):
    def find_and_overwrite(*arguments):
        profiles = find_profiles(*arguments)
        trace = (job / "rank1" / TRACE).read_bytes().replace(b"gemm", b"gemv")
        server.put({f"{tmp_path.name}/job/rank1/{TRACE}": trace})
        return profiles

    config = load_config({"stages": STAGES}, input=url, output=tmp_path / "out")
    finished = runner.run(config, find_and_overwrite, runner.Watcher())

    errors = [one.summary.error for one in finished.outcomes]
    assert errors[0] is errors[2] is None
    assert errors[1].startswith(f"{url}/rank1/{TRACE}: cannot be read: it has changed")


@pytest.mark.parametrize(
    ("credentials", "path", "message"),
    [
        ((), BUCKET, "no credentials were found"),
        (("UNKNOWNKEY", "a-secret"), BUCKET, "does not know the access key"),
        ((ADMIN[0], "a-secret"), f"{BUCKET}/job", "the secret key is wrong"),
        (("TWO\nLINES", "a-secret"), BUCKET, "Check the credentials"),
        (ADMIN, "absent/job", "no such bucket"),
        (ADMIN, f"{BUCKET}/absent", "no such object or folder"),
        (ADMIN, f"{BUCKET}/absent*", "no such object or folder"),
    ],
)
def test_input_that_cannot_be_listed(proxy, tmp_path, monkeypatch, credentials, path, message):
    keep_to_loopback(monkeypatch, proxy.server_port, credentials)

    with pytest.raises(ProfileError, match=message) as raised:
        run(f"s3://{path}", tmp_path / "out")

    assert str(raised.value).startswith(f"s3://{path}: ")
    assert not any(word in str(raised.value) for one in credentials for word in one.split())
    assert not (tmp_path / "out").exists()


def test_scripts_of_submit_work_and_nothing_holds_a_credential(proxy, job, url, tmp_path):
    config, output = tmp_path / "run.yaml", tmp_path / "out"
    config.write_text(json.dumps({"stages": STAGES}))
    run(job, tmp_path / "local")

    shown = cli("submit", config, "-i", url, "-o", output, "--shards", 2, "--dry-run").stdout
    script = shown.partition("# The last job")[0]
    assert f"--input={url}" in script
    proxy.reads.clear()
    shards = [
        subprocess.Popen(
            ["bash", "-c", f"SLURM_ARRAY_TASK_ID={index}\n{script}"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        for index in range(2)
    ]
    logs = [shard.communicate(timeout=180)[0] for shard in shards]
    run(url, output)

    assert reused(output) == [True] * 3
    assert described(output, url)[1] == described(tmp_path / "local", job)[1]
    assert len(proxy.reads) == 3 * 2  # one shard's look at each file, and one task's copy
    written = [path.read_bytes() for path in output.rglob("*") if path.is_file()]
    assert not any(
        one.encode() in text for one in ADMIN for text in [shown.encode(), *logs, *written]
    )


def test_dask_workers_copy_and_spread_profiles(server, job, tmp_path):
    folder = tmp_path / "mixed"
    write_job(Job(layers=1, steps=1, microbatches=1), folder / "raw")
    with tarfile.open(folder / "traces.tgz", "w:gz") as archive:
        archive.add(job, "job")
    url = server.upload(folder, "workers")
    run(folder, tmp_path / "local", search_archives=True)
    executor = {"kind": "local", "workers": 2, "threads": 1, "window_rows": 100_000}

    spread = run(url, tmp_path / "out", search_archives=True, executor=executor)

    assert described(tmp_path / "out", url)[0] == described(tmp_path / "local", folder)[0]
    assert spread.tables["kernels"].equals(npuflow.open(tmp_path / "local").tables["kernels"])
    assert not leftovers(tmp_path)


def test_leaderboard_names_its_variants_by_their_urls(url, tmp_path):
    settings = {"leaderboard.base": f"{url}/rank1"}

    result = npuflow.run("leaderboard", input=url, output=tmp_path / "out", settings=settings)

    paths = result.tables["leaderboard_variants"]["path"]
    assert sorted(paths) == [f"{url}/rank{rank}" for rank in range(3)]


def test_comparison_names_a_side_by_its_url(job, url, tmp_path):
    sides = {"base": url, "other": job}

    result = npuflow.run("compare", input=sides, output=tmp_path / "out")

    assert result.tables["compare_sides"]["path"].to_list() == [url, str(job)]
    written = b"".join(results(tmp_path / "out").values())
    assert b"npuflow-spill" not in written
    assert f"s3:/{BUCKET}".encode() not in written
