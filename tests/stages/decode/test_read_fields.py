import numpy as np
import pytest

from pipeline.errors import ProfileError
from stages.decode.read_fields import read_fields
from stages.decode.record_boundaries import FilePiece
from stages.formats.cann_records import layout

RECORD = layout(40, number=(1, "<u4"), pair=(8, ("<i8", 2)))


def test_records_that_straddle_files_and_blocks_are_read_whole(tmp_path):
    records = np.zeros(40_000, RECORD)
    records["number"], records["pair"] = np.arange(40_000), np.arange(80_000).reshape(-1, 2)
    data = records.tobytes()
    (first := tmp_path / "0").write_bytes(b"odd" + data[:700_001])
    (second := tmp_path / "1").write_bytes(data[700_001:] + b"odd")

    fields = read_fields([FilePiece(first, 3, 700_001), FilePiece(second, 0, 899_999)], RECORD)

    assert np.array_equal(fields["number"], records["number"])
    assert np.array_equal(fields["pair"], records["pair"])


def test_a_file_that_shrank_is_named(tmp_path):
    (path := tmp_path / "slice_0").write_bytes(bytes(50))

    with pytest.raises(ProfileError, match="slice_0: shrank"):
        read_fields([FilePiece(path, 0, 80)], RECORD)
