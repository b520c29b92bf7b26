"""`npuflow timeline`, on a simulated job whose clocks differ and on a folder of release 0.1."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import polars as pl
import pytest
from typer.testing import CliRunner

from npuflow._cli.app import app
from pipeline.errors import ConfigError, OutputError
from pipeline.storage.stored_tables import StoredTables
from stages.simulate import Fault, Job, write_job
from stages.sinks.trace.counter_tracks import queue_lengths
from stages.sinks.trace.cut_timeline import cut_timeline
from tests.support import ROOT, needs_chromium
from tests.support.report import run_preset


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    faults = [Fault(kind="slow_kernels", rank=2), Fault(kind="ai_cpu")]
    write_job(
        Job(data_parallel=4, layers=1, faults=faults, ranks_per_host=1, clock_skew_ns=10**9),
        folder / "dumps",
    )
    run_preset("analyze", folder / "dumps", folder / "out")
    shutil.rmtree(folder / "dumps")
    return folder / "out"


class Trace:
    def __init__(self, output, folder, finding=None, ranks=None, steps=None):
        self.path = folder / "trace.json"
        self.lines = cut_timeline(output, self.path, finding, ranks, steps)
        whole = json.loads(self.path.read_bytes())
        self.events, self.metadata = whole["traceEvents"], whole["otherData"]
        names = (e for e in self.events if e["name"] == "process_name")
        self.ranks = {e["pid"]: int(e["args"]["name"].split()[1]) for e in names}

    def of(self, category, rank):
        return [e for e in self.events if e.get("cat") == category and self.ranks[e["pid"]] == rank]


def test_a_stragglers_finding_gives_one_step_of_it_and_of_a_rank_that_waits(output, tmp_path):
    trace = Trace(output, tmp_path, finding=1)

    late, waiting = dict.fromkeys(trace.ranks.values())
    assert (late, waiting != 2) == (2, True)
    assert len({e["args"]["step"] for e in trace.events if e["ph"] == "X"}) == 1
    marked = [e for e in trace.of("finding", 2) if e["name"].startswith("1. Rank 2: slow kernels")]
    kernels = {e["args"]["kernel_id"]: e for e in trace.of("kernel", 2)}
    assert marked
    for one in marked:
        kernel = kernels[one["args"]["kernel_id"]]
        assert (one["ts"], one["dur"]) == (kernel["ts"], kernel["dur"])


def test_collectives_end_together_though_the_clocks_differ(output, tmp_path):
    recorded = StoredTables(output)["collectives"].filter(step=1)
    ends = pl.col("start_ns") + pl.col("duration_ns")
    assert recorded.group_by("name").agg(apart=ends.max() - ends.min())["apart"].min() > 1_000_000

    trace = Trace(output, tmp_path, steps=[1])

    ends = [[e["ts"] + e["dur"] for e in trace.of("collective", rank)] for rank in range(4)]
    assert ends[0]
    assert all(one == pytest.approx(ends[0], abs=50) for one in ends)


def test_the_origin_gives_back_the_recorded_time(output, tmp_path):
    trace = Trace(output, tmp_path, ranks=[0, 3], steps=[1])

    origin = trace.metadata["time_origin"][1]
    first = min(e["ts"] for e in trace.of("op", 3))
    recorded = StoredTables(output)["ops"].filter(rank=3, step=1)["start_ns"].min()
    assert int(origin["origin_ns"]) + round(first * 1000) == recorded
    assert origin["is_aligned"]


def test_it_has_counters_queues_and_arrows(output, tmp_path):
    trace = Trace(output, tmp_path, ranks=[1], steps=[1])

    counters = {e["name"] for e in trace.events if e["ph"] == "C"}
    assert {"Memory: framework allocated (B)", "Core clock (MHz)"} <= counters
    assert any(name.startswith("Queue of stream") for name in counters)
    assert sum(e["ph"] == "f" for e in trace.events) >= len(trace.of("kernel", 1)) > 0


def test_evidence_leads_to_its_kernel(output):
    tables = StoredTables(output)
    evidence = tables["evidence"].filter(pl.col("rule").is_in(["ai_cpu", "exposed_communication"]))

    joined = evidence.join(tables["kernels"], ["profile", "device", "kernel_id", "start_ns"])

    assert joined.height == evidence.height > 0


def test_only_the_files_of_the_chosen_ranks_are_opened(output, tmp_path):
    copy = shutil.copytree(output, tmp_path / "copy")
    for path in copy.glob("tables/*/*rank3*"):
        path.write_bytes(b"damaged")

    assert set(Trace(copy, tmp_path, ranks=[0, 1]).ranks.values()) == {0, 1}
    with pytest.raises(OutputError, match="copy: a table cannot be read"):
        Trace(copy, tmp_path, ranks=[3])


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"ranks": [3, 4, 5]}, "no rank 4-5. Present: 0-3"),
        ({"steps": [9]}, "no step 9. Present: 1-3"),
        ({"finding": 99}, "no finding 99. Present: 1-"),
    ],
)
def test_an_unknown_choice_lists_those_present(output, tmp_path, choice, message):
    with pytest.raises(ConfigError, match=message):
        Trace(output, tmp_path, **choice)
    assert not (tmp_path / "trace.json").exists()


def test_it_refuses_a_folder_of_no_run_and_to_overwrite_a_result(output, tmp_path):
    with pytest.raises(ConfigError, match="not the output folder of a finished run"):
        Trace(tmp_path, tmp_path)
    with pytest.raises(ConfigError, match="the run's input or its result"):
        cut_timeline(output, output / "manifest.json", None, None, None)
    with pytest.raises(OutputError, match="cannot be written: Is a directory"):
        cut_timeline(output, tmp_path, None, None, None)


def test_the_command_reads_lists_and_ranges(output, tmp_path):
    command = ["timeline", str(output), "-o", str(tmp_path / "a.json"), "--steps", "1", "--ranks"]

    assert "ranks 0, 2-3, step 1." in CliRunner().invoke(app, [*command, "0,2-3"]).output
    assert CliRunner().invoke(app, [*command, "3-1"]).exit_code == 2


def test_a_folder_of_the_first_release_is_drawn_as_far_as_its_tables_go(tmp_path):
    trace = Trace(ROOT / "tests/fixtures/format-1/out", tmp_path)

    assert len(trace.of("kernel", 0)) == 40
    assert any("lacks: clock_skew" in line and "segments" in line for line in trace.lines)


@needs_chromium
def test_perfetto_loads_every_event_without_an_error(output, tmp_path):
    perfetto = pytest.importorskip("tests.support.perfetto")
    trace = Trace(output, tmp_path, ranks=[1, 2])
    slices = [e for e in trace.events if e["ph"] == "X"]
    written = [sum(e["ph"] == phase for e in trace.events) for phase in "XfC"]
    kernel_count = sum(e["cat"] == "kernel" for e in slices)
    assert min(*written, kernel_count) > 0

    with perfetto.loaded(trace.path) as processor:
        value = processor.value
        counts = [value(f"SELECT COUNT(*) FROM {one}") for one in ("slice", "flow", "counter")]
        total_ns = value("SELECT SUM(dur) FROM slice")
        kernels_with_arrow = value(
            "SELECT COUNT(DISTINCT slice_in) FROM flow JOIN slice ON slice.id = slice_in "
            "WHERE category = 'kernel'"
        )
        errors = value("SELECT GROUP_CONCAT(name) FROM stats WHERE value AND severity != 'info'")

    assert errors is None
    assert counts == written
    assert total_ns == sum(round(e["dur"] * 1000) for e in slices)
    assert kernels_with_arrow == kernel_count


def test_the_critical_path_lies_on_the_kernels_that_it_names(output, tmp_path):
    step = StoredTables(output)["critical_path"]["step"][0]

    trace = Trace(output, tmp_path, ranks=[2], steps=[step])

    kernels = {e["args"]["kernel_id"]: e for e in trace.of("kernel", 2)}
    pieces = [e for e in trace.of("path", 2) if e["name"].startswith("kernel: ")]
    longest = max(pieces, key=lambda piece: piece["dur"])
    kernel = kernels[longest["args"]["kernel_id"]]
    assert (longest["ts"], longest["dur"]) == (kernel["ts"], kernel["dur"])


def test_a_step_with_no_critical_path_names_the_step_that_has_one(output, tmp_path):
    hint = "For the critical path, choose --steps 2."

    assert hint in Trace(output, tmp_path, ranks=[2], steps=[1]).lines
    assert hint not in Trace(output, tmp_path, ranks=[2], steps=[1, 2]).lines


def test_a_queue_counts_what_is_launched_and_has_not_started():
    slices = pl.DataFrame({"launch_ns": [0, 1, 7, 9], "start_ns": [5, 7, 8, 9]})

    lengths = queue_lengths(slices.with_columns(device=0, lane=3, category=pl.lit("kernel")))

    assert lengths.select("time_ns", "value").rows() == [(0, 1), (1, 2), (5, 1), (7, 1), (8, 0)]


def test_the_summary_and_the_report_give_commands_that_work(tmp_path, monkeypatch):
    write_job(Job(layers=1, faults=[Fault(kind="ai_cpu")]), tmp_path / "job")
    analyze = [sys.executable, "-m", "npuflow", "analyze", tmp_path / "job", "-o", tmp_path / "a b"]
    summary = subprocess.check_output(analyze, text=True)
    report = (tmp_path / "a b/report.html").read_text()
    monkeypatch.chdir(tmp_path / "a b")

    commands = re.findall(r"npuflow (timeline [^<\n]*timeline.json[^<\n]*)", summary + report)

    assert {shlex.split(one)[4] for one in commands} == {"--finding", "--ranks"}
    assert shlex.split(commands[0])[1] == str(tmp_path / "a b")
    for command in commands:
        assert "events of rank 0, step" in CliRunner().invoke(app, shlex.split(command)).output
