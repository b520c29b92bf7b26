"""What the closing summary opens with: what bounds each job's step, and the split of the step."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from pipeline.context import Notice, RunContext
from pipeline.profile import Summary, names_by_id
from pipeline.stage import Options, Stage
from pipeline.table import Scans
from stages.cluster.job_names import names_of_jobs
from stages.model.mean_step import (
    bound_sentence,
    mean_steps,
    partial_sentence,
    phase_steps,
    split_text,
)
from stages.model.messages import say
from stages.model.tables.account import STEP_TIME
from stages.model.tables.rank_summary import CAPTURES

_JOBS_SHOWN = 3


def announce_account(scans: Scans, options: Options, context: RunContext) -> None:
    step_time, language = scans[STEP_TIME].collect(), context.language
    if "side" in step_time:
        return

    def words(key: str, **values: object) -> str:
        return say(f"account.opening.{key}", language, **values)

    def named(profiles: Sequence[str]) -> str:
        lowest, others = min(profiles), len(profiles) - 1
        first = names_by_id(context.profiles).get(lowest, lowest)
        return words("and_others", profile=first, count=others) if others else first

    done = {one.id for one in context.profiles if one.status == "done"}
    untimed = done & {one.id for one in context.profiles if _lacks_start_times(one)}
    if step_time.is_empty():
        title, line = ("no_starts", "without_starts") if untimed else ("no_kernel", "record")
        context.notices.append(Notice(words(title), [words(line)], opens=True))
        return
    means = mean_steps(step_time, "job").to_dicts()
    names = names_of_jobs(scans[CAPTURES])
    blocks = []
    for mean in means[:_JOBS_SHOWN]:
        title = bound_sentence(mean, language)
        own = step_time.filter(pl.col("job").eq_missing(mean["job"]))
        if len(means) > 1:
            name, profiles = names.get(mean["job"], "-"), named(list(own["profile"].unique()))
            key = "job_alone" if name == profiles else "job"
            title = words(key, job=name, profiles=profiles, sentence=title)
        lines = [
            words("split", split=split_text(mean, language)),
            *(_phase_line(one, language) for one in phase_steps(own).to_dicts()),
            partial_sentence(own, language),
            words("fused", **mean) if mean["fused_ns"] and mean["device_count"] == 1 else "",
        ]
        blocks.append((title, list(filter(None, lines))))
    last_lines = blocks[-1][1]
    if step_time["job"].drop_nulls().n_unique() > 1:
        last_lines.append(words("rank_them"))
    if len(means) > _JOBS_SHOWN:
        last_lines.append(words("more_jobs", count=len(means) - _JOBS_SHOWN))
    if untimed:
        last_lines.append(words("some_untimed", profiles=named(list(untimed))))
    if without := done - untimed - set(step_time["profile"].unique()):
        last_lines.append(words("some_without", profiles=named(list(without))))
    context.notices.extend(Notice(title, lines, opens=True) for title, lines in blocks)


def _lacks_start_times(profile: Summary) -> bool:
    return any(problem.kind == "no_start_times" for problem in profile.problems)


def _phase_line(mean: dict[str, Any], language: str) -> str:
    phase, split = say(f"account.phase.{mean['phase']}", language), split_text(mean, language)
    return say("account.phases.line", language, **mean | {"phase": phase, "split": split})


ACCOUNT_NOTICE = Stage(announce_account, (STEP_TIME, CAPTURES), scope="run")
