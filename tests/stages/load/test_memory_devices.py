import pytest

from stages.model.memory_devices import on_profile_devices
from stages.model.tables.host import MEMORY
from tests.support import context_of, frame, tables_of
from tests.support.database import compute, load, task, write_database


@pytest.mark.parametrize(
    ("indexes", "devices", "expected", "unplaced"),
    [
        ([0, 0], [4], [4, 4], []),
        ([4, 4], [4], [4, 4], []),
        ([1, 0], [1, 2], [2, 1], []),
        ([1, 1], [0, 1], [1, 1], []),
        ([0, 3, 3], [3], [0, 3, 3], []),
        ([0, 1, 1], [5], [None, 5, 5], [1]),
        ([1, 1], [4, 5], [None, None], [2]),
        ([1, 1], [], [1, 1], []),
    ],
)
def test_torchs_index_becomes_the_number_of_the_device(indexes, devices, expected, unplaced):
    memory = frame(MEMORY, device=indexes, component=["framework"] * len(indexes))
    context = context_of()

    assert on_profile_devices(memory, devices, context)["device"].to_list() == expected
    assert [problem.count for problem in context.problems.listed()] == unplaced


def test_rows_of_cann_have_the_number_of_the_device_already():
    components = ["framework", "cann", "process", "PTA+GE", "PTA+GE"]
    memory = frame(MEMORY, device=[0, 4, 0, 0, 4], component=components)

    assert on_profile_devices(memory, [4], context_of())["device"].to_list() == [4, 4, 0, 4, 4]


def test_a_text_export_has_its_memory_on_the_device_of_its_kernels(tmp_path):
    (tmp_path / "kernel_details.csv").write_text(
        "Device_id,Name,Type,Accelerator Core,Start Time(us),Duration(us)\n"
        "4,Add,Add,AI_VECTOR_CORE,1700000000000150.001,10\n"
    )
    (tmp_path / "operator_memory.csv").write_text(
        "Name,Size(KB),Allocation Time(us),Device Type\naten::add,1,1700000000000140.001,NPU:0\n"
    )

    assert tables_of(tmp_path, MEMORY)[MEMORY]["device"].to_list() == [4]


def test_a_database_has_its_memory_on_the_device_of_its_kernels(tmp_path):
    path = write_database(
        tmp_path / "a.db",
        TASK=[task(1, 100, 130, deviceId=4)],
        COMPUTE_TASK_INFO=[compute(1)],
        MEMORY_RECORD=[{"component": "PTA", "timestamp": 17, "totalReserved": 8, "deviceId": 0}],
    )

    assert load(path)[0][MEMORY]["device"].to_list() == [4]
