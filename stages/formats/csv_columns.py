"""Reads typed columns of a CSV file by header, also after a spreadsheet has saved it."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from pathlib import Path

import polars as pl

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from stages.algorithms.text_columns import each_distinct
from stages.formats.csv_table import find_table, header_key
from stages.formats.row_storage import IN_MEMORY, Storage
from stages.formats.time_units import exact_ns, scaled

_MISSING = ("", "N/A", "n/a", "NA", "#N/A", "nan", "NaN", "None", "NULL", "null")
_UNIT_BYTES = {"(B)": 1, "(KB)": 1 << 10, "(MB)": 1 << 20, "(GB)": 1 << 30}

# Numbers that show what a comma or a point means in a file, as `1,5` does and `1,234` does not.
_DECIMAL_COMMA = r"^-?(?:[\d.]*,(?:\d{1,2}|\d{4,})|(?:0|\d{4,}|[\d.]*\.\d{3}),\d+)(?:[eE].*)?$"
_THOUSANDS_COMMA = r"^-?\d{1,3}(?:,\d{3})+\.\d*$|^-?\d{1,3}(?:,\d{3}){2,}$"
_THOUSANDS_POINT = r"^-?[1-9]\d{0,2}(?:\.\d{3})+$"


class RoundedTimesError(ProfileError):
    """A spreadsheet has kept too few digits of a time."""


def _read_rows(text: bytes, separator: str, path: Path, problems: Problems) -> pl.DataFrame:
    """All cells as text, with the header as row 0. Rows with too many cells are left out."""
    read = partial(
        pl.read_csv,
        separator=separator,
        has_header=False,
        infer_schema=False,
        null_values=["", "N/A"],
    )
    try:
        return read(text)
    except pl.exceptions.ComputeError:
        header, _, rest = text.partition(b"\n")
        wider = header.rstrip(b"\r") + separator.encode() + b"\n" + rest
        rows = read(wider, truncate_ragged_lines=True)
    is_whole = rows.drop_in_place(rows.columns[-1]).str.strip_chars().fill_null("") == ""
    detail = "Rows with more cells than the header, which are left out. Export the file again."
    problems.damage(path, "ragged_rows", int((~is_whole).sum()), detail)
    return rows.filter(is_whole)


def _cleaned(raw: pl.Series) -> pl.Series:
    cells = pl.first().str.strip_chars()
    return raw.to_frame().select(pl.when(~cells.is_in(_MISSING)).then(cells)).to_series()


class CsvFile:
    """Each column method takes the headers that a column may have, and gives nulls if absent."""

    def __init__(
        self,
        path: Path,
        key_headers: Collection[str],
        problems: Problems,
        storage: Storage = IN_MEMORY,
    ) -> None:
        """The first line that has one of `key_headers` is the header. The file must have one."""
        self.path, self._problems = path, problems
        found = find_table(path, key_headers, problems)
        self.headers, self._separator = found.headers, found.separator
        self._places = {header_key(name): n for n, name in reversed([*enumerate(found.headers)])}
        key = self._place(key_headers) or 0
        self._rows = storage.joined(self._filled_rows(block, key) for block in found.blocks)
        self._required = set(key_headers)

    def _filled_rows(self, block: bytes, key: int) -> pl.DataFrame:
        try:
            rows = _read_rows(block, self._separator, self.path, self._problems)
        except pl.exceptions.ComputeError as error:
            raise ProfileError(
                f"{self.path}: is not valid CSV ({str(error).splitlines()[0][:200]}). "
                "Look for a stray quote, or use the file as the profiler wrote it."
            ) from error
        # Files that were joined by hand repeat the header.
        keys, rows = rows.to_series(key), rows[1:]
        if (is_header := keys[1:].eq_missing(keys[:1])).any():
            rows = rows.filter(~is_header)
        if keys.has_nulls() or (keys.str.strip_chars() == "").any():
            rows = rows.filter(pl.any_horizontal(pl.all().str.strip_chars() != "").fill_null(False))
        return rows

    def __len__(self) -> int:
        return self._rows.height

    def has(self, *names: str) -> bool:
        return self._place(names) is not None

    def require(self, *names: str) -> None:
        self._required.update(names)
        if not self.has(*names):
            raise ProfileError(
                f"{self.path}: has no column {' or '.join(map(repr, names))}. "
                "Use the file as the profiler wrote it."
            )

    def text(self, *names: str) -> pl.Series:
        return each_distinct(self._raw(names), _cleaned)

    def number(self, *names: str) -> pl.Series:
        return self._parsed(names, lambda cells: cells.cast(pl.Float64, strict=False))

    def integer(self, *names: str, times: float = 1) -> pl.Series:
        return self._parsed(names, lambda cells: scaled(cells, times))

    def duration_ns(self, *names: str) -> pl.Series:
        return self.integer(*names, times=1000)

    def size_bytes(self, stem: str) -> pl.Series:
        """The column `stem(B)`, `stem(KB)`, `stem(MB)` or `stem(GB)`, in bytes."""
        unit = next((unit for unit in _UNIT_BYTES if self.has(stem + unit)), "(B)")
        return self.integer(stem + unit, times=_UNIT_BYTES[unit])

    def time_ns(self, *names: str) -> pl.Series:
        """Exact nanoseconds from microseconds. Raises RoundedTimesError if digits were lost."""
        times = self._parsed(names, exact_ns)
        known = times.drop_nulls()
        # A spreadsheet keeps 15 digits at most, and epoch microseconds have 16 before the point.
        # A real time is a multiple of 10 us by chance: one in 10 in 2023, one in 10,000 since.
        coarse = known.filter((known >= 10**18) & (known % 10_000 == 0))
        is_short = (coarse % 10**9 == 0).sum() * 2 > len(known)
        if is_short or (len(coarse) > 0.9 * len(known) and len(coarse) >= 5):
            example = self._cells(names).filter(times == coarse[0])[0]
            raise RoundedTimesError(
                f"{self.path}: its times are rounded, as {example} is. A spreadsheet does that "
                "when it saves a file. Use the file as the profiler wrote it, or export it again."
            )
        return times

    def _place(self, names: Collection[str]) -> int | None:
        return next((self._places[k] for k in map(header_key, names) if k in self._places), None)

    def _raw(self, names: Sequence[str]) -> pl.Series:
        if (place := self._place(names)) is None:
            return pl.repeat(None, len(self), dtype=pl.String, eager=True)
        return self._column(place)

    def _column(self, place: int) -> pl.Series:
        return self._rows.read([*self._rows.columns][place]).to_series()

    def _cells(self, names: Sequence[str]) -> pl.Series:
        return _cleaned(self._raw(names))

    def _parsed(self, names: Sequence[str], parse: Callable[[pl.Series], pl.Series]) -> pl.Series:
        raw = self._raw(names)
        if self._separator != "," and self._shows_decimal_comma:
            whole = raw.str.replace_all(".", "", literal=True)
            raw = whole.zip_with(raw.str.contains(_THOUSANDS_POINT), raw)
        # The vendor puts a tab after each time, so that a spreadsheet keeps its digits.
        has_tabs = len(raw) and (raw[0] or "\t").endswith("\t")
        values = parse(raw.str.strip_chars_end("\t") if has_tabs else raw)
        if values.null_count() == raw.null_count():
            return values
        cells = _cleaned(raw)
        plain = self._without_locale(cells)
        values = parse(plain)
        unread = cells.filter(values.is_null() & ~plain.str.contains(r"(?i)^-?inf")).drop_nulls()
        if len(unread):
            detail = f"Cells that are no number, such as {unread[0][:40]!r} under '{names[0]}'."
            # A row is lost without a required cell, so only that is damage.
            is_optional = self._required.isdisjoint(names)
            report = self._problems.note if is_optional else self._problems.damage
            report(self.path, "unreadable_cells", len(unread), detail)
        return values

    def _without_locale(self, cells: pl.Series) -> pl.Series:
        """The cells with a decimal point, and without thousands separators, spaces or quotes."""
        plain = cells.str.normalize("NFKC").str.replace_all(r"""[\s'’"=]""", "")
        plain = plain.str.replace("−", "-", literal=True)
        has_comma = plain.str.contains(",", literal=True)
        if not has_comma.any():
            return plain
        if not self._has_decimal_comma:
            return plain.str.replace_all(",", "", literal=True)
        swapped = plain.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
        return swapped.zip_with(has_comma, plain)

    def _some_measure_is(self, pattern: str) -> bool:
        """Whether a cell of a column with a unit matches. Those tell the decimal mark."""
        with_unit = [n for n, name in enumerate(self.headers) if name.endswith(")")]
        columns = map(self._column, with_unit or [0])
        return any(cells.str.strip_chars().str.contains(pattern).any() for cells in columns)

    @cached_property
    def _shows_decimal_comma(self) -> bool:
        return self._some_measure_is(_DECIMAL_COMMA)

    @cached_property
    def _has_decimal_comma(self) -> bool:
        is_likely = self._separator != "," and not self._some_measure_is(_THOUSANDS_COMMA)
        return is_likely or self._shows_decimal_comma
