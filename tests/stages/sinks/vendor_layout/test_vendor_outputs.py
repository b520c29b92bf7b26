"""The timelines, databases and summaries equal the vendor's, by `diff_outputs.py`."""

import json
import re
import runpy

import pytest

from tests.support import DATA, SHARED, needs_shared
from tests.support.vendor_layout import write_layout

NEXT = DATA / "oracle-next"
CASES = {
    **{one.name: (DATA / "oracle" / one.name / "dump", one) for one in NEXT.glob("vendor-*/*")},
    **{one.parent.name: (one.parent / "dump", one) for one in NEXT.glob("*/expected")},
    **{name: (DATA / "raw" / name / "dump",) * 2 for name in ("910b-l0-add", "910b-l0-qwen")},
    "l2-cache": (DATA / "more-real" / "l2-cache",) * 2,
}
COMPARED = (
    r"(msprof|communication|communication_matrix|trace_view|ascend_pytorch_profiler|analysis"
    r"|step_trace_time)(?:_\d{14})?(\.json|\.db|(?<=time)\.csv)(?:\.gz)?"
)

# The faults that docs/vendor-differences.md lists, and what changed between the vendor's releases.
EXPANDED_TIMES = r"Communication Time Info/(Transit|Wait|Synchronization|Idle) Time"
OLDER_RELEASE = (
    r"AI Core Freq|ENUM_HCCL_\w+: \d+ rows|lacks \['mixBlockDim'\]|'PLACE_HOLDER_SQE'"
    r"|'[sf]'\): 4173 events, the vendor has 4101"  # arrows to the 72 event waits
)
EXPECTED = {
    "hccl-aicpu": EXPANDED_TIMES,
    "mstx": r"118 slices, the vendor has 118; \[\(\('captured'",
    "samples-device": r"'HCCS', 'C'\): 30 events, the vendor has 28",
    **dict.fromkeys(("910b-l0-add", "910b-l0-qwen", "l2-cache"), OLDER_RELEASE),
}


def remove_local_copies(matrix):
    """The vendor lacks the AI CPU's, and an op with other links than its is not compared at all."""
    ops = {
        name: {pair: link for pair, link in links.items() if link["Transport Type"] != "LOCAL"}
        for name, links in json.loads(matrix.read_bytes()).items()
    }
    matrix.write_text(json.dumps(ops))


@needs_shared
@pytest.mark.parametrize("case", sorted(CASES))
def test_layout_equals_the_vendors(case, tmp_path):
    differences = runpy.run_path(SHARED / "tools" / "diff_outputs.py")["output_differences"]
    dump, expected = CASES[case]

    folders = write_layout(dump, tmp_path)

    found = []
    for theirs in expected.rglob("*"):
        if name := re.fullmatch(COMPARED, theirs.name):
            [folder] = [one for one in folders if len(folders) == 1 or one.name in theirs.parts]
            paths = folder.rglob(f"{name[1]}*{name[2]}")
            [ours] = [one for one in paths if re.fullmatch(rf"{name[1]}(_\d{{14}})?", one.stem)]
            if case in ("hccl-aicpu", "mc2") and name[1] == "communication_matrix":
                remove_local_copies(ours)
            found.append(differences(ours, theirs))
    if case == "aicpu-ops":  # the one case that has only CSVs
        found.append(differences(*(next(one.rglob("aicpu_mi*")) for one in (folders[0], expected))))
    assert found
    known = EXPECTED.get(case, "$^")
    assert [line for lines in found for line in lines if not re.search(known, line)] == []
