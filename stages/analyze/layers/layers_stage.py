"""The `layers` stage."""

from pipeline.stage import Stage
from stages.analyze.layers.expert_load import expert_load
from stages.analyze.layers.find_layers import find_layers
from stages.analyze.layers.fold_layers import LayerOptions, fold_layers
from stages.analyze.layers.module_time import module_time
from stages.model.tables.account import SEGMENTS
from stages.model.tables.analysis import EFFICIENCY
from stages.model.tables.device import KERNELS
from stages.model.tables.host import OPS
from stages.model.tables.layers import EXPERT_LOAD, FOLDED_LAYER, LAYERS, MODULE_TIME, SLOW_LAYERS
from stages.model.tables.structure import EXPERT_WORK, STEP_LABELS

LAYERS_STAGE = (
    Stage(find_layers, (KERNELS, OPS, STEP_LABELS), (LAYERS,), "device", LayerOptions),
    Stage(
        fold_layers,
        (LAYERS, KERNELS, SEGMENTS, EFFICIENCY, STEP_LABELS),
        (FOLDED_LAYER, SLOW_LAYERS),
        "device",
        LayerOptions,
    ),
    Stage(expert_load, (KERNELS, EXPERT_WORK, LAYERS), (EXPERT_LOAD,), "device", LayerOptions),
    Stage(module_time, (KERNELS, OPS, EFFICIENCY), (MODULE_TIME,), "device", LayerOptions),
)
