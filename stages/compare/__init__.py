"""Two runs against each other: each profile is reduced to totals, which the run then joins."""
