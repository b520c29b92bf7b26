"""The `load` stage: one part for each kind of exported profile."""

from pipeline.stage import Stage
from stages.load.database.stage import DATABASE_LOAD
from stages.load.kineto.stage import KINETO_LOAD
from stages.load.text.stage import TEXT_LOAD

LOAD: tuple[Stage, ...] = (TEXT_LOAD, KINETO_LOAD, DATABASE_LOAD)
