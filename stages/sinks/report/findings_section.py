"""The advisor's part of the report: the best things to fix, every finding, and the checks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from pipeline.table import STREAMING, Scans
from stages.advise.cluster_verdicts import RULE as CLUSTER_RULE
from stages.model.messages.number_text import percent, shortened, time_text
from stages.model.tables.advice import ADVICE, CHECKS, EVIDENCE
from stages.sinks.report.clips import Clips
from stages.sinks.report.device_labels import DeviceLabels
from stages.sinks.report.page_model import (
    Block,
    Card,
    Cell,
    FindingBlock,
    Overview,
    PageTable,
    Section,
    Text,
    Tone,
)
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.wording import Row, Wording
from stages.sinks.trace.moments import IS_ON_HOST

TABLES = (ADVICE, EVIDENCE, CHECKS)

BEST = 3
FINDINGS_SHOWN = 100
INSTANCES_SHOWN = 20
CHECKS_SHOWN = 200
_TEXT_LENGTH = 2_000

_KEY = ("profile", "device", "rule", "cause")
_TONES: dict[str, Tone] = {"high": "bad", "medium": "warn", "low": ""}
_EVIDENCE = (
    Field("name", "name"),
    Field("when", "word", clip="clip"),
    Field("start_us", "word"),
    Field("duration_ns", "time"),
    Field("cost_ns", "time", bar=True),
    Field("size_bytes", "bytes"),
    Field("note", "text"),
    Field("call_stack", "stack"),
)


class AdvisorSections:
    def __init__(
        self,
        scans: Scans,
        profiles: int,
        devices: DeviceLabels,
        job_names: Mapping[int, str],
        clips: Clips,
        words: Wording,
    ) -> None:
        self._job_names, self._clips = job_names, clips
        self._words, self._devices, self._profiles = words, devices, profiles
        advice = scans[ADVICE].sort("fix_order").collect()
        self._count = advice.height
        self._advice = advice.head(FINDINGS_SHOWN)
        self._has_jobs = advice["job"].n_unique() > 1
        worst = self._advice.lazy().select(*_KEY, "fix_order")
        # Only `not_checked` rows are grouped by detail: other details differ on every rank.
        reason = pl.when(status="not_checked").then("detail").alias("reason")
        self._evidence, checks = pl.collect_all(
            [
                scans[EVIDENCE]
                .filter(pl.col("place") <= INSTANCES_SHOWN)
                .join(worst, on=_KEY, nulls_equal=True)
                .sort("place"),
                scans[CHECKS]
                .group_by(pl.col("rule", "status", "subject").cast(pl.String), reason)
                .agg(pl.col("detail").max(), profiles=pl.len()),
            ],
            engine=STREAMING,
        )
        self._checks = checks.sort("subject", "rule", "reason")

    def with_best_fixes(self, overview: Overview) -> Overview:
        """Add the best things to fix to the first screen."""
        words = self._words
        listed = self._advice.filter(pl.col("folded_under").is_null())
        worthwhile = listed.filter(pl.col("own_cost_ns").ne_missing(0)).head(BEST)
        cards = [self._card(row) for row in worthwhile.iter_rows(named=True)]
        notes = [words("best.note" if cards else "best.costless") if self._count else self._none()]
        if unchecked := self._checks_with("not_checked")["rule"].n_unique():
            notes.append(words("best.unchecked", rules=words.count("rule", unchecked)))
        title = words("best.title")
        return replace(overview, cards_title=title, cards=cards, cards_note=words.join(notes))

    def findings(self) -> Section:
        words = self._words
        in_order = self._advice.sort(pl.coalesce("folded_under", "fix_order"), "fix_order")
        blocks: list[Block | None] = [self._finding(row) for row in in_order.iter_rows(named=True)]
        cut = words.cut(self._advice.height, self._count, "advice")
        lead = words.join([words("findings.lead"), cut]) if blocks else ""
        return Section(
            "findings", words("section.findings"), blocks or [Text([self._none()])], lead
        )

    def checks(self) -> Section:
        words = self._words
        subject, count = Field("subject", "word"), Field("where", "word", "profiles")
        found = self._checks_with("found")["rule"].to_list()
        unchecked = (
            self._checks_with("not_checked")
            .group_by("detail", "profiles", "where", maintain_order=True)
            .agg(pl.col("subject").str.join(words("separator")), pl.len())
            .sort("len", descending=True, maintain_order=True)
        )
        quiet = self._checks_with("nothing_found").filter(~pl.col("rule").is_in(found))
        unused = self._checks_with("switched_off", "not_applicable")
        unused = unused.with_columns(words.each("advisor.status", unused["status"]))

        def listed(name: str, rows: pl.DataFrame, *fields: Field) -> PageTable | None:
            cut = words.cut(CHECKS_SHOWN, rows.height, "checks")
            rules = (self._checks_with(name) if rows is unchecked else rows)["rule"].n_unique()
            title = words(f"checks.{name}.title", count=rules)
            note = words.join([words(f"checks.{name}.note"), cut])
            return page_table(
                words, title, rows.head(CHECKS_SHOWN), fields, note, folded=name == "unused"
            )

        warned, detail = Field("subject", "text", tone=lambda _: "warn"), Field("detail", "text")
        bad, good = replace(subject, tone=lambda _: "bad"), replace(subject, tone=lambda _: "good")
        blocks = [
            listed("failed", self._checks_with("failed"), bad, detail, count),
            listed("not_checked", unchecked, warned, replace(detail, heading="setting"), count),
            listed("nothing_found", quiet, good, replace(detail, heading="seen"), count),
            listed("unused", unused, subject, Field("status", "word"), detail, count),
        ]
        return Section("checks", words("section.checks"), blocks)

    def _checks_with(self, *statuses: str) -> pl.DataFrame:
        share = pl.format("{} / {}", "profiles", pl.lit(self._profiles))
        rows = self._checks.filter(pl.col("status").is_in(statuses))
        return rows.with_columns(where=pl.when(self._profiles > 1).then(share))

    def _none(self) -> str:
        has_gaps = not self._checks_with("not_checked", "failed").is_empty()
        return self._words.say(f"advisor.list.{'unknown' if has_gaps else 'none'}")

    def _where(self, row: Row) -> str:
        words = self._words
        if self._has_jobs and row["job"] is not None:
            ranks = row["ranks"]
            who = words.numbered("rank", ranks) if ranks else words.profile(row["profile"])
            job = self._job_names[row["job"]]
            return words("cluster.job" if who == job else "findings.in_job", job=job, who=who)
        if self._profiles == 1:
            return ""
        if self._devices.noun != "rank":
            return words("findings.in_profiles", count=row["profile_count"], total=self._profiles)
        if row["profile_count"] == self._profiles or not row["ranks"]:
            return words("findings.on_all", count=self._profiles)
        return words.numbered("rank", row["ranks"])

    def _card(self, row: Row) -> Card:
        words = self._words
        if row["gain_ns"] is None:
            figure, caption = "", words("best.no_cost")
        else:
            figure, caption = percent(row["gain_share"]), words("best.gain", gain=row["gain_ns"])
        priority = words(
            "findings.priority", priority=words.say(f"advisor.priority.{row['priority']}")
        )
        tag = " · ".join(filter(None, [priority, self._where(row)]))
        title, advice = (shortened(row[name] or "", _TEXT_LENGTH) for name in ("title", "advice"))
        return Card(_id(row), title, figure, caption, advice, _TONES[row["priority"]], tag)

    def _finding(self, row: Row) -> FindingBlock:
        words, cost = self._words, row["cost_ns"]
        costs = [words("findings.hidden")] if cost == 0 else []
        if cost:
            costs.append(words("findings.cost", cost=cost, device=self._devices.name(row)))
        cause = self._advice.filter(pl.col("fix_order") == pl.lit(row["folded_under"]))["title"]
        folded = self._advice.filter(folded_under=row["fix_order"])["title"]
        facts = {
            "detail": row["detail"],
            "advice": row["advice"],
            "part_of": "; ".join(cause),
            "explains": "; ".join(folded),
            "cost": words.join(costs),
            "estimate": row["estimate"],
            "steps": words.numbered("step", row["steps"]) if row["steps"] else "",
            "rule": " / ".join(filter(None, [row["rule"], row["cause"]])),
        }
        clips = self._clips.of_finding(row)
        title = words("findings.evidence", device=self._devices.name(row))
        return FindingBlock(
            _id(row),
            "folded" if row["folded_under"] else row["priority"],
            shortened(row["title"] or "", _TEXT_LENGTH),
            self._where(row),
            time_text(row["gain_ns"]) if row["gain_ns"] else "",
            row["gain_share"] or None,
            [
                (words(f"findings.fact.{name}"), shortened(text, _TEXT_LENGTH))
                for name, text in facts.items()
                if text
            ],
            page_table(words, title, self._instances(row), self._evidence_fields(row)),
            [one.clip for one in clips],
            [Cell(one.clip.title, clip=one.clip.id) for one in clips if one.moment.place is None],
            self._clips.finding_command(row),
        )

    def _evidence_fields(self, finding: Row) -> Sequence[Field]:
        """A row of the cluster's evidence that opens a clip stands for all kernels of a type, and
        the clip shows the longest. The heading says why their durations differ."""
        has_clip = any(one.moment.place is not None for one in self._clips.of_finding(finding))
        if finding["rule"] != CLUSTER_RULE or not has_clip:
            return _EVIDENCE
        mean = self._words.say("clips.mean_duration")
        return [
            replace(one, title=mean) if one.column == "duration_ns" else one for one in _EVIDENCE
        ]

    def _instances(self, finding: Row) -> pl.DataFrame:
        """Its evidence, with `when` each instance began and the `clip` that shows it."""
        rows = self._evidence.filter(fix_order=finding["fix_order"])
        clips = {one.moment.place: one for one in self._clips.of_finding(finding)}
        whens, clip_ids = [], []
        for row in rows.with_columns(is_on_host=IS_ON_HOST).iter_rows(named=True):
            shown = clips.get(row["place"])
            whens.append(shown.when if shown else self._clips.when_of_evidence(row))
            clip_ids.append(shown.clip.id if shown else None)
        start = pl.col("start_ns")
        # Where no step's start is known. A double would lose the last digits.
        start_us = pl.format("{}.{}", start // 1000, (start % 1000).cast(pl.String).str.zfill(3))
        return rows.with_columns(
            when=pl.Series(whens, dtype=pl.String), clip=pl.Series(clip_ids, dtype=pl.String)
        ).with_columns(start_us=pl.when(pl.col("when").is_null()).then(start_us))


def _id(row: Row) -> str:
    return f"finding-{row['fix_order']}"
