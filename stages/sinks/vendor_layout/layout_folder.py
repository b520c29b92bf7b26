"""Where the files of one profile go, and the small files that are copied there."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path, PurePosixPath

import polars as pl

from pipeline.context import Context
from pipeline.table import Tables
from stages.decode.metadata_files import MAX_METADATA_BYTES
from stages.model.profile_kinds import RAW
from stages.model.tables.vendor_layout import CAPTURE
from stages.sinks.vendor_formatting import MISSING, write_cells
from stages.sources import file_names
from stages.sources.file_names import part_named
from stages.sources.small_json import peek_object

_OF_WORKER = (file_names.WORKER_INFO, file_names.WORKER_METADATA)
_OF_DUMP = ("info.json*", "sample.json", "start_info*", "end_info*", "*_start.log*")


@dataclass(frozen=True)
class LayoutFolder:
    context: Context
    of_worker: bool
    """It is a folder of torch_npu or MindSpore, and not a dump on its own."""
    of_torch: bool
    """MindSpore's folder has msprof's databases, under other names and with nothing added."""
    stamp: str
    """msprof puts the time of the export in its names. This is the capture's start, in UTC."""

    @classmethod
    def of(cls, tables: Tables, context: Context) -> "LayoutFolder":
        marks = (file_names.WORKER_INFO, file_names.FRAMEWORK_FOLDER)
        of_worker = any(part_named(context.profile, name) for name in marks)
        info = part_named(context.profile, file_names.WORKER_INFO)
        of_torch = of_worker and not (info and "ms_version" in peek_object(info))
        seconds = sum(tables[CAPTURE]["begin_ns"]) // 10**9
        stamp = f"{datetime.fromtimestamp(seconds, UTC):%Y%m%d%H%M%S}"
        return cls(context, of_worker, of_torch, stamp)

    @contextmanager
    def create(self, name: str | PurePosixPath) -> Iterator[Path]:
        with self.context.files.create(f"vendor/{self.context.profile.id}/{name}") as path:
            yield path

    def text_file(self, stem: str, extension: str) -> str:
        if self.of_worker:
            return f"ASCEND_PROFILER_OUTPUT/{stem}.{extension}"
        return f"mindstudio_profiler_output/{stem}_{self.stamp}.{extension}"

    def summary_file(self, name: str) -> str:
        return f"{'ASCEND_PROFILER_OUTPUT' if self.of_worker else 'analyze'}/{name}"

    @property
    def database(self) -> str:
        if not self.of_worker:
            return f"msprof_{self.stamp}.db"
        rank = "" if self.context.rank is None else f"_{self.context.rank}"
        framework = "pytorch" if self.of_torch else "mindspore"
        return self.text_file(f"ascend_{framework}_profiler{rank}", "db")

    def write_csv(self, stem: str, parts: Iterable[pl.DataFrame], missing: str = MISSING) -> None:
        """As with the vendor's tools, a table with no rows gives no file."""
        filled = (part for part in parts if part.height)
        if (first := next(filled, None)) is not None:
            with self.create(self.text_file(stem, "csv")) as path:
                write_cells(chain([first], filled), path, missing)

    def copy_metadata(self) -> None:
        """The vendor's viewers find a profile's rank, chip and settings in these files."""
        profile, copies = self.context.profile, {}
        if self.of_worker:
            found = (part_named(profile, name) for name in _OF_WORKER)
            copies = {path.name: path for path in found if path}
        if profile.kind == RAW:
            dump = f"{profile.source.name}/" if self.of_worker else ""
            for side in (*profile.source.glob("host"), *profile.source.glob("device_*")):
                paths = (path for pattern in _OF_DUMP for path in side.glob(pattern))
                copies |= {f"{dump}{side.name}/{path.name}": path for path in paths}
        for name, source in copies.items():
            if _is_small_file(source):
                with self.create(name) as path:
                    shutil.copyfile(source, path)

    def worker_metadata(self) -> pl.DataFrame:
        """The members of `profiler_metadata.json`, each `value` as JSON text."""
        path = part_named(self.context.profile, file_names.WORKER_METADATA)
        members = {}
        if path and _is_small_file(path):
            try:
                members = dict(json.loads(path.read_bytes()))
            except (ValueError, TypeError, RecursionError) as error:
                detail = f"it is no JSON object ({error}), so the database lacks its settings."
                self.context.problems.note(path, "unreadable_metadata", 1, detail)
        rows = [(json.dumps(key)[1:-1], json.dumps(value)) for key, value in members.items()]
        return pl.DataFrame(rows, {"name": pl.String, "value": pl.String}, orient="row")


def _is_small_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= MAX_METADATA_BYTES
