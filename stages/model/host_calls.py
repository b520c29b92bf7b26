"""The names of the host's calls and ops that several analyses look for, as patterns."""

SYNCHRONIZES = r"Synchronize(Stream|Device|Event)|(Stream|Device|Event|Ctx)Synchronize"
"""A runtime call in which the host waits for the device."""

FETCHES_A_BATCH = "(?i)dataloader"
"""An op in which the training loop gets its next batch."""
