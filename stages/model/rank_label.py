"""How a sentence names a rank of a job."""

from collections.abc import Mapping
from typing import Any


def rank_label(row: Mapping[str, Any], profile_names: Mapping[str, str]) -> str:
    """Its number; or its profile and device, if no file states the number."""
    if row["rank"] is not None:
        return str(row["rank"])
    return f"{profile_names.get(row['profile'], row['profile'])}:{row['device']}"
