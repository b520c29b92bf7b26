import json

from pipeline.context import Context
from pipeline.problems import Problems
from pipeline.stage import Options
from stages.load.metadata_stage import metadata
from stages.model.tables.communication import GROUPS
from stages.model.tables.host import SETTINGS
from stages.sources.find import find_profiles
from tests.support.database import ONE_KERNEL, Text, write_database

JOB = {
    "ENV_VARIABLES": {"HCCL_ALGO": ""},
    "distributed_args": {"tensor_model_parallel_size": 2, "sequence_parallel": False},
    "parallel_group_info": {"group_name_19": {"group_name": "pp", "global_ranks": [0, 2]}},
}
OF_JOB = {"env.HCCL_ALGO": "", "tensor_parallel_size": "2", "sequence_parallel": "false"}
GROUP = ("3985310405473756128", "group_name_19", "pp", [0, 2])


def read(folder, **files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(contents), "utf-8-sig")
    (profile,) = find_profiles(folder, None, Problems())
    context = Context(profile)
    tables = metadata({}, Options(), context)
    kinds = [problem.kind for problem in context.problems.listed()]
    return dict(tables[SETTINGS].rows()), tables[GROUPS].rows(), kinds


def test_a_workers_files_give_its_settings_and_groups(tmp_path):
    config = {
        "common_config": {"record_shapes": True, "schedule": {"active": 3}},
        "experimental_config": {
            "_profiler_level": "Level2",
            "_aic_metrics": "ACL_AICORE_PIPE_UTILIZATION",
            "_gc_detect_threshold": None,
        },
    }
    files = {
        "profiler_info_0.json": {"config": config, "cann_version": "8.5.0"},
        "profiler_metadata.json": JOB,
        "ASCEND_PROFILER_OUTPUT/trace_view.json": [],
    }

    settings, groups, problems = read(tmp_path, **files)

    assert settings == OF_JOB | {
        "framework": "pytorch",
        "level": "2",
        "aic_metrics": "PipeUtilization",
        "record_shapes": "true",
        "schedule.active": "3",
        "cann_version": "8.5.0",
    }
    assert (groups, problems) == ([GROUP], [])


def test_a_database_on_its_own_states_the_same(tmp_path):
    rows = [{"name": Text(key), "value": Text(json.dumps(value))} for key, value in JOB.items()]
    write_database(tmp_path / "a.db", **ONE_KERNEL, META_DATA=rows)

    assert read(tmp_path) == (OF_JOB | {"schema_version": "1.2.0"}, [GROUP], [])


def test_a_raw_dump_states_its_level_and_counters(tmp_path):
    sample = {"profLevel": "l0", "ai_core_metrics": "PipeUtilizationExct"}

    settings, _, _ = read(tmp_path, **{"host/info.json": {}, "host/sample.json": sample})

    assert settings == {"level": "0", "aic_metrics": "PipeUtilization"}


def test_a_broken_file_is_reported_and_the_others_are_read(tmp_path):
    (tmp_path / "profiler_info_0.json").write_text('{"config": ')
    files = {"profiler_metadata.json": JOB, "ASCEND_PROFILER_OUTPUT/trace_view.json": []}

    assert read(tmp_path, **files) == (OF_JOB, [GROUP], ["unreadable_metadata"])
