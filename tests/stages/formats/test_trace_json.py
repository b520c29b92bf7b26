import gzip
import json
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.formats import text_blocks
from stages.formats.row_storage import IN_MEMORY
from stages.formats.trace_json import chunks
from stages.formats.trace_json.chunks import TraceFile
from stages.formats.trace_json.event_columns import Chunk, unescaped
from stages.formats.trace_json.events import read_events
from stages.formats.trace_json.member_index import ARGS, OWN
from stages.load.event_times import only_timed


def everything(events):
    return {"all": events.select("name", "start_ns", "duration_ns", args={"n": ("n", pl.Int64)})}


def event(name="a", ts="1", args='{"n": 1}'):
    return f'{{"ph": "X", "name": "{name}", "args": {args}, "ts": {ts}, "dur": 2.5}}'


THREE = "[" + ", ".join(event(name) for name in "abc") + "]"


def read(folder, content):
    path, problems = folder / "trace.json", Problems()
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    file = TraceFile(path, problems)
    rows = read_events([file], everything, IN_MEMORY)["all"].read()
    header = file.header()
    return rows, {(one.kind, one.severity): one.count for one in problems.listed()}, header


@pytest.mark.parametrize(
    ("ts", "start_ns"),
    [
        ('"1736408883704643.212"', 1736408883704643212),
        ("1736408883704643.212", 1736408883704643212),
        ("1736408883704643", 1736408883704643000),
        ("1.5e3", 1500000),
        ('"soon"', None),
    ],
)
def test_a_time_keeps_its_nanoseconds(tmp_path, ts, start_ns):
    rows, _, _ = read(tmp_path, "[" + event(ts=ts, args='{"ts": 7, "n": 1}') + "]")

    assert rows.rows() == [("a", start_ns, 2500, 1)]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(json.loads(THREE), indent=2).replace("\n", "\r\n").encode(),
        json.dumps(json.loads(THREE), separators=(",", ":"), sort_keys=True).encode(),
        json.dumps(json.loads(THREE), separators=(" , ", " : ")).encode(),
        THREE.encode("utf-8-sig"),
        THREE.encode("utf-16"),
        THREE.encode("utf-16-be"),
        THREE.replace("}]", "},\n]").encode(),
        gzip.compress(THREE.encode()),
        gzip.compress(THREE[:50].encode()) + gzip.compress(THREE[50:].encode()),
    ],
    ids=["pretty", "sorted", "spaced", "bom", "utf16", "utf16be", "comma", "gzip", "two members"],
)
def test_every_way_of_saving_a_trace_gives_the_same_events(tmp_path, content):
    rows, problems, _ = read(tmp_path, content)

    assert rows.rows() == [(name, 1000, 2500, 1) for name in "abc"]
    assert problems == {}


def test_the_header_has_the_keys_on_both_sides_of_the_events(tmp_path):
    _, _, header = read(tmp_path, f'{{"before": [1], "traceEvents": {THREE}, "after": {{"x": 2}}}}')

    assert (header["before"], header["after"]) == ([1], {"x": 2})


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.text('{}[]",:\\ é名', max_size=70), max_size=5), st.integers(16, 400))
def test_no_name_and_no_block_size_moves_an_event_boundary(tmp_path_factory, names, block_bytes):
    events = [
        {"name": name, "args": {"text": name, "inner": [{"n": 0}], "n": n}, "ts": n, "dur": 1}
        for n, name in enumerate(names)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_blocks, "BLOCK_BYTES", block_bytes)
        text = json.dumps({"traceEvents": events}, ensure_ascii=False)
        rows, problems, _ = read(tmp_path_factory.mktemp("trace"), text)

    assert rows.rows() == [(name, n * 1000, 1000, n) for n, name in enumerate(names)]
    assert problems == {}


