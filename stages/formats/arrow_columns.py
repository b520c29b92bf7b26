"""Hands an array of pyarrow to polars."""

from types import SimpleNamespace
from typing import Any

import polars as pl


def from_arrow(array: Any) -> pl.Series:
    # Given the array itself, polars would import pyarrow.compute, which takes a tenth of a second.
    return pl.Series(SimpleNamespace(__arrow_c_array__=array.__arrow_c_array__))
