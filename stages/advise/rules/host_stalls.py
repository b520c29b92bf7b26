"""Rules on what delays the host's launches: syncs, garbage collection, compiling, dispatch."""

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat, PositiveInt

from stages.advise.device_view import SPAN, DeviceView
from stages.advise.rule import NPU, NotApplicable, Outcome, Reach, Rule, RuleOptions
from stages.algorithms.arrays import filtered
from stages.algorithms.intervals import END, Intervals, bounds
from stages.model.host_calls import FETCHES_A_BATCH, SYNCHRONIZES
from stages.model.tables.device import KERNELS
from stages.model.tables.host import API, OPS, STEPS
from stages.model.tables.statistics import REPORTED_API

_LAUNCHES = r"^(launch$|(cuda|cu|hip|hipExt|hipModule|hipExtModule)LaunchKernel)"
_LONGEST_LAUNCH_NS = 1_000_000
_SLOW_RECORDING = ("with_stack", "with_modules", "record_shapes", "profile_memory")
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


def stream_sync(view: DeviceView, options: SyncOptions) -> Outcome:
    """The host waits for the device, which then runs dry."""
    syncs = _outermost(view.calls(SYNCHRONIZES))
    if view.has_timeline:
        # The profiler synchronises too, before the first kernel and after the last.
        syncs = filtered(syncs, view.window.covered(*bounds(syncs)) > 0)
    if syncs.height < options.min_calls * max(view[STEPS].height, 1):
        return None
    starts, ends = bounds(syncs)
    launches = np.sort(bounds(view.calls(_LAUNCHES, *SPAN))[0])
    # Waits that have no launch between them count once.
    after_launch = np.count_nonzero(np.unique(np.searchsorted(launches, starts, side="right")))
    values = {"count": syncs.height, "share": after_launch / max(len(launches), 1)}
    cause = "every_launch" if values["share"] > options.min_launch_share else "frequent"
    # A sync drains the queue, so it can cause at most as much idle time as there was work queued.
    # If every launch syncs, no queue ever builds up, and the whole of the next launch is a cost.
    lead_ns = view.busy.covered(starts, ends)
    if cause == "every_launch":
        lead_ns = np.maximum(lead_ns, _LONGEST_LAUNCH_NS)
    resumed = np.append(view.busy.starts, np.iinfo(np.int64).max)
    until = np.minimum(ends + lead_ns, resumed[np.searchsorted(view.busy.starts, ends)])
    syncs = syncs.with_columns(lost_until_ns=until if view.has_timeline else ends)
    # The next kernel's way to the device counts too: a queue would have hidden it.
    after = view.lost(syncs.with_columns(lost_from_ns=ends), "idle")
    lost = view.lost_to_host(syncs) | after
    if cause == "frequent" and not view.has_timeline:
        raise view.lacks("kernels")
    if cause == "frequent" and view.share(lost.length) < options.min_share:
        return None
    variable = "ASCEND_LAUNCH_BLOCKING" if view.platform == "npu" else "CUDA_LAUNCH_BLOCKING"
    key = f"scheduling.stream_sync.{cause}"
    advice = "advice"
    if cause == "every_launch" and f"env.{variable}" in view.settings:
        advice = "is_set" if view.settings[f"env.{variable}"] == "1" else "is_unset"
    advice = view.say(f"{key}.{advice}", variable=variable)
    return view.finding(key, syncs, values, during="idle", lost=lost, advice=advice)


def _outermost(calls: pl.DataFrame) -> pl.DataFrame:
    """A capture of several levels has one wait at each: the ACL call, and the runtime's in it."""
    if calls["level"].n_unique() < 2:
        return calls
    is_inside = END.cum_max().shift().over("thread") >= END
    return calls.sort("start_ns", -pl.col("duration_ns")).filter(~is_inside.fill_null(False))


def garbage_collection(view: DeviceView, options: CollectionOptions) -> Outcome:
    """Python's garbage collector stops every thread."""
    collections = _collections(view)
    if collections.is_empty() and not _records_collections(view):
        raise view.lacks("gc")
    long = filtered(collections, collections["duration_ns"] >= options.min_duration_us * 1e3)
    if long.is_empty():
        return None
    values = {"count": long.height, "total": long["duration_ns"].sum()}
    return view.finding(
        "scheduling.garbage_collection", long, values, during="idle", lost=view.lost_to_host(long)
    )


def suspected_collection(view: DeviceView, options: SuspectedOptions) -> Outcome:
    """A long silence of both device and host, where collections were not recorded."""
    if _records_collections(view) or not _collections(view).is_empty():
        raise NotApplicable(view.say("scheduling.suspected_collection.recorded"))
    if not view.has_timeline:
        raise view.lacks("kernels")
    if not view.has_calls:
        raise view.lacks("calls")
    idle = view.idle
    long = idle.ends - idle.starts > options.min_gap_us * 1e3
    if not long.any():
        return None
    starts, ends = idle.starts[long], idle.ends[long]
    calling = view.moments(API).covered(starts, ends)
    # A data loader makes no runtime calls either, but `slow_dataloader` reports it.
    loading = Intervals.of(view.matching(OPS, FETCHES_A_BATCH)).covered(starts, ends)
    silent = (calling < options.max_call_share * (ends - starts)) & (2 * loading < ends - starts)
    if not silent.any():
        return None
    gaps = view.gap_instances(starts[silent], ends[silent])
    values = {"count": gaps.height, "total": gaps["duration_ns"].sum()}
    key = "scheduling.suspected_collection"
    advice = view.sentences(
        key,
        "see_stacks" if view.records("with_stack") else "record_stacks",
        "record_collections" if view.platform == "npu" else None,
        "remedy",
    )
    return view.finding(key, gaps, values, during="idle", advice=advice)


