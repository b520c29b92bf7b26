"""The Markdown pages of the repository, and the examples in them."""

import re
import shlex
from functools import cache

from markdown_it import MarkdownIt

from tests.support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]

_COMMAND = re.compile(r"(?:^|\$ |; do |&& )[ \t]*(?:\S*/)?npuflow(?= +[-a-z])", re.MULTILINE)


@cache
def tokens(page):
    """Blocks and what is inside them, in order."""
    parsed = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [one for token in parsed for one in (token, *(token.children or ()))]


def blocks(page, *languages):
    fences = (token for token in tokens(page) if token.type == "fence")
    return [token.content for token in fences if token.info.strip() in languages]


def commands_in(script):
    """The arguments of each `npuflow` command. A loop's variable is 0."""
    script = script.replace("\\\n", " ")
    for start in _COMMAND.finditer(script):
        lexer = shlex.shlex(script[start.end() :], posix=True, punctuation_chars="\n&|;>")
        lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
        words = []
        for word in lexer:
            if word.startswith("#") or (word and not word.strip("\n&|;>")):
                break
            words.append(re.sub(r"\$i\b", "0", word))
        yield words


@cache
def anchors(page):
    """As GitHub makes them from the headings."""
    found = tokens(page)
    titles = (found[n + 1].content for n, one in enumerate(found) if one.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}
