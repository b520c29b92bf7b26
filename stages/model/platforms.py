"""Whether a profile is of NPUs or of GPUs."""

from pipeline.profile import Profile
from pipeline.table import Tables
from stages.model.profile_kinds import KINETO
from stages.model.tables.device import DEVICES


def platform_of(profile: Profile, tables: Tables) -> str:
    """`npu` or `gpu`. Only a Kineto trace can be either, and its `devices` tell which."""
    stated = tables[DEVICES]["platform"].to_list() if DEVICES in tables else []
    return "gpu" if profile.kind == KINETO and "npu" not in stated else "npu"
