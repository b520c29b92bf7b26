"""No command changes, adds or removes anything in its input, whichever reader it needs."""

import shutil

from tests.support import cli, exports
from tests.support.database import leave_hot_journal, leave_log

OUTPUT = "ASCEND_PROFILER_OUTPUT"


def tree(root):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in (root, *root.rglob("*"))
    }


def write_every_form(root):
    assert cli("simulate", "-o", root / "raw", "--ranks", "1").returncode == 0
    exports.write_text_export(root / "text")
    exports.write_kineto_trace(root / "kineto")
    logs = {
        "plain": lambda path: None,
        "committed": lambda path: leave_log(path, "CREATE TABLE LATE (n)"),
        "uncommitted": lambda path: leave_log(path, "CREATE TABLE LATE (n)", commit=False),
        "killed": lambda path: leave_hot_journal(path, "CREATE TABLE LATE (n)"),
    }
    (root / "lone").mkdir()
    for name, leave in logs.items():
        exports.write_database_export(root / name)
        for database in list((root / name).rglob("*.db")):
            leave(database)
        for file in (root / name).rglob("ascend*"):
            shutil.copy(file, root / "lone" / f"{name}{file.suffix}")
    for name in ("kernel_details.csv", "trace_view.json"):
        shutil.copy(root / "text" / OUTPUT / name, root / "lone" / f"my_{name}")


def test_no_command_touches_its_input(tmp_path):
    root = tmp_path / "in"
    write_every_form(root)
    assert list(root.rglob("torch.op_range"))
    (config := tmp_path / "config.yaml").write_text("stages: [parquet]\n")
    before = tree(root)

    for command in (
        ["plan", config, "-i", root, "-o", tmp_path / "planned"],
        ["export", root, "-o", tmp_path / "exported"],
        ["analyze", root, "-o", tmp_path / "analysed"],
        ["compare", root / "uncommitted", root / "killed", "-o", tmp_path / "databases"],
        ["compare", root / "raw", root / "kineto", "-o", tmp_path / "others"],
    ):
        result = cli(*command)

        assert result.returncode == 0, result.stdout + result.stderr
        assert tree(root) == before, command
