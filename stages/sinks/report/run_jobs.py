"""The jobs of a run, which the page shows apart and never averages."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from pipeline.profile import Summary
from stages.model.mean_step import comparable_steps, mean_steps, partial_sentence
from stages.model.messages.number_text import shortened
from stages.sinks.report.device_labels import DEVICE, in_rank_order
from stages.sinks.report.page_model import Block, Chart, PageTable
from stages.sinks.report.wording import Row, Wording

JOBS_IN_DETAIL = 8
JOBS_LISTED = 100

_KEYS = ("job", "lone_device")
_NAME_LENGTH = 48


@dataclass(frozen=True)
class ShownJob:
    """A job; or what is in none: a further device of a process, or a profile with no kernel."""

    name: str
    mean: Row | None
    """Its row of `mean_steps`; None for a profile with no time on a device."""
    steps: pl.DataFrame
    """The rows of `step_time` that the mean is of."""
    left_out: int
    """How many of its devices are not in the mean, because they mark no steps."""
    hosts: Sequence[str]
    """The profiles whose host time is shown with it."""
    partial_note: str = ""

    @property
    def step_numbers(self) -> list[int]:
        return self.steps["step"].drop_nulls().unique().sort().to_list()


@dataclass(frozen=True)
class RunJobs:
    means: pl.DataFrame
    """The rows of `mean_steps`: each job's, then those of the devices in no job."""
    listed: Sequence[ShownJob]
    """The first `JOBS_LISTED` of those, and then of the profiles with no time on a device."""
    devices: pl.DataFrame
    """Every device that has step time."""
    without_kernels: int
    """How many profiles were read and have no time on a device."""

    @classmethod
    def of(
        cls,
        step_time: pl.DataFrame,
        profiles: Sequence[Summary],
        names: Mapping[int, str],
        words: Wording,
    ) -> "RunJobs":
        device = pl.concat_str("profile", "device", separator=":", ignore_nulls=True)
        rows = step_time.with_columns(lone_device=pl.when(pl.col("job").is_null()).then(device))
        means = mean_steps(rows, *_KEYS).sort(_KEYS, nulls_last=True)
        listed = [_job(mean, rows, names, words) for mean in means.head(JOBS_LISTED).to_dicts()]
        timed = set(rows["profile"].unique())
        untimed = sorted(one.id for one in profiles if one.status == "done" and one.id not in timed)
        listed += [
            ShownJob(
                shortened(words.profile(profile), _NAME_LENGTH), None, rows.clear(), 0, [profile]
            )
            for profile in untimed[: JOBS_LISTED - len(listed)]
        ]
        return cls(means, listed, in_rank_order(rows.select(DEVICE).unique()), len(untimed))

    @property
    def in_detail(self) -> Sequence[ShownJob]:
        return self.listed[:JOBS_IN_DETAIL]

    def detail_note(self, words: Wording) -> str:
        """Says whose figures a section has, if the run has more than one job."""
        total = self.means.height + self.without_kernels
        if total > JOBS_IN_DETAIL:
            return words("jobs.first_only", shown=JOBS_IN_DETAIL, total=total)
        return words("jobs.apart") if total > 1 else ""

    def blocks_apart(self, blocks_by_job: Iterable[Sequence[Block | None]]) -> list[Block | None]:
        """One section's blocks, from those of each job `in_detail`.

        Charts of one title become one chart with a menu of jobs. Tables are titled with their job,
        and folded after the first job's.
        """
        if len(self.listed) == 1:
            return [block for blocks in blocks_by_job for block in blocks]
        charts: dict[str, Chart] = {}
        tables: list[Block | None] = []
        for job, blocks in zip(self.in_detail, blocks_by_job, strict=True):
            is_later = bool(tables)
            for block in blocks:
                if isinstance(block, PageTable):
                    title, folded = f"{block.title} · {job.name}", block.folded or is_later
                    tables.append(replace(block, title=title, folded=folded, half=False))
                elif isinstance(block, Chart):
                    chart = charts.get(block.title, replace(block, views=[], half=False))
                    views = [view | {"label": job.name} for view in block.views]
                    charts[block.title] = replace(chart, views=[*chart.views, *views])
        # A chart with one view has no menu to name its job.
        named = [
            one if len(one.views) > 1 else replace(one, title=f"{title} · {one.views[0]['label']}")
            for title, one in charts.items()
        ]
        return [*named, *tables]


def _job(mean: Row, step_time: pl.DataFrame, names: Mapping[int, str], words: Wording) -> ShownJob:
    rows = step_time.filter(pl.col(key).eq_missing(mean[key]) for key in _KEYS)
    profiles = sorted(rows["profile"].unique())
    first = words.profile(profiles[0])
    if mean["job"] is None:
        profile = shortened(first, _NAME_LENGTH)
        name = words("jobs.lone_device", device=rows["device"][0], profile=profile)
        profiles = []  # the host's time is shown with the profile's job
    else:
        which = shortened(f"{first}, …" if len(profiles) > 1 else first, _NAME_LENGTH)
        job = shortened(names[mean["job"]], _NAME_LENGTH)
        name = words("cluster.job" if job == which else "jobs.name", job=job, profile=which)
    left_out = rows.n_unique(["profile", "device"]) - mean["device_count"]
    return ShownJob(
        name,
        mean,
        comparable_steps(rows),
        left_out,
        profiles,
        partial_sentence(rows, words.language),
    )
