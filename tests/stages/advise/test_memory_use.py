import pytest

from stages.model.tables.host import MEMORY
from tests.support.advice import advised, rows, steps

GIB = 2**30


def sample(time_ns, allocated_gib, reserved_gib=None, step=None, component="framework"):
    return {
        "kind": "sample",
        "component": component,
        "step": step,
        "time_ns": time_ns,
        "allocated_bytes": round(allocated_gib * GIB),
        "reserved_bytes": round((reserved_gib or allocated_gib) * GIB),
    }


def block(name, gib, time_ns, release_ns=None, step=None):
    times = {"time_ns": time_ns, "release_ns": release_ns, "step": step}
    return {"kind": "allocation", "name": name, "size_bytes": gib * GIB, **times}


def memory(*given):
    return rows(MEMORY, *given, device=0, component="framework")


def test_a_spike_names_the_ops_that_hold_memory_at_the_peak():
    result = advised(
        memory(
            *(sample(0, 4), sample(500, 10), sample(510, 4), sample(1_000, 4)),
            *(block("freed", 3, 100, 400), block("softmax", 6, 500, 510)),
            *(block("weights", 4, None), block("later", 1, 600)),
        )
    )

    assert result.finding("memory_peak")["cause"] == "spike"
    assert result.evidence("memory_peak", "name", "size_bytes") == [
        ("softmax", 6 * GIB),
        ("weights", 4 * GIB),
    ]


def test_a_peak_that_lasts_is_no_spike_and_the_check_still_states_it():
    check = advised(memory(sample(0, 4), sample(500, 10), sample(1_000, 4))).check("memory_peak")

    assert check["status"] == "nothing_found"
    assert "10.00 GiB" in check["detail"]


@pytest.mark.parametrize(
    ("reserved_gib", "capacity_gib", "status"),
    [
        (58, None, "found"),
        (57, None, "nothing_found"),
        (30, 64, "nothing_found"),
        (15, 16, "found"),
    ],
)
def test_nearly_full_is_nine_tenths_of_the_capacity(reserved_gib, capacity_gib, status):
    result = advised(memory(sample(0, reserved_gib)), memory_peak={"capacity_gib": capacity_gib})

    assert result.status("memory_peak") == status


@pytest.mark.parametrize(
    ("peak_gib", "reserved_gib", "status"),
    [(6, 8, "found"), (6.1, 8, "nothing_found"), (0.5, 1.4, "nothing_found")],
)
def test_fragmentation_is_what_even_the_peak_leaves_unused(peak_gib, reserved_gib, status):
    levels = memory(sample(0, 0.1, reserved_gib), sample(1, peak_gib, reserved_gib))

    assert advised(levels).status("memory_fragmentation") == status


def test_the_whole_process_is_not_taken_for_the_allocator():
    levels = memory(sample(0, 1, 20, component="process"))

    assert advised(levels).status("memory_fragmentation") == "not_checked"


@pytest.mark.parametrize(
    ("ends_gib", "status"),
    [((2, 3, 4), "found"), ((2, 9, 9), "nothing_found"), ((2, 3), "not_checked")],
)
def test_growth_must_go_on_in_every_step(ends_gib, status):
    levels = memory(*(sample(step, gib, step=step) for step, gib in enumerate(ends_gib, 1)))

    assert advised(levels).status("memory_growth") == status


def test_growth_names_what_was_never_freed():
    result = advised(
        steps(1, 1, 1),
        memory(
            *(sample(step, 1 + step, step=step) for step in (1, 2, 3)),
            *(block("loss", 1, 1, step=1), block("freed", 5, 1, 2, step=1)),
            block("maybe_freed_next_step", 7, 3, step=3),
        ),
    )

    assert result.evidence("memory_growth", "name") == [("loss",)]
    assert "1.00 GiB a step" in result.finding("memory_growth")["detail"]
