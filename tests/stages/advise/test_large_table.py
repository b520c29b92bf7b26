"""A rule sees the same rows of a spilled table as of a frame."""

import polars as pl

from pipeline.spilled import Spilled
from stages.advise.device_view import DeviceView
from stages.advise.large_table import LargeTable
from stages.model.tables.account import CLOCK_SKEW
from stages.model.tables.device import KERNELS
from stages.model.tables.host import STEPS


def test_lookup_gives_the_whole_frame_on_the_devices_clock(monkeypatch):
    monkeypatch.setattr("pipeline.spilled._SCAN", 2)
    kernels = pl.DataFrame({"device": [0, 0, 1, 0, 0], "launch_ns": [10, 20, 30, 40, 50]})
    large = LargeTable(Spilled.held(KERNELS.conform(kernels))).filter(pl.col("device") == 0)
    skew = CLOCK_SKEW.conform(pl.DataFrame({"device": [0], "skew_ns": [3]}))

    view = DeviceView({KERNELS: large, STEPS: STEPS.empty(), CLOCK_SKEW: skew})

    assert view[KERNELS].schema == KERNELS.schema
    assert view[KERNELS]["launch_ns"].to_list() == [7, 17, 37, 47]
    assert view.rows(KERNELS, "device", where=pl.col("launch_ns") > 38).rows() == [(0,)]
