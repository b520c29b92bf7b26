import gzip
import os

import pytest

from pipeline.problems import Problems
from stages.sources.find import find_profiles
from tests.support.database import ONE_KERNEL, write_database

KERNEL_CSV = "Name,Start Time(us),Duration(us)\nAdd,1,2\n"
KINETO = (
    '{"schemaVersion": 1, "distributedInfo": {"backend": "nccl", "rank": 5}, "traceEvents": []}'
)
OUTPUT = "ASCEND_PROFILER_OUTPUT"
DUMP = "PROF_000001_2026_A"


def write(root, *empty, **files):
    for name, contents in {**dict.fromkeys(empty, ""), **files}.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if contents == "database":
            write_database(path, **ONE_KERNEL)
        else:
            path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return root


def dump(name=DUMP):
    return f"{name}/host/data/a.slice_0", f"{name}/device_4/data/b.slice_0"


def worker(root):
    """With all three forms."""
    names = (
        *dump(),
        "profiler_info_3.json",
        "FRAMEWORK/torch.op_range",
        f"{OUTPUT}/trace_view.json",
    )
    return write(root, *names, **{f"{OUTPUT}/ascend_pytorch_profiler_3.db": "database"})


def find(root, start="", prefer=None):
    """(path, kind, rank) of each profile, and (name, kind) of each problem."""
    problems = Problems()
    profiles = find_profiles(root / start, prefer, problems)
    found = sorted((str(p.path.relative_to(root)), p.kind, p.rank) for p in profiles)
    return found, [(p.path.rpartition("/")[2], p.kind) for p in problems.listed()]


@pytest.mark.parametrize(
    ("prefer", "kind", "source"),
    [
        (None, "database", "ascend_pytorch_profiler_3.db"),
        ("text", "text", OUTPUT),
        ("raw", "raw", DUMP),
    ],
)
def test_the_database_is_taken_unless_another_form_is_preferred(tmp_path, prefer, kind, source):
    (profile,) = find_profiles(worker(tmp_path), prefer, Problems())

    assert (profile.kind, profile.source.name, profile.rank) == (kind, source, 3)
    assert {kind, *profile.other_kinds} == {"database", "text", "raw"}
    assert (tmp_path / "FRAMEWORK" in profile.parts) == (kind == "raw")


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (OUTPUT, ("w", "database", 3)),
        (f"{OUTPUT}/trace_view.json", (f"w/{OUTPUT}/trace_view.json", "text", 3)),
        ("FRAMEWORK", ("w", "raw", 3)),
        (DUMP, (f"w/{DUMP}", "raw", 3)),
        (f"{DUMP}/host", (f"w/{DUMP}", "raw", 3)),
        (f"{DUMP}/device_4", (f"w/{DUMP}", "raw", 3)),
    ],
)
def test_a_part_of_a_profile_leads_to_the_profile(tmp_path, start, expected):
    worker(tmp_path / "w")

    assert find(tmp_path, f"w/{start}") == ([expected], [])


def test_files_are_told_by_content_and_strays_are_not_profiles(tmp_path):
    files = {
        "run.json.gz": gzip.compress(KINETO.encode()),
        "edited.csv": ("My kernels\r\n" + KERNEL_CSV.replace(",", ";").upper()).encode("utf-16"),
        "timeline.json": '\ufeff[{"ph": "X", "ts": "1.5"}]',
        "renamed.db": "database",
        "config.json": '{"lr": 0.1}',
        "losses.csv": "step,loss\n1,2\n",
        "._run.json.gz": "x",
        "browser.json": '{"traceEvents": [{"ph": "X", "cat": "v8"}]}',
        "job.tar.gz": "x",
        "out/.npuflow/lock": "",
        "out/csv/a/op_summary.csv": KERNEL_CSV,
    }

    assert find(write(tmp_path, **files)) == (
        [
            ("edited.csv", "text", None),
            ("renamed.db", "database", None),
            ("run.json.gz", "kineto", 5),
            ("timeline.json", "text", None),
        ],
        [("browser.json", "not_a_profile"), ("job.tar.gz", "archive")],
    )


def test_the_files_of_one_export_are_one_profile_under_any_name(tmp_path):
    write(
        tmp_path,
        *("a/kernel_details.csv", "a/Trace_View.json", "a/profiler_info_2.json"),
        *("b/op_summary_slice_0_20260101000000.csv", "b/op_summary_slice_1_20260101000001.csv"),
        *("c/op_summary_1.csv", "c/op_summary_2.csv"),
        "device_0/ascend_profiler_output/KERNEL_DETAILS.CSV",
    )

    assert [path for path, _, _ in find(tmp_path)[0]] == [
        *("a", "b", "c/op_summary_1.csv", "c/op_summary_2.csv", "device_0")
    ]


def test_a_folder_that_holds_a_dump_is_not_itself_a_profile(tmp_path):
    write(tmp_path, *dump(), *dump("PROF_000002_2027_B"), "framework/model.py")

    assert find(tmp_path) == ([(DUMP, "raw", None), ("PROF_000002_2027_B", "raw", None)], [])


def test_each_dump_of_a_worker_is_a_profile_and_the_latest_is_the_workers(tmp_path):
    write(tmp_path / "w", *dump(), *dump("PROF_000001_2027_B"), "profiler_info_1.json")

    assert find(tmp_path) == ([("w", "raw", 1), (f"w/{DUMP}", "raw", 1)], [])


