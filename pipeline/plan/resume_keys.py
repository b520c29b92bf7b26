"""The keys that decide whether stored results still hold."""

import json
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from pipeline.files import PRIVATE
from pipeline.options import run_wide_options
from pipeline.plan.code_version import code_version
from pipeline.plan.planner import Plan
from pipeline.plan.profile_plan import Node
from pipeline.profile import Profile

GZIP_RATIO = 12
"""About how much a compressed trace grows when it is read."""


@dataclass(frozen=True)
class Snapshot:
    """The state of a set of files, to tell later whether they have changed."""

    digest: str
    """A hash of their names, sizes, and either times and read permissions, or checksums."""
    size_bytes: int


def snapshot(paths: Iterable[Path]) -> Snapshot:
    seen: set[tuple[int, int]] = set()
    return _snapshot(sorted(file for path in paths for file in _listing(os.fspath(path), seen)))


def snapshot_of(profile: Profile) -> Snapshot:
    """The state of a profile's files. In an archive or a bucket, that is as they were listed."""
    if profile.origin is None:
        return snapshot(profile.parts)
    return _snapshot([(name, one.size, one.tag) for name, one in profile.origin.files.items()])


def _snapshot(files: Sequence[tuple[str, int, *tuple[object, ...]]]) -> Snapshot:
    sizes = (size * (GZIP_RATIO if name.endswith(".gz") else 1) for name, size, *_ in files)
    return Snapshot(_digest(files), sum(sizes))


class ResumeKeys:
    """Hashes all that a result depends on: the code, the stages' options and the inputs."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._by_kind: dict[str, str] = {}

    def of_profile(self, profile: Profile, files: Snapshot) -> str:
        config = self._plan.config
        if profile.kind not in self._by_kind:
            own = self._plan.for_kind(profile.kind)
            kept = sorted(table.name for table in own.kept)
            chosen = [config.select.devices, config.select.steps, config.select.time_ns]
            self._by_kind[profile.kind] = _digest(self._of_nodes(own.nodes), kept, chosen)
        return _digest(
            self._by_kind[profile.kind],
            [profile.id, str(profile.path), str(profile.source), profile.kind, profile.rank],
            # Choosing other ranks changes nothing for a profile that is known to be among them.
            config.select.ranks if profile.rank is None else None,
            profile.side,
            files.digest,
        )

    def of_run(self, *inputs: object) -> str:
        return _digest(self._of_nodes(self._plan.run_nodes), inputs)

    def _of_nodes(self, nodes: Sequence[Node]) -> str:
        described = sorted(
            _digest(node.name, _options_read(node), sorted(t.name for t in node.needs))
            for node in nodes
        )
        code = code_version(node.name for node in nodes)
        user_code = {node.name: self._plan.user_code.get(node.name) for node in nodes}
        return _digest(described, code, user_code, self._plan.config.language)


def _options_read(node: Node) -> dict[str, object]:
    unread = set() if node.stage.scope == "run" else run_wide_options(node.options)
    return node.options.model_dump(exclude=unread)


def _listing(path: str, seen: set[tuple[int, int]]) -> Iterator[tuple[str, int, int, int]]:
    """Yield each file's name, size, time and read bits. Follows links; skips output folders."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISDIR(status.st_mode):
            yield path, status.st_size, status.st_mtime_ns, status.st_mode & 0o444
            return
        if (status.st_dev, status.st_ino) in seen:
            return
        seen.add((status.st_dev, status.st_ino))
        names = sorted(os.listdir(path))  # noqa: PTH208
    except OSError:
        yield path, 0, -1, 0  # the stage that needs it reports it
        return
    for name in () if PRIVATE in names else names:
        yield from _listing(f"{path}/{name}", seen)


def _digest(*parts: object) -> str:
    return sha256(json.dumps(parts, sort_keys=True, default=_canonical).encode()).hexdigest()


def _canonical(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, Path):  # an option that names a file: the stage will read it
        return [str(value), snapshot([value]).digest]
    return repr(value)
