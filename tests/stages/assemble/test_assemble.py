"""Batch ids, the task join, the PMU merge and wait times, on the smallest dumps that tell."""

import struct

import polars as pl
import pytest

from pipeline.problems import PROBLEMS
from stages.assemble.batch_id import batches
from stages.assemble.pmu_merge import in_order
from stages.model.row_ids_and_steps import with_waits
from stages.model.tables.communication import COLLECTIVES, TRANSFERS
from stages.model.tables.device import COUNTERS, KERNELS, TASKS
from tests.support import tables_of
from tests.support.dumps import Dump, counted, ops, wall


def kernels_of(dump, tmp_path, *columns):
    return tables_of(dump.write(tmp_path), KERNELS)[KERNELS].select(columns).rows()


def test_a_flip_tells_apart_two_ops_with_one_task_id(tmp_path):
    dump = Dump()
    dump.op("before", 1, 1000, 1010)
    dump.flip(1050)
    dump.op("after", 1, 1100, 1120)

    assert kernels_of(dump, tmp_path, "name", "duration_ns") == [("before", 100), ("after", 200)]


def test_tasks_that_race_past_a_flip_belong_after_it_and_other_streams_stay():
    tasks = pl.DataFrame(
        {"stream": [1, 1, 2, 1, 1], "task": [65534, 0, 0, 1, 3], "tick": [10, 11, 12, 13, 20]}
    )
    flips = pl.DataFrame({"stream": [1], "limit": [2], "tick": [15]})

    assert batches(tasks, flips).tolist() == [0, 1, 0, 1, 1]


def test_an_old_driver_has_no_batches_so_a_keys_tasks_pair_in_turn(tmp_path):
    dump = Dump(driver=1)
    dump.op("first", 1, 1000, 1010)
    dump.op("second", 1, 1100, 1120)

    assert kernels_of(dump, tmp_path, "name", "duration_ns") == [("first", 100), ("second", 200)]


def test_tasks_whose_key_two_host_tasks_share_are_dropped_and_counted(tmp_path):
    dump = ops(2)
    dump.launch("twin", 1)

    tables = tables_of(dump.write(tmp_path), KERNELS, TASKS)

    assert tables[KERNELS]["name"].to_list() == ["op0"]
    assert tables[TASKS]["task_id"].to_list() == [0]
    assert counted(tables[PROBLEMS], "note")["shared_task_keys"] == 1


def test_the_last_description_in_a_launch_wins_and_another_threads_is_not_in_it(tmp_path):
    dump = ops(1)
    dump.node(dump.now + 4, "later")
    dump.node(dump.now + 5, "other thread", thread=8)

    assert kernels_of(dump, tmp_path, "name") == [("later",)]


def test_a_task_in_a_nested_launch_is_the_inner_ops(tmp_path):
    dump = Dump()
    dump.span(10, 100)
    dump.span(20, 30)
    for task, (tick, name) in enumerate([(25, "inner"), (50, "outer")]):
        dump.track(tick, task)
        dump.node(tick, name)
        dump.run(1000 + tick, 1001 + tick, task)

    assert kernels_of(dump, tmp_path, "name") == [("inner",), ("outer",)]


def test_hidden_types_are_left_out_but_a_communication_aiv_kernel_stays(tmp_path):
    dump = Dump()
    for task, (name, task_type) in enumerate(
        [("back", 3), ("bad", 11), ("comm", 9), ("SumAivKernel", 9), ("add", 0)]
    ):
        dump.op(name, task, 1000 + 100 * task, 1010 + 100 * task, task_type=task_type)

    assert kernels_of(dump, tmp_path, "name", "role", "wait_ns") == [
        ("SumAivKernel", "in_collective", 0),
        ("add", "compute", 900),
    ]


def test_block_counts_that_the_device_chose_override_the_hosts(tmp_path):
    dump = ops(2)
    dump.ts_track(15, 1100, struct.pack("<HHHH", 2, 1, 20, 2))

    assert kernels_of(dump, tmp_path, "block_num", "mix_block_num") == [(4, 0), (20, 40)]


