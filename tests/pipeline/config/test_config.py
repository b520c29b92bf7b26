from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.config.loading import load_config
from pipeline.errors import ConfigError
from pipeline.plan.planner import Plan

CLEAN = "# 配置\ninput: 数据/a b\noutput: out\nstages:\n  - parquet\n"


def load(folder, text, **options):
    path = folder / "run.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(path, **options)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "gbk"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_config_is_read_however_it_was_saved(tmp_path, encoding, newline):
    saved = load(tmp_path, CLEAN.replace("\n", newline).encode(encoding))

    assert saved == load(tmp_path, CLEAN)
    assert saved.input == (tmp_path / "数据/a b",)


def bomb(line):
    levels = (line.format(n=n, refs=", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 12))
    return "a0: &a0 {x: 1}\n" + "\n".join(levels)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stage: [csv]", "stage: unknown key. Did you mean 'stages'"),
        ("origin: x\nstages: [csv]", "origin: unknown key"),
        ("csv: {}\nstages: [csv]", "csv: unknown key. It is a stage"),
        ("stages: [totl]", "stages.totl: there is no stage 'totl'. Did you mean 'total'"),
        ("stages: [numbers: {scal: 2}]", "stages.numbers.scal: unknown key. Did you mean 'scale'"),
        ("stages: [numbers: {chunk: 0}]", "stages.numbers.chunk: Input should be greater than 0"),
        ("stages: [numbers: 3]", "stages.numbers: must hold keys"),
        ("stages:\n- numbers:\n  scale: 2", "options indented under it"),
        ("stages: [total, total]", "stages.total: is listed twice"),
        ("stages: [sided]\ninput: a", "stages.sided: needs two runs"),
        ("stages: []", "stages: list at least one"),
        ("stages: [csv]\nexecutor: {kind: locl}", "executor.kind: .* Did you mean 'local'"),
        ("stages: [csv]\nexecutor: local", r"executor: must hold keys \(kind, threads"),
        ("stages: [csv]\nexecutor: {kind: address}", "needs either 'address' or 'scheduler_file'"),
        ("stages: [csv]\nexecutor: {workers: 2}", "'workers' needs 'kind: local'"),
        ("stages: [csv]\nexecutor: {tls: {ca-file: a}}", "Did you mean 'ca_file'"),
        ("stages: [csv]\nselect: {ranks: []}", "select.ranks: the list is empty"),
        ("stages: [csv]\nselect: {ranks: [-1]}", "select.ranks.0: .* or equal to 0"),
        ("stages: [csv]\ninput: {base: a, others: b}", "input.others: .* Did you mean 'other'"),
        ("stages: [csv]\ninput: [[a]]", "input: write a path"),
        ("stages: [csv]\ninput: ${NOT_SET_}/a", "input: the environment variable NOT_SET_"),
        ("stages: [csv]\noutput: 4711", "output: .* Put it in quotes"),
        ("stages: [csv]\nselect: {ranks: 0-3}", r"as in \[0, 1\], not '0-3'"),
        ("stages: [csv]\nselect: {steps: 1:30}", "select.steps.0: write a number"),
        ("stages: [csv]\nselect: {ranks: yes}", "select.ranks.0: write a number"),
        ("stages: [csv]\nselect: {ranks: 0,1}", "Put a list in brackets"),
        ("stages: [csv]\nexecutor: {threads: 80000}", "less than or equal to 1024"),
        ("stages: [csv]\nexecutor: {wait_s: .inf}", "executor.wait_s: .* finite number"),
        (f"stages: [numbers: {{scale: {2**63}}}]", "line 1: the number .* is too large"),
        ("stages: [csv，parquet]", "character '，': type ','"),
        ("stages: [csv]\nexecutor:\n\xa0\xa0kind: local", "no-break character"),
        ("stages:\n\u3000- csv\n", "line 2: .* full-width space"),
        ("stages: [csv]\ninput:a\n", "line 2: .* a space after the colon"),
        ("stages: [csv]\t# sinks", "line 1: .* has a tab"),
        pytest.param("version: 0x" + "f" * 9000, "reads version 1", id="digits"),
        pytest.param("stages: [csv]\ninput: " + "a/" * 9000, "is not a path", id="path"),
        pytest.param(f"[&a {'a' * 9000}{', *a' * 200}]", "or 1 MiB", id="long aliases"),
        ("stages: [csv]\noutput: a\noutput: b", "line 3: the key 'output' is given twice"),
        ("version: 2\nstages: [csv]", "reads version 1, not 2"),
        ("stages:\n\t- csv", "line 2: .* has a tab"),
        ("output：out\nstages: [csv]", "line 1: .* full-width"),
        ("input: */rank0\nstages: [csv]", "glob that starts with"),
        ('input: "D:\\dumps"\nstages: [csv]', "single quotes"),
        ("", "must hold keys"),
        ("a: &a [*a]", "an alias holds itself"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        pytest.param("[" * 5000, "nested too deeply", id="deep"),
        pytest.param(bomb("a{n}: &a{n} [{refs}]"), "over 100,000 values", id="aliases"),
        pytest.param(bomb("a{n}: &a{n} {{<<: [{refs}]}}"), "over 100,000 values", id="merges"),
        pytest.param("#" * (1 << 21), "over 1 MiB", id="large"),
        (b"\x1f\x8b\x08\x00\xff", "is not text"),
    ],
)
def test_mistake_names_the_file_the_key_and_the_cure(toys, tmp_path, text, message):
    with pytest.raises(ConfigError, match=f"run.yaml: .*{message}"):
        Plan(load(tmp_path, text))


def test_numbers_are_decimal_and_a_date_is_a_name(tmp_path):
    config = load(tmp_path, "stages: [csv]\nselect: {ranks: [008, 010]}\noutput: 2026-01-02")

    assert (config.select.ranks, config.output) == ((8, 10), tmp_path / "2026-01-02")


def test_deleted_working_directory_is_named(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()

    with pytest.raises(ConfigError, match="working directory that was deleted"):
        load_config({"stages": ["csv"]}, input="a")


def test_paths_follow_the_place_where_they_were_written(tmp_path, monkeypatch):
    (tmp_path / "configs").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JOB", "4711")
    text = "input: {base: ../a, other: b}\noutput: out/${JOB}\nstages: [csv]"

    config = load(tmp_path / "configs", text, settings=["input.other=c"])

    assert (config.input.base, config.input.other) == ((tmp_path / "a",), (tmp_path / "c",))
    assert config.output == tmp_path / "configs/out/4711"
    assert load(tmp_path / "configs", text, output=Path("${JOB}")).output == tmp_path / "${JOB}"


def test_parent_of_a_linked_folder_is_the_real_one(tmp_path):
    (tmp_path / "real/configs").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real/configs")

    assert load(tmp_path / "link", "input: ../a\nstages: [csv]").input == (tmp_path / "real/a",)


def test_setting_under_one_alias_leaves_the_other(tmp_path):
    text = "stages:\n- csv: &both {tables: [tasks]}\n- parquet: *both"

    config = load(tmp_path, text, settings=["csv.tables=[api]"])

    assert config.stages == {"csv": {"tables": ["api"]}, "parquet": {"tables": ["tasks"]}}


def test_setting_adds_and_drops_stages(tmp_path):
    config = load(tmp_path, CLEAN, settings=["stages.parquet=false", "csv=true"])

    assert config.stages == {"csv": {}}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("select.ranks", "write key.path=value"),
        ("parqet.tables=a", "Did you mean 'parquet'"),
        ("stages.parqet=false", "Did you mean 'parquet'"),
        ("output.folder=a", "'output' is a value"),
    ],
)
def test_bad_setting_is_refused(tmp_path, setting, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, CLEAN, settings=[setting])


KEYS = "version input output select ranks stages executor kind tls cert base other parquet tables"
WORDS = st.sampled_from([*KEYS.split(), "", "\0", "..", "${", "\ud800", 1, None, True, 0.5])
VALUES = st.recursive(
    WORDS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2)
)
TOKENS = [
    *KEYS.split(),
    *"[]{},:-?&*!|>'\"\n\t#",
    ": ",
    "\n  ",
    "!!int ",
    "!!bool ",
    "<<",
    "&a ",
    "*a",
]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.dictionaries(st.sampled_from(KEYS.split()[:7]), VALUES, max_size=2))
def test_any_mapping_is_a_plan_or_a_config_error(data):
    try:
        assert Plan(load_config({"stages": ["parquet"], **data})).options()
    except ConfigError as error:
        assert str(error).startswith("config: ")


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(KEYS.split()), st.lists(st.sampled_from(TOKENS), max_size=8).map("".join))
def test_any_setting_is_a_plan_or_a_config_error(key, text):
    try:
        assert Plan(load_config({"stages": ["parquet"]}, settings=[f"{key}={text}"])).options()
    except ConfigError as error:
        assert str(error).startswith(("config: ", "--set "))
