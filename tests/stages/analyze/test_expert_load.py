"""The experts' work by layer and step."""

import polars as pl

from stages.analyze.layers.expert_load import expert_load
from stages.model.tables.device import KERNELS
from stages.model.tables.layers import EXPERT_LOAD, LAYERS
from stages.model.tables.structure import EXPERT_WORK, STEP_LABELS


def test_a_partial_step_does_not_lower_a_layers_mean():
    ids = {"device": 0, "kernel_id": [0, 1, 2]}
    columns = {
        KERNELS: {**ids, "step": [1, 1, 2], "duration_ns": [40, 60, 40]},
        EXPERT_WORK: {**ids, "run": [0, 0, 1]},
        STEP_LABELS: {"step": [1, 2], "is_partial": [False, True]},
        LAYERS: {},
    }
    tables = {table: table.conform(pl.DataFrame(one)) for table, one in columns.items()}

    load = expert_load(tables, None, None)[EXPERT_LOAD]

    assert load.select("step", "layer", "expert_ns").rows() == [(1, 0, 100)]
