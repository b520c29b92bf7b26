"""Times whole commands, and prints the figures with the machine that they are from."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]

NPUFLOW = (sys.executable, "-m", "npuflow")


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_bytes: int
    """Resident memory of the command's largest process."""
    stdout: str = ""

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s, {self.cpu_s:.2f} s CPU, {self.peak_bytes / 1e6:,.0f} MB"


def measure(
    command: Command,
    repeats: int = 1,
    clear: Path | None = None,
    cwd: Path | None = None,
) -> Cost:
    """The run with the median wall time. `clear` is a folder to remove before each."""
    costs = []
    for _ in range(repeats):
        if clear is not None and clear.exists():
            shutil.rmtree(clear)
        costs.append(_once(command, cwd))
    return middle(costs)


def middle(costs: Sequence[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.wall_s)[len(costs) // 2]


def _once(command: Command, cwd: Path | None) -> Cost:
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, cwd=cwd)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            tail = stderr.read()[-2000:].decode(errors="replace")
            raise SystemExit(f"{command} exited with {process.returncode}:\n{tail}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        printed = stdout.read().decode(errors="replace")
        return Cost(wall_s, usage.ru_utime + usage.ru_stime, peak_bytes, printed)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for a benchmark's input and output, which is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="npuflow-bench-") as name:
        yield Path(name)


def size_bytes(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


def machine() -> str:
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"


def report(label: str, figure: object) -> None:
    print(f"{label:<44} {figure}", flush=True)
