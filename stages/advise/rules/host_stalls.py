"""What keeps the host from launching kernels ahead of the device."""

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat, PositiveInt

from stages.advise.device_view import Capture
from stages.advise.rule import NPU, NotApplicable, Outcome, Reach, Rule, RuleOptions
from stages.algorithms.intervals import Intervals, bounds
from stages.model.tables.analysis import IDLE_GAPS
from stages.model.tables.device import KERNELS
from stages.model.tables.host import API, OPS, STEPS
from stages.model.tables.statistics import REPORTED_API

_SYNCS = r"^(aclrtSynchronize(Stream|Device)|(cuda|hip)(Stream|Device)Synchronize)"
_LAUNCHES = r"^(launch$|(cuda|cu|hip|hipExt|hipModule|hipExtModule)LaunchKernel)"
_LONGEST_LAUNCH_NS = 1_000_000
_COMPILE = "aclopCompileAndExecute"


class SyncOptions(RuleOptions):
    min_launch_share: NonNegativeFloat = Field(
        0.5, description="Fires when more than this share of launches is followed by a wait."
    )
    min_calls: PositiveInt = Field(5, description="Fewer waits in a step are never reported.")
    min_share: NonNegativeFloat = Field(
        0.05, description="Also fires when the waits cost this share of the captured time."
    )


class CollectionOptions(RuleOptions):
    min_duration_us: NonNegativeFloat = Field(1_000, description="Fires on a collection this long.")


class SuspectedOptions(RuleOptions):
    min_gap_us: NonNegativeFloat = Field(200_000, description="Only longer idle gaps are judged.")
    max_call_share: NonNegativeFloat = Field(
        0.01, description="Fires when runtime calls cover less of such a gap."
    )


class CompilationOptions(RuleOptions):
    min_calls: PositiveInt = Field(20, description="Fires on this many calls.")
    min_share: NonNegativeFloat = Field(
        0.05, description="Or on fewer that cost this share of the captured time."
    )


class DispatchOptions(RuleOptions):
    max_gap_us: NonNegativeFloat = Field(
        1_000, description="A longer gap is a stall, and not the pace of launching."
    )
    min_gaps: PositiveInt = Field(20, description="Fewer gaps are never reported.")
    min_share: NonNegativeFloat = Field(
        0.1, description="Fires when the gaps cost this share of the captured time."
    )


class BatchNormOptions(RuleOptions):
    min_calls: PositiveInt = Field(20, description="Fires on this many SyncBatchNorm ops.")


def stream_sync(capture: Capture, options: SyncOptions) -> Outcome:
    """The host waits for the device, which then runs dry."""
    syncs = capture.calls(_SYNCS)
    if capture.timed:
        # The profiler synchronises too, before the first kernel and after the last.
        syncs = syncs.filter(capture.window.covered(*bounds(syncs)) > 0)
    if syncs.height < options.min_calls * max(capture[STEPS].height, 1):
        return None
    starts, ends = bounds(syncs)
    launches = np.sort(bounds(capture.calls(_LAUNCHES))[0])
    # Waits that have no launch between them count once.
    after_launch = np.count_nonzero(np.unique(np.searchsorted(launches, starts, side="right")))
    values = {"count": syncs.height, "share": after_launch / max(len(launches), 1)}
    cause = "every_launch" if values["share"] > options.min_launch_share else "frequent"
    # A wait costs the host its lead: the work that was still queued. Later idling has another
    # cause. Where every launch waits no lead can build up, so the next launch counts whole.
    lead_ns = capture.busy.covered(starts, ends)
    if cause == "every_launch":
        lead_ns = np.maximum(lead_ns, _LONGEST_LAUNCH_NS)
    resumed = np.append(capture.busy.starts, np.iinfo(np.int64).max)
    until = np.minimum(ends + lead_ns, resumed[np.searchsorted(capture.busy.starts, ends)])
    syncs = syncs.with_columns(lost_until_ns=until if capture.timed else ends)
    lost = capture.lost(syncs, "idle")
    if capture.timed:
        lost &= capture.window
    if cause == "frequent" and not (
        capture.timed and capture.share(lost.length) >= options.min_share
    ):
        return None
    variable = "ASCEND_LAUNCH_BLOCKING" if capture.platform == "npu" else "CUDA_LAUNCH_BLOCKING"
    key = f"scheduling.stream_sync.{cause}"
    return capture.finding(key, syncs, values | {"variable": variable}, during="idle", lost=lost)


def garbage_collection(capture: Capture, options: CollectionOptions) -> Outcome:
    """Python's garbage collector stops every thread."""
    collections = _collections(capture)
    if collections.is_empty() and not _records_collections(capture):
        raise capture.lacks("gc")
    long = collections.filter(pl.col("duration_ns") >= options.min_duration_us * 1e3)
    if long.is_empty():
        return None
    values = {"count": long.height, "total": long["duration_ns"].sum()}
    return capture.finding("scheduling.garbage_collection", long, values, during="idle")


