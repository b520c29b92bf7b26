"""Whether every rank of a job has a profile."""

from collections.abc import Mapping
from typing import Any


def is_whole_job(job: Mapping[str, Any]) -> bool | None:
    """For a row of `jobs`. None if no rank is seen to be missing, but the job's size is unknown."""
    # `rank_count` counts each device of a rank, so it cannot show alone that none is missing.
    if job["missing_ranks"]:
        return False
    return None if job["world_size"] is None else bool(job["rank_count"] >= job["world_size"])
