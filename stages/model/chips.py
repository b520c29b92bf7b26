"""The chips whose raw dumps can be decoded, by `platform_version`."""

from dataclasses import dataclass
from typing import Literal

ALL_EXPORT_DRIVER = 0x072211
"""From this driver on, flips are reported on both sides."""


@dataclass(frozen=True)
class Chip:
    """The vendor has a C++ and a Python exporter, which round differently. `native_decoder` and
    `native_writer` say whether it uses the C++ one to decode this chip's dumps, and to write."""

    name: str
    scheduler: Literal["hwts", "stars", "stars_v6"]
    two_cores: bool = False
    """Cube and vector cores are separate, each with its own counters."""
    can_export_all: bool = True
    native_decoder: bool = False
    native_writer: bool = False
    ai_cpu_in_ts_track: bool = False
    narrow_vectors: bool = False
    """Its int32 and miscellaneous vector instructions work on 16 elements at a time."""

    @property
    def has_stars(self) -> bool:
        """Whether its scheduler is STARS, of any version, and not the older HWTS."""
        return self.scheduler != "hwts"

    @property
    def is_edge(self) -> bool:
        """Whether it is a 310B or a variant of it."""
        return self.scheduler == "stars" and not self.two_cores

    @property
    def is_v6(self) -> bool:
        return self.scheduler == "stars_v6"


CHIPS = {
    1: Chip("Ascend910A", "hwts", ai_cpu_in_ts_track=True),
    3: Chip("Ascend V3.2", "hwts", narrow_vectors=True),
    4: Chip("Ascend310P", "hwts", narrow_vectors=True),
    5: Chip("Ascend910B", "stars", two_cores=True, native_decoder=True, native_writer=True),
    7: Chip("Ascend310B", "stars"),
    8: Chip("Ascend V1.1.2", "stars"),
    11: Chip("Ascend V1.1.3", "stars", can_export_all=False),
    15: Chip("Ascend950", "stars_v6", two_cores=True, native_writer=True),
    16: Chip("Ascend V6.2", "stars_v6", two_cores=True, native_writer=True),
}
