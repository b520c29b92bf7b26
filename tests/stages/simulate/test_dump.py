"""Reading a simulated dump gives back what was planted in it."""

import re

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pipeline.errors import OutputError
from pipeline.problems import PROBLEMS
from stages.model.tables.communication import COLLECTIVES, GROUPS, TRANSFERS
from stages.model.tables.device import COUNTERS, DEVICES, FLIPS, FREQUENCY, KERNELS
from stages.model.tables.host import API, MEMORY, OPS, SETTINGS, STEPS
from stages.simulate import Fault, Job, write_job
from stages.simulate.sizing import device_tasks
from tests.support import cli, tables_of

MS, GIB = 1_000_000, 1 << 30
SMALL = {"layers": 1, "steps": 2}
JOBS = {
    "pipeline, RDMA, flips and small slices": Job(
        **SMALL,
        tensor_parallel=2,
        pipeline_parallel=2,
        ranks_per_host=3,
        first_task_id=65_530,
        slice_bytes=9_999,
    ),
    "two devices at level 2": Job(**SMALL, data_parallel=2, devices=2, level=2),
    "level 0": Job(**SMALL, pipeline_parallel=2, level=0),
    "faults": Job(
        **SMALL,
        data_parallel=2,
        faults=[
            Fault(kind="ai_cpu", rank=0),
            Fault(kind="dynamic_shape", rank=1),
            Fault(kind="stream_sync", rank=1),
            Fault(kind="retransmission"),
        ],
    ),
}
NOT_PLANTED = ["op_id", "counter_headers"]


def comparable(frame):
    frame = frame.drop(NOT_PLANTED, strict=False).cast({pl.Categorical: pl.String})
    return frame.sort(name for name in ("rank", "device", "start_ns", "name") if name in frame)


def read_back(job, folder, *tables):
    write_job(job, folder)
    return tables_of(folder, *tables)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_reader_finds_the_planted_tables(job, tmp_path):
    planted = write_job(job, tmp_path).tables

    found = tables_of(tmp_path, KERNELS, COLLECTIVES, TRANSFERS, STEPS, GROUPS, DEVICES)

    for table, frame in planted.items():
        assert_frame_equal(comparable(found[table]), comparable(frame))
    assert found[PROBLEMS].is_empty()


def test_export_of_a_dump_with_no_framework_gives_the_stored_answers(tmp_path):
    write_job(Job(**SMALL, data_parallel=2, framework=False), tmp_path / "job")

    done = cli("export", tmp_path / "job", "-o", tmp_path / "out")

    assert done.returncode == 0, done.stderr
    columns = ["profile", "rank", "name", "start_ns", "duration_ns", "wait_ns"]
    assert_frame_equal(
        comparable(pl.read_parquet(tmp_path / "out/tables/kernels/*.parquet").select(columns)),
        comparable(pl.read_parquet(tmp_path / "job/answers/kernels.parquet").select(columns)),
    )
    assert not list(tmp_path.glob("job/*/FRAMEWORK"))


def test_task_ids_wrap_with_a_flip(tmp_path):
    found = read_back(Job(**SMALL, first_task_id=65_532), tmp_path, KERNELS, FLIPS)

    # The copy of the batch took 65,532.
    assert found[KERNELS]["task_id"].head(4).to_list() == [65_533, 65_534, 1, 2]
    assert found[FLIPS].select("stream", "number").rows() == [(2, 1)]


def test_count_of_device_tasks_is_that_of_the_task_log(tmp_path):
    answers = write_job(Job(**SMALL, data_parallel=2), tmp_path)

    [log] = tmp_path.glob("*rank0*/PROF_*/device_0/data/stars_soc*slice_0")
    assert log.stat().st_size == 2 * 64 * device_tasks(answers.job_events)


@pytest.mark.parametrize(("faults", "mhz"), [([], 1800), ([Fault(kind="frequency_drop")], 1440)])
def test_counters_agree_with_the_durations_at_the_logged_clock(tmp_path, faults, mhz):
    found = read_back(Job(**SMALL, faults=faults), tmp_path, KERNELS, COUNTERS, FREQUENCY)

    kernels = found[KERNELS].join(found[COUNTERS], "kernel_id")
    busy = pl.max_horizontal("aic_time_ns", "aiv_time_ns") / pl.col("duration_ns")
    assert len(kernels) == len(found[KERNELS])
    assert kernels.select(busy.round(3).unique()).item() == 0.98
    assert found[FREQUENCY]["mhz"].to_list() == [mhz]


