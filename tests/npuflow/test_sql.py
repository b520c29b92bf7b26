import json

import polars as pl
import pytest

from npuflow._cli.sql_output import MAX_TABLE_ROWS, print_csv, print_json, print_table
from npuflow._cli.sql_query import run_query
from pipeline.errors import ConfigError, OutputError
from pipeline.table import TEXT
from tests.support import cli

START = 1_736_408_883_704_643_213


@pytest.fixture
def output(tmp_path):
    names = pl.Series(["=cmd()", "Mat\x1b[2JMul"], dtype=TEXT)
    tables = {
        "kernels/a": {"name": names[:1], "start_ns": [START]},
        "kernels/b": {"name": names[1:], "start_ns": [START + 1]},
        "groups/a": {"name": ["=cmd()"], "ranks": [[0, 1]]},
    }
    for name, columns in tables.items():
        path = tmp_path / "tables" / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame(columns).write_parquet(path)
    return tmp_path


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("select count(*) from KERNELS where lower(name) like 'mat%';", [(1,)]),
        ("-- note\nselect ranks from kernels join groups using (name)", [([0, 1],)]),
        (f"select start_ns - {START} from kernels where start_ns > {START}", [(1,)]),
        ("show tables", [("groups",), ("kernels",)]),
        ("describe kernels", [("name", "String"), ("start_ns", "Int64")]),
    ],
)
def test_queries_see_every_profile_and_plain_text(output, query, rows):
    assert run_query(output, query).rows() == rows


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select * from kernel", "Did you mean 'kernels'"),
        ("describe kernel", "Did you mean 'kernels'"),
        ("select start from kernels", "start_ns"),
        ("select (1", "query failed"),
        ("select * from read_csv('absent.csv')", "query failed.*absent.csv"),
        ("delete from kernels", "read-only"),
    ],
)
def test_a_mistake_is_named(output, query, message):
    with pytest.raises(ConfigError, match=message):
        run_query(output, query)


def test_a_folder_without_tables_and_a_broken_table_are_named(output):
    with pytest.raises(ConfigError, match="no tables"):
        run_query(output / "elsewhere", "select 1")
    (output / "tables/groups/a.parquet").write_bytes(b"cut off by a full disk")
    with pytest.raises(OutputError, match="cannot be read"):
        run_query(output, "select * from groups")


def test_a_table_shows_every_digit_and_no_control_character(output, capsys):
    print_table(run_query(output, "select * from kernels"))

    assert capsys.readouterr().out.splitlines()[2:] == [
        f"=cmd()         {START}",
        f"Mat\\x1b[2JMul  {START + 1}",
    ]


def test_a_long_table_says_what_it_left_out(capsys):
    print_table(pl.DataFrame({"n": range(MAX_TABLE_ROWS + 1)}))

    assert "1,000 of 1,001 rows" in capsys.readouterr().out


def test_csv_keeps_a_formula_as_text_and_joins_lists(output, capsys):
    print_csv(run_query(output, "select * from groups"))

    assert capsys.readouterr().out == "name,ranks\n'=cmd(),0;1\n"


@pytest.mark.parametrize("count", [0, 50_001])
def test_json_is_one_array_at_any_length(count, capsys):
    print_json(pl.DataFrame({"n": range(count)}))

    assert json.loads(capsys.readouterr().out) == [{"n": n} for n in range(count)]


def test_the_command_prints_exact_integers(output):
    done = cli("sql", output, "select * from kernels limit 1", "--format", "json")

    assert json.loads(done.stdout) == [{"name": "=cmd()", "start_ns": START}]


def test_the_command_says_when_the_run_has_not_finished(output):
    unfinished = cli("sql", output, "select count(*) from kernels")
    (output / "manifest.json").write_text("{}")
    finished = cli("sql", output, "select count(*) from kernels")

    assert (unfinished.returncode, unfinished.stdout) == (0, finished.stdout)
    assert "has not finished" in unfinished.stderr
    assert not finished.stderr