def test_a_collective_lasts_as_long_as_its_master_tasks(tmp_path):
    dump = Dump()
    dump.collective("hcom_allReduce_", (3, 0, True), (4, 0, False), (3, 1, True))
    dump.run(1000, 1010, 0, stream=3)
    dump.run(900, 5000, 0, stream=4)
    dump.run(1020, 1100, 1, stream=3)
    group = str(dump.hash("group"))

    tables = tables_of(dump.write(tmp_path), KERNELS, COLLECTIVES, TRANSFERS)

    assert tables[KERNELS].select(
        "name", "task_id", "stream", "start_ns", "duration_ns"
    ).rows() == [(f"hcom_allReduce__{group[-3:]}_0_1", None, None, wall(1000), 1000)]
    assert tables[COLLECTIVES].select("kind", "group", "size_bytes").rows() == [
        ("all_reduce", group, 2048)
    ]
    assert tables[TRANSFERS]["is_master"].to_list() == [False, True, True]


def test_a_lost_pmu_record_does_not_shift_the_others_and_a_stray_one_is_counted(tmp_path):
    dump = ops(1)  # replayed twice more
    dump.run(2000, 2050, 0)
    dump.run(3000, 3050, 0)
    for end, cycles in ((2040, 222), (2500, 999), (3040, 333)):
        dump.pmu(end, 0, cycles)

    tables = tables_of(dump.write(tmp_path), COUNTERS)

    assert tables[COUNTERS].select("kernel_id", "aic_total_cycles").rows() == [(1, 222), (2, 333)]
    assert counted(tables[PROBLEMS], "note") == {"unused_counters": 1}


def test_records_with_no_time_go_to_a_keys_tasks_in_order_each_once():
    tasks = pl.DataFrame({"task_type": ["AI_CORE", "AI_CPU", "AI_CORE", "AI_CORE"]})
    keys, record_keys = pl.Series([5, 5, 6, 5]).to_numpy(), pl.Series([5, 6, 5, 5, 7]).to_numpy()

    assert in_order(tasks, keys, record_keys).tolist() == [0, 2, 3, -1, -1]


@pytest.mark.parametrize(("end", "utilization"), [(1200, 50.0), (1000, 0.0)])
def test_metrics_follow_from_cycles_blocks_and_cores(tmp_path, end, utilization):
    dump = Dump()
    dump.op("matmul", 0, 1000, end, blocks=5)
    dump.pmu(end, 0, cycles=4000, counters=(0, 1000, 0, 0, 0, 0, 200, 50))

    row = tables_of(dump.write(tmp_path), COUNTERS)[COUNTERS].row(0, named=True)

    assert row["aic_time_ns"] == 1600  # 4000 cycles at 1 GHz over 5 blocks, in 2 waves on 4 cores
    assert (row["aic_mac_ratio"], row["aic_mac_time_ns"], row["aic_icache_miss_rate"]) == (
        0.25,
        400,
        0.25,
    )
    assert (row["aiv_total_cycles"], row["aic_cube_fops"]) == (0, None)
    assert row["cube_utilization"] == utilization  # 1 us on each core, of 2


def test_core_times_are_unknown_at_level_0(tmp_path):
    dump = ops(1, level="l0")
    dump.pmu(1040, 0, cycles=4000, counters=(0, 1000, 0, 0, 0, 0, 0, 0))

    tables = tables_of(dump.write(tmp_path), COUNTERS, KERNELS)

    assert tables[COUNTERS].select("aic_time_ns", "aic_mac_ratio").rows() == [(None, 0.25)]
    assert tables[KERNELS].select("name", "op_type", "block_num").rows() == [("op0", "op0", None)]


def test_waits_are_exact_and_never_cross_devices():
    epoch = 1_736_408_883_704_643_212
    kernels = pl.DataFrame(
        {
            "device": [0, 0, 0, 1],
            "start_ns": [epoch, epoch + 208_124, epoch + 208_130, epoch + 900_000],
            "duration_ns": [100, 50, 1, 1],
        }
    )

    assert with_waits(kernels)["wait_ns"].to_list() == [0, 208_024, 0, 0]
