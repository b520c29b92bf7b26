"""The `load` stage: one part for each kind of exported profile."""

from dataclasses import replace

from stages.load.database.stage import DATABASE_LOAD
from stages.load.kineto.stage import KINETO_LOAD
from stages.load.text.stage import TEXT_LOAD

_DOC = "Read an exported profile: a text export, a database or a Kineto trace."

LOAD = tuple(replace(part, doc=_DOC) for part in (TEXT_LOAD, KINETO_LOAD, DATABASE_LOAD))
