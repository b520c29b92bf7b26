"""The keys that decide whether stored results still hold."""

import json
import os
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path

from pipeline.planner import Plan, Step
from pipeline.profile import Profile
from pipeline.version import __version__


def profile_key(plan: Plan, profile: Profile) -> str:
    """Of the code, the options that reach this profile, and its files' sizes and times."""
    own, config = plan.for_kind(profile.kind), plan.config
    return _digest(
        _described(own.steps),
        sorted(table.name for table in own.kept),
        config.select.model_dump(),
        config.language,
        [str(profile.path), profile.kind, profile.rank],
        sorted(entry for part in profile.parts for entry in _listing(part)),
    )


def run_key(plan: Plan, *inputs: object) -> str:
    return _digest(_described(plan.run_steps), plan.config.language, inputs)


def _described(steps: Sequence[Step]) -> list[str]:
    return sorted(
        f"{step.name} {step.options.model_dump_json()} {sorted(t.name for t in step.needs)}"
        for step in steps
    )


def _listing(path: Path) -> Iterator[tuple[str, int, int]]:
    inside = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in inside if path.is_dir() else [path]:
        if file.exists():
            status = file.stat()
            yield str(file), status.st_size, status.st_mtime_ns


def _digest(*parts: object) -> str:
    text = json.dumps([__version__, parts], sort_keys=True, default=repr)
    return sha256(text.encode()).hexdigest()
