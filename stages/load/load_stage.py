"""The `load` stage: one part for each kind of exported profile."""

from dataclasses import replace

from stages.load.database.read_database import DATABASE_LOAD
from stages.load.kineto.read_kineto import KINETO_LOAD
from stages.load.msprof_op import MSPROF_OP_LOAD
from stages.load.text.read_text_export import TEXT_LOAD

_DOC = "Read an exported profile: a text export, a database, a Kineto trace or `msprof op`."

LOAD = tuple(
    replace(part, doc=_DOC) for part in (TEXT_LOAD, KINETO_LOAD, DATABASE_LOAD, MSPROF_OP_LOAD)
)
