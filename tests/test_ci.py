"""The script that CI runs."""

import shutil
import subprocess

from tests.support import ROOT


def test_missing_micromamba_is_named_before_anything_is_installed(tmp_path):
    command = [shutil.which("bash"), ROOT / ".ci/run"]

    ended = subprocess.run(
        command, env={"PATH": str(tmp_path)}, capture_output=True, text=True, check=False
    )

    assert ended.returncode == 1
    assert ended.stderr.startswith(".ci/run: micromamba is not on PATH.")
