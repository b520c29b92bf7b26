"""The `structure` stage. Its parts revise the readers' tables, in this order."""

from stages.analyze.structure.find_steps import STEP_PARTS

STRUCTURE = (*STEP_PARTS,)
