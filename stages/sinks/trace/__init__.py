"""The trace sink: one timeline of a run, in the JSON format that Perfetto opens."""