KEYS = st.sampled_from(["n", "name", "args", "ts", "a key of some length", "a key of some width"])
VALUES = st.recursive(
    st.none() | st.integers(-5, 2**62) | st.text('n":,{}[]\\名\n', max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.dictionaries(KEYS, VALUES | st.dictionaries(KEYS, VALUES)), max_size=5),
    st.sampled_from(
        [{}, {"indent": 2}, {"separators": (",", ":")}, {"separators": (" , ", " : ")}]
    ),
)
def test_members_are_those_that_a_json_parser_finds(events, spacing):
    other_digits = re.sub(r"[1-6]\b", "7", json.dumps(events))
    events = events + json.loads(other_digits) * 6
    members = Chunk.if_valid(json.dumps(events, **spacing)[1:-1].strip().encode())
    key = "a key of some length"
    fields = {"n": ("n", pl.Int64), "long": (key, TEXT)}

    for depth, objects in ((OWN, events), (ARGS, [one.get("args") for one in events])):
        rows = unescaped(pl.DataFrame(members.read(fields, depth, np.arange(len(events)))))

        for (number, text), one in zip(rows.rows(), objects, strict=True):
            stated = one if isinstance(one, dict) else {}
            assert number == (stated["n"] if isinstance(stated.get("n"), int) else None)
            if isinstance(stated.get(key), str | None):
                assert text == stated.get(key)
            else:
                assert text == json.dumps(stated[key], separators=(",", ":"))


def test_events_that_differ_only_in_digits_share_a_sample_and_keep_their_own_values():
    events = [event(f"op{n}", f"{n}0", f'{{"n": [{n}, "a b"]}}') for n in range(1, 6)]

    chunk = Chunk.if_valid(",\n  ".join(events).encode())

    assert chunk.samples.events == 2  # the last has no comma after it
    own = chunk.read({"name": ("name", TEXT), "ts": ("ts", pl.Int64)}, OWN, np.array([1, 3]))
    args = chunk.read({"n": ("n", TEXT)}, ARGS, np.array([1, 3]))
    assert pl.DataFrame(own + args).rows() == [("op2", 20, '[2,"a b"]'), ("op4", 40, '[4,"a b"]')]


@pytest.mark.parametrize(
    ("valid", "invalid"),
    [("11", "01"), ("-11", "-01"), (r'"\ud700"', r'"\ud800"'), (r'"\uD100"', r'"\uD900"')],
)
def test_a_digit_that_makes_an_event_invalid_is_not_hidden_by_a_valid_event(valid, invalid):
    mixed = [valid] * 8 + [invalid, valid]

    assert Chunk.if_valid(", ".join(event(ts=ts) for ts in [valid] * 9).encode())
    assert not Chunk.if_valid(", ".join(event(ts=ts) for ts in mixed).encode())


@pytest.mark.parametrize(
    "args", ['{"list": [{"n": 7}, {"n": 8}], "n": 1}', '{"s": "}, {", "n": 1}']
)
def test_what_only_looks_like_the_start_of_an_event_starts_none(tmp_path, args):
    rows, problems, _ = read(tmp_path, "[" + ", ".join([event(args=args)] * 9) + "]")

    assert rows["n"].to_list() == [1] * 9
    assert problems == {}


@pytest.mark.parametrize(("value", "read_as"), [('"12"', 12), ("12.0", 12), ("1e3", 1000)])
def test_a_whole_number_may_be_text_or_a_float(tmp_path, value, read_as):
    rows, _, _ = read(tmp_path, "[" + event(args=f'{{"n": {value}}}') + "]")

    assert rows["n"].to_list() == [read_as]


def test_the_events_between_two_stray_quotes_are_read(tmp_path):
    names = ["a", 'one " quote', "b", "c", 'one " more', "d"]

    rows, problems, _ = read(tmp_path, "[" + ",\n".join(map(event, names)) + "]")

    assert rows["name"].to_list() == ["a", "b", "c", "d"]
    assert problems == {("malformed_events", "damage"): 2}


@pytest.mark.parametrize("lost_bytes", [2, 20, 40, 50])
def test_a_trace_that_is_cut_off_gives_what_came_before(tmp_path, lost_bytes):
    rows, problems, header = read(tmp_path, f'{{"rank": 3, "traceEvents": {THREE[:-lost_bytes]}')

    assert rows["name"].to_list() == ["a", "b"]
    assert problems == {("trace_cut_off", "damage"): 1}
    assert header["rank"] == 3


