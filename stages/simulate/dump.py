"""Writes a simulated job as the folders that torch_npu leaves, one for each rank."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pipeline.errors import OutputError
from pipeline.files import unwritable
from stages.formats.framework_records import FOLDER
from stages.simulate import metadata_writer, topology
from stages.simulate.answers import Answers, simulate
from stages.simulate.device_writer import DeviceRecords
from stages.simulate.framework_writer import FrameworkRecords
from stages.simulate.host_writer import HostRecords
from stages.simulate.job import Job
from stages.simulate.job_events import JobEvents, Rows
from stages.simulate.record_encoding import process_id

ANSWERS = "answers"
MARKER = "SYNTHETIC.txt"
_LABEL = "These profiles are synthetic: `npuflow simulate` wrote them, and no NPU ran this job.\n"
_OURS = re.compile(rf"synthetic_rank\d+_ascend_pt|{ANSWERS}")


def write_job(job: Job, folder: Path) -> Answers:
    """Write a dump for each rank, and the answers. An earlier simulation there is replaced."""
    answers = simulate(job)
    with simulation_folder(folder):
        writer = _Writer(answers.job_events)
        for rank in range(job.ranks):
            writer.write(rank, folder / topology.profile_name(job, rank))
        (folder / ANSWERS).mkdir()
        answers.write(folder / ANSWERS)
    return answers


@contextmanager
def simulation_folder(folder: Path) -> Iterator[None]:
    """Label the folder as synthetic, clear an earlier simulation, and explain a failed write."""
    try:
        _claim(folder)
        yield
    except OSError as error:
        raise unwritable(error.filename or folder, error) from error


def _claim(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    found = list(folder.iterdir())
    marker = folder / MARKER
    if found and not (marker.is_file() and marker.read_bytes() == _LABEL.encode()):
        raise OutputError(
            f"{folder}: is not empty, and `npuflow simulate` did not write it. "
            "Choose a new or an empty folder."
        )
    marker.write_bytes(_LABEL.encode())
    for path in found:
        if _OURS.fullmatch(path.name):
            shutil.rmtree(path)


def _write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())


def _write_slices(folder: Path, name: str, data: bytes | Rows, slice_bytes: int) -> None:
    view = memoryview(data) if isinstance(data, bytes) else data.view("u1").data
    for number, first in enumerate(range(0, len(view), slice_bytes)):
        size = (folder / f"{name}.slice_{number}").write_bytes(view[first : first + slice_bytes])
        done = f"filesize:{size}\nstarttime:0\nendtime  :0\n"
        (folder / f"{name}.slice_{number}.done").write_bytes(done.encode())


class _Writer:
    def __init__(self, job_events: JobEvents) -> None:
        self.job_events, self.job = job_events, job_events.job
        self.host, self.device = HostRecords(job_events.program), DeviceRecords(job_events.program)
        self.framework = FrameworkRecords(job_events)
        self.environments = metadata_writer.environments(self.job)

    def write(self, rank: int, folder: Path) -> None:
        _write_texts(
            folder, metadata_writer.profiler_files(self.job_events, rank, self.environments[rank])
        )
        dump = folder / f"PROF_000001_20260101000000000_{process_id(rank):08}SYNTHETIC"
        events = self.job_events.of_rank(rank)
        data = self._start(dump / "host", rank, None)
        for name, text in self.host.dictionaries(rank):
            _write_slices(data, name, text.encode(), len(text))
        for name, rows in self.host.files(events):
            # The host's slices end with a record. A device's end anywhere.
            _write_slices(data, name, rows, self.job.slice_bytes // rows.itemsize * rows.itemsize)
        for device in topology.devices_of(self.job, rank):
            data = self._start(dump / f"device_{device}", rank, device)
            for kind, rows in self.device.files(events.compress(events["device"] == device)):
                _write_slices(data, f"{kind}.data.{device}", rows, self.job.slice_bytes)
        if self.job.framework:
            (folder / FOLDER).mkdir()
            for name, blocks in self.framework.files(rank):
                with (folder / FOLDER / name).open("wb") as file:
                    file.writelines(block.view("u1").data for block in blocks)

    def _start(self, folder: Path, rank: int, device: int | None) -> Path:
        _write_texts(folder, metadata_writer.dump_files(self.job_events, rank, device))
        (folder / "data").mkdir()
        return folder / "data"
