"""Whatever a raw dump holds, the export gives its files or an error that names the dump."""

import json
import re
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from npuflow import ProfileError
from stages.simulate import Job, write_job
from tests.support.dumps import csv_rows, export

EXTREMES = [0, 1, 0x7F, 0x8000, 0xFFFF, 2**31, 2**32 - 1, 2**62 - 1, 2**63, 2**64 - 1]
ODD_JSON = [None, "", -1, 0, 1e308, "nan", 2**62 - 1, 2**70, [], {}, True, "0x", "\ud800"]
ODD_TEXT = [*map(str, EXTREMES), "-1", "", "9" * 5000, "\0", "\xff"]

# numpy only warns of a number that overflows.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
fuzzed = settings(
    max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


@pytest.fixture(scope="module")
def spoil(tmp_path_factory):
    """Exports a copy of a simulated dump, in which `change` has rewritten one of some files."""
    folder = tmp_path_factory.mktemp("fuzz")
    write_job(Job(data_parallel=2, steps=1, layers=1, microbatches=1), folder / "job")
    [whole] = folder.glob("job/*rank0*/PROF_*")
    dump, output = folder / "PROF_1", folder / "out"

    def run(data, names, change):
        for old in (dump, output):
            shutil.rmtree(old, ignore_errors=True)
        shutil.copytree(whole, dump)
        files = sorted(path for path in dump.rglob("*") if re.fullmatch(names, path.name))
        path = data.draw(st.sampled_from(files))
        path.write_bytes(change(path.read_bytes()))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NPUFLOW_DEBUG", "1")  # or a fault would pass for a failed profile
            try:
                result = export(dump, output)
            except ProfileError as error:
                assert str(dump) in str(error)
            else:
                assert 0 < len(csv_rows(result, "op_summary")) == result.tables["kernels"].height

    return run


@fuzzed
@given(data=st.data())
def test_extreme_value_in_a_field_of_some_records(spoil, data):
    def change(whole):
        width = data.draw(st.sampled_from([2, 4, 8]))
        value = (data.draw(st.sampled_from(EXTREMES)) % 256**width).to_bytes(width, "little")
        stride = data.draw(st.sampled_from([40, 64, 128, 256, len(whole)]))
        spoiled = bytearray(whole)
        for at in range(data.draw(st.integers(1, 12)) * width, len(whole) - width, stride):
            spoiled[at : at + width] = value
        return spoiled

    spoil(data, r".*(?<!_dic)\.slice_\d+", change)


@fuzzed
@given(data=st.data())
def test_odd_value_in_the_metadata(spoil, data):
    def change(whole):
        holder = document = json.loads(whole)
        key = data.draw(st.sampled_from(sorted(holder)))
        if key in ("DeviceInfo", "CPU"):
            holder = holder[key][0]
            key = data.draw(st.sampled_from(sorted(holder)))
        holder[key] = data.draw(st.sampled_from(ODD_JSON))
        return json.dumps(document).encode()

    spoil(data, r"(info\.json|sample\.json|start_info)[.\d]*", change)


@fuzzed
@given(data=st.data())
def test_odd_number_in_a_dictionary_a_clock_log_or_a_done_file(spoil, data):
    def change(whole):
        start, end = data.draw(st.sampled_from([one.span() for one in re.finditer(rb"\d+", whole)]))
        return whole[:start] + data.draw(st.sampled_from(ODD_TEXT)).encode("latin1") + whole[end:]

    spoil(data, r".*_dic\.slice_\d+|.*_start\.log[.\d]*|.*track.*\.done", change)
