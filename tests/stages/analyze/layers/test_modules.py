import polars as pl

from stages.analyze.layers.layers_stage import LAYERS_STAGE
from stages.analyze.op_tree import OP_TREE
from stages.model.tables.analysis import EFFICIENCY
from stages.model.tables.host import HOST_OPS
from stages.model.tables.layers import LAYERS, MODULE_TIME
from tests.support import frame, through
from tests.support.models import US, running


def called(text, given=None):
    """Runs the stage on a text such as `Net_0( Linear_0( MatMul ) )`: modules around kernels.

    `MatMul#3` has autograd's number 3, and `MatMul#-3` computes its gradient.
    """
    ops, open_modules, types, launchers = [], [], [], []
    for time, word in enumerate(text.split()):
        op = {"op_id": len(ops), "thread": 1, "start_ns": time * 10, "duration_ns": 5}
        if word == ")":
            module = open_modules.pop()
            module["duration_ns"] = time * 10 - module["start_ns"]
        elif word.endswith("("):
            ops.append(op | {"name": f"nn.Module: {word[:-1]}", "kind": "module"})
            open_modules.append(ops[-1])
        else:
            op_type, _, number = word.partition("#")
            autograd = (
                {"sequence": abs(int(number)), "is_backward": "-" in number} if number else {}
            )
            ops.append(op | {"name": "aten::op", "kind": "op"} | autograd)
            types.append(op_type)
            launchers.append(op["op_id"])
    tables = running(" ".join(types), op_id=pl.Series(launchers))
    tables[HOST_OPS] = HOST_OPS.conform(pl.DataFrame(ops, infer_schema_length=None))
    return through([OP_TREE, *LAYERS_STAGE], tables | (given or {}))


def layer(name, number, experts=1):
    mlps = "".join(f"MLP_{number * 100 + n}( Linear_{n}( MatMul ) Gelu ) " for n in range(experts))
    return f"{name}_{number}( Attention_{number}( Linear_9( MatMul ) FlashAttention ) {mlps}) "


def test_the_layer_is_neither_the_model_nor_a_wrapper_nor_an_expert():
    def chunk(number):
        wrapped = (
            f"CheckpointWrapper_{n}( {layer('DecoderLayer', n, experts=12)}) "
            for n in range(3 * number, 3 * number + 3)
        )
        return f"GPTModel_{number}( {''.join(wrapped)}) "

    layers = called((chunk(0) + chunk(1)) * 2)[LAYERS]

    assert layers["module"].to_list() == [f"DecoderLayer_{n}" for n in range(6)] * 2
    assert layers["layer"].to_list() == list(range(6)) * 2
    assert layers.select("source", "kernel_count").unique().rows() == [("modules", 26)]


def test_a_dense_layer_of_another_class_is_a_layer_too():
    stack = layer("DenseLayer", 0) + "".join(layer("MoeLayer", n, 3) for n in range(3))

    layers = called(f"Model_0( Embedding_0( GatherV2 ) {stack})")[LAYERS]

    assert layers["module"].to_list() == ["DenseLayer_0", "MoeLayer_0", "MoeLayer_1", "MoeLayer_2"]


def test_modules_that_hold_no_others_are_no_layers():
    text = "Net_0( Conv2d_0( Conv2D ) ReLU_0( Relu ) Conv2d_1( Conv2D ) Linear_0( MatMul ) )"

    assert called(text)[LAYERS].is_empty()


def test_a_module_has_the_time_of_its_kernels_and_of_their_gradients():
    text = (
        "Net_0( Linear_0( MatMul#1 ) ReLU_0( Relu#2 ) Linear_1( MatMul*3#3 hcom_allReduce_ ) ) "
        "MatMul*2#-3 ReluGrad#-2 ApplyAdamW*2"
    )
    flops = frame(EFFICIENCY, device=[0, 0], kernel_id=[0, 2], flops=[1e9, 3e9])

    rows = called(text, {EFFICIENCY: flops})[MODULE_TIME]

    columns = (
        "path",
        "instances",
        "forward_ns",
        "backward_ns",
        "communication_ns",
        pl.col("share").round(6),
    )
    assert rows.select(*columns, "tflops").rows() == [
        ("Net", 1, 50 * US, 30 * US, 10 * US, 0.8, 100),
        ("Net/Linear", 2, 40 * US, 20 * US, 10 * US, 0.6, 100),
        ("Net/ReLU", 1, 10 * US, 10 * US, None, 0.2, None),
    ]
