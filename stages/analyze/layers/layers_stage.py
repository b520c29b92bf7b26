"""The `layers` stage."""

from functools import partial

from pipeline.stage import Stage
from stages.analyze.layers.expert_load import expert_load
from stages.analyze.layers.find_layers import find_layers
from stages.analyze.layers.fold_layers import LayerOptions, fold_layers
from stages.analyze.layers.module_calls import OP_COLUMNS
from stages.analyze.layers.module_time import module_time
from stages.analyze.layers.op_type_sequence import KERNEL_COLUMNS
from stages.model.tables.account import SEGMENTS
from stages.model.tables.analysis import EFFICIENCY
from stages.model.tables.device import KERNELS
from stages.model.tables.host import OPS
from stages.model.tables.layers import EXPERT_LOAD, FOLDED_LAYER, LAYERS, MODULE_TIME, SLOW_LAYERS
from stages.model.tables.structure import EXPERT_WORK, STEP_LABELS

_COLUMNS = {
    KERNELS: ("device", *KERNEL_COLUMNS),
    SEGMENTS: ("kernel_id", "state", "duration_ns"),
    EFFICIENCY: ("kernel_id", "flops", "tflops"),
    OPS: OP_COLUMNS,
}
_part = partial(Stage, scope="device", options=LayerOptions, columns=_COLUMNS)

LAYERS_STAGE = (
    _part(find_layers, (KERNELS, OPS, STEP_LABELS), (LAYERS,)),
    _part(
        fold_layers,
        (LAYERS, KERNELS, SEGMENTS, EFFICIENCY, STEP_LABELS),
        (FOLDED_LAYER, SLOW_LAYERS),
    ),
    _part(expert_load, (KERNELS, EXPERT_WORK, LAYERS, STEP_LABELS), (EXPERT_LOAD,)),
    _part(module_time, (KERNELS, OPS, EFFICIENCY), (MODULE_TIME,)),
)
