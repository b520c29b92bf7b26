"""A device's breakdown and account are the same wherever its kernels are cut into windows."""

from dataclasses import replace

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline.spilled import Spilled
from pipeline.windows import Windows
from stages.analyze.breakdown import BREAKDOWN_STAGE
from stages.analyze.kernel_windows import KernelWindows
from stages.analyze.segments import OWN_ACCOUNT
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import STEPS
from tests.support import context_of

TIMES = st.integers(0, 300)
KERNEL = st.fixed_dictionaries(
    {
        "start_ns": TIMES,
        "duration_ns": st.sampled_from([0, 0, 1, 5, 5, 12, 40, None]),
        "launch_ns": st.none() | TIMES,
        "step": st.sampled_from([None, 1, 1, 2, 4, 6]),
        "stream": st.integers(0, 1),
        "role": st.sampled_from(["compute", "compute", "collective", "in_collective"]),
        "kind": st.sampled_from(["matmul", "vector"]),
    }
)
SPAN = st.fixed_dictionaries({"start_ns": TIMES, "duration_ns": st.integers(0, 60)})


def frame_of(table, rows, **columns):
    frame = pl.DataFrame(rows, schema=table.schema)
    return table.conform(frame.with_columns(device=0, **columns))


@pytest.mark.parametrize("part", [BREAKDOWN_STAGE[0], OWN_ACCOUNT[0]], ids=["breakdown", "account"])
@settings(max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    kernels=st.lists(KERNEL, min_size=6, max_size=20),
    marks=st.lists(SPAN, max_size=4),
    waits=st.lists(SPAN, max_size=3),
    size=st.integers(1, 4),
)
def test_windows_change_no_row(tmp_path, part, kernels, marks, waits, size):
    place = pl.int_range(pl.len())
    tables = {table: table.empty() for table in part.needs} | {
        KERNELS: frame_of(KERNELS, kernels, kernel_id=place),
        STEPS: frame_of(STEPS, marks, step=place + 1),
        TASKS: frame_of(TASKS, waits, stream=0, role=pl.lit("wait")),
    }
    plain, windowed = (replace(context_of(), device=0) for _ in range(2))
    whole = part.function(tables, part.options(), plain)

    large = {KERNELS: Spilled.held(tables.pop(KERNELS))}
    found = part.windowed.run(large, tables, part.options(), Windows(windowed, size, tmp_path))

    for table, rows in found.items():
        assert (rows.read() if isinstance(rows, Spilled) else rows).rows() == whole[table].rows()
    assert windowed.problems.listed() == plain.problems.listed()


def test_window_is_cut_only_where_the_device_is_idle(tmp_path):
    spans = [(0, 50), (10, 5), (20, 5), (60, 5), (70, 0), (80, 5), (90, 5)]
    rows = frame_of(KERNELS, [{"start_ns": start, "duration_ns": ns} for start, ns in spans])

    found = KernelWindows.spilled(Spilled.held(rows), 0, Windows(context_of(), 1, tmp_path))

    starts = [one.kernels.starts.tolist() for one in found]
    assert starts == [[0, 10, 20], [50, 60], [65, 70, 80], [85, 90]]
