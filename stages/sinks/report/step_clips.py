"""Plans the clips of the Timeline section: a job's typical steps, and its pipeline."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import polars as pl

from pipeline.table import Table
from stages.model.tables.account import SEGMENTS
from stages.model.tables.critical_path import CRITICAL_PATH
from stages.model.tables.host import PHASES
from stages.sinks.report.clip_context import ClipContext
from stages.sinks.report.clip_data import ClipPlan, Part
from stages.sinks.report.clip_lanes import ALL_TABLES, View
from stages.sinks.report.run_jobs import ShownJob
from stages.sinks.report.wording import Row
from stages.sinks.trace.run_tables import Device

STAGES_SHOWN = 16

_STEP_DETAIL = 1_200
_STAGE_DETAIL = 500


class StepPlans:
    def __init__(self, context: ClipContext) -> None:
        self._context, self._run, self._words = context, context.run, context.words

    def of_job(self, job: ShownJob, is_named: bool) -> Iterator[ClipPlan]:
        """A typical step of each phase, and then the pipeline if the job has one."""
        words = self._words
        steps = job.steps.filter(pl.col("step_ns") > 0, source="events").drop_nulls("start_ns")
        title_end = f" · {job.name}" if is_named else ""
        if steps.is_empty():
            return
        phases: list[str | None] = [one for one in PHASES if one in steps["phase"]]
        for phase in phases or [None]:
            rows = self._typical_step(steps if phase is None else steps.filter(phase=phase))
            row = rows.row((rows.height - 1) // 2, named=True)
            key = "capture" if row["step"] is None else "phase" if phase else "step"
            phase_name = phase and words.say(f"account.phase.{phase}")
            title = words.say(f"clips.section.{key}", step=row["step"], phase=phase_name)
            labelled = [(self._context.name(_device(row)), row)]
            on_path = rows.row(rows["path_ns"].arg_max() or 0, named=True)
            if on_path["path_ns"] > row["path_ns"]:
                who = self._context.name(_device(on_path))
                labelled.append((words.say("clips.section.on_path", who=who), on_path))
            yield self._step_plan(title + title_end, labelled, ALL_TABLES, _STEP_DETAIL, [])
        yield from self._pipeline_plan(self._typical_step(steps), title_end)

    def _typical_step(self, step_time: pl.DataFrame) -> pl.DataFrame:
        """The rows of the step of median length, by rising computing time. If some steps have a
        critical path, it is one of those; `path_ns` is each device's part of that path."""
        key = ["profile", "device", "step"]
        rows = step_time.join(self._path_time, key, "left", nulls_equal=True)
        rows = rows.with_columns(pl.col("path_ns").fill_null(0))
        lengths = rows.group_by("step").agg(pl.col("step_ns").mean(), pl.col("path_ns").sum())
        distance = (pl.col("step_ns") - pl.col("step_ns").quantile(0.5, "lower")).abs()
        step = lengths.sort(pl.col("path_ns") == 0, distance, "step")["step"][0]
        rows = rows.filter(pl.col("step").eq_missing(step))
        return rows.sort("computing_ns", pl.col("profile").cast(pl.String), "device")

    @cached_property
    def _path_time(self) -> pl.DataFrame:
        pieces = self._run.of_run(CRITICAL_PATH).group_by("profile", "device", "step")
        return pieces.agg(path_ns=pl.col("duration_ns").sum()).collect()

    def _pipeline_plan(self, step: pl.DataFrame, title_end: str) -> Iterator[ClipPlan]:
        words = self._words
        stages = self._run.ranks.select("job", "rank", "stage").drop_nulls()
        firsts = step.join(stages, ["job", "rank"]).sort(
            "stage", -pl.col("path_ns"), "rank", "device"
        )
        firsts = firsts.unique("stage", keep="first", maintain_order=True)
        if firsts.height < 2:
            return
        labelled = [
            (
                words.say(
                    "clips.section.stage", stage=row["stage"], who=self._context.name(_device(row))
                ),
                row,
            )
            for row in firsts.head(STAGES_SHOWN).to_dicts()
        ]
        is_aligned = all(self._run.ahead_ns(row["profile"]) is not None for _, row in labelled)
        notes = ["section.bubbles", "aligned" if is_aligned else "unaligned"]
        if firsts.height > STAGES_SHOWN:
            notes.append("section.first_stages")
        notes = [
            words.say(f"clips.{key}", shown=STAGES_SHOWN, total=firsts.height) for key in notes
        ]
        title = words.say("clips.section.pipeline") + title_end
        yield self._step_plan(title, labelled, (SEGMENTS, CRITICAL_PATH), _STAGE_DETAIL, notes)

    def _step_plan(
        self,
        title: str,
        labelled: Sequence[tuple[str, Row]],
        tables: tuple[Table, ...],
        detail: int,
        notes: Sequence[str],
    ) -> ClipPlan:
        """One step, from its rows of `step_time`, each with the label of its device."""
        rows = [row for _, row in labelled]
        starts = [self._run.from_device(_device(row), row["start_ns"]) for row in rows]
        start_ns = min(starts)
        last_ns = max(start + row["step_ns"] for start, row in zip(starts, rows, strict=True))
        end_ns, cut_short = self._context.bounded_end(
            list(map(_device, rows)), tables, start_ns, last_ns
        )
        parts = [
            Part(label, View(_device(row), start_ns, end_ns, tables, detail))
            for label, row in labelled
        ]
        ranks = ",".join(str(row["rank"]) for row in rows if row["rank"] is not None)
        choice = [f"--ranks {ranks}"] if ranks else []
        if (step := rows[0]["step"]) is not None:
            choice.append(f"--steps {step}")
        return ClipPlan(
            "", title, parts, start_ns, [*notes, *cut_short, self._context.command(*choice)]
        )


def _device(row: Row) -> Device:
    return Device(row["profile"], row["device"])
