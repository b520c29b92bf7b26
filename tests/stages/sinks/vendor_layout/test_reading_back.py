"""npuflow reads the layout of a simulated job back to the tables that the dumps give."""

import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pipeline.problems import PROBLEMS
from stages.model.tables.analysis import BREAKDOWN
from stages.model.tables.communication import COLLECTIVE_TIMES, LINKS
from stages.model.tables.device import KERNELS
from stages.simulate import Job, write_job
from tests.support import tables_of
from tests.support.vendor_layout import events_of, query, write_layout

SMALL = {"layers": 1, "steps": 2, "microbatches": 1, "data_parallel": 2}
JOBS = {
    "two hosts and a pipeline": Job(**SMALL, pipeline_parallel=2, ranks_per_host=1),
    "level 0": Job(**SMALL, level=0),
    "no framework": Job(**SMALL, framework=False, devices=2),
}
OF_KERNEL = ["rank", "device", "name", "role", "start_ns", "duration_ns", "input_shapes"]


@pytest.fixture(autouse=True)
def raise_faults(monkeypatch):
    monkeypatch.setenv("NPUFLOW_DEBUG", "1")


@pytest.fixture(scope="module", params=JOBS)
def written(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("job")
    write_job(JOBS[request.param], root / "in")
    write_layout(root / "in", root / "out")
    wanted = (KERNELS, BREAKDOWN, COLLECTIVE_TIMES, LINKS)
    return JOBS[request.param], root, wanted, tables_of(root / "in", *wanted)


@pytest.mark.parametrize("form", ["text", "database"])
def test_the_same_kernels_steps_and_traffic(written, form):
    job, root, wanted, raw = written

    found = tables_of(root / "out" / "vendor", *wanted, prefer=form)

    assert found[PROBLEMS].filter(severity="damage").is_empty()
    linked = ["step"] if job.framework else []
    for table, columns in (
        (KERNELS, [*OF_KERNEL, *linked]),
        (BREAKDOWN, ["rank", "device", *linked, "computing_ns", "not_overlapped_ns", "free_ns"]),
        (COLLECTIVE_TIMES, ["rank", "device", "collective_id", "sdma_bytes", "rdma_bytes"]),
        (LINKS, ["rank", "device", *linked, "kind", "source", "target", "link", "size_bytes"]),
    ):
        if job.framework or table is not BREAKDOWN:
            ours, theirs = (one[table].select(columns) for one in (found, raw))
            if job.level or table in (KERNELS, BREAKDOWN):
                assert theirs.height
            ours, theirs = (rows.cast({pl.Categorical: pl.String}) for rows in (ours, theirs))
            assert_frame_equal(ours, theirs, check_row_order=False)


def contents(folder):
    """Every file, in a form that leaves out the order of rows and the ids of strings."""
    found = {"timeline": sorted(map(str, events_of(folder)))}
    for path in folder.rglob("*.*"):
        if path.suffix == ".db":
            for (table,) in query(path, "SELECT name FROM sqlite_master WHERE type = 'table'"):
                columns = {row[1] for row in query(path, f"PRAGMA table_info({table})")}
                kept = columns & {
                    "startNs",
                    "endNs",
                    "globalTaskId",
                    "connectionId",
                    "value",
                    "size",
                }
                rows = query(path, f"SELECT {','.join(sorted(kept)) or 1} FROM {table}")
                found[path.name, table] = sorted(map(str, rows))
        elif path.suffix == ".csv" or path.name.startswith("communication"):
            found[path.name] = path.read_bytes()
    return found


def test_a_spilled_profile_gives_the_same_files(written, tmp_path):
    _, root, _, _ = written
    first = sorted((root / "out" / "vendor").iterdir())[0]
    source = next(path for path in (root / "in").rglob(first.name) if path.is_dir())
    shutil.copytree(source, tmp_path / "in" / source.name)

    [spilled] = write_layout(tmp_path / "in", tmp_path / "out", executor={"window_rows": 150})

    assert contents(spilled) == contents(first)
