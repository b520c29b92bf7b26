"""The device of the framework's memory records.

torch numbers the devices that a process may see from 0. Under `ASCEND_RT_VISIBLE_DEVICES` that
index is not the number that the dump gives the device, and its kernels.
"""

from collections.abc import Collection

import polars as pl

from pipeline.context import Context
from stages.algorithms.arrays import is_one_of

_ALLOCATORS = ("framework", "workspace", "WORKSPACE")
_SUM_WITH_CANN = "PTA+GE"
"""The sum of torch's and CANN's memory. Its device is that of whichever allocator acted."""


def on_profile_devices(
    memory: pl.DataFrame, devices: Collection[int], context: Context
) -> pl.DataFrame:
    """Replace torch's index in the rows of its allocators. `devices` are those of the profile."""
    is_torch = pl.Series(is_one_of(memory["component"], *_ALLOCATORS))
    counts = dict(memory["device"].filter(is_torch).value_counts().rows())
    counts.pop(None, None)
    numbers = _device_numbers(counts, sorted(devices))
    if numbers is None:
        return memory
    context.problems.note(
        context.profile.source,
        "memory_device",
        sum(count for index, count in counts.items() if index not in numbers),
        "Memory records whose device index matches none of the profile's devices, as under "
        "ASCEND_RT_VISIBLE_DEVICES. They are kept, with no device.",
    )
    number = pl.col("device").replace_strict(numbers, default=None, return_dtype=pl.Int32)
    is_sum = (pl.col("component") == _SUM_WITH_CANN) & ~pl.col("device").is_in(list(devices))
    return memory.with_columns(device=pl.when(is_sum | is_torch).then(number).otherwise("device"))


def _device_numbers(counts: dict[int, int], devices: list[int]) -> dict[int, int] | None:
    """The device of each index that can be placed. None if the indexes stand as they are."""
    indexes = sorted(counts)
    if not devices or set(indexes) <= set(devices):
        return None
    # The busiest indexes are the captured devices. The others are ones that the process touched.
    busiest = sorted(sorted(indexes, key=lambda index: -counts[index])[: len(devices)])
    if busiest == devices:
        return None
    # CANN takes the visible devices in rising order only, so both numberings have one order.
    return dict(zip(busiest, devices, strict=True)) if len(busiest) == len(devices) else {}
