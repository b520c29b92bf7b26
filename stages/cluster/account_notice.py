"""What the closing summary opens with: what bounds each job's step, and the split of the step."""

from collections.abc import Sequence

import polars as pl

from pipeline.context import Notice, RunContext
from pipeline.stage import Options, Stage
from pipeline.table import Scans
from stages.model.mean_step import bound_sentence, mean_steps, split_text
from stages.model.messages import say
from stages.model.tables.account import STEP_TIME

_JOBS_SHOWN = 3


def announce_account(scans: Scans, options: Options, context: RunContext) -> None:
    step_time, language = scans[STEP_TIME].collect(), context.language
    if "side" in step_time:
        return

    def words(key: str, **values: object) -> str:
        return say(f"account.opening.{key}", language, **values)

    def named(profiles: Sequence[str]) -> str:
        first, others = min(profiles), len(profiles) - 1
        return words("and_others", profile=first, count=others) if others else first

    if step_time.is_empty():
        context.notices.append(Notice(words("no_kernel"), [words("record")], opens=True))
        return
    means = mean_steps(step_time, "job").to_dicts()
    blocks = []
    for mean in means[:_JOBS_SHOWN]:
        title = bound_sentence(mean, language)
        if len(means) > 1:
            profiles = step_time.filter(pl.col("job").eq_missing(mean["job"]))["profile"].unique()
            title = words("job", job=mean["job"], profiles=named(list(profiles)), sentence=title)
        blocks.append((title, [words("split", split=split_text(mean, language))]))
    last_lines = blocks[-1][1]
    if len(means) > _JOBS_SHOWN:
        last_lines.append(words("more_jobs", count=len(means) - _JOBS_SHOWN))
    done = {one.id for one in context.profiles if one.status == "done"}
    if without := done - set(step_time["profile"].unique()):
        last_lines.append(words("some_without", profiles=named(list(without))))
    context.notices.extend(Notice(title, lines, opens=True) for title, lines in blocks)


ACCOUNT_NOTICE = Stage(announce_account, (STEP_TIME,), scope="run")
