import polars as pl

from stages.model.tables.communication import COLLECTIVES, GROUPS, TRANSFERS
from stages.model.tables.device import KERNELS
from stages.model.tables.host import API, HOST_OPS, MEMORY
from tests.support import frame
from tests.support.compare import Compared, called, kernels, looped


def pairs(compared):
    return compared["operator_pairs"].select("base_name", "other_name", "diff_ns").rows()


def test_what_one_side_alone_has_is_marked():
    compared = Compared(looped({"Add": 10, "Mul": 4}), looped({"Add": 12, "Cast": 30}))

    assert compared["kernels"].select("op_type", "only_in", "diff_ns", "ratio").rows() == [
        ("Cast", "other", 30, None),
        ("Mul", "base", -4, 0.0),
        ("Add", None, 2, 1.2),
    ]


def test_kernels_of_one_type_are_told_apart_by_shape():
    def profile(small):
        rows = ("Add", 0, small), ("Add", 20, 6), ("Add", 30, 50)
        return {KERNELS: kernels(*rows, input_shapes=["2", "2", "8"])}

    shapes = Compared(profile(2), profile(10))["kernel_shapes"]

    columns = "input_shapes", "diff_ns", "other_mean_ns", "other_min_ns", "other_max_ns"
    assert shapes.select(columns).rows() == [("2", 8, 8, 6, 10), ("8", 0, 50, 50, 50)]


def test_level_0_pairs_with_level_1_by_the_type_in_the_name():
    name = "aclnnAdd_AddAiCore_Add"
    level_0 = {KERNELS: kernels((name, 0, 10), op_type=None, task_type=None)}
    level_1 = {KERNELS: kernels((name, 0, 11), op_type="Add", input_shapes="2")}

    compared = Compared(level_0, level_1)

    for kind in ("kernels", "kernel_cores", "kernel_shapes", "waterfall"):
        assert compared.by_key(kind, "diff_ns") == {"Add": 1}
    assert "no_op_types" in compared.notes


def test_operators_pair_in_order_with_the_time_of_all_they_call():
    base = called(("linear", [("mm", 10), ("add", 2)]), ("relu", 3), ("linear", 20))
    other = called(("linear", [("addmm", 9)]), ("gelu", 4), ("linear", 25))

    compared = Compared(base, other)

    assert pairs(compared) == [
        ("linear", "linear", -3),
        ("relu", None, -3),
        (None, "gelu", 4),
        ("linear", "linear", 5),
    ]
    assert compared["operator_pairs"]["base_kernels"][0] == "kernel of mm; kernel of add"
    assert compared.by_key("operators", "diff_ns") == {"gelu": 4, "relu": -3, "linear": 2}


def test_a_name_map_pairs_renamed_operators():
    compared = Compared(called(("relu", 3)), called(("gelu", 4)), op_name_map={"relu": "gelu"})

    assert pairs(compared) == [("relu", "gelu", 1)]
    assert compared.by_key("operators", "diff_ns") == {"gelu": 1}


def test_input_shapes_decide_between_operators_of_one_name_when_asked():
    base = called(("mm", 1), ("mm", 50), input_shapes=["2", "8"])
    other = called(("mm", 55), input_shapes=["8"])

    assert pairs(Compared(base, other))[0] == ("mm", "mm", 54)
    assert pairs(Compared(base, other, use_input_shape=True)) == [("mm", None, -1), ("mm", "mm", 5)]


def test_a_pair_with_too_many_kernels_gives_way_to_its_children():
    block = ("block", [("mm", 5), ("add", 1), ("relu", 1)])
    base = called(("model", [block, ("norm", [("mean", 2)])]), ("loss", 1))
    other = called(("model", [("block", [("mm", 8)]), ("norm", [("var", 2)])]), ("loss", 1))

    assert pairs(Compared(base, other, max_kernel_num=2)) == [
        ("mm", "mm", 3),
        ("add", None, -1),
        ("relu", None, -1),
        ("norm", "norm", 0),
        ("loss", "loss", 0),
    ]


def test_a_gpu_annotation_is_looked_through_unless_the_npu_has_it_as_an_op():
    gpu = called(("#forward", [("mm", 5)]), ("#Optimizer.step", [("add", 2)])) | {"platform": "gpu"}
    npu = called(("mm", 6), ("Optimizer.step", [("fused", 1)]))

    assert pairs(Compared(gpu, npu)) == [("mm", "mm", 1), ("Optimizer.step", "Optimizer.step", -1)]
    assert pairs(Compared(gpu, gpu)) == [("mm", "mm", 0), ("add", "add", 0)]