def test_zeros_where_a_copy_has_not_arrived_are_a_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_EVENT_BYTES", 1000)

    rows, problems, _ = read(tmp_path, THREE[:-20].encode() + bytes(5000))

    assert rows["name"].to_list() == ["a", "b"]
    assert problems == {("trace_cut_off", "damage"): 1}


@pytest.mark.parametrize("name", ['load "train" split', 'a 5" disk'])
def test_quotes_that_kineto_did_not_escape_stay_in_the_name(tmp_path, name):
    bare = f'{{"ph": "X", "name": "{name}", "pid": 1, "ts": 1, "dur": 1}}'

    rows, problems, _ = read(tmp_path, f"[{event('a')}, {bare}, {event('c')}]")

    assert rows["name"].to_list() == ["a", name, "c"]
    assert problems == {("invalid_text", "note"): 1}


def test_a_compressed_trace_that_is_cut_off_gives_what_came_before(tmp_path):
    rows, problems, _ = read(tmp_path, gzip.compress(THREE.encode(), compresslevel=0)[:-30])

    assert rows["name"].to_list() == ["a", "b"]
    assert problems == {("corrupt_gzip", "damage"): 1, ("trace_cut_off", "damage"): 1}


def test_stray_bytes_in_a_name_are_replaced_and_counted(tmp_path):
    rows, problems, _ = read(tmp_path, THREE.encode().replace(b'"b"', b'"b\xff\x01!"'))

    assert rows["name"].to_list() == ["a", "b\ufffd !", "c"]
    assert problems == {("invalid_text", "note"): 2}


def test_what_profilers_write_against_the_rules_of_json_is_read(tmp_path):
    odd = event(r"C:\data\\x\n", args='{"GB/s": inf, "id": 123456789012345678901234, "n": 5}')

    rows, problems, _ = read(tmp_path, f"[{odd}, {event()}]")

    assert rows.select("name", "n").rows() == [("C:\\data\\x\n", 5), ("a", 1)]
    assert problems == {}


@pytest.mark.parametrize("bad", [event('one " quote'), event('two "quotes" here'), "17", "[1]"])
def test_a_malformed_event_is_counted_and_its_neighbours_are_read(tmp_path, bad):
    rows, problems, _ = read(tmp_path, f"[{event('a')}, {bad}, {event('c')}]")

    assert rows["name"].drop_nulls().to_list() == ["a", "c"]
    assert problems == {("malformed_events", "damage"): 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("<html>", "has no list of events"),
        ('{"other": 1}', "has no list of events"),
        ("[" * 1000, "nested more than 100 levels"),
        (f"[{event(args='[' * 200 + ']' * 200)}]", "nested more than 100 levels"),
        ('{"traceEvents": [], "x": ' + "[" * 200 + "]" * 200 + "}", "nested more than 100 levels"),
    ],
    ids=range(6),
)
def test_what_is_no_trace_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(ProfileError, match=f"trace.json: .*{cause}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("module", "limit", "cause"),
    [
        (text_blocks, "RATIO_FROM_BYTES", "more than 200 times its size"),
        (text_blocks, "MAX_BYTES", "the limit for a trace"),
        (chunks, "MAX_EVENT_BYTES", "has an event of more than"),
    ],
)
def test_a_trace_past_a_size_limit_is_refused(tmp_path, monkeypatch, module, limit, cause):
    monkeypatch.setattr(module, limit, 1000)

    with pytest.raises(ProfileError, match=cause):
        read(tmp_path, gzip.compress(b'[{"name": "' + b"x" * 1_000_000))


@pytest.mark.parametrize(("other_ns", "kept"), [(10**18, [10**18]), (5000, [0, 5000])])
def test_time_0_is_a_time_only_in_a_trace_that_starts_there(tmp_path, other_ns, kept):
    rows = pl.DataFrame({"start_ns": [0, other_ns, other_ns], "duration_ns": [9, 9, -1]})
    problems = Problems()

    timed = only_timed({"all": Spilled.held(rows)}, tmp_path, problems, IN_MEMORY)["all"].read()

    assert timed["start_ns"].to_list() == kept
    assert [one.count for one in problems.listed()] == [3 - len(kept)]
