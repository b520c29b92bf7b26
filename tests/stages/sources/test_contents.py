"""Of a profile's forms, the one that tells most is read."""

import json

import pytest

from pipeline.problems import Problems
from stages.sources import form_contents
from stages.sources.find import find_profiles
from tests.support import DATA, needs_shared
from tests.support.database import compute, task, write_database

OUTPUT = "ASCEND_PROFILER_OUTPUT"
KERNEL = {"ph": "X", "args": {"Task Type": "AI_CORE"}}
LAUNCH = {"ph": "s", "cat": "HostToDevice"}
OP = {"ph": "s", "cat": "async_npu"}


def database(path, launched=True, **more):
    calls = [{"connectionId": 9 if launched else 8}]
    kernel = {"TASK": [task(1, 1, 2, 9)], "COMPUTE_TASK_INFO": [compute(1)]}
    return write_database(path, **kernel, CANN_API=calls, **more)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def dump(folder, platform="5", launches="records"):
    write(folder / "host/info.json", json.dumps({"platform_version": platform}))
    write(folder / "host/data/aging.compact.task_track.slice_0", launches)
    write(folder / "device_0/data/stars_soc.data.0.slice_0", "records")


def chosen(root, prefer=None):
    (profile,) = find_profiles(root, prefer, Problems())
    return profile.kind


@pytest.mark.parametrize(
    ("events", "tables", "prefer", "kind"),
    [
        ([KERNEL, LAUNCH, OP], {}, None, "text"),
        ([KERNEL, LAUNCH, OP], {"STEP_TIME": [{"id": 1}]}, None, "text"),
        ([KERNEL, LAUNCH, OP], {}, "raw", "text"),
        ([KERNEL, LAUNCH, OP], {}, "database", "database"),
        ([KERNEL, LAUNCH], {}, None, "database"),
        ([KERNEL, LAUNCH, OP], {"PYTORCH_API": [{"name": "mm"}]}, None, "database"),
    ],
)
def test_a_database_without_ops_gives_way_to_a_timeline_with_them(
    tmp_path, events, tables, prefer, kind
):
    database(tmp_path / OUTPUT / "ascend_mindspore_profiler_0.db", **tables)
    write(tmp_path / OUTPUT / "trace_view.json", json.dumps(events))

    assert chosen(tmp_path, prefer) == kind


@pytest.mark.parametrize(("framework", "kind"), [("mindspore", "text"), ("pytorch", "database")])
def test_a_long_timeline_has_ops_unless_its_exporter_would_have_put_them_in_the_database(
    tmp_path, monkeypatch, framework, kind
):
    monkeypatch.setattr(form_contents, "HEAD_BYTES", 100)
    database(tmp_path / OUTPUT / f"ascend_{framework}_profiler.db")
    write(tmp_path / OUTPUT / "trace_view.json", json.dumps([KERNEL] * 9))

    assert chosen(tmp_path) == kind


@pytest.mark.parametrize(
    ("launched", "raw", "kind"),
    [
        (False, {}, "raw"),
        (True, {}, "database"),
        (False, {"platform": "99"}, "database"),
        (False, {"launches": ""}, "database"),
    ],
)
def test_a_database_without_launches_gives_way_to_a_dump_that_can_be_decoded(
    tmp_path, launched, raw, kind
):
    database(tmp_path / "msprof_1.db", launched)
    dump(tmp_path, **raw)

    assert chosen(tmp_path) == kind


def test_a_database_that_is_cut_off_gives_way_with_a_note(tmp_path):
    path = database(tmp_path / "msprof_1.db")
    path.write_bytes(path.read_bytes()[:5000])
    dump(tmp_path)
    problems = Problems()

    assert [one.kind for one in find_profiles(tmp_path, None, problems)] == ["raw"]
    assert [one.kind for one in problems.listed()] == ["not_a_database"]


@needs_shared
@pytest.mark.parametrize(
    ("folder", "kind"),
    [
        ("more-real/l2-cache", "raw"),
        ("raw/910b-l0-add/dump", "database"),
        ("raw/910b-l0-qwen/dump", "database"),
    ],
)
def test_the_form_of_real_profiles(folder, kind):
    assert chosen(DATA / folder) == kind
