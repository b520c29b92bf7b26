"""The `load` stage: one part for each kind of exported profile."""

from pipeline.stage import Stage
from stages.load.kineto.stage import KINETO_LOAD

LOAD: tuple[Stage, ...] = (KINETO_LOAD,)