def test_every_kernel_has_its_op_and_forward_ops_have_modules(tmp_path):
    found = read_back(Job(**SMALL), tmp_path, KERNELS, OPS)

    ops = found[OPS].select("op_id", "module_id", op="name")
    modules = ops.select(module_id="op_id", module="op")
    kernels = found[KERNELS].join(ops, "op_id").join(modules, "module_id", how="left")
    assert len(kernels) == len(found[KERNELS])
    assert kernels.filter(op_type="SwiGlu").select("op", "module").unique().rows() == [
        ("npu::npu_swiglu", "nn.Module: ParallelMLP_0")
    ]


def test_backward_range_shares_the_sequence_number_of_its_forward_op(tmp_path):
    ops = read_back(Job(**SMALL), tmp_path, OPS)[OPS]

    forward = ops.filter(name="npu::npu_swiglu")["sequence"].to_list()
    assert len(set(forward)) == 4
    assert ops.filter(name="NpuSwigluBackward0", is_backward=True)["sequence"].to_list() == forward


def test_faults_of_the_host_are_in_its_records(tmp_path):
    kinds = ("memory_ops", "garbage_collection", "stream_sync")
    job = Job(**SMALL, faults=[Fault(kind=kind, size=12) for kind in kinds])

    found = read_back(job, tmp_path, API, OPS, SETTINGS)

    assert found[API].filter(name="aclrtMalloc")["duration_ns"].sum() == 2 * 12 * MS
    assert found[OPS].filter(kind="gc")["duration_ns"].to_list() == [12 * MS] * 2
    assert found[SETTINGS].filter(key="env.ASCEND_LAUNCH_BLOCKING")["value"].item() == "1"


def test_only_a_leak_outlives_its_step(tmp_path):
    job = Job(**SMALL, faults=[Fault(kind="memory_growth", size=1024)])

    memory = read_back(job, tmp_path, MEMORY)[MEMORY]

    kept = memory.filter(pl.col("release_ns").is_null(), kind="allocation")
    assert kept.select("step", "size_bytes").rows() == [(1, GIB), (2, GIB)]
    assert kept["allocated_bytes"].to_list() == [21 * GIB, 22 * GIB]


def test_memory_is_on_the_devices_of_the_dump_and_named_after_operators(tmp_path):
    found = read_back(Job(**SMALL, data_parallel=2, devices=2), tmp_path, MEMORY, OPS)

    allocations = found[MEMORY].filter(kind="allocation")
    assert set(allocations.select("rank", "device").rows()) == {(0, 0), (0, 1), (1, 2), (1, 3)}
    assert {"empty_tensor", "malloc_workspace"} <= set(found[OPS]["name"])
    names = allocations.select("component", pl.col("name").cast(pl.String).str.extract(r"(\w+)::"))
    assert set(names.rows()) == {("framework", "aten"), ("framework", "npu"), ("workspace", "npu")}


def test_no_two_modules_have_one_id(tmp_path):
    write_job(Job(**SMALL), tmp_path)

    [names] = tmp_path.glob("*/FRAMEWORK/torch.python_tracer_hash")
    ids = re.findall(rb"######(\d+)", names.read_bytes())
    assert len(set(ids)) == len(ids) == 5


def test_device_records_straddle_slices_whose_sizes_are_stated(tmp_path):
    write_job(Job(**SMALL, slice_bytes=1000), tmp_path)

    [first] = tmp_path.glob("*/PROF_*/device_0/data/stars_soc*slice_0")
    assert first.stat().st_size == 1000  # 15 records and 40 bytes
    assert first.with_name(f"{first.name}.done").read_text().startswith("filesize:1000\n")


def test_earlier_simulation_is_replaced_whole_and_other_files_stay(tmp_path):
    write_job(Job(**SMALL, data_parallel=3, slice_bytes=5000), tmp_path / "used")
    (tmp_path / "used/notes.txt").write_text("mine")

    write_job(Job(**SMALL), tmp_path / "used")

    write_job(Job(**SMALL), tmp_path / "new")
    (tmp_path / "new/notes.txt").write_text("mine")
    assert contents(tmp_path / "used") == contents(tmp_path / "new")


def test_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "answers").mkdir()
    (tmp_path / "answers/mine.txt").write_text("mine")
    before = contents(tmp_path)

    with pytest.raises(OutputError, match="did not write it"):
        write_job(Job(), tmp_path)

    assert contents(tmp_path) == before


def test_file_in_place_of_the_folder_is_explained(tmp_path):
    (tmp_path / "job").write_text("mine")

    with pytest.raises(OutputError, match=r"job: cannot be written: File exists\. Choose another"):
        write_job(Job(), tmp_path / "job")
