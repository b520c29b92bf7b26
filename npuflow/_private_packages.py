"""Makes sure that `pipeline` and `stages` import npuflow's packages, and not a user's files."""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[1]


def claim() -> None:
    """In the command, import ours whatever the path holds. In a user's script, report a clash."""
    program = Path(sys.argv[0]).name if sys.argv else ""
    is_command = program == "npuflow" or (program == "-m" and "npuflow" in sys.orig_argv)
    for name in ("pipeline", "stages"):
        loaded = sys.modules.get(name)
        spec = loaded.__spec__ if loaded else find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent == _ROOT / name:
            continue
        ours = PathFinder.find_spec(name, [str(_ROOT)])
        if loaded or not is_command or ours is None or ours.loader is None:
            raise ImportError(
                f"{spec.origin if spec else name} hides npuflow's own package '{name}'. "
                "Rename it, or start Python with -P so that the script's folder is not searched."
            )
        sys.modules[name] = module_from_spec(ours)
        ours.loader.exec_module(sys.modules[name])
