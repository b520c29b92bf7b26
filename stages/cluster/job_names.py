"""Names jobs after what their profiles' folders and files have in common.

verl saves each role in a folder of its own, such as `actor_update` or
`agent_loop_rollout_replica_0`. SGLang ends a file's name with its phase, `EXTEND` or `DECODE`, and
both it and vLLM put the data-parallel rank in it, as `DP-1` or `dp1`.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from os.path import commonpath
from pathlib import Path

import polars as pl

_ROLE = re.compile(
    r"(?<![a-z])(?:actor|critic|rollout|reward|ref|reference|prefill|extend|decode|encoder|draft"
    r"|(?:replica|engine|instance|dp)[-_]?\d+)(?![a-z0-9])"
)
_WORD = re.compile(r"\d+\.\d+|[^\W_]+")
_FILLERS = {"ascend", "pt", "ms", "trace", "json", "gz", "csv", "db", "prof"}
_MOST_WORDS = 3

_Words = dict[int, list[str]]


def job_names(paths: Mapping[int, Sequence[str]]) -> dict[int, str]:
    """A name for each job, from the paths of its profiles. No two jobs get the same."""
    jobs = {job: [Path(one).absolute() for one in sorted(own)] for job, own in paths.items()}
    if not jobs:
        return {}
    root = Path(commonpath([one.parent for own in jobs.values() for one in own]))

    def shared(words_of: Callable[[Path], Sequence[str]]) -> _Words:
        """The words that all of a job's paths have, but for those that all jobs have."""
        found = {job: _in_all([words_of(one) for one in own]) for job, own in jobs.items()}
        everywhere = _in_all(list(found.values())) if len(jobs) > 1 else []
        return {job: [one for one in own if one not in everywhere] for job, own in found.items()}

    folders = shared(lambda path: path.parent.relative_to(root).parts)
    roles = shared(lambda path: _roles(path.name))
    names = {job: "/".join(map(_folder_name, own)) for job, own in folders.items()}
    if len(jobs) == 1:
        (job,) = jobs
        return {job: " ".join(roles[job]) or _folder_name(root.name) or str(job)}
    others = shared(lambda path: [w for w in _WORD.findall(path.name) if w.lower() not in _FILLERS])
    for more in (roles, others):
        uses = Counter(names.values())
        for job, name in names.items():
            if not name or uses[name] > 1:
                words = [one for one in more[job] if one.lower() not in name.lower()]
                names[job] = " ".join([name, *words[:_MOST_WORDS]]).strip()
    uses = Counter(names.values())
    return {
        job: name if name and uses[name] == 1 else f"{name} #{job}".strip()
        for job, name in names.items()
    }


def names_of_jobs(captures: pl.LazyFrame) -> dict[int, str]:
    """The names that a run gave its jobs, from the rows of `CAPTURES`."""
    return dict(captures.select("job", "job_name").unique().collect().rows())


def _in_all(lists: Sequence[Sequence[str]]) -> list[str]:
    common = set(lists[0]).intersection(*lists[1:])
    return [word for word in dict.fromkeys(lists[0]) if word in common]


def _roles(name: str) -> list[str]:
    return ["prefill" if one == "extend" else one for one in _ROLE.findall(name.lower())]


def _folder_name(folder: str) -> str:
    return folder.removeprefix("agent_loop_")
