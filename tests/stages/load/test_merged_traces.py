import gzip
import json

import pytest

from pipeline.problems import PROBLEMS, Problems
from stages.formats import text_blocks
from stages.model.tables.device import KERNELS
from stages.sources.find import find_profiles
from tests.support import tables_of
from tests.support.traces import EPOCH_NS, kineto_tables, problems_of, span


def process(pid, start_us, number=1):
    ids = {"correlation": number, "device": 0}
    return [
        span("cudaLaunchKernel", start_us, 2, "cuda_runtime", pid, args=ids),
        span("k", start_us + 5, 1, "kernel", pid, args=ids),
    ]


def merged(path, pids, repeats=1):
    events = [e for n, pid in enumerate(pids) for e in process(pid, 10 * n) * repeats]
    trace = {"distributedInfo": {"rank": 0}, "traceEvents": events}
    path.write_bytes(gzip.compress(json.dumps(trace).encode()))
    return path


def test_each_rank_is_a_profile_with_its_own_launches(tmp_path):
    path = merged(tmp_path / "m.json.gz", ["[TP00] 7", "[TP01] 7", "[TP02] 7"])

    tables = tables_of(path, KERNELS)

    assert tables[KERNELS].select("profile", "rank", "launch_ns").rows() == [
        (f"TP0{rank}", rank, EPOCH_NS + 10_000 * rank) for rank in range(3)
    ]
    assert tables[PROBLEMS].is_empty()


@pytest.mark.parametrize(
    "expected",
    [
        {"[rank1] 7": ("rank1", 1), "[rank10] 7": ("rank10", 10)},
        {"Rank 3": ("Rank_3", 3), "rank4_pid7": ("rank4", 4)},
        {"[TP00-PP01] 7": ("TP00-PP01", 2), "[TP01-PP00] 7": ("TP01-PP00", 1)},
        {"[TP00-DP00-EP00] 7": ("TP00-DP00-EP00", 0), "[TP01-DP01-EP01] 7": ("TP01-DP01-EP01", 1)},
        {"[TP00-DP00] 7": ("DP00/TP00-DP00", 0), "[TP00-DP01] 7": ("DP01/TP00-DP01", 0)},
    ],
)
def test_the_rank_follows_from_the_label(tmp_path, expected):
    path = merged(tmp_path / "m.json.gz", expected)

    found = find_profiles(tmp_path, None, Problems())

    assert [(str(one.path.relative_to(path)), one.rank) for one in found] == [*expected.values()]


def test_a_merger_may_put_the_rank_among_the_arguments(tmp_path):
    events = [
        event | {"args": event["args"] | {"rank": rank, "pid_raw": 7}}
        for rank in (0, 8)
        for event in process(1000 * rank + 7, rank)
    ]
    (tmp_path / "m.json").write_text(json.dumps({"traceEvents": events}))

    kernels = tables_of(tmp_path, KERNELS)[KERNELS]

    assert kernels.select("rank", "launch_ns").rows() == [(0, EPOCH_NS), (8, EPOCH_NS + 8000)]


def test_ranks_far_into_the_file_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 1000)
    path = merged(tmp_path / "m.json.gz", ["[TP00] 7", "[TP01] 8"], repeats=500)

    assert [one.rank for one in find_profiles(path, None, Problems())] == [0, 1]


def test_events_of_no_rank_are_counted(tmp_path):
    path = merged(tmp_path / "m.json.gz", ["[TP00] 7", "[Unknown] 8"], repeats=500)

    counts = dict(tables_of(path, KERNELS)[PROBLEMS].select("kind", "count").rows())

    assert counts["unknown_events"] == 1000


def test_a_merged_trace_beside_its_originals_is_noted(tmp_path):
    path = merged(tmp_path / "merged-17.trace.json.gz", ["[TP00] 7"])
    merged(tmp_path / "17-TP-0.trace.json.gz", [7])

    def kinds(root):
        return tables_of(root, KERNELS)[PROBLEMS]["kind"].to_list()

    assert kinds(tmp_path) == ["repeated_capture"]
    assert kinds(path) == []


@pytest.mark.parametrize(
    ("second_id", "launches"), [(1, [None] * 2), (2, [EPOCH_NS, EPOCH_NS + 10_000])]
)
def test_processes_of_unknown_ranks_are_never_joined_by_a_shared_id(tmp_path, second_id, launches):
    events = process(7, 0) + process(8, 10, second_id)

    tables, context = kineto_tables(tmp_path / "t.json", events, distributedInfo={"rank": 0})

    assert context.rank is None
    assert tables[KERNELS]["launch_ns"].to_list() == launches
    assert problems_of(context)["several_processes", "note"] == 2


def test_events_that_are_there_twice_count_once(tmp_path):
    tables, context = kineto_tables(tmp_path / "t.json", (process(7, 0) + process(7, 10, 2)) * 2)

    assert len(tables[KERNELS]) == 2
    assert problems_of(context) == {("repeated_events", "note"): 4}