@pytest.mark.parametrize("file", [*dump(), f"{DUMP}/host/info.json"])
def test_a_dump_that_lacks_a_side_is_left_to_the_decoder(tmp_path, file):
    assert find(write(tmp_path, file)) == ([(DUMP, "raw", None)], [])


def test_an_export_that_was_killed_gives_way_to_the_dump(tmp_path):
    names = (f"{OUTPUT}/ascend_pytorch_profiler.db", f"{OUTPUT}/step_trace_time.csv")

    assert find(write(tmp_path, *dump(), *names)) == (
        [(".", "raw", None)],
        [("ascend_pytorch_profiler.db", "not_a_database")],
    )


@pytest.mark.parametrize("start", ["", f"{OUTPUT}/analysis.db"])
def test_an_analysis_database_alone_is_no_profile(tmp_path, start):
    path = tmp_path / OUTPUT / "analysis.db"
    write_database(path, None, strings=False, StepTraceTime=[{"step": 1}])
    problems = Problems()

    assert find_profiles(tmp_path / start, None, problems) == []
    assert "only the vendor's summaries" in problems.listed()[0].detail


def test_ranks_are_taken_in_order_of_trust(tmp_path):
    stated = {
        "profiler_info_1.json": '{"rank_id": 9}',
        "profiler_info.json": '{"rank_id": "2"}',
        f"{OUTPUT}/ascend_pytorch_profiler_3.db": "database",
        "profiler_metadata.json": '{"distributed_args": {"rank": 5}}',
        f"{DUMP}/device_4/info.json.4": '{"rank_id": 6}',
    }
    ranks = []
    for skipped in range(len(stated) + 1):
        files = dict(list(stated.items())[skipped:])
        if "profiler_info_1.json" in files:
            del files["profiler_info.json"]
        root = write(tmp_path / str(skipped), *dump(), f"{OUTPUT}/trace_view.json", **files)
        ranks += [rank for _, _, rank in find(root)[0]]

    assert ranks == [1, 2, 3, 5, 6, None]


@pytest.mark.parametrize(("stated", "rank"), [([4], 4), ([-1], None), ([0, 1], None)])
def test_a_lone_database_states_its_rank(tmp_path, stated, rank):
    write_database(tmp_path / "a.db", **ONE_KERNEL, RANK_DEVICE_MAP=[{"rankId": r} for r in stated])

    assert find(tmp_path)[0] == [("a.db", "database", rank)]


def test_links_that_loop_are_followed_once(tmp_path):
    write(tmp_path, *dump())
    for name, target in {"again": tmp_path, "latest": tmp_path / DUMP, "self": "self"}.items():
        (tmp_path / name).symlink_to(target)

    assert find(tmp_path) == (
        [(DUMP, "raw", None)],
        [("again", "repeated_folder"), ("latest", "repeated_folder"), ("self", "broken_link")],
    )


@pytest.mark.skipif(os.geteuid() == 0, reason="root may list any folder")
def test_a_folder_that_cannot_be_listed_is_reported(tmp_path):
    write(tmp_path, *dump(), "locked/a")
    (tmp_path / "locked").chmod(0)

    found = find(tmp_path)

    (tmp_path / "locked").chmod(0o755)
    assert found == ([(DUMP, "raw", None)], [("locked", "unreadable_folder")])


@pytest.mark.parametrize(
    ("trace", "kind"),
    [
        ('{"traceEvents": [{"ph": "X", "ts": "1.5"}]}', "text"),
        ('[{"ph": "X", "cat": "cuda_runtime", "ts": 1}]', "kineto"),
    ],
)
def test_a_trace_that_a_tool_has_rewrapped_is_told_by_its_events(tmp_path, trace, kind):
    assert find(write(tmp_path, **{"a.json": trace})) == ([("a.json", kind, None)], [])


def test_a_trace_beside_an_export_is_a_profile_too(tmp_path):
    write(tmp_path, f"{OUTPUT}/trace_view.json", **{"gpu.json": KINETO})

    assert find(tmp_path) == ([(".", "text", None), ("gpu.json", "kineto", 5)], [])


def test_a_database_given_by_name_keeps_the_device_folders_of_its_dump(tmp_path):
    write(tmp_path, *dump(), **{f"{DUMP}/msprof_1.db": "database"})

    (profile,) = find_profiles(tmp_path / DUMP / "msprof_1.db", None, Problems())

    assert [part.name for part in profile.parts] == [
        "msprof_1.db",
        "msprof_1.db-wal",
        "msprof_1.db-journal",
        "host",
        "device_4",
    ]


def test_a_renamed_csv_in_utf16_with_no_byte_order_mark_is_found(tmp_path):
    write(tmp_path, **{"mine.csv": KERNEL_CSV.encode("utf-16-le")})

    assert [one.kind for one in find_profiles(tmp_path, None, Problems())] == ["text"]


@pytest.mark.parametrize(
    ("name", "by_name"),
    [("simulator/trace.json", False), ("simulator/trace.json", True), ("Memory.csv", True)],
)
def test_a_simulation_or_a_counter_file_of_msprof_op_is_named_and_not_read(tmp_path, name, by_name):
    trace = '{"profilingType":"op","schemaVersion":1,"traceEvents":[]}'
    folder = write(tmp_path / "OPPROF_1_A", **{name: trace if "json" in name else "Op Name,\n"})
    problems = Problems()

    assert find_profiles(folder / name if by_name else tmp_path, None, problems) == []
    assert ["`msprof op" in one.detail for one in problems.listed()] == [True]
