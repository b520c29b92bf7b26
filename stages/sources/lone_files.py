"""Tells from its first bytes whether a file is a profile, and of which kind."""

import re
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from pipeline.encodings import text_of_start
from pipeline.errors import ProfileError
from pipeline.inputs.on_demand import need_bytes
from pipeline.problems import Problems
from stages.formats.sqlite_opening import (
    MAGIC,
    CommittedDatabase,
    pending_logs,
    table_names,
    with_logs,
)
from stages.formats.text_blocks import WORKBOOK_MAGICS, read_head
from stages.model.profile_kinds import DATABASE, KINETO, MSPROF_OP, TEXT_EXPORT
from stages.sources import file_names
from stages.sources.database_look import look_into
from stages.sources.merged_traces import is_merged

HEAD_BYTES = 1 << 16

_SUFFIXES = (
    ".json",
    ".json.gz",
    ".csv",
    ".csv.gz",
    ".tsv",
    ".tsv.gz",
    ".db",
    ".sqlite",
    ".sqlite3",
)
_ARCHIVE = re.compile(r"\.(?:zip|7z|rar|tgz|tzst|tar(?:\.(?:gz|bz2|xz|zst))?)$")
_KIND_BY_NAME = {
    file_names.WORKER_DATABASE: DATABASE,
    file_names.DUMP_DATABASE: DATABASE,
    file_names.MONITOR_DATABASE: DATABASE,
    file_names.WORKER_EVENTS: TEXT_EXPORT,
    file_names.DUMP_EVENTS: TEXT_EXPORT,
    file_names.KINETO_TRACE: KINETO,
    re.compile(r"opbasicinfo(?:_\d+)?\.csv"): MSPROF_OP,
}
_KERNEL_HEADER = re.compile(
    r"start ?time ?[(（].{0,200}duration|duration.{0,200}start ?time ?[(（]"
)
_KINETO_HEADER = re.compile(r'"(?:deviceProperties|distributedInfo|baseTimeNanoseconds)"')
_ASCEND_EVENT = re.compile(
    r'"ts"\s*:\s*"\d|"(?:Ascend Hardware|CANN|Task Type|HostToDevice|async_npu)"'
)
_KINETO_EVENT = re.compile(
    r'(?i)"cat"\s*:\s*"(?:operator|kernel|runtime|(?:cuda|xpu|privateuse1)_runtime|user_annotation|ac2g)"'
)
_TORCH_SIGN = re.compile(r'"(?:schemaVersion|cpu_op|python_function)"|ProfilerStep#')
_KINETO_RANK = re.compile(r'"distributedInfo"\s*:\s*\{[^{}\[]*?"rank"\s*:\s*"?(\d{1,9})[",}\s]')
_SIMULATOR_HEADER = re.compile(r'"profilingType"\s*:\s*"op"')
_OP_FOLDER = re.compile(r"OPPROF_\d+_.*")
_OP_SUMMARY_HEADER = re.compile(r"task[ _]?duration.{0,200}rated[ _]?freq")

_OP_SIMULATION = (
    "It is a trace of `msprof op simulator`, with the instructions of one kernel. Open it in "
    "MindStudio Insight. npuflow reads what `msprof op` measures on a board."
)
_OP_PART = "It is one file of `msprof op`. Give the folder that also has OpBasicInfo.csv."
_ARCHIVE_NOT_READ = (
    "An archive that is not read. Give a tar or zip file by name, or set search_archives=true. "
    "Unpack any other kind, and one that lies in another archive."
)
ANALYSIS_ALONE = (
    "An analysis.db or communication_analyzer.db has only the vendor's summaries. Give the folder "
    "that also has the main database, ascend_*_profiler*.db, or the text export."
)


class Identified(NamedTuple):
    kind: str
    rank: int | None = None
    is_merged: bool = False


