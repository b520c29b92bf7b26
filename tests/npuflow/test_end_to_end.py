"""The real stages on whole dumps."""

from stages.simulate import Job, with_tasks, write_job
from tests.support import cli
from tests.support.dumps import Dump
from tests.support.engine import results


def test_export_is_the_same_on_threads_and_on_processes(tmp_path):
    write_job(with_tasks(Job(data_parallel=2), 200), job := tmp_path / "dump")
    for kind in ("threads", "local"):
        done = cli("export", job, "-o", tmp_path / kind, "--set", f"executor.kind={kind}")
        assert done.returncode == 0, done.stderr

    assert sum(name.endswith("op_summary.csv") for name in results(tmp_path / "local")) == 2
    assert results(tmp_path / "local") == results(tmp_path / "threads")


def test_op_name_stays_text_on_the_terminal(tmp_path):
    name = "[/b]:smile:\x1b[2J\x9b"
    for side, end in (("base", 2000), ("other", 900_000)):
        dump = Dump()
        dump.op(name, 0, 1000, end, op_type=name)
        dump.write(tmp_path / side)

    printed = [
        cli("compare", tmp_path / "base", tmp_path / "other", "-o", tmp_path / "out"),
        cli("sql", tmp_path / "out", "SELECT op_type FROM compare_kernels"),
    ]

    for done in printed:
        assert r"[/b]:smile:\x1b[2J\x9b" in done.stdout, done.stderr
        assert not {"\x1b", "\x9b"} & set(done.stdout)
