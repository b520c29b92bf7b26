from stages.model.tables.layers import FOLDED_LAYER, LAYERS, MODULE_TIME, SLOW_LAYERS
from stages.simulate import Job, write_job
from tests.support import DATA, needs_shared, tables_of


def passes(layers):
    """The direction and the number of layers of each pass of the first profile."""
    own = layers.filter(profile=layers["profile"][0])
    counts = own.group_by("pass_id", "direction", maintain_order=True).len()
    return counts.select("direction", "len").rows()


def test_a_simulated_job_has_its_layers_in_every_microbatch(tmp_path):
    write_job(Job(tensor_parallel=2, layers=4, microbatches=2, steps=2), tmp_path / "job")

    tables = tables_of(tmp_path / "job", LAYERS, SLOW_LAYERS)

    assert passes(tables[LAYERS]) == [("forward", 4), ("backward", 4)] * 4
    assert tables[SLOW_LAYERS].is_empty()


@needs_shared
def test_qwen_has_24_layers_of_54_kernels_in_each_of_its_three_passes():
    tables = tables_of(DATA / "raw/910b-l0-qwen/dump", LAYERS, FOLDED_LAYER)

    assert passes(tables[LAYERS]) == [("forward", 24)] * 3
    assert set(tables[LAYERS]["kernel_count"]) == {54}
    types = tables[FOLDED_LAYER]["op_type"].to_list()
    assert (types[:2], types[-2:], len(types)) == (["Cast", "Pows"], ["MatMulV2", "Add"], 54)


@needs_shared
def test_the_first_stage_of_a_pipeline_runs_two_microbatches_forward_and_then_backward():
    layers = tables_of(DATA / "exported/four-ranks-partial", LAYERS)[LAYERS]

    assert passes(layers) == [("forward", 14)] * 2 + [("backward", 14)] * 2


@needs_shared
def test_resnet50_has_the_blocks_that_follow_the_first_of_each_stage():
    layers = tables_of(DATA / "exported/gpu/resnet50-2021", LAYERS)[LAYERS]

    # Its stages have 3, 4, 6 and 3 blocks.
    assert passes(layers)[:4] == [("forward", count) for count in (2, 3, 5, 2)]


@needs_shared
def test_alexnet_has_no_layers_and_its_five_convolutions_are_one_module_row():
    tables = tables_of(DATA / "exported/two-ranks/text/level1/rank0_ascend_pt", LAYERS, MODULE_TIME)

    assert tables[LAYERS].is_empty()
    convolutions = tables[MODULE_TIME].filter(module="Conv2d")
    assert convolutions.select("instances", "forward_ns").rows() == [(5, 1_116_440)]
