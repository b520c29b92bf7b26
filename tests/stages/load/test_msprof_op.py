import pytest

from pipeline.errors import ProfileError
from pipeline.problems import PROBLEMS, Problems
from stages.model.tables.device import COUNTERS, DEVICES, KERNELS
from stages.sources.find import find_profiles
from tests.support import DATA, needs_shared, tables_of
from tests.support.msprof_op import PIPES, SUMMARY, write_launch


def read(path):
    return tables_of(path, KERNELS, COUNTERS, DEVICES, stages=["load"])


def found(path):
    return [(one.path, one.kind) for one in find_profiles(path, None, Problems())]


def test_a_launch_is_a_kernel_with_no_start(tmp_path):
    tables = read(write_launch(tmp_path / "renamed"))

    columns = ["device", "name", "task_type", "kind", "start_ns", "duration_ns", "block_num"]
    assert tables[KERNELS][columns].rows() == [
        (2, "add_0", "AI_VECTOR_CORE", "vector", None, 10_500, 1)
    ]
    assert tables[COUNTERS]["aiv_vec_ratio", "aiv_vec_time_ns", "aic_mac_ratio"].rows() == [
        (0.25, 2625, 0)
    ]
    assert tables[PROBLEMS]["kind", "severity"].rows() == [("no_start_times", "note")]


def test_blocks_are_combined_for_each_kind_of_core(tmp_path):
    (tmp_path / "OpBasicInfo.csv").write_text(SUMMARY + "fused,mix,31,1,2,0,7,1800,1800,\n")
    (tmp_path / "PipeUtilization.csv").write_text(
        PIPES
        + "0,cube0,20,2000,10,0.5,NA,NA,NA,NA,\n"
        + "0,vector0,NA,NA,NA,NA,10,1000,8,0.8,\n"
        + "0,vector1,NA,NA,NA,NA,30,3000,12,0.4,\n"
    )
    (tmp_path / "Memory.csv").write_text(
        "block_id,sub_block_id,aic_total_cycles,aiv_total_cycles,read_main_memory_datas(KB),\n"
        "0,cube0,2100,NA,7,\n0,vector0,NA,1100,1,\n0,vector1,NA,3100,2,\n"
    )

    tables = read(tmp_path)

    row = tables[COUNTERS].row(0, named=True)
    assert (row["aic_total_cycles"], row["aiv_total_cycles"]) == (2000, 4000)
    assert (row["aic_mac_ratio"], row["aiv_vec_ratio"]) == (0.5, 0.5)  # by cycles, so not 0.6
    assert (row["aiv_time_ns"], row["aiv_vec_time_ns"]) == (20_000, 10_000)
    assert (row["aic_read_main_memory_datas_kb"], row["aiv_read_main_memory_datas_kb"]) == (7, 3)
    assert tables[KERNELS]["kind"].to_list() == ["matmul"]


@pytest.mark.parametrize("device_folder", ["", "device2"])
def test_the_launches_of_one_run_are_one_profile_in_their_order(tmp_path, device_folder):
    run = tmp_path / "mine"
    for number in range(12):
        folder = run / device_folder / "add_0" / str(number)
        write_launch(folder, us=number + 1, vec_ratio=number / 100, ending=f"_2026010{number}")

    tables = read(tmp_path)

    assert found(tmp_path) == [(run, "msprof_op")]
    assert tables[KERNELS]["duration_ns"].to_list() == list(range(1000, 13_000, 1000))
    assert tables[COUNTERS]["kernel_id", "aiv_vec_ratio"].row(11) == pytest.approx((11, 0.11))


def test_a_users_numbered_repeats_stay_apart(tmp_path):
    repeats = [write_launch(tmp_path / variant / "0") for variant in "ab"]

    assert [path for path, _ in found(tmp_path)] == repeats


def test_launches_that_share_a_folder_get_their_own_counters(tmp_path):
    write_launch(tmp_path, vec_ratio=0.1, ending="_old")
    write_launch(tmp_path, vec_ratio=0.9, ending="_new")

    assert read(tmp_path / "OpBasicInfo_new.csv")[COUNTERS]["aiv_vec_ratio"].to_list() == [0.9]
    assert len(found(tmp_path)) == 2


def test_a_summary_that_a_spreadsheet_saved_under_another_name_is_read(tmp_path):
    rows = SUMMARY.upper().replace(",", ";") + "add_0;vector;10,5;1;NA;2;77;1800;1800;\n"
    (tmp_path / "mine.csv").write_text(f"My kernel\n\n{rows}", "utf-16", newline="\r\n")

    assert read(tmp_path)[KERNELS]["name", "duration_ns"].rows() == [("add_0", 10_500)]


def test_rows_of_totals_are_neither_launches_nor_blocks(tmp_path):
    write_launch(tmp_path)
    totals = {"OpBasicInfo": "Total,,10.5,1,,,,,,", "PipeUtilization": "0,Sum,,,,,10.5,18900,,,"}
    for name, row in totals.items():
        with (tmp_path / f"{name}.csv").open("a") as file:
            print(row, file=file)

    tables = read(tmp_path)

    assert tables[KERNELS]["name"].to_list() == ["add_0"]
    assert tables[COUNTERS]["aiv_total_cycles"].to_list() == [18_900]
    assert {"no_time", "no_block"} < set(tables[PROBLEMS]["kind"])


def test_a_damaged_counter_file_leaves_the_duration(tmp_path):
    (write_launch(tmp_path) / "PipeUtilization.csv").write_text("")

    tables = read(tmp_path)

    assert (tables[KERNELS].height, tables[COUNTERS].height) == (1, 0)
    assert tables[PROBLEMS].filter(severity="damage")["kind"].to_list() == ["unreadable_file"]


def test_a_launch_that_was_not_measured_is_refused(tmp_path):
    (tmp_path / "OpBasicInfo.csv").write_text(SUMMARY + "add_0,vector,NA,1,NA,2,77,1800,1800,\n")

    with pytest.raises(ProfileError, match="no kernel with a name and a number"):
        read(tmp_path)


def test_a_summary_that_ends_inside_the_duration_is_refused(tmp_path):
    (tmp_path / "OpBasicInfo.csv").write_text(SUMMARY + "add_0,vector,15")

    with pytest.raises(ProfileError, match="no kernel with a name and a number"):
        read(tmp_path)


@pytest.mark.parametrize("cycles", ["1e308", "9" * 30, "-1"])
def test_a_value_that_no_counter_can_have_is_damage(tmp_path, cycles):
    block = f"0,vector0,NA,NA,NA,NA,10,{cycles},8,0.8,\n"
    (write_launch(tmp_path) / "PipeUtilization.csv").write_text(PIPES + block)

    tables = read(tmp_path)

    assert (tables[KERNELS].height, tables[COUNTERS].height) == (1, 0)
    assert "no counter can be" in tables[PROBLEMS].filter(severity="damage")["detail"].item()


@needs_shared
def test_a_real_result_equals_its_files():
    tables = read(DATA / "more-real/msprof-op/board")

    assert tables[KERNELS]["name", "duration_ns"].rows() == [
        ("hamming_dist_top_k_custom_0", 152_300)
    ]
    row = tables[COUNTERS].row(0, named=True)
    assert (row["aiv_mte2_time_ns"], row["aiv_r0_read_cache_hit"]) == (81_882, 2025)
    assert row["aiv_mte2_ratio"] == pytest.approx(0.549007)
    assert "damage" not in tables[PROBLEMS]["severity"]
