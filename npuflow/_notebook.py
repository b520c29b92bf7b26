"""Draws the closing summary of a stored run as HTML, for Jupyter."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from npuflow._cli.streams import plain
from npuflow._summary import Block, closing_summary
from pipeline.errors import NpuflowError
from pipeline.execute.finished_run import stored_ending
from pipeline.files import PRIVATE
from pipeline.problems import printable
from pipeline.storage.manifest import read_manifest
from stages.model.messages import say

# Without these classes, Jupyter typesets what stands between two dollar signs as a formula.
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"
_AS_WRITTEN = "text-align: left; white-space: pre-wrap"


def summary_html(output: Path, warnings: Sequence[str]) -> str:
    """The warnings come first, as on a terminal."""
    blocks: list[Block] = [list(warnings)] if warnings else []
    blocks += _blocks(output)
    drawn = (f'<div style="margin-bottom: 1em">{_block(one)}</div>' for one in blocks)
    return f'<div class="{_NO_FORMULAS}">{"".join(drawn)}</div>'


def _blocks(output: Path) -> list[Block]:
    try:
        manifest = read_manifest(output)
        finished, has_notices = stored_ending(output, manifest)
    except NpuflowError as error:  # the folder has gone since, or another run is writing to it
        return [[str(error)]]
    language = manifest.config.language
    blocks = closing_summary(finished, language)
    if not has_notices:
        blocks.insert(0, [say("terminal.no_notices", language, path=output / PRIVATE)])
    return blocks


def _block(block: Block) -> str:
    if isinstance(block, list):
        return _elements("div", block)
    table = _table(block.columns, block.rows) if block.rows else ""
    return _elements("strong", [block.title]) + table + _elements("div", block.lines)


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    body = "".join(f"<tr>{_elements('td', row)}</tr>" for row in rows)
    return f"<table><thead><tr>{_elements('th', columns)}</tr></thead><tbody>{body}</tbody></table>"


def _elements(tag: str, texts: Iterable[str]) -> str:
    """An element for each text. All text enters the page here."""
    return "".join(
        f'<{tag} style="{_AS_WRITTEN}">{escape(plain(printable(text)))}</{tag}>' for text in texts
    )
