"""The `structure` stage. Its parts revise the readers' tables, in this order."""

from stages.analyze.structure.find_collectives import FIND_COLLECTIVES
from stages.analyze.structure.find_steps import STEP_PARTS

STRUCTURE = (FIND_COLLECTIVES, *STEP_PARTS)
