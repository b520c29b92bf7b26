import polars as pl
import pytest

from pipeline.table import TEXT
from stages.model.task_roles import copy_or_wait, role_by_type


@pytest.mark.parametrize(
    ("task_type", "outside_ops", "by_type"),
    [
        ("MEMCPY_ASYNC", "copy", "copy"),
        ("SDMA_SQE", "copy", "copy"),
        ("SDMA", "copy", "communication"),
        ("EVENT_WAIT_SQE", "wait", "wait"),
        ("Notify Wait", "wait", "communication"),
        ("KERNEL_AIVEC", None, "compute"),
        ("EVENT_RECORD", None, None),
    ],
)
def test_a_type_gives_a_role(task_type, outside_ops, by_type):
    types = pl.Series([task_type, None], dtype=TEXT)

    assert copy_or_wait(types).to_list() == [outside_ops, None]
    assert role_by_type(types).to_list() == [by_type, None]
