"""The `critical_path` stage: what set the length of a step, and replays of it with a change."""
