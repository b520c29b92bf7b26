from pipeline.stage import Options
from stages.analyze.op_tree import op_tree
from stages.model.tables.device import KERNELS
from stages.model.tables.host import HOST_OPS, OPS
from tests.support import context_of, frame


def tree(*ops, kernels=()):
    """Ops are (id, kind, thread, start, end), and kernels (op id, duration, role)."""
    ids, kinds, threads, starts, ends = zip(*ops, strict=True)
    durations = [end - start for start, end in zip(starts, ends, strict=True)]
    host_ops = frame(
        HOST_OPS, op_id=ids, kind=kinds, thread=threads, start_ns=starts, duration_ns=durations
    )
    columns = dict(zip(["op_id", "duration_ns", "role"], zip(*kernels, strict=True), strict=False))
    return op_tree(
        {HOST_OPS: host_ops, KERNELS: frame(KERNELS, **columns)}, Options(), context_of()
    )[OPS]


def test_time_and_kernels_add_up_through_ids_with_holes():
    ops = tree(
        (10, "step", 1, 0, 100),
        (20, "op", 1, 10, 50),
        (21, "op", 1, 20, 30),
        (35, "op", 1, 50, 60),
        kernels=[
            (21, 7, "compute"),
            (21, 5, "compute"),
            (20, 1, "compute"),
            (35, 40, "collective"),
            (35, 39, "in_collective"),
            (None, 1000, "compute"),
            (99, 1000, "compute"),
        ],
    )

    assert ops.select("parent_id", "depth", "self_ns").rows() == [
        (None, 0, 50),
        (10, 1, 30),
        (20, 2, 10),
        (10, 1, 10),
    ]
    assert ops.select("kernel_count", "device_self_ns", "device_total_ns").rows() == [
        (4, 0, 53),
        (3, 1, 13),
        (2, 12, 12),
        (1, 40, 40),
    ]


def test_another_threads_op_is_under_the_step_and_not_under_the_op_beside_it():
    ops = tree(
        (0, "step", 1, 0, 100),
        (1, "op", 1, 10, 90),
        (2, "op", 2, 20, 60),
        (3, "op", 2, 30, 40),
        (4, "op", 2, 100, 110),
        kernels=[(3, 9, "compute")],
    )

    assert ops["parent_id"].to_list() == [None, 0, 0, 2, None]
    assert ops["self_ns"].to_list() == [20, 80, 30, 10, 10]
    assert ops["device_total_ns"].to_list() == [9, 0, 9, 9, 0]


def test_a_module_has_the_kernels_of_its_ops_and_the_step_counts_them_once():
    ops = tree(
        (0, "step", 1, 0, 100),
        (1, "module", 1, 10, 80),
        (2, "module", 1, 20, 50),
        (3, "op", 1, 25, 45),
        (4, "op", 1, 30, 40),
        (5, "op", 1, 60, 70),
        (6, "op", 1, 85, 90),
        kernels=[(3, 1, "compute"), (4, 10, "compute"), (5, 100, "compute"), (6, 1000, "compute")],
    )

    assert ops["kernel_count"].to_list() == [4, 3, 2, 2, 1, 1, 1]
    assert ops["device_total_ns"].to_list() == [1111, 111, 11, 11, 10, 100, 1000]
    assert ops["device_self_ns"].sum() == 1111


def test_a_module_groups_ops_and_is_never_their_parent():
    ops = tree(
        (0, "step", 1, 0, 100),
        (1, "module", 1, 10, 80),
        (2, "module", 1, 20, 50),
        (3, "op", 1, 25, 45),
        (4, "op", 1, 60, 70),
        (5, "op", 2, 61, 62),
    )

    assert ops["parent_id"].to_list() == [None, 0, 0, 0, 0, 0]
    assert ops["module_id"].to_list() == [None, None, 1, 2, 1, None]
    assert ops["self_ns"][0] == 70


def test_a_range_across_the_end_of_a_step_does_not_own_the_next():
    ops = tree((0, "step", 1, 0, 50), (1, "op", 1, 40, 60), (2, "step", 1, 50, 100))

    assert ops.select("parent_id", "self_ns").rows() == [(None, 40), (0, 20), (None, 50)]


def test_a_range_around_all_steps_is_their_parent():
    ops = tree((0, "op", 1, 0, 100), (1, "step", 1, 0, 50), (2, "step", 1, 50, 90))

    assert ops.select("parent_id", "self_ns").rows() == [(None, 10), (0, 50), (0, 40)]
