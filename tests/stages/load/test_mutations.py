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
from stages.model.tables.samples import CANN_MEMORY
from tests.support import exports, tables_of
from tests.support.mutants import mutate

SEEDS = range(24)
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


def places_named(folder, stage):
    """The error that refuses the profile, or else the path of each damage row."""
    try:
        problems = tables_of(folder, *stage.gives, stages=["load"])[PROBLEMS]
    except ProfileError as error:
        return [str(error)]
    return problems.filter(severity="damage")["path"].to_list()


@pytest.mark.parametrize("kind", KINDS)
def test_each_file_that_is_cut_short_is_named(tmp_path, kind):
    write, stage = KINDS[kind]
    write(tmp_path / "profile")
    # The timeline is read in place of the first. The second would be a valid file with no row.
    left_out = ("task_time.csv", "step_trace_time.csv")
    paths = sorted(path for path in tmp_path.rglob("*.*") if path.name not in left_out)
    unnamed = []

    for path in paths:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2 if path.suffix == ".db" else -10])
        if not any(str(path) in place for place in places_named(tmp_path, stage)):
            unnamed.append(path.name)
        path.write_bytes(whole)

    assert paths
    assert unnamed == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_export_is_read_or_refused_by_name(tmp_path, kind):
    write, stage = KINDS[kind]
    reported = 0
    for seed in SEEDS:
        (folder := tmp_path / str(seed)).mkdir()
        write(folder / "profile")
        random = Random(seed)
        for path in sorted(folder.rglob("*.*")):
            mutate(path, random)

        places = places_named(folder, stage)

        assert all(place.startswith(str(folder)) for place in places), seed
        reported += bool(places)
    # Some changes, such as one name for another, leave a valid file.
    assert reported >= len(SEEDS) // 3


def test_damaged_framework_files_are_reported_and_never_a_failure(tmp_path):
    reported = 0
    for seed in SEEDS:
        context = exports.write_framework_files(folder := tmp_path / str(seed))
        random = Random(seed)
        for path in sorted(folder.glob("FRAMEWORK/*")):
            mutate(path, random)

        tables = framework(
            {CANN_MEMORY: CANN_MEMORY.empty(), STEP_MARKS: STEP_MARKS.empty()}, Options(), context
        )

        assert all(tables[table].schema == table.schema for table in FRAMEWORK.gives)
        reported += any(one.severity == "damage" for one in context.problems.listed())
    assert reported == len(SEEDS)
