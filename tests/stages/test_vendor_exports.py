"""Every real and constructed dump gives the CSVs that the vendor's exporter makes of it."""

import runpy

import pytest

import npuflow
from tests.support import DATA, ROOT, SHARED, needs_shared

CASES = sorted(
    path.parent for folder in ("raw", "oracle") for path in (DATA / folder).glob("*/dump")
)
CASES += [DATA / "oracle-next" / name for name in ("hccl-aicpu", "mc2", "aicpu-ops", "dpu-track")]
USUAL = ("op_summary", "task_time", "op_statistic", "api_statistic", "communication_statistic")


@needs_shared
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_export_equals_the_vendors(case, tmp_path):
    differences = runpy.run_path(SHARED / "tools" / "diff_csv.py")["differences"]

    other_differences = runpy.run_path(SHARED / "tools" / "diff_outputs.py")["output_differences"]

    result = npuflow.run(ROOT / "configs" / "export.yaml", input=case / "dump", output=tmp_path)

    found = {}
    for theirs in (case / "expected").rglob("*.csv"):
        profile = "*" if theirs.parent.name == "expected" else theirs.parent.name
        [ours] = tmp_path.glob(f"csv/{profile}/{theirs.name}")
        python_path = (theirs.parent / "python-path").exists()
        found[str(theirs.relative_to(case))] = (
            differences(ours, theirs, python_path)
            if theirs.stem in USUAL
            else other_differences(ours, theirs)
        )
    assert len(found) >= 3
    assert {name: lines for name, lines in found.items() if lines} == {}
    assert result.exit_code == 0
