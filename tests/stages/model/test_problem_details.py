import re

import pytest

from stages.model.messages import messages
from stages.model.messages.problem_details import chinese_details, problem_detail


def test_every_kind_of_problem_is_explained_in_chinese():
    chinese, kinds = chinese_details(), set(messages("report_problems", "zh"))

    assert set(chinese["details"]) == kinds, "see stages/model/messages/zh/problem_details.toml"
    assert {*chinese["labels"], *chinese["quoted"], *chinese["listed"]} <= kinds
    for kind in kinds - set(chinese["quoted"]):
        for severity in ("note", "damage"):
            text = problem_detail(kind, severity, "It is the host's. Copy it again.", "zh")
            assert re.search("[\u4e00-\u9fff]", text)
            assert not re.search("[a-z]+ [a-z]+ [a-z]+|Copy|host's", text)


@pytest.mark.parametrize(
    ("kind", "detail", "ending"),
    [
        (
            "slice_cut_off",
            "it has 1,024 bytes, and its .done file says 2,048.",
            "数：1,024、2,048。",
        ),
        ("missing_ranks", "No profile of ranks 1-3, 7.", "rank：1-3、7。"),
        ("clock_skew", "The clock of device 3 is 12.5 µs behind the host's.", "：3、12.5 µs。"),
        (
            "missing_column",
            "Table TASK has no column startNs, and is left out.",
            "：TASK、startNs。",
        ),
        (
            "repeated_capture",
            "It is the same capture as /data/运行/a.json.",
            "：/data/运行/a.json。",
        ),
        (
            "unreadable_cells",
            "Cells such as 'n a' under 'Duration(us)'.",
            "：'n a'、'Duration(us)'。",
        ),
        ("fused_kernels", "Kernels that do both: npu::mm_all_reduce.", "：npu::mm_all_reduce。"),
        ("unknown_events", "Events with no table: Python (3), Free (2).", "Python (3), Free (2)。"),
        ("failed_rule:mine", "It failed: KeyError.", "原始错误：It failed: KeyError."),
    ],
)
def test_the_names_and_figures_of_the_english_detail_are_kept(kind, detail, ending):
    assert problem_detail(kind, "damage", detail, "zh").endswith(ending)


def test_english_and_the_kinds_of_a_users_stage_stay_as_they_are():
    assert problem_detail("empty_file", "damage", "It is empty.", "en") == "It is empty."
    assert problem_detail("my_kind", "note", "My words.", "zh") == "My words."
