"""Every part of every assemble stage is a function of the tables that it declares."""

import shutil

import pytest

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.profile import Profile
from pipeline.stage import Options
from stages.assemble.batch_id import BATCH_ID
from stages.assemble.pmu_merge import PMU_MERGE
from stages.assemble.task_join import TASK_JOIN
from stages.assemble.wait_time import WAIT_TIME
from stages.model.tables import raw
from tests.stages.decode.test_damage import varied
from tests.support import frame, tables_of
from tests.support.aicpu import AicpuDump
from tests.support.dumps import ops

PARTS = [*BATCH_ID, *TASK_JOIN, PMU_MERGE, WAIT_TIME]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """What a whole run takes and gives. The dump is gone by the time that a test has them."""
    on_ai_cpu, records = AicpuDump(), varied()
    on_ai_cpu.op_times(2, 0, 1010, 1020)
    records.files |= on_ai_cpu.files
    dump = records.write(tmp_path_factory.mktemp("dump"))
    used = list(dict.fromkeys(table for part in PARTS for table in [*part.needs, *part.gives]))
    found = tables_of(dump, *used)
    shutil.rmtree(dump)
    return {table: table.conform(found[table]) for table in used}


def call_alone(part, tables):
    context = Context(Profile(None, "raw", None), device=0)
    return part.function({table: tables[table] for table in part.needs}, Options(), context)


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.function.__name__)
def test_a_part_called_on_frames_alone_gives_what_it_gives_in_a_run(part, tables):
    given = call_alone(part, tables)

    assert not given[part.gives[0]].is_empty()
    for table in part.gives:
        assert given[table].rows() == tables[table].rows()


def test_the_error_for_no_kernels_takes_its_counts_and_causes_from_tables(tables):
    [check] = [part for part in PARTS if raw.CHECKED_KERNELS in part.gives]
    empty = {
        raw.JOINED_KERNELS: raw.JOINED_KERNELS.empty(),
        raw.MATCH_COUNTS: frame(raw.MATCH_COUNTS, device_tasks=[3, 4], host_ops=[1, 1]),
        raw.DECODE_DAMAGE: frame(raw.DECODE_DAMAGE, detail=["A cause."]),
    }

    with pytest.raises(ProfileError, match=r"7 device tasks is one of the host's 2 ops\. A cause"):
        call_alone(check, tables | empty)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("type_info_dic", "there is no type_info_dic"), ("api_event", "api_event has no launch")],
)
def test_the_error_for_no_kernels_names_the_file_that_is_missing(tmp_path, name, cause):
    dump = ops(2).write(tmp_path)
    for path in dump.glob(f"host/data/*{name}*"):
        path.unlink()

    with pytest.raises(ProfileError, match=cause):
        tables_of(dump, raw.CHECKED_KERNELS)