def test_pairs_are_means_over_the_steps_that_share_the_most_common_order():
    def stepped(steps, *calls):
        tables = called(*calls, step=steps)
        return tables | {KERNELS: tables[KERNELS].with_columns(step=pl.Series(steps))}

    base = stepped([1, 1, 2, 3], ("init", 99), ("mm", 500), ("mm", 10), ("mm", 20))

    compared = Compared(base, stepped([7], ("mm", 18)))

    assert pairs(compared) == [("mm", "mm", 3)]
    assert compared["sides"]["paired_steps"].to_list() == [[2, 3], [7]]


def test_operators_are_unknown_on_a_side_with_only_kernels():
    compared = Compared(called(("mm", 5)), {KERNELS: kernels(("MatMul", 0, 5))})

    assert compared.by_key("operators", "base_ns", "other_ns", "only_in") == {"mm": (5, None, None)}
    assert compared["operator_pairs"].select("diff_ns", "only_in").rows() == [(None, None)]
    assert "not_recorded" in compared.notes


def test_a_module_has_its_submodules_forward_and_its_own_ops_backward():
    linear = ("nn.Module: Linear_0", [("mm", 10)])
    calls = ("nn.Module: Net_0", [linear, ("add", 2)]), ("MmBackward0", [("mm", 30)])
    backward = [False] * 4 + [True, False]
    profile = called(*calls, sequence=[None, None, 7, 8, 7, None], is_backward=backward)

    modules = Compared(profile, profile)["modules"]

    assert modules.select("phase", "path", "base_ns", "base_self_ns").rows() == [
        ("backward", "Net_0/Linear_0", 30, 30),
        ("forward", "Net_0", 12, 2),
        ("forward", "Net_0/Linear_0", 10, 10),
    ]


def test_allocations_go_to_the_outermost_operator():
    def profile(size):
        sizes = {"size_bytes": [100, size], "time_ns": [0, 5], "release_ns": [40, None]}
        memory = frame(MEMORY, kind="allocation", op_id=[0, 1], **sizes)
        return called(("linear", [("empty", 0), ("mm", 1)])) | {MEMORY: memory}

    memory = Compared(profile(20), profile(50)).by_key("memory", "diff_bytes", "base_held_ns")

    assert memory == {"linear": (30, 40)}


def test_a_layer_of_calls_that_one_side_did_not_record_is_unknown_there():
    base = called(("linear", [("mm", 1)]))
    other = base | {API: frame(API, level="acl", name="aclrtFree", duration_ns=[3, 5])}

    api = Compared(base, other)["api"]

    assert base[HOST_OPS]["duration_ns"].to_list() == [4000, 2000]
    assert api.select("name", "base_ns", "other_ns", "other_self_ns", "only_in").rows() == [
        ("linear", 4000, 4000, 2000, None),
        ("mm", 2000, 2000, 2000, None),
        ("aclrtFree", None, 8, None, None),
    ]


def test_collectives_pair_by_kind_and_groups_by_role():
    def profile(group, duration):
        times = {"start_ns": 0, "duration_ns": duration, "collective_id": 0}
        return {
            KERNELS: kernels(("Add", 0, 30), ("hcom_allReduce", 0, duration)),
            COLLECTIVES: frame(COLLECTIVES, device=[0], kind="all_reduce", group=group, **times),
            GROUPS: frame(GROUPS, group=[group], role="dp"),
        }

    tasks = frame(TRANSFERS, device=0, collective_id=0, name="Memcpy", duration_ns=[4, 6])

    compared = Compared(profile("11", 100), profile("22", 150) | {TRANSFERS: tasks})

    assert compared.by_key("collectives", "diff_ns") == {"all_reduce": 50}
    assert compared.by_key("groups", "diff_ns", "other_uncovered_ns") == {"dp": (50, 120)}
    assert compared["transfers"].select("name", "base_ns", "other_ns").rows() == [
        ("Memcpy", None, 10)
    ]
    alone = Compared({KERNELS: kernels(("Add", 0, 30))}, profile("22", 150))
    assert alone.by_key("collectives", "base_ns", "only_in") == {"all_reduce": (0, "other")}
