"""Files of `FRAMEWORK` that are empty, or cut between two records."""

import pytest

from tests.support.framework import decode_worker, job, op

OPS = [op("aten::mm", 100 * n + 10, 100 * n + 30) for n in range(10)]


def jobs(late_thread=1):
    return [
        job(n + 1, 100 * n + 20, 100 * n + 40, 100 * n + 50, 1 if n < 4 else late_thread)
        for n in range(10)
    ]


@pytest.mark.parametrize(
    ("files", "problems"),
    [
        ({"op_range": OPS, "op_mark": jobs()}, []),
        ({"op_range": OPS[:4], "op_mark": jobs()}, [("lost_records", 6, "damage")]),
        ({"op_range": OPS[:4], "op_mark": jobs(late_thread=2)}, []),
        ({"op_mark": jobs()}, [("absent_records", 10, "note")]),
        ({"op_range": []}, [("empty_file", 1, "damage")]),
        ({"op_range": OPS, "op_mark": []}, [("empty_file", 1, "damage")]),
        ({"op_range": OPS, "memory_usage": []}, [("empty_file", 1, "damage")]),
    ],
)
def test_lost_ops_are_reported(tmp_path, files, problems):
    assert decode_worker(tmp_path, **files)[1] == problems
