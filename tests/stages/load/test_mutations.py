"""However a file is damaged, it gives tables or an error that names it."""

from random import Random

import pytest

from pipeline.errors import ProfileError
from pipeline.problems import PROBLEMS
from pipeline.stage import Options
from stages.decode.framework.framework_stage import FRAMEWORK, framework
from stages.load.database.read_database import DATABASE_LOAD
from stages.load.kineto.read_kineto import KINETO_LOAD
from stages.load.text.read_text_export import TEXT_LOAD
from stages.model.tables.raw import STEP_MARKS
from tests.support import exports, tables_of
from tests.support.mutants import mutate

KINDS = {
    "text": (exports.write_text_export, TEXT_LOAD),
    "database": (exports.write_database_export, DATABASE_LOAD),
    "kineto": (exports.write_kineto_trace, KINETO_LOAD),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_files_that_are_mutated_reach_every_table(tmp_path, kind):
    write, stage = KINDS[kind]
    write(tmp_path / "profile")

    tables = tables_of(tmp_path, *stage.gives, stages=["load"])

    assert [table for table in stage.gives if tables[table].is_empty()] == []
    assert "damage" not in tables[PROBLEMS]["severity"]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_export_is_read_or_refused_by_name(tmp_path, kind, seed):
    write, stage = KINDS[kind]
    write(tmp_path / "profile")
    random = Random(seed)
    for path in sorted(tmp_path.rglob("*.*")):
        mutate(path, random)

    try:
        places = tables_of(tmp_path, *stage.gives, stages=["load"])[PROBLEMS]["path"].to_list()
    except ProfileError as error:
        places = [str(error)]

    assert all(place.startswith(str(tmp_path)) for place in places)


@pytest.mark.parametrize("seed", range(12))
def test_damaged_framework_files_are_never_a_failure(tmp_path, seed):
    context = exports.write_framework_files(tmp_path)
    random = Random(seed)
    for path in sorted(tmp_path.glob("FRAMEWORK/*")):
        mutate(path, random)

    tables = framework({STEP_MARKS: STEP_MARKS.empty()}, Options(), context)

    assert all(tables[table].schema == table.schema for table in FRAMEWORK.gives)
