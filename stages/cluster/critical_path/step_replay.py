"""One step of a job as a graph: its critical path, and its gain when some edges get shorter."""

import numpy as np
import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import Flags, Ints, find, order_by, pick, run_starts
from stages.algorithms.group_ids import argmax_by_id, first_rows, group_ids
from stages.algorithms.shortest_paths import ShortestPaths
from stages.cluster.critical_path.device_edges import Tasks, connect_device
from stages.cluster.critical_path.graph import (
    COLLECTIVE,
    COPY,
    GAP,
    HOST,
    KERNEL,
    LAUNCH,
    ROOT,
    SYNC,
    Graph,
)
from stages.cluster.critical_path.host_edges import BlockingCalls, HostChain, connect_host
from stages.cluster.step_batch import int_column
from stages.model.tables.critical_path import PIECES


class StepReplay:
    """Takes one step's part of each frame that `read_events` gives.

    The step before is replayed too, and the gain is what the step's end gains beyond its start.
    So work that merely moves across the border between two steps gains nothing.
    """

    def __init__(
        self, device_steps: pl.DataFrame, tasks: pl.DataFrame, calls: pl.DataFrame
    ) -> None:
        self._device_steps = device_steps
        self._events = pl.concat(
            [
                tasks.select("device_step", "name", "op_type", "kernel_id"),
                calls.select("device_step", "name"),
                device_steps.select("device_step"),
            ],
            how="diagonal",
        )
        graph = Graph()
        start, end = int_column(tasks, "start_ns"), int_column(tasks, "end_ns")
        columns = (int_column(tasks, name) for name in ("what", "stream"))
        every = Tasks(
            np.arange(len(tasks)),
            graph.add(np.stack([start, end], axis=1).ravel())[::2],
            *(*columns, start, end),
            *(int_column(tasks, name) for name in ("launch_ns", "last_wait")),
        )
        _connect_ranks(graph, every, tasks)
        self._starts, self._ends = _connect_processes(graph, every, device_steps, tasks, calls)
        self._times, self._edges = graph.finished()
        edges = self._edges
        spans = self._times[edges.target] - self._times[edges.source]
        self._lengths = np.where(edges.source == ROOT, 0, np.maximum(spans - edges.slack, 0))
        self._paths = ShortestPaths(edges.source, edges.target)
        guess = self._paths.lightest_edges(edges.slack)
        self._unchanged, self._tree = self._paths.solve(edges.slack, guess)

    def path(self) -> pl.DataFrame:
        """The pieces that lead to the end of the step, on the device where it ends last."""
        last = int(self._times[self._ends].argmax())
        device_step = self._device_steps.row(last, named=True)
        path = self._paths.path_to(self._ends[last], self._tree)
        # Clocks that are aligned only roughly can make a piece seem to begin after its end.
        ends = np.minimum.accumulate(self._times[self._edges.target[path]][::-1])[::-1]
        ends = ends.clip(device_step["start_ns"], device_step["end_ns"])
        starts = np.append(device_step["start_ns"], ends[:-1])
        kept = ends > starts
        pieces = self._events[self._edges.event[path[kept]]].with_columns(
            start_ns=starts[kept],
            duration_ns=(ends - starts)[kept],
            what=pl.Series(PIECES, dtype=TEXT).gather(self._edges.what[path[kept]]),
        )
        owners = self._device_steps.select(
            "device_step", "profile", "rank", "job", "device", "step", "phase", "shift_ns"
        )
        return pieces.join(owners, "device_step", maintain_order="left").with_columns(
            pl.col("start_ns") + pl.col("shift_ns")
        )

    def gain_with_free_host(self) -> float:
        return self._gain(self._lengths * np.isin(self._edges.what, (HOST, LAUNCH, SYNC)))

    def gain_with_free_kernels(self) -> float:
        return self._gain(self._lengths * (self._edges.what == KERNEL))

    def gain_with_faster(self, op_type: str) -> float:
        is_type = self._events["op_type"].eq_missing(op_type).to_numpy()
        return self._gain(
            self._lengths // 2 * (is_type[self._edges.event] & (self._edges.what == KERNEL))
        )

    def _gain(self, saved: Ints) -> float:
        """The mean over the devices, if each edge is shorter by `saved`."""
        earlier = self._paths.solve(self._edges.slack + saved, self._tree)[0] - self._unchanged
        return float((earlier[self._ends] - earlier[self._starts]).mean())


