import gzip
import json

import pytest

from pipeline.encodings import encoding_of
from pipeline.problems import Problems
from stages.formats import text_blocks
from stages.model.tables.device import KERNELS
from stages.sources.small_json import read_object
from tests.support.exports import task
from tests.support.traces import problems_of, text_tables

ENCODINGS = ["utf-8", "utf-8-sig", "gbk", "utf-16", "utf-16-le", "utf-16-be"]
NAMES = [*["Add"] * 40, "矩阵乘法"]
FILES = {
    "kernel_details.csv": "Name,Start Time(us),Duration(us)\n"
    + "".join(f"{name},{n + 1},1\n" for n, name in enumerate(NAMES)),
    "trace_view.json": json.dumps(
        [task(name, n * 20, "AI_CORE", n) for n, name in enumerate(NAMES)], ensure_ascii=False
    ),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("name", FILES)
def test_a_name_in_a_late_block_is_read_in_any_encoding(
    tmp_path, monkeypatch, name, suffix, encoding
):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 101)
    raw = FILES[name].encode(encoding)
    (tmp_path / (name + suffix)).write_bytes(gzip.compress(raw) if suffix else raw)

    tables, context = text_tables(tmp_path)

    assert tables[KERNELS]["name"].to_list() == NAMES
    assert problems_of(context) == ({("assumed_encoding", "note"): 1} if encoding == "gbk" else {})


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_a_block_may_end_inside_a_character(tmp_path, monkeypatch, encoding):
    text = "name,矩阵乘法,1\n" * 9
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))

    for size in range(16, 40):
        monkeypatch.setattr(text_blocks, "BLOCK_BYTES", size)
        assert b"".join(text_blocks.text_blocks(tmp_path / "a.csv", Problems())).decode() == text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_metadata_is_read_in_any_encoding(tmp_path, encoding):
    (tmp_path / "a.json").write_bytes('{"host": "主机"}'.encode(encoding))

    assert read_object(tmp_path / "a.json", Problems()) == {"host": "主机"}


def test_utf8_that_is_valid_gbk_too_stays_utf8():
    assert encoding_of("# 前向ü反向\ninput: a\n".encode()) == "utf_8"
