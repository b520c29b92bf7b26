"""Turns the user's paths into those of a copy on scratch storage, and back."""

from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.problems import Problem, printable
from pipeline.profile import Profile, Summary


@dataclass(frozen=True)
class Relocation:
    old: Path
    new: Path

    def path(self, path: Path) -> Path:
        return self.new.joinpath(*path.parts[len(self.old.parts) :])

    def profile(self, profile: Profile) -> Profile:
        return replace(
            profile,
            path=self.path(profile.path),
            source=self.path(profile.source),
            parts=tuple(map(self.path, profile.parts)),
            event_files=tuple(tuple(map(self.path, files)) for files in profile.event_files),
            reads=tuple(map(self.path, profile.reads)),
        )

    def text(self, text: str) -> str:
        """`old` must be a scratch folder, whose random name no other text has."""
        return text.replace(printable(self.old), printable(self.new))

    def problem(self, problem: Problem) -> Problem:
        return replace(problem, path=self.text(problem.path), detail=self.text(problem.detail))

    def summary(self, summary: Summary) -> Summary:
        return replace(
            summary,
            path=self.text(summary.path),
            error=summary.error and self.text(summary.error),
            problems=list(map(self.problem, summary.problems)),
        )