def kind_of_file(path: Path, given: bool, problems: Problems) -> Identified | None:
    """What profile a file is, if any. One that the user named is `given`: any suffix will do."""
    name = path.name.lower()
    if _ARCHIVE.search(name):
        problems.note(path, "archive", 1, _ARCHIVE_NOT_READ)
        return None
    if not given and (not name.endswith(_SUFFIXES) or name.startswith("._")):
        return None
    try:
        found = _by_content(path, given)
    except OSError as error:
        problems.damage(path, "unreadable_file", 1, f"It cannot be read: {error.strerror}.")
        return None
    if isinstance(found, Identified):
        return found
    # What has a profile's name is handed to its reader, which says what is wrong with it.
    for pattern, kind in _KIND_BY_NAME.items():
        if pattern.fullmatch(name):
            return Identified(kind)
    if given and any(map(_OP_FOLDER.fullmatch, path.parts)):
        found = found or _OP_PART
    if found or given or file_names.WORKER_SUMMARIES.fullmatch(name):
        detail = found or "It is no database, kernel CSV or trace, so it is no profile on its own."
        problems.note(path, "not_a_profile", 1, detail)
    return None


def is_sqlite(path: Path) -> bool:
    try:
        need_bytes(path, len(MAGIC))
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def _by_content(path: Path, given: bool) -> Identified | str | None:
    """The file's kind; or a text that says why it only looks like a profile; or else None."""
    try:
        need_bytes(path, HEAD_BYTES)
        head = read_head(path, HEAD_BYTES)
    except zlib.error as error:
        return f"Its compression is damaged ({error}). Copy it again."
    if head.startswith(MAGIC) and is_sqlite(path):  # SQLite cannot open a gzipped one
        found = _database(path)
        if isinstance(found, Identified):
            return found
        if len(files := list(filter(Path.is_file, with_logs([path])))) > 1:
            for file in files:
                need_bytes(file)
        if not pending_logs(path):
            return found
        try:  # its tables may still be in the log
            with closing(CommittedDatabase(path)) as committed:
                return _database(committed.file)
        except ProfileError as error:
            return str(error)
    if head.startswith(WORKBOOK_MAGICS) or head[257:262] == b"ustar":
        return (
            "It is an archive or a workbook. End an archive's name in .zip or .tar, or save the "
            "sheet as CSV."
        )
    text = text_of_start(head).lstrip()
    if text.startswith(("{", "[")):
        return _trace(text, given)
    lowered = text.lower()
    if _KERNEL_HEADER.search(lowered):
        return Identified(TEXT_EXPORT)
    return Identified(MSPROF_OP) if _OP_SUMMARY_HEADER.search(lowered) else None


def _database(path: Path) -> Identified | str | None:
    try:
        with look_into(path) as connection:
            tables = table_names(connection)
    except sqlite3.Error as error:
        return f"It is no sound SQLite database ({error}). Copy it again."
    if "STRING_IDS" in tables or {"TASK", "COMPUTE_TASK_INFO"} <= tables:
        return Identified(DATABASE)
    return ANALYSIS_ALONE if tables & {"STEPTRACETIME", "COMMANALYZERTIME"} else None


def _trace(text: str, given: bool) -> Identified | str | None:
    is_object = text.startswith("{")
    if is_object and _SIMULATOR_HEADER.search(text.partition('"traceEvents"')[0]):
        return _OP_SIMULATION
    has_header = is_object and _KINETO_HEADER.search(text)
    if not (has_header or ('"traceEvents"' if is_object else '"ph"') in text):
        return None
    if not has_header and _ASCEND_EVENT.search(text):
        return Identified(TEXT_EXPORT)
    is_kineto = has_header or _KINETO_EVENT.search(text)
    if not (given or is_kineto or _TORCH_SIGN.search(text)):
        return "A trace that does not begin as a profiler's does. To read it, give it by name."
    if not (is_kineto or is_object):
        return Identified(TEXT_EXPORT)
    rank = _KINETO_RANK.search(text)
    return Identified(KINETO, int(rank[1]) if rank else None, is_merged(text))
