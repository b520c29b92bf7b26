"""Reads the lines of a sliced text file as columns."""

from collections.abc import Iterator, Sequence

import polars as pl

from pipeline.problems import Problems
from stages.decode.slices import SlicedFile
from stages.decode.system.side import Side

LINE = pl.col("line")
WORDS = pl.col("words")
HEADING = r"^[A-Za-z_][ -~\t]*$"
"""The drivers' headings differ, but each is plain text that begins with a letter."""
_GARBAGE = r"\x00|\x{FFFD}{4}"
"""Zeros, or more bytes that are not UTF-8 than a name cut inside a character has."""


def word(place: int, dtype: type[pl.DataType] = pl.Float64) -> pl.Expr:
    """A number of a line. Null if the line is too short, or has something else there."""
    number = WORDS.list.get(place, null_on_oob=True).cast(dtype, strict=False)
    return pl.when(number.is_finite() & (number >= 0)).then(number)


def parsed_lines(
    side: Side, columns: Sequence[pl.Expr], is_sound: pl.Expr, words: pl.Expr = LINE
) -> pl.DataFrame:
    """`columns` of each line, which may use `LINE`, and `WORDS`: `words` split at white space.

    A line whose columns are not sound is counted as damage. It stays as a row of nulls that
    `is_lost`, and so does a gap in the slices, so that a reader does not join what lies around it.
    `is_sound` may use `LINE` too.
    """
    parts, is_sound = [], is_sound & ~LINE.str.contains(_GARBAGE)
    for lines in _lines(side.files[0], side.options.chunk_size, side.context.problems):
        rows = lines.to_frame("line").with_columns(words=words.str.extract_all(r"\S+"))
        rows = rows.select(LINE, *columns).with_columns(is_lost=~is_sound.fill_null(False))
        bad = rows.select((pl.col("is_lost") & LINE.is_not_null()).sum()).item()
        detail = "skipped: lines that are no samples. Copy the file again."
        side.context.problems.damage(side.path, "unreadable_lines", bad, detail)
        kept = pl.when(~pl.col("is_lost")).then(pl.exclude("line", "is_lost")).name.keep()
        parts.append(rows.select(kept, "is_lost"))
    return pl.concat(parts)


def _lines(file: SlicedFile, block_size: int, problems: Problems) -> Iterator[pl.Series]:
    """Yields whole lines, some at a time, and a null before the first and wherever text is lost."""
    gap = pl.Series([None], dtype=pl.String)
    yield gap
    rest, number, is_broken = b"", 0, False
    for one in file.slices:
        if is_broken := is_broken or one.number != number:
            yield gap
        number, lost = one.number + 1, 0
        with one.path.open("rb") as stream:
            for at in range(0, one.size, block_size):
                data = stream.read(min(block_size, one.size - at))
                if is_broken:  # this is the end of a line whose start is gone, or may be
                    front, end, data = data.partition(b"\n")
                    lost, rest, is_broken = lost + len(rest) + len(front), b"", not end
                whole, _, rest = (rest + data).rpartition(b"\n")
                yield _split(whole)
        if one is file.slices[0]:
            problems.note(one.path, "cut_at_start", lost, "bytes of a line from before it began.")
            lost = 0
        is_broken = is_broken or one.is_cut
        if one is file.slices[-1] and one.true_size != one.size:
            lost, rest = lost + len(rest), b""
        problems.damage(
            one.path, "partial_records", lost, "bytes of incomplete lines were skipped."
        )
    yield _split(rest)


def _split(text: bytes) -> pl.Series:
    lines = pl.Series([text.decode("utf-8-sig", "replace")]).str.split("\n").explode()
    lines = lines.str.strip_chars()
    return lines.filter(lines != "")
