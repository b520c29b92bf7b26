"""A problem's title and detail in the run's language.

The code that finds a problem words its detail in English, and the table `problems` keeps that. In
Chinese, each kind has one explanation, followed by the names and figures of the English detail.
"""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from stages.model.messages import messages

_FACT = re.compile(
    r"""
    (?<!\w)'[^']+'(?!\w)                              # a quoted value
    | (?<![\w./-])\d(?:[\d,.-]*\d)?(?:\ (?:[mµn]?s|[KMG]i?B)\b|%)?(?![\w/-]|\.\w)  # a figure
    | [^\s,;:()`]*[^\s,;:()`.](?:::[^\s,;:()`]*[^\s,;:()`.])*   # a word, a name or a path
    """,
    re.VERBOSE,
)
_PLAIN_WORD = re.compile(
    r"[A-Z]?[a-z]*(?:-[a-z]+)*(?:'s?)?|(?:AI|CPU|CSV|JSON|NPU|PMU|API)(?:'?s)?"
)
_MOST_FACTS = 40


def problem_title(kind: str, language: str) -> str:
    """A kind with no title, as from a user's stage, is its own."""
    known = messages("report_problems", language)
    return known.get(kind.partition(":")[0]) or kind.replace("_", " ").capitalize()


def problem_detail(kind: str, severity: str, detail: str, language: str) -> str:
    """`detail` is the English one. It stays as it is for a kind of a user's stage."""
    kind = kind.partition(":")[0]
    if language == "en" or kind not in (chinese := chinese_details())["details"]:
        return detail
    texts = chinese["details"][kind]
    text: str = texts if isinstance(texts, str) else texts[severity]
    if kind in chinese["quoted"]:
        return f"{text}{chinese['quote'].format(detail=detail)}"
    said = set(re.findall(r"[!-_a-~]+", text))
    facts = [
        one for one in _FACT.findall(detail) if one not in said and not _PLAIN_WORD.fullmatch(one)
    ]
    if kind in chinese["listed"] and (names := detail.partition(": ")[2]):
        facts = [names.removesuffix(".")]
    if not facts:
        return text
    listed = "、".join(facts[:_MOST_FACTS]) + "…" * (len(facts) > _MOST_FACTS)
    label = chinese["labels"].get(kind, chinese["label"])
    return f"{text}{chinese['facts'].format(label=label, facts=listed)}"


@cache
def chinese_details() -> dict[str, Any]:
    path = files("stages.model.messages") / "zh" / "problem_details.toml"
    return tomllib.loads(path.read_text(encoding="utf-8"))
