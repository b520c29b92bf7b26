import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from stages.analyze.breakdown import BREAKDOWN_STAGE
from stages.model.kernel_kinds import KERNEL_KINDS
from stages.model.tables.analysis import BREAKDOWN, IDLE_GAPS, REPORTED_BREAKDOWN
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import STEPS
from tests.support import context_of, frame, through, with_kinds


def kernel(name, start, end, **columns):
    role = "collective" if name.startswith("hcom") else "compute"
    times = {"start_ns": start, "duration_ns": end - start}
    return {"device": 0, "stream": 1, "name": name, "role": role, **times, **columns}


def run(*kernels, tasks=(), steps=None, reported=None, context=None):
    tables = {
        KERNELS: with_kinds(
            KERNELS.conform(pl.DataFrame([{"kernel_id": n, **k} for n, k in enumerate(kernels)]))
        ),
        TASKS: TASKS.conform(pl.DataFrame(list(tasks))),
        STEPS: STEPS.empty() if steps is None else steps,
        REPORTED_BREAKDOWN: REPORTED_BREAKDOWN.empty() if reported is None else reported,
    }
    given = through(BREAKDOWN_STAGE, tables, context)
    return BREAKDOWN.check(given[BREAKDOWN], ""), IDLE_GAPS.check(given[IDLE_GAPS], "")


def figures(rows, *names):
    return rows.select(name if name == "step" else f"{name}_ns" for name in names).rows()


def test_figures_are_unions_over_streams():
    rows, _ = run(
        kernel("MatMul", 0, 40),
        kernel("Add", 30, 60, stream=2),
        kernel("hcom_allReduce__1_0_1", 50, 100),
        kernel("AivKernel", 70, 90, role="in_collective"),
        kernel("hcom_receive__1_0_1", 120, 130),
        kernel("hcom_batchSendRecv__1_1_1", 130, 135),
    )

    assert figures(rows, "computing", "communication", "overlapped", "free") == [(60, 65, 10, 20)]
    assert figures(rows, "not_overlapped", "span", "bubble", "stage") == [(55, 135, 10, 125)]
    assert figures(rows, "step", "matmul", "vector") == [(None, 40, 20)]


def test_a_long_ai_cpu_kernel_does_not_hide_the_matmul_beside_it():
    rows, _ = run(kernel("Unique", 0, 100, task_type="AI_CPU"), kernel("MatMul", 10, 40))

    assert figures(rows, "matmul", "ai_cpu") == [(30, 70)]


def test_devices_do_not_fill_each_others_gaps():
    rows, _ = run(kernel("A", 0, 10), kernel("A", 30, 40), kernel("A", 5, 35, device=3))

    assert rows.select("device", "free_ns").rows() == [(0, 20), (3, 0)]


def test_the_gap_between_steps_is_the_earlier_steps():
    steps = frame(STEPS, step=[1, 2], start_ns=[0, 50], duration_ns=[50, 60])

    rows, _ = run(kernel("A", 5, 20, step=1), kernel("A", 80, 100, step=2), steps=steps)

    assert figures(rows, "step", "free", "between_steps", "preparing") == [
        (1, 60, 60, 5),
        (2, 0, 0, 30),
    ]
    assert rows["step_ns"].to_list() == [50, 60]


def test_a_collective_that_runs_into_the_next_step_stays_with_its_own():
    rows, _ = run(kernel("hcom_allReduce", 0, 100, step=1), kernel("A", 60, 120, step=2))

    assert figures(rows, "communication", "overlapped", "computing", "span") == [
        (100, 40, 0, 60),
        (0, 0, 60, 60),
    ]


def test_kernels_outside_steps_have_a_row_and_do_not_stretch_a_step():
    rows, _ = run(kernel("A", 0, 10), kernel("A", 20, 30, step=7), kernel("A", 900, 905))

    assert figures(rows, "step", "computing", "free") == [(None, 15, 880), (7, 10, 0)]


def test_time_across_steps_that_are_missing_is_not_free_and_is_noted():
    context = context_of()

    rows, _ = run(kernel("A", 0, 10, step=1), kernel("A", 500, 510, step=3), context=context)

    assert rows["free_ns"].to_list() == [0, 0]
    assert [one.kind for one in context.problems.listed()] == ["gaps_across_missing_steps"]


def test_idle_time_is_split_at_the_launch_and_by_waits_of_the_same_stream():
    rows, gaps = run(
        kernel("A", 0, 10, launch_ns=0),
        kernel("Late", 50, 60, launch_ns=30),
        kernel("hcom_allReduce", 60, 70, launch_ns=35, stream=9),
        kernel("AfterTheCollective", 75, 80, launch_ns=40),
        kernel("Queued", 82, 90, launch_ns=45),
        tasks=[
            kernel("wait", 20, 38, role="wait"),
            kernel("wait", 0, 90, role="wait", stream=5),
            kernel("copy", 80, 81, role="copy"),
        ],
    )

    assert gaps.select("kernel_id", "duration_ns", "host_ns", "wait_ns").rows() == [
        (1, 40, 20, 8),
        (3, 5, 0, 5),
        (4, 2, 0, 0),
    ]
    assert figures(rows, "idle_host", "idle_wait", "idle_other", "free_copy") == [(20, 13, 14, 1)]


def test_without_launches_the_cause_is_unknown():
    rows, gaps = run(kernel("A", 0, 10), kernel("A", 30, 40))

    assert figures(rows, "idle_host", "idle_wait", "idle_other") == [(None, None, 20)]
    assert gaps["host_ns"].to_list() == [None]


def test_only_a_profile_without_kernels_takes_the_vendors_figures():
    reported = frame(
        REPORTED_BREAKDOWN, device=[0], computing_ns=[7], not_overlapped_ns=[2], free_ns=[1]
    )
    context = context_of()

    without, _ = run(reported=reported, context=context)
    computed, _ = run(kernel("A", 0, 3), reported=reported)

    assert without.select("source", "span_ns").rows() == [("reported", 10)]
    assert [one.kind for one in context.problems.listed()] == ["breakdown_reported"]
    assert computed.select("source", "span_ns").rows() == [("events", 3)]


def test_a_trimmed_kernel_list_is_noted():
    reported = frame(REPORTED_BREAKDOWN, device=[0], computing_ns=[100])
    whole, trimmed = context_of(), context_of()

    run(kernel("A", 0, 100), reported=reported, context=whole)
    run(kernel("A", 0, 90), reported=reported, context=trimmed)

    assert whole.problems.listed() == []
    assert [one.kind for one in trimmed.problems.listed()] == ["missing_kernels"]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["MatMul", "Add", "hcom_allReduce"]),
            st.integers(0, 60),
            st.integers(0, 12),
            st.sampled_from([None, 1, 2, 3]),
        ),
        min_size=1,
        max_size=9,
    )
)
@settings(derandomize=True, deadline=None, max_examples=60)
def test_every_moment_is_counted_once_however_steps_interleave(events):
    steps = frame(STEPS, step=[1, 2, 3])
    rows, gaps = run(*(kernel(n, a, a + d, step=step) for n, a, d, step in events), steps=steps)

    computing = {t for n, a, d, _ in events if n[0] != "h" for t in range(a, a + d)}
    extent = max(a + d for _, a, d, _ in events) - min(a for _, a, _, _ in events)
    assert rows["span_ns"].sum() == extent
    assert rows["computing_ns"].sum() == len(computing)
    assert sum(rows[f"{kind}_ns"].sum() for kind in KERNEL_KINDS) == len(computing)
    assert gaps["duration_ns"].sum() == rows["free_ns"].sum()
