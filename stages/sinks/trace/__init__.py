"""The trace sink: one timeline of a run, in the JSON format that Perfetto opens."""

from stages.sinks.trace.trace_stage import TRACE

__all__ = ["TRACE"]
