"""SQL over the stored tables of a run."""

import re
from pathlib import Path

import polars as pl
import polars.selectors as cs

from pipeline.errors import ConfigError, OutputError, suggest
from pipeline.storage.stored_tables import StoredTables

_LEAD = r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*+"
_QUERY = re.compile(rf"{_LEAD}(select|with|values|from|table)\b", re.I | re.S)
_SHOW = re.compile(r"\s*show\s+tables[\s;]*", re.I)
_DESCRIBE = re.compile(r"\s*desc(?:ribe)?\s+(?:table\s+)?\"?(\w+)\"?[\s;]*", re.I)
# polars reports a mistake in a query with any of its errors, and a bad file with these.
_UNREADABLE = re.compile(r"parquet|os error|out.of.spec", re.I)
_OTHER_FILE = re.compile(r"\bread_\w+\s*\(", re.I)


def run_query(output: Path, query: str) -> pl.DataFrame:
    tables = StoredTables(output)
    if not tables:
        raise ConfigError(
            f"{output}: there are no tables under it. Give the folder that a run wrote (its -o), "
            "and keep `parquet` among that run's stages."
        )
    try:
        return _answer(tables, query)
    except (pl.exceptions.PolarsError, OSError) as error:
        # What follows the first paragraphs is polars' plan, which says nothing about the query.
        cause = re.split(r"\n+(?:In the SQL|Resolved plan|This error occ)", str(error))[0].strip()
        if missing := re.match(r"relation '(.*)' was not found", cause):
            raise _no_such_table(missing[1], tables) from error
        if _UNREADABLE.search(cause.partition('"')[0]) and not _OTHER_FILE.search(query):
            raise OutputError(
                f"{output}: a table cannot be read: {cause}. Run npuflow again to rewrite it."
            ) from error
        raise ConfigError(f"the query failed: {cause}") from error


def _answer(tables: StoredTables, query: str) -> pl.DataFrame:
    if _SHOW.fullmatch(query):
        return pl.DataFrame({"name": list(tables)})
    if described := _DESCRIBE.fullmatch(query):
        if (name := described[1].lower()) not in tables:
            raise _no_such_table(name, tables)
        schema = _as_text(tables.scan(name)).collect_schema()
        return pl.DataFrame({"name": schema.names(), "type": map(str, schema.dtypes())})
    if not _QUERY.match(query):
        raise ConfigError(
            "the query must be one SELECT, SHOW TABLES or DESCRIBE name: the tables are read-only."
        )
    # Only what the query mentions is opened, under each spelling that it uses.
    words = {word for word in re.findall(r"\w+", query) if word.lower() in tables}
    scans = {word: _as_text(tables.scan(word.lower())) for word in words}
    return pl.SQLContext(scans).execute(query, eager=True)


def _as_text(scan: pl.LazyFrame) -> pl.LazyFrame:
    """Cast categorical columns to strings, which SQL's string functions and joins need."""
    return scan.with_columns(cs.categorical().cast(pl.String))


def _no_such_table(name: str, tables: StoredTables) -> ConfigError:
    return ConfigError(f"the run has no table '{name}'. {suggest(name, tables)}")
