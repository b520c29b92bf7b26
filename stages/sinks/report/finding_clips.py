"""Plans the clip of one instance of a finding: its stretch of time, devices and marks."""

import polars as pl

from pipeline.table import Table
from stages.advise.cluster_verdicts import RULE as CLUSTER_RULE
from stages.advise.rules.exposed_and_idle_time import EXPOSED
from stages.model.messages.number_text import shortened, time_text
from stages.model.tables.account import COMMUNICATION_STATES
from stages.model.tables.cluster import JOBS
from stages.model.whole_job import is_whole_job
from stages.sinks.report.clip_context import ClipContext
from stages.sinks.report.clip_data import ClipPlan, Part
from stages.sinks.report.clip_lanes import ALL_TABLES, DEVICE_TABLES, Lost, View
from stages.sinks.report.wording import Row
from stages.sinks.trace.moments import Moment
from stages.sinks.trace.run_tables import Device, RunTables

_INSTANCE_DETAIL = 200
_LEAST_MARGIN_NS = 100_000
_WAITING = ("waiting", "unsplit")


def instance_plan(context: ClipContext, finding: Row, moment: Moment, place: int) -> ClipPlan:
    """The clip of the instance that comes at `place` among a finding's, counted from 1."""
    words, wait = context.words, moment.wait
    first_ns = min(moment.start_ns, wait.start_ns) if wait else moment.start_ns
    last_ns = max(moment.end_ns, wait.end_ns) if wait else moment.end_ns
    margin_ns = max((last_ns - first_ns) // 4, _LEAST_MARGIN_NS)
    start_ns = first_ns - margin_ns
    end_ns, notes = context.bounded_end(moment.devices, ALL_TABLES, start_ns, last_ns + margin_ns)

    def part(device: Device, label: str, tables: tuple[Table, ...]) -> Part:
        is_own = device == moment.device
        kernel_id = moment.kernel_id if is_own else None
        lost = _lost(finding, moment, device)
        view = View(device, start_ns, end_ns, tables, _INSTANCE_DETAIL, kernel_id, lost)
        return Part(label, view, moment.cost_ns if is_own else None)

    if wait is None:
        parts = [part(moment.device, context.name(moment.device), ALL_TABLES)]
    else:
        late = "late" if _is_whole(context.run, finding["job"]) else "late_of_profiled"
        parts = [
            part(device, words.say(f"clips.{role}", who=context.name(device)), tables)
            for device, role, tables in (
                (wait.late, late, ALL_TABLES),
                (wait.waiting, "waiting", DEVICE_TABLES),
            )
        ]
        notes.append(words.say("clips.aligned"))
    with_path = context.run.steps_with_path(finding["job"])
    if with_path and moment.step not in with_path:
        notes.append(words.say("clips.path_elsewhere", steps=words.numbered("step", with_path)))
    length_ns = moment.end_ns - moment.start_ns
    length = time_text(length_ns) if length_ns > 0 else ""
    name = shortened(moment.name or "")
    if finding["rule"] == CLUSTER_RULE and moment.place is not None:
        name = words.say("clips.longest", name=name)
    title = " · ".join(filter(None, [name, length, context.when(moment)]))
    zero_ns = context.zero_ns(moment.device, moment.step)
    zero_ns = moment.start_ns if zero_ns is None else zero_ns
    return ClipPlan(f"clip-{finding['fix_order']}-{place}", title, parts, zero_ns, notes)


def _is_whole(run: RunTables, job: int | None) -> bool:
    return any(map(is_whole_job, run.of_run(JOBS).filter(job=pl.lit(job)).collect().to_dicts()))


def _lost(finding: Row, moment: Moment, device: Device) -> Lost | None:
    """What to mark on one of the devices of a moment's clip."""
    if device != moment.device:
        if moment.wait and moment.wait.waiting == device:
            return Lost(moment.start_ns, moment.wait.end_ns, _WAITING)
        return None
    is_state = finding["rule"] == EXPOSED and finding["cause"] in COMMUNICATION_STATES
    return Lost(moment.start_ns, moment.end_ns, (finding["cause"],) if is_state else ())
