"""Toy profiles and stages, so that the engine is tested without the real ones."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeline.config import registry
from pipeline.config.loading import load_config
from pipeline.execute import runner
from pipeline.execute.profile_task import ProfileJob
from pipeline.plan import code_version
from pipeline.profile import Profile
from pipeline.storage.stored_tables import StoredTables

ENTRY_POINTS = """[npuflow.stages]
numbers = toy_stages:READ
sums = toy_stages:ADD
total = toy_stages:ADD_ALL
listing = toy_stages:LIST
rival = toy_stages:RIVAL
raw_only = toy_stages:RAW_ONLY
whole = toy_stages:WHOLE
sided = toy_stages:SIDED
loop = toy_stages:LOOP
sloppy = toy_stages:SLOPPY
revise = toy_stages:REVISE
recorded_listing = toy_stages:RECORDED_LIST
"""


def on_the_test_node():
    """Never submit to a cluster that happens to be there."""
    path = Path(os.environ.get("SLURM_CONF", ""))
    return path.is_file() and "ClusterName=npuflow-test" in path.read_text()


needs_slurm = pytest.mark.skipif(not on_the_test_node(), reason="needs scripts/slurm-node")


def install_toys(folder):
    """Lay the package out as pip does."""
    info = folder / "toy_stages-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-stages\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    shutil.copy(Path(__file__).with_name("toy_stages.py"), folder)
    return folder


def forget_packages():
    for cached in (registry.extensions, registry.registered, code_version._digest):
        cached.cache_clear()


def find_toys(root, prefer, problems):
    paths = [root] if root.is_file() else sorted(root.rglob("rank*.json"))
    ranks = [json.loads(path.read_text()).get("distributedInfo", {}).get("rank") for path in paths]
    return [Profile(p, "kineto", p, (p,), rank) for p, rank in zip(paths, ranks, strict=True)]


def jobs_of_sizes(sizes):
    """Jobs with the ids "0", "1" and so on, which have nothing but a size."""
    return [
        ProfileJob(SimpleNamespace(id=str(n)), "", SimpleNamespace(size_bytes=size))
        for n, size in enumerate(sizes)
    ]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def results(output):
    """The bytes of every result that does not record how the run went."""
    files = (path for path in sorted(output.rglob("*")) if path.is_file())
    named = ((path.relative_to(output), path) for path in files)
    apart = (".npuflow", "manifest.json", "timings.txt", "slurm")
    return {str(name): path.read_bytes() for name, path in named if name.parts[0] not in apart}


@dataclass
class Toys:
    """A folder with `in/` (ranks 0 to 2, whose numbers add up to 60), `run.yaml` and `out/`."""

    folder: Path
    site: Path
    started: list = field(default_factory=list)

    def __post_init__(self):
        self.input, self.output = self.folder / "in", self.folder / "out"
        self.config = self.folder / "run.yaml"
        self.input.mkdir(parents=True)
        self.config.write_text("input: in\noutput: out\nstages: [total, listing, parquet]\n")
        path = os.pathsep.join(filter(None, [str(self.site), os.environ.get("PYTHONPATH")]))
        self.environ = {**os.environ, "PYTHONPATH": path}
        for rank in range(3):
            self.write(rank)

    def write(self, rank, rows=None, **toy):
        """Rows are (device, step, value). By default, they add up to 10 * (rank + 1)."""
        rows = rows or [(n // 2, n % 2 + 1, (n + 1) * (rank + 1)) for n in range(4)]
        stated = {} if "late_rank" in toy else {"distributedInfo": {"rank": rank}}
        toy = {"rank": rank, "rows": rows, **toy}
        trace = {"schemaVersion": 1, **stated, "traceEvents": [], "toy": toy}
        path = self.input / f"rank{rank}.json"
        path.write_text(json.dumps(trace, default=str))
        return path

    def load(self, *settings, **paths):
        return load_config(self.config, settings=settings, **paths)

    def run(self, *settings, shard=None, find=find_toys, watcher=None, **paths):
        return runner.run(self.load(*settings, **paths), find, watcher or runner.Watcher(), shard)

    def start(self, *arguments, program=("-m", "npuflow"), **options):
        """Start the command. It is killed at the end of the test."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace"}
        options = {"env": self.environ, "cwd": self.folder, **streams, **options}
        command = [sys.executable, *program, *map(str, arguments)]
        self.started.append(subprocess.Popen(command, **options))
        return self.started[-1]

    def cli(self, *arguments, **options):
        return finish(self.start(*arguments, **options))

    def hold(self, rank):
        """Make a rank's task wait for `release`."""
        self.write(rank, hold=self.folder / "go")

    def holders(self):
        """The processes that have started on a held rank."""
        return [int(path.suffix[1:]) for path in self.folder.glob("go.*")]

    def release(self):
        (self.folder / "go").touch()

    def table(self, name):
        return StoredTables(self.output)[name]

    def total(self):
        return int((self.output / "total.txt").read_text())

    def manifest(self):
        return json.loads((self.output / "manifest.json").read_text())

    def clean_results(self, *settings):
        self.release()
        self.run(*settings, output=self.folder / "clean")
        return results(self.folder / "clean")


def finish(process, seconds=180):
    stdout, stderr = process.communicate(timeout=seconds)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


@pytest.fixture
def toys(tmp_path, monkeypatch):
    site = install_toys(tmp_path / "site")
    monkeypatch.syspath_prepend(site)
    monkeypatch.delenv("NPUFLOW_DEBUG", raising=False)
    forget_packages()
    made = Toys(tmp_path / "job", site)
    yield made
    made.release()
    for process in made.started:
        process.kill()
        process.communicate()
    sys.modules.pop("toy_stages", None)
    forget_packages()
