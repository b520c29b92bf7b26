"""Reads the planes of collectives: which tasks moved data, and which only waited."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import (
    Flags,
    Ints,
    filled,
    filtered,
    order_by,
    run_starts,
    taken,
    with_values,
)
from stages.algorithms.intervals import Intervals, bounds
from stages.model.tables.communication import COPY_TASKS, NOTIFY_BYTES

OWNER = ("device", "collective_id")

# An RDMASend only rings a doorbell: the data is in flight until the tasks that confirm it end.
# They are a notify and a wait, and a collective that is not point to point adds a second pair.
_CLOSING_TASKS, _CLOSING_TASKS_POINT_TO_POINT = 4, 2

_DURATION = pl.col("duration_ns")

_LINKS_IN_HOST = {
    "ON_CHIP": "LOCAL",
    "HCCS": "HCCS",
    "HCCS_SW": "HCCS",
    "PCIE": "PCIE",
    "SIO": "SIO",
}
_IN_HOST = pl.col("link").cast(pl.String).replace_strict(_LINKS_IN_HOST, default="SDMA")
LINK_NAME = pl.when("is_rdma").then(pl.lit("RDMA")).otherwise(_IN_HOST)
"""The `link` of the table `links`, for a classified task that moved data."""


def classify(tasks: pl.DataFrame) -> pl.DataFrame:
    """Put transfers in plane order and add what each is.

    `owner` numbers the collectives, and `plane_number` the planes of all of them.
    `is_copy` is an SDMA copy, `is_sdma` one that leaves the chip, and `is_wait` a wait for a peer.
    `is_rdma` is the first of a run of RDMA payloads, and gets the size and duration of the whole
    run. `is_closing` marks the tasks that confirm a run, and `is_cut` a run that lacks them.
    """
    keys = (filled(tasks[name], -1) for name in (*OWNER, "plane", "start_ns"))
    tasks = taken(tasks, order_by(*keys))
    # The AI CPU calls the transport of a copy on the chip LOCAL, where the host calls it SDMA.
    transport = pl.col("transport")
    is_local = (transport == "LOCAL") & (pl.col("link") == "ON_CHIP")
    is_copy = pl.col("name").is_in(COPY_TASKS) & ((transport == "SDMA") | is_local)
    is_payload = pl.coalesce(
        pl.col("rdma_type") == "RDMA_SEND_PAYLOAD",
        (pl.col("name") == "RDMASend") & (pl.col("size_bytes") > NOTIFY_BYTES),
        False,
    )
    tasks = with_values(
        tasks, owner=_runs(tasks, *OWNER), plane_number=_runs(tasks, *OWNER, "plane")
    )
    tasks = tasks.with_columns(
        is_copy=is_copy.fill_null(False),
        is_sdma=(is_copy & pl.col("link").ne_missing("ON_CHIP")).fill_null(False),
        is_wait=pl.col("name").eq_missing("Notify_Wait"),
        is_rdma=is_payload,
        is_cut=False,
        is_closing=False,
    )
    return _with_rdma_runs(tasks) if tasks["is_rdma"].any() else tasks


def _runs(tasks: pl.DataFrame, *keys: str) -> Ints:
    """Numbers the runs of consecutive rows that have the same keys, from 0."""
    return np.cumsum(run_starts(*(filled(tasks[key], -1) for key in keys))) - 1


def _with_rdma_runs(tasks: pl.DataFrame) -> pl.DataFrame:
    payload, planes = tasks["is_rdma"].to_numpy(), tasks["plane_number"].to_numpy()
    continues = payload[1:] & payload[:-1] & (planes[1:] == planes[:-1])
    first = np.flatnonzero(payload & ~np.append(False, continues))
    last = np.flatnonzero(payload & ~np.append(continues, False))

    is_point_to_point = tasks["is_point_to_point"].to_numpy()[first]
    wanted = last + np.where(is_point_to_point, _CLOSING_TASKS_POINT_TO_POINT, _CLOSING_TASKS)
    plane_end = np.searchsorted(planes, planes[first], side="right")
    # A run that the next payload interrupts ends there, so that no byte is lost.
    closing = np.minimum(wanted, np.append(first[1:], len(planes)) - 1)
    whole = (wanted < plane_end) | (np.append(first[1:], len(planes)) < plane_end)

    marks = np.zeros((3, len(planes)), bool)
    is_rdma, is_cut, is_closing = marks
    is_cut[first[~whole]] = True
    first, last, closing = first[whole], last[whole], closing[whole]
    is_rdma[first] = True
    for distance in range(1, _CLOSING_TASKS + 1):
        is_closing[(last + distance)[last + distance <= closing]] = True

    starts, ends = bounds(tasks)
    sizes = np.append(0, np.cumsum(filled(tasks["size_bytes"], 0)))
    return tasks.with_columns(
        tasks["duration_ns"].clone().scatter(first, ends[closing] - starts[first]),
        tasks["size_bytes"].clone().scatter(first, sizes[last + 1] - sizes[first]),
        is_rdma=pl.Series(is_rdma),
        is_cut=pl.Series(is_cut),
        is_closing=pl.Series(is_closing),
        is_wait=pl.col("is_wait") & ~pl.Series(is_closing),
    )


def collective_times(tasks: pl.DataFrame, moving: pl.DataFrame) -> pl.DataFrame:
    """The figures of `collective_times`, from classified tasks and their `moving_tasks`."""
    sdma, rdma, wait = pl.col("is_sdma"), pl.col("is_rdma"), pl.col("is_wait")
    moves = (sdma & ~pl.col("is_closing")) | rdma
    main = pl.Series(_on_main_plane(tasks))
    moved = moves.cum_sum()
    at_plane_start = pl.when(pl.col("plane_number").ne_missing(pl.col("plane_number").shift()))
    before_any_move = moved == at_plane_start.then(moved - moves).forward_fill()
    parts = tasks.select(
        "owner",
        *OWNER,
        "step",
        transit_ns=_DURATION * (moves & main),
        wait_ns=_DURATION * (wait & main),
        synchronization_ns=_DURATION * (wait & main & before_any_move),
        sdma_bytes=pl.col("size_bytes") * sdma,
        sdma_ns=_DURATION * sdma,
        rdma_bytes=pl.col("size_bytes") * rdma,
        rdma_ns=_DURATION * rdma,
    )
    times = parts.group_by(pl.col("owner").set_sorted(), maintain_order=True).agg(
        pl.col(*OWNER, "step").first(), pl.col("^.*_(ns|bytes)$").sum()
    )
    times = with_values(times, **_on_any_plane(tasks))
    is_shown = np.bincount(moving["owner"].to_numpy(), minlength=times.height) > 0
    return with_values(times, transfer_ns=times["transfer_ns"].set(pl.Series(~is_shown), None))


def _on_main_plane(tasks: pl.DataFrame) -> Flags:
    """Whether each task is on its collective's main plane.

    That is the plane of the first master task, or else the first plane that talks to a peer.
    Plane 0 of an FFTS+ collective holds only its copies on the chip.
    """
    owners, planes = tasks["owner"].to_numpy(), tasks["plane_number"].to_numpy()
    starts = tasks["start_ns"].to_numpy()
    is_talking = filled(tasks["is_wait"] | tasks["is_sdma"] | tasks["is_rdma"], False)
    talks = np.flatnonzero(is_talking)
    main = np.full(owners[-1] + 1, len(planes))
    np.minimum.at(main, owners[talks], planes[talks])

    # Only masters that talk are asked: the flag is the stream's, and FFTS+ planes share one.
    masters = np.flatnonzero(filled(tasks["is_master"], False) & is_talking)
    earliest = np.full(len(main), np.iinfo(np.int64).max)
    np.minimum.at(earliest, owners[masters], starts[masters])
    firsts = masters[starts[masters] == earliest[owners[masters]]]
    main[owners[firsts]] = len(planes)
    np.minimum.at(main, owners[firsts], planes[firsts])
    on_main: Flags = planes == main[owners]
    return on_main


def moving_tasks(tasks: pl.DataFrame) -> pl.DataFrame:
    """The classified tasks that moved data, of the collectives whose tasks show their transfer.

    A collective that waits for a peer and sends nothing may be receiving, which no task shows.
    """
    owners = tasks["owner"].to_numpy()

    def in_collective(flags: pl.Series) -> Flags:
        counts = np.bincount(owners[flags.to_numpy()], minlength=owners[-1] + 1)
        return np.asarray(counts[owners] > 0)

    shown = in_collective(tasks["is_sdma"] | tasks["is_rdma"]) | ~in_collective(tasks["is_wait"])
    return filtered(
        tasks[["owner", *OWNER, "start_ns", "duration_ns"]],
        shown & (tasks["is_copy"] | tasks["is_rdma"]).to_numpy(),
    )


def _on_any_plane(tasks: pl.DataFrame) -> dict[str, pl.Series]:
    """For each collective, the time in which data moved, and that in which planes only waited."""
    # Collectives overlap in time, so they are first laid end to end.
    owners, (starts, ends) = tasks["owner"].to_numpy(), bounds(tasks)
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    begins = np.minimum.reduceat(starts, firsts)
    lengths = np.maximum.reduceat(ends, firsts) - begins
    places = np.cumsum(lengths) - lengths
    shift = (places - begins)[owners]
    starts, ends = starts + shift, ends + shift
    waits, moves = tasks["is_wait"].to_numpy(), (tasks["is_copy"] | tasks["is_rdma"]).to_numpy()
    moving = Intervals.union(starts[moves], ends[moves])
    stalled = Intervals.union(starts[waits], ends[waits]) - moving
    return {
        "transfer_ns": pl.Series(moving.covered(places, places + lengths)),
        "stalled_ns": pl.Series(stalled.covered(places, places + lengths)),
    }
