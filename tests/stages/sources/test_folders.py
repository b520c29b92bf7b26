import json

import pytest

from tests.stages.sources.test_find import DUMP, dump, find, write

OLD_EXPORT = [
    f"{DUMP}/{name}"
    for name in (
        "timeline/msprof.json",
        "device_4/timeline/msprof_4_1_1.json",
        "device_4/timeline/hccl_4_1_1.json",
        "device_4/summary/op_summary_4_1_1.csv",
        "device_5/timeline/msprof_5_1_1.json",
    )
]


@pytest.mark.parametrize("raw", [(), dump()])
@pytest.mark.parametrize("start", ["", DUMP, f"{DUMP}/device_4", f"{DUMP}/device_4/timeline"])
def test_the_timeline_and_summary_folders_of_a_dump_are_one_profile(tmp_path, raw, start):
    write(tmp_path, *OLD_EXPORT, *raw)

    assert find(tmp_path, start) == ([(DUMP, "text", None)], [])


@pytest.mark.parametrize(
    ("activities", "expected"),
    [
        (["CPU"], ([("w", "cpu_only", 3)], [("w", "cpu_only")])),
        ([], ([], [("w", "empty_profile")])),
        (["CPU", "NPU"], ([], [("w", "empty_profile")])),
    ],
)
def test_a_worker_with_no_dump_is_whole_unless_it_recorded_the_npu(tmp_path, activities, expected):
    config = {"common_config": {"activities": [f"ProfilerActivity.{one}" for one in activities]}}
    info = {"profiler_info_3.json": json.dumps({"config": config})}
    write(tmp_path / "w", "FRAMEWORK/torch.op_range", **info)

    assert find(tmp_path) == expected
