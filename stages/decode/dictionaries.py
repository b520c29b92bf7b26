"""`hash_dic` and `type_info_dic`: the names behind the hashes and the types in a dump's records."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.problems import Problems
from stages.algorithms.arrays import Array, Flags, filtered, is_known
from stages.algorithms.name_lookup import NameLookup
from stages.decode.slices import SlicedFile, files_of_kind
from stages.model.cann_enums import RUNTIME_LEVEL

_UNLISTED_TASK_TYPES = {27: "DYNAMIC_ENABLE", 28: "DYNAMIC_DISABLE"}


@dataclass(frozen=True)
class Dictionaries:
    hashes: NameLookup
    types: NameLookup
    folder: Path
    problems: Problems

    def hash_names(self, hashes: Array, needed: Flags | None = None) -> pl.Series:
        """The name of each hash. One with no name is damage, unless it is 0 or is not `needed`."""
        names, missing = self.hashes.look_up(hashes)
        lost = hashes[missing if needed is None else missing[needed[missing]]]
        detail = "names are not in hash_dic, and appear as numbers. Copy that file again."
        self.problems.damage(self.folder, "missing_names", int(np.count_nonzero(lost)), detail)
        return names

    def type_names(self, levels: Array | int, types: Array, needed: Flags) -> pl.Series:
        """The name of each type. One with no name is damage if `needed`, and otherwise a note."""
        # CANN leaves a few types unlisted, but never one that makes an op.
        keys = types.astype(np.uint64)
        keys |= np.asarray(levels, np.uint64) << np.uint64(32)
        names, missing = self.types.look_up(keys, types)
        lost = int(np.count_nonzero(needed[missing]))
        detail = "Some launches have a type that is not in type_info_dic. Copy that file again."
        self.problems.damage(self.folder, "missing_types", lost, detail)
        detail = "calls and tasks have a type that is not in type_info_dic, and appear as numbers."
        self.problems.note(self.folder, "unlisted_types", len(missing) - lost, detail)
        return names


def read_dictionaries(context: Context) -> Dictionaries:
    """The names of the dump's hashes and types. Call it through `context.once`."""
    unlisted = pl.DataFrame(
        [(RUNTIME_LEVEL << 32 | key, name) for key, name in _UNLISTED_TASK_TYPES.items()],
        {"key": pl.UInt64, "name": pl.String},
        orient="row",
    )
    hashes = _entries(context, "hash_dic", _hash_keys)
    types = _entries(context, "type_info_dic", _type_keys)
    return Dictionaries(
        NameLookup.of_pairs(pl.concat([unlisted.clear(), *hashes])),
        NameLookup.of_pairs(pl.concat([unlisted, *types])),
        context.profile.source / "host" / "data",
        context.problems,
    )


def _hash_keys(texts: pl.Series) -> pl.Series:
    return texts.cast(pl.UInt64, strict=False)


def _type_keys(texts: pl.Series) -> pl.Series:
    """The key for each `<level>_<type>`, and null for any other text."""
    halves = texts.str.extract_groups(r"^(\d+)_(\d+)$").struct.unnest()
    level, kind = (half.cast(pl.UInt32, strict=False).cast(pl.UInt64) for half in halves)
    return level * (1 << 32) + kind


def _entries(
    context: Context, kind: str, parse_keys: Callable[[pl.Series], pl.Series]
) -> list[pl.DataFrame]:
    files = files_of_kind(context, f"additional.{kind}")
    if not files:
        # Real dumps with no op lack the hashes, so only one whose records use them is damaged.
        damaged = kind == "type_info_dic" or files_of_kind(context, "compact.node_basic_info")
        report = context.problems.damage if damaged else context.problems.note
        folder = context.profile.source / "host" / "data"
        effect = "names appear as numbers" if kind == "hash_dic" else "no task is known as a kernel"
        report(folder, "missing_dictionary", 1, f"there is no {kind}, so {effect}.")
    frames = []
    for file in files:
        lines = pl.Series(_text(file, context.problems).splitlines()).cast(pl.String)
        keys, names = lines.filter(lines != "").str.splitn(":", 2).struct.unnest()
        entries = parse_keys(keys).to_frame("key").hstack([names.alias("name")])
        frames.append(filtered(entries, is_known(entries["key"]) & is_known(names)))
        bad, detail = entries.height - frames[-1].height, "skipped: lines that are not key:name."
        context.problems.note(file.slices[0].path, "bad_dictionary_lines", bad, detail)
    return frames


def _text(file: SlicedFile, problems: Problems) -> str:
    parts = []
    for one in file.slices:
        data = one.path.read_bytes()[: one.size]
        # The last line of a cut slice would give half a name.
        whole = data[: data.rfind(b"\n") + 1]
        if is_unconfirmed := one is file.slices[-1] and one.true_size is None:
            detail = "bytes of a last line with no end were skipped. Copy the file again."
            problems.damage(one.path, "partial_records", len(data) - len(whole), detail)
        parts.append(whole if one.is_cut or is_unconfirmed else data)
    text = b"".join(parts).decode("utf-8-sig", "replace")
    if "\0" not in text:
        return text
    detail = "bytes are zeros, and the names that stood there are lost. Copy the file again."
    problems.damage(file.slices[0].path, "zeroed_dictionary", text.count("\0"), detail)
    # What is left of a line on either side of the zeros is half a name or half a key.
    return "\n".join(line for line in text.split("\n") if "\0" not in line)
