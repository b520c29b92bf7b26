"""What the clips of findings and of steps share: names, the time axis, and the limit on rows."""

from collections.abc import Sequence
from math import ceil

from pipeline.table import Table
from stages.sinks.report.clip_lanes import MOST_ROWS, rows_per_ns
from stages.sinks.report.device_labels import DeviceLabels
from stages.sinks.report.wording import Wording
from stages.sinks.trace.moments import Moment
from stages.sinks.trace.run_tables import Device, RunTables


class ClipContext:
    def __init__(self, run: RunTables, labels: DeviceLabels, words: Wording) -> None:
        self.run, self.words, self._labels = run, words, labels
        self._step_starts: dict[Device, dict[int | None, int]] = {}

    def command(self, *choice: object) -> str:
        """The sentence that gives the `npuflow timeline` command for these flags."""
        line = " ".join(map(str, ["npuflow timeline . -o timeline.json", *choice]))
        return self.words.say("clips.command", command=line)

    def when(self, moment: Moment) -> str | None:
        """Such as `45.51 ms into step 50`. None if the device has no times."""
        zero_ns = self.zero_ns(moment.device, moment.step)
        if zero_ns is None:
            return None
        has_step = moment.step is not None and moment.step in self._step_starts[moment.device]
        offset_ns = moment.start_ns - zero_ns
        key = f"clips.{'before' if offset_ns < 0 else 'into'}_{'step' if has_step else 'capture'}"
        return self.words.say(key, offset=abs(offset_ns), step=moment.step)

    def zero_ns(self, device: Device, step: int | None) -> int | None:
        """When the step began on the device; for work in no step, when the first one did."""
        if device not in self._step_starts:
            rows = self.run.steps_of(device).select("step", "start_ns").drop_nulls("start_ns")
            self._step_starts[device] = dict(rows.rows())
        starts = self._step_starts[device]
        start_ns = starts.get(step, min(starts.values(), default=None))
        return None if start_ns is None else self.run.from_device(device, start_ns)

    def name(self, device: Device) -> str:
        rank = self.run.profiles[device.profile].rank
        return self._labels.name({"profile": device.profile, "rank": rank, "device": device.number})

    def bounded_end(
        self, devices: Sequence[Device], tables: Sequence[Table], start_ns: int, end_ns: int
    ) -> tuple[int, list[str]]:
        """The clip's end, and a note if that is sooner than asked for."""
        length_ns = end_ns - start_ns
        for device in devices:
            if density := rows_per_ns(self.run, device, tables):
                length_ns = min(length_ns, ceil(MOST_ROWS / density))
        if length_ns == end_ns - start_ns:
            return end_ns, []
        return start_ns + length_ns, [self.words.say("clips.shortened", time=length_ns)]
