"""The Layers section: one folded layer, the layers that stand out, and time by module."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from pipeline.table import STREAMING, Scans, rows_of_profile
from stages.model.tables.layers import FOLDED_LAYER, MODULE_TIME, SLOW_LAYERS
from stages.sinks.report.device_labels import DEVICE, DeviceLabels, in_rank_order
from stages.sinks.report.page_model import Block, PageTable, Section, Text
from stages.sinks.report.page_tables import Field, page_table
from stages.sinks.report.run_jobs import RunJobs, ShownJob
from stages.sinks.report.wording import Row, Wording

TABLES = (FOLDED_LAYER, SLOW_LAYERS, MODULE_TIME)
BLOCKS_SHOWN = 4
KERNELS_SHOWN = 200
SLOW_SHOWN = 10
MODULES_SHOWN = 60

_KEY = ["profile", "device"]


def section(scans: Scans, jobs: RunJobs, devices: DeviceLabels, words: Wording) -> Section:
    title = _say(words, "section")
    if FOLDED_LAYER not in scans:
        return Section("layers", title, [])
    # The ranks of a job run the same layers, so the first that has any stands for all.
    having = pl.concat(scans[table].select(_KEY).unique() for table in (FOLDED_LAYER, MODULE_TIME))
    having_any = having.collect(engine=STREAMING)
    shown = [_first_device(job, having_any) for job in jobs.in_detail]
    if not any(shown):
        return Section("layers", title, [])
    slow = scans[SLOW_LAYERS].collect(engine=STREAMING)
    blocks = [
        _blocks(scans, job, device, slow, devices, words) if device else []
        for job, device in zip(jobs.in_detail, shown, strict=True)
    ]
    if len(shown) == 1 and shown[0]:
        lead = _say(words, "lead", device=devices.name(shown[0]))
    else:
        lead = _say(words, "lead_jobs")
    return Section("layers", title, jobs.blocks_apart(blocks), lead)


def _say(words: Wording, key: str, /, **values: object) -> str:
    return words.say(f"report_layers.{key}", **values)


def _first_device(job: ShownJob, having_any: pl.DataFrame) -> Row | None:
    own = job.steps.select(DEVICE).unique().join(having_any, _KEY, "semi")
    return in_rank_order(own).row(0, named=True) if own.height else None


def _blocks(
    scans: Scans,
    job: ShownJob,
    device: Row,
    slow: pl.DataFrame,
    devices: DeviceLabels,
    words: Wording,
) -> list[Block | None]:
    folded, modules = (
        rows_of_profile(scans, table, device["profile"]).filter(device=device["device"]).collect()
        for table in (FOLDED_LAYER, MODULE_TIME)
    )
    by_block = folded.partition_by("block")
    layers = [_folded(rows, words) for rows in by_block[:BLOCKS_SHOWN]]
    layers[1:] = [one and replace(one, folded=True) for one in layers[1:]]
    slow = slow.join(job.steps.select(_KEY).unique(), _KEY, "semi")
    standing_out: Block | None = _slow(slow, job, devices, words)
    if not standing_out and (folded["layers_per_pass"] > 2).any():
        standing_out = Text([_say(words, "slow.none")])
    cut = words.cut(BLOCKS_SHOWN, len(by_block), FOLDED_LAYER.name)
    return [standing_out, *layers, Text([cut]) if cut else None, _modules(modules, words)]


def _fields(words: Wording, bars: Sequence[str] = (), **styles: str) -> list[Field]:
    return [
        Field(column, style, bar=column in bars, title=_say(words, f"column.{column}"))
        for column, style in styles.items()
    ]


def _folded(rows: pl.DataFrame, words: Wording) -> PageTable | None:
    block = rows.row(0, named=True)
    work = (f"{key}.{block[key]}" for key in ("phase", "direction") if block[key])
    title = _say(
        words,
        "folded.title",
        work=words("separator").join(_say(words, key) for key in work),
        kernels=rows.height,
        time=block["layer_ns"],
        layers=block["layers_per_pass"],
    )
    counts = {"folded": block["folded_runs"], "runs": block["block_runs"]}
    notes = [
        _say(words, "folded.note", block=block["block"], **counts),
        words.cut(KERNELS_SHOWN, rows.height, FOLDED_LAYER.name),
    ]
    fields = _fields(
        words,
        ("median_ns", "idle_before_ns"),
        place="id",
        op_type="word",
        name="name",
        median_ns="time",
        idle_before_ns="time",
        mean_idle_before_ns="time",
        tflops="count",
    )
    longest = rows.select(pl.max_horizontal("median_ns", "idle_before_ns").max()).item()
    fields = [replace(one, full_bar=longest) for one in fields]
    return page_table(words, title, rows.head(KERNELS_SHOWN), fields, words.join(notes))


def _slow(
    slow: pl.DataFrame, job: ShownJob, devices: DeviceLabels, words: Wording
) -> PageTable | None:
    order = -pl.col("excess_ns"), pl.col("profile").cast(pl.String), "device", "block", "layer"
    rows = devices.labelled(slow.sort(order).head(SLOW_SHOWN))
    rows = rows.with_columns(
        *(words.each(f"report_layers.{key}", rows[key]) for key in ("direction", "state")),
        added_most="op_type",
    )
    fields = _fields(
        words,
        ("excess_ns",),
        layer="id",
        direction="word",
        block="id",
        slow_runs="count",
        runs="count",
        excess_ns="time",
        state="word",
        worst_ns="time",
        typical_ns="time",
        step="id",
        added_most="word",
    )
    if job.mean and job.mean["device_count"] > 1:
        fields.insert(0, Field("label", "word", devices.noun))
    notes = [_say(words, "slow.note"), words.cut(SLOW_SHOWN, slow.height, SLOW_LAYERS.name)]
    return page_table(words, _say(words, "slow.title"), rows, fields, words.join(notes))


def _modules(modules: pl.DataFrame, words: Wording) -> PageTable | None:
    # A module has at least the share of any inside it, so the largest keep their tree whole.
    rows = modules.filter(pl.col("share").rank("ordinal", descending=True) <= MODULES_SHOWN)
    name, *figures = _fields(
        words,
        ("share",),
        module="word",
        instances="count",
        calls="count",
        forward_ns="time",
        backward_ns="time",
        share="share",
        communication_ns="time",
        tflops="count",
    )
    notes = [_say(words, "modules.note"), words.cut(rows.height, modules.height, MODULE_TIME.name)]
    title, fields = _say(words, "modules.title"), [replace(name, depth="depth"), *figures]
    return page_table(words, title, rows, fields, words.join(notes), sortable=False)
