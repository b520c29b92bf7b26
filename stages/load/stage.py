"""The `load` stage: one part for each kind of exported profile."""

from pipeline.stage import Stage

LOAD: tuple[Stage, ...] = ()