def _collections(view: DeviceView) -> pl.DataFrame:
    return view.rows(OPS, where=pl.col("kind") == "gc")


def _records_collections(view: DeviceView) -> bool:
    return bool(view.settings.get("gc_detect_threshold"))


def op_compilation(view: DeviceView, options: CompilationOptions) -> Outcome:
    """Ops that are compiled, or looked up in the compiler's cache, as they run."""
    key = "scheduling.op_compilation"
    if not view.has_calls and "acl" in view[REPORTED_API]["level"]:
        reported = view[REPORTED_API].filter(pl.col("name") == _COMPILE)
        count, total_ns = reported.select(pl.col("count", "total_ns").sum()).row(0)
        if count < options.min_calls:
            return None
        return view.finding(
            key,
            None,
            {"count": count, "total": total_ns},
            during="idle",
            cost_ns=view.at_most_idle(total_ns),
            count=count,
            estimate=view.say("advisor.estimate.totals"),
        )
    calls = view.calls(f"^{_COMPILE}")
    if calls.is_empty():
        return None
    lost = view.lost_to_host(calls)
    if calls.height < options.min_calls and view.share(lost.length) < options.min_share:
        return None
    values = {"count": calls.height, "total": calls["duration_ns"].sum()}
    return view.finding(key, calls, values, during="idle", lost=lost)


def slow_dispatch(view: DeviceView, options: DispatchOptions) -> Outcome:
    """The device finishes kernels faster than the host launches them."""
    view.require_kernels()
    if not view.has_launches:
        raise view.lacks("launches")
    gaps = view.segments(
        "idle",
        pl.col("cause") == "host",
        pl.col("kernel_id").is_not_null(),
        pl.col("duration_ns") <= options.max_gap_us * 1e3,
    )
    lost = Intervals.of(gaps)
    if gaps.height < options.min_gaps or view.share(lost.length) < options.min_share:
        return None
    values = {
        "count": gaps.height,
        "gap": gaps["duration_ns"].mean(),
        "kernel": view.compute_kernels("duration_ns")["duration_ns"].median(),
    }
    key = "scheduling.slow_dispatch"
    recorded = [name for name in _SLOW_RECORDING if view.records(name)]
    on_npu, settings = view.platform == "npu", view.settings
    advice = view.sentences(
        key,
        f"on_{view.platform}",
        "task_queue" if on_npu and settings.get("env.TASK_QUEUE_ENABLE") != "2" else None,
        "affinity" if on_npu and settings.get("env.CPU_AFFINITY_CONF") in (None, "", "0") else None,
        "recording" if recorded else None,
        settings=", ".join(recorded),
    )
    gaps = gaps.with_columns(cost_ns="duration_ns")
    return view.finding(key, gaps, values, during="idle", lost=lost, advice=advice)


def sync_batch_norm(view: DeviceView, options: BatchNormOptions) -> Outcome:
    """SyncBatchNorm makes all ranks meet in every layer."""
    ops = view.ops("(?i)syncbatchnorm")
    if ops.height < options.min_calls:
        return None
    # A task queue delays a launch past its op, so a kernel is placed by its op's start if known.
    op_starts = view.rows(OPS, "op_id", "start_ns").rename({"start_ns": "op_ns"})
    kernels = (
        view.rows(KERNELS, "kernel_id", "name", "step", "op_id", "role", "launch_ns", *SPAN)
        .join(op_starts, "op_id", "left", maintain_order="left")
        .with_columns(asked_ns=pl.coalesce("op_ns", "launch_ns"))
        .drop_nulls("asked_ns")
    )
    asked = kernels["asked_ns"].to_numpy()
    theirs = kernels.filter(Intervals.of(ops).covered(asked, asked + 1) > 0)
    collectives = theirs.filter(pl.col("role") == "collective")
    idle = view.lost_to_host(ops)
    lost = idle | view.lost(collectives, "uncovered")
    lost |= view.lost_computing(theirs.filter(pl.col("role") == "compute"))
    columns = ("name", "step", "op_id", "start_ns", "duration_ns")
    instances = pl.concat(
        [ops.select(*columns, "thread"), theirs.select(*columns, "kernel_id")], how="diagonal"
    )
    instances = instances.with_columns(
        cost_ns=np.append(idle.covered(*bounds(ops)), lost.covered(*bounds(theirs)))
    )
    values = {"count": ops.height, "collectives": collectives.height}
    key = "scheduling.sync_batch_norm"
    return view.finding(key, instances, values, during="idle", lost=lost, count=ops.height)


STREAM_SYNC = Rule(stream_sync, (API,), SyncOptions, on_host=True)
GARBAGE_COLLECTION = Rule(garbage_collection, (), CollectionOptions, platforms=NPU, on_host=True)
SUSPECTED_COLLECTION = Rule(
    suspected_collection, (API,), SuspectedOptions, on_host=True, reach=Reach.PATTERN
)
OP_COMPILATION = Rule(
    op_compilation, (API, REPORTED_API), CompilationOptions, platforms=NPU, on_host=True
)
SLOW_DISPATCH = Rule(slow_dispatch, (), DispatchOptions, reach=Reach.PATTERN)
SYNC_BATCH_NORM = Rule(sync_batch_norm, (), BatchNormOptions, on_host=True)