def suspected_collection(capture: Capture, options: SuspectedOptions) -> Outcome:
    """A long silence of both device and host, where collections were not recorded."""
    if _records_collections(capture) or not _collections(capture).is_empty():
        raise NotApplicable(capture.say("scheduling.suspected_collection.recorded"))
    if not capture.timed:
        raise capture.lacks("kernels")
    if not capture.has_calls:
        raise capture.lacks("calls")
    idle = capture.window - capture.busy
    long = idle.ends - idle.starts > options.min_gap_us * 1e3
    if not long.any():
        return None
    starts, ends = idle.starts[long], idle.ends[long]
    calling = Intervals.of(capture[API]).covered(starts, ends)
    # A data loader is as silent, and has its own rule.
    loading = Intervals.of(capture.named(OPS, "(?i)dataloader")).covered(starts, ends)
    silent = (calling < options.max_call_share * (ends - starts)) & (2 * loading < ends - starts)
    if not silent.any():
        return None
    gaps = capture.moments(starts[silent], ends[silent])
    values = {"count": gaps.height, "total": gaps["duration_ns"].sum()}
    return capture.finding("scheduling.suspected_collection", gaps, values, during="idle")


def _collections(capture: Capture) -> pl.DataFrame:
    return capture[OPS].filter(pl.col("kind") == "gc")


def _records_collections(capture: Capture) -> bool:
    return bool(capture.settings.get("gc_detect_threshold"))


def op_compilation(capture: Capture, options: CompilationOptions) -> Outcome:
    """Ops that are compiled, or looked up in the compiler's cache, as they run."""
    key = "scheduling.op_compilation"
    if not capture.has_calls and "acl" in capture[REPORTED_API]["level"]:
        reported = capture[REPORTED_API].filter(pl.col("name") == _COMPILE)
        count, total_ns = reported.select(pl.col("count", "total_ns").sum()).row(0)
        if count < options.min_calls:
            return None
        return capture.finding(
            key,
            None,
            {"count": count, "total": total_ns},
            during="idle",
            cost_ns=capture.at_most_idle(total_ns),
            count=count,
            estimate=capture.say("advisor.estimate.totals"),
        )
    calls = capture.calls(f"^{_COMPILE}")
    if calls.is_empty():
        return None
    lost = capture.lost(calls, "idle")
    if calls.height < options.min_calls and capture.share(lost.length) < options.min_share:
        return None
    values = {"count": calls.height, "total": calls["duration_ns"].sum()}
    return capture.finding(key, calls, values, during="idle", lost=lost)


def slow_dispatch(capture: Capture, options: DispatchOptions) -> Outcome:
    """The device finishes kernels faster than the host launches them."""
    kernels = capture.compute_kernels()
    if not capture.has_launches:
        raise capture.lacks("launches")
    gaps = capture[IDLE_GAPS].filter(
        pl.col("host_ns") > 0, pl.col("duration_ns") <= options.max_gap_us * 1e3
    )
    if (
        gaps.height < options.min_gaps
        or capture.share(int(gaps["host_ns"].sum())) < options.min_share
    ):
        return None
    gaps = gaps.with_columns(lost_until_ns=pl.col("start_ns") + pl.col("host_ns"))
    values = {
        "count": gaps.height,
        "gap": gaps["host_ns"].mean(),
        "kernel": kernels["duration_ns"].median(),
    }
    key = "scheduling.slow_dispatch"
    advice = capture.say(f"{key}.on_{capture.platform}")
    return capture.finding(key, gaps, values, during="idle", advice=advice)


def sync_batch_norm(capture: Capture, options: BatchNormOptions) -> Outcome:
    """SyncBatchNorm makes all ranks meet in every layer."""
    ops = capture.ops("(?i)syncbatchnorm")
    if ops.height < options.min_calls:
        return None
    # A task queue delays a launch past its op, so the op's start tells better whose a kernel is.
    kernels = (
        capture[KERNELS]
        .join(
            capture[OPS].select("op_id", op_ns="start_ns"), "op_id", "left", maintain_order="left"
        )
        .with_columns(asked_ns=pl.coalesce("op_ns", "launch_ns"))
        .drop_nulls("asked_ns")
    )
    asked = kernels["asked_ns"].to_numpy()
    theirs = kernels.filter(Intervals.of(ops).covered(asked, asked + 1) > 0)
    collectives = theirs.filter(pl.col("role") == "collective")
    idle = capture.lost(ops, "idle")
    lost = idle | capture.lost(collectives, "uncovered")
    lost |= capture.lost_computing(theirs.filter(pl.col("role") == "compute"))
    columns = ("name", "step", "op_id", "start_ns", "duration_ns")
    instances = pl.concat([ops.select(columns), theirs.select(columns)])
    instances = instances.with_columns(
        cost_ns=np.append(idle.covered(*bounds(ops)), lost.covered(*bounds(theirs)))
    )
    values = {"count": ops.height, "collectives": collectives.height}
    key = "scheduling.sync_batch_norm"
    return capture.finding(key, instances, values, during="idle", lost=lost, count=ops.height)


STREAM_SYNC = Rule(stream_sync, (API,), SyncOptions, on_host=True, reach=Reach.PATTERN)
GARBAGE_COLLECTION = Rule(garbage_collection, (), CollectionOptions, platforms=NPU, on_host=True)
SUSPECTED_COLLECTION = Rule(
    suspected_collection, (API,), SuspectedOptions, on_host=True, reach=Reach.PATTERN
)
OP_COMPILATION = Rule(
    op_compilation, (API, REPORTED_API), CompilationOptions, platforms=NPU, on_host=True
)
SLOW_DISPATCH = Rule(slow_dispatch, (IDLE_GAPS,), DispatchOptions, reach=Reach.PATTERN)
SYNC_BATCH_NORM = Rule(sync_batch_norm, (), BatchNormOptions, on_host=True)