def _connect_ranks(graph: Graph, tasks: Tasks, rows: pl.DataFrame) -> None:
    """Add the edges to the tasks' ends. A matched call ends a while after its last rank has come.

    A wait for a rank that is not among the tasks stays part of the call.
    """
    call, collective, last = (int_column(rows, name) for name in ("call", "collective", "last"))
    by_call = order_by(call)
    partner = np.where(last >= 0, pick(by_call, find(call[by_call], last), -1), -1)
    wait = np.where((partner >= 0) | (collective >= 0), int_column(rows, "wait_ns"), 0)

    members = np.flatnonzero(collective >= 0)
    ids = group_ids(collective[members]) if len(members) else members
    late = members[argmax_by_id(-wait[members], ids)] if len(members) else members
    wait[members] -= wait[late]
    graph.connect(tasks.node, tasks.node + 1, wait, tasks.what, tasks.event)
    met = graph.add(tasks.start[late[first_rows(ids)]])[ids]
    graph.connect(tasks.node[members], met, wait[members], COLLECTIVE, members)
    graph.connect(met, tasks.node[members] + 1, 0, COLLECTIVE, late)

    paired = np.flatnonzero((partner >= 0) & (collective < 0))
    slack = np.where(wait > 0, 0, int_column(rows, "lead_ns"))[paired]
    other = partner[paired]
    graph.connect(tasks.node[other], tasks.node[paired] + 1, slack, COLLECTIVE, other)


def _connect_processes(
    graph: Graph, tasks: Tasks, device_steps: pl.DataFrame, rows: pl.DataFrame, calls: pl.DataFrame
) -> tuple[Ints, Ints]:
    """Add each process's host and devices. Returns the nodes of the step's start and of its end."""
    numbers, begin, start, end = (
        int_column(device_steps, name) for name in ("device_step", "begin_ns", "start_ns", "end_ns")
    )
    task_cuts, call_cuts = (
        np.append(np.searchsorted(int_column(one, "device_step"), numbers), len(one))
        for one in (rows, calls)
    )
    unnamed = len(rows) + len(calls) + np.arange(len(device_steps))
    call_columns = [
        len(rows) + np.arange(len(calls)),
        *(calls[name].to_numpy() for name in ("start_ns", "end_ns", "is_copy", "is_op")),
    ]
    # After a capture's last kernel, the step goes on until the host ends it.
    ends_on_host = (device_steps["is_last"] & device_steps["idle_host_ns"].is_not_null()).to_numpy()
    is_due = (rows["step"] <= device_steps["step"][0]).fill_null(True).to_numpy()
    is_earlier = (rows["step"] < device_steps["step"][0]).fill_null(False).to_numpy()
    is_earlier = is_earlier & np.repeat(begin < start, np.diff(task_cuts))
    begins, starts, ends = graph.add(begin), graph.add(start), graph.add(end)
    graph.connect(ROOT, begins, 0, GAP, unnamed)

    def connect_step_edge(
        at: int, node: Ints, time_ns: int, counted: Flags, host: HostChain | None
    ) -> None:
        """Let `node` follow the `counted` tasks of `at`, and the host if that was later."""
        own = slice(task_cuts[at], task_cuts[at + 1])
        found = own.start + np.flatnonzero(counted[own] & (tasks.what[own] != COPY))
        found = found[np.roll(run_starts(tasks.stream[found]), -1)]
        latest = tasks.end[found].max(initial=begin[at])
        if host and latest < time_ns:
            graph.connect(host.nodes_at(np.array([time_ns])), node, 0, HOST, unnamed[at])
            latest = time_ns
        slack = latest - np.append(tasks.end[found], begin[at])
        sources = np.append(tasks.node[found] + 1, begins[at])
        graph.connect(sources, node.repeat(len(sources)), slack, GAP, unnamed[at])

    firsts = np.flatnonzero(run_starts(int_column(device_steps, "profile")))
    for first, stop in zip(firsts, np.append(firsts[1:], len(device_steps)), strict=True):
        blocking = BlockingCalls(*(one[call_cuts[first] : call_cuts[stop]] for one in call_columns))
        marks = np.append(begin[first:stop], end[first:stop][ends_on_host[first:stop]])
        launched = tasks[task_cuts[first] : task_cuts[stop]]
        host = connect_host(graph, launched, blocking, marks, unnamed[first])
        for at in range(first, stop):
            own = tasks[task_cuts[at] : task_cuts[at + 1]]
            connect_device(graph, own, host.nodes_at(own.launch), begins[at], begin[at])
            connect_step_edge(at, starts[[at]], start[at], is_earlier, None)
            connect_step_edge(at, ends[[at]], end[at], is_due, host if ends_on_host[at] else None)
    return starts, ends
