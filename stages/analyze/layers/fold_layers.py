"""Folds the runs of each block into one typical layer, and picks the layers that stand out."""

from typing import Any

import numpy as np
import polars as pl
from pydantic import Field, PositiveFloat

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import TEXT, Tables, engine_for
from stages.algorithms.arrays import (
    Array,
    Ints,
    filled,
    filtered,
    frame_of,
    is_one_of,
    taken,
    with_values,
)
from stages.algorithms.group_ids import first_rows, group_ids
from stages.analyze.layers.find_layers import with_phases
from stages.analyze.layers.op_type_sequence import counted_kernels, random_weights, type_codes
from stages.model.steps import in_whole_steps
from stages.model.tables.account import SEGMENTS
from stages.model.tables.analysis import EFFICIENCY
from stages.model.tables.device import KERNELS
from stages.model.tables.layers import FOLDED_LAYER, LAYERS, SLOW_LAYERS
from stages.model.tables.structure import STEP_LABELS

BLOCKS_FOLDED = 16
SLOW_LAYERS_KEPT = 20
_RUNS_SAMPLED = 2_000
_LEAST_PEERS = 3
_DEVIATIONS = 5
"""A slow run is also this many median absolute deviations above the median of its pass."""
_OF_THE_BLOCK = ("device", "block", "direction", "phase")
_STATES = ("computing", "communication", "idle")


class LayerOptions(Options):
    slow_ratio: PositiveFloat = Field(
        1.2, description="A layer stands out if it takes this many times its pass's median layer."
    )


class _KernelTimes:
    """A device's kernels, with their time in the account. Each array has one entry per kernel."""

    def __init__(self, tables: Tables) -> None:
        self.rows = counted_kernels(tables[KERNELS])
        self.codes, self.types = type_codes(self.rows)
        self.ids = self.rows["kernel_id"].to_numpy()
        self.durations = self.rows["duration_ns"].to_numpy()
        segments = tables[SEGMENTS]
        # A segment with no kernel goes to one more slot, which no kernel reads.
        slots = int(tables[KERNELS]["kernel_id"].to_numpy().max()) + 2
        # The kernel that ends a time window's last gap is not in the window.
        owners = np.minimum(filled(segments["kernel_id"], slots - 1), slots - 1)
        is_idle = (segments["state"] == "idle").to_numpy()
        sums = np.zeros(2 * slots, np.int64)
        np.add.at(sums, owners + slots * is_idle, segments["duration_ns"].to_numpy())
        self.busy_ns, self.idle_ns = sums[self.ids], sums[slots + self.ids]
        rates = tables[EFFICIENCY]
        self.tflops_by_id = np.full(slots, np.nan)
        self.tflops_by_id[rates["kernel_id"].to_numpy()] = rates["tflops"].to_numpy()


def fold_layers(tables: Tables, options: LayerOptions, context: Context) -> Tables:
    layers = in_whole_steps({one: tables[one] for one in (LAYERS, STEP_LABELS)})[LAYERS]
    if layers.is_empty():
        layers = tables[LAYERS]
    if layers.is_empty():
        return {FOLDED_LAYER: FOLDED_LAYER.empty(), SLOW_LAYERS: SLOW_LAYERS.empty()}
    kernels = _KernelTimes(tables)
    layers = with_values(
        with_phases(layers, tables[STEP_LABELS]),
        first=np.searchsorted(kernels.ids, layers["first_kernel_id"].to_numpy()),
        stop=np.searchsorted(kernels.ids, layers["last_kernel_id"].to_numpy(), side="right"),
    )
    weights = random_weights(len(kernels.types))[kernels.codes]
    layers = with_values(layers, contents=_sums(weights, layers))
    numbers = layers["block"].to_numpy()
    blocks = (filtered(layers, numbers == one) for one in np.unique(numbers) if one < BLOCKS_FOLDED)
    folded = [_folded(runs, kernels) for runs in blocks]
    return {
        FOLDED_LAYER: pl.concat([FOLDED_LAYER.empty(), *folded]),
        SLOW_LAYERS: SLOW_LAYERS.conform(_slow_layers(layers, kernels, options)),
    }


def _sums(values: Ints, layers: pl.DataFrame) -> Ints:
    """The sum over each layer's kernels."""
    edges = np.column_stack([layers["first"].to_numpy(), layers["stop"].to_numpy()]).ravel()
    return np.add.reduceat(np.append(values, 0), edges)[::2]


def _folded(runs: pl.DataFrame, kernels: _KernelTimes) -> pl.DataFrame:
    """The rows of `folded_layer` for the runs of one block."""
    variants = group_ids(runs["contents"].to_numpy(), runs["kernel_count"].to_numpy())
    commonest = int(np.bincount(variants)[variants].argmax())
    alike = runs["first"].to_numpy()[variants == variants[commonest]]
    length, count = runs["kernel_count"][commonest], len(alike)
    if count > _RUNS_SAMPLED:
        alike = np.sort(np.random.default_rng(0).choice(alike, _RUNS_SAMPLED, replace=False))

    def median(values: Array) -> Array:
        return np.asarray(np.median(values, axis=0))

    # Streams interleave differently in each run, so the nth kernels of a type are folded together.
    places = np.argsort(kernels.codes[alike[:, None] + np.arange(length)], axis=1, kind="stable")
    rows = alike[:, None] + places[:, np.argsort(median(places), kind="stable")]
    first_run, idle_ns = taken(kernels.rows, rows[0]), kernels.idle_ns[rows]
    columns = {
        "name": first_run["name"],
        "op_type": first_run["op_type"],
        "kind": first_run["role"].zip_with(first_run["role"] == "collective", first_run["kind"]),
        "place": np.arange(length),
        "median_ns": median(kernels.durations[rows]).round(),
        "idle_before_ns": median(idle_ns).round(),
        "mean_idle_before_ns": idle_ns.mean(axis=0).round(),
        "tflops": pl.Series(median(kernels.tflops_by_id[kernels.ids[rows]]), nan_to_null=True),
    }
    return frame_of(
        FOLDED_LAYER,
        columns,
        **{column: runs[column][0] for column in _OF_THE_BLOCK},
        block_runs=runs.height,
        folded_runs=count,
        layers_per_pass=round(np.median(np.unique_counts(runs["pass_id"].to_numpy()).counts)),
        layer_ns=round(np.median(runs["duration_ns"].to_numpy())),
    )


def _slow_layers(
    layers: pl.DataFrame, kernels: _KernelTimes, options: LayerOptions
) -> pl.DataFrame:
    """Layers are compared within a pass, where all of them work on the same tokens."""
    idle_ns = kernels.idle_ns.copy()
    # The wait before a pass is for its input, and says nothing of its first layer.
    idle_ns[layers["first"].to_numpy()[first_rows(layers["pass_id"].to_numpy())]] = 0
    is_collective = is_one_of(kernels.rows["role"], "collective")
    communication = _sums(kernels.busy_ns * is_collective, layers)
    computing = _sums(kernels.busy_ns, layers) - communication
    by_state = {
        "computing": computing,
        "communication": communication,
        "idle": _sums(idle_ns, layers),
    }
    time, typical, peers = pl.col("time"), pl.col("typical_ns"), ("pass_id", "block")
    runs = (
        with_values(layers, **by_state, time=np.sum(list(by_state.values()), axis=0))
        .lazy()
        .with_columns(
            *(pl.col(state) - pl.col(state).median().over(peers) for state in _STATES),
            typical_ns=time.median().over(peers),
            peers=pl.len().over(peers),
            runs=pl.len().over("block", "layer"),
        )
        .with_columns(excess_ns=time - typical)
        .with_columns(deviation=pl.col("excess_ns").abs().median().over(peers))
        .collect(engine=engine_for(layers))
    )
    excess = pl.col("excess_ns")
    slow_runs = runs.filter(
        pl.col("peers") >= _LEAST_PEERS,
        typical > 0,
        time >= options.slow_ratio * typical,
        excess > _DEVIATIONS * pl.col("deviation"),
    )
    if slow_runs.is_empty():
        return SLOW_LAYERS.empty()
    slow = (
        slow_runs.sort(-excess, "start_ns")
        .group_by("device", "block", "direction", "layer", maintain_order=True)
        .agg(
            pl.col("runs", "step", "typical_ns", "pass_id", "first", "stop").first(),
            pl.col("excess_ns", *_STATES).sum(),
            slow_runs=pl.len(),
            worst_ns=time.first(),
        )
        .sort(-excess, "block", "layer")
        .head(SLOW_LAYERS_KEPT)
    )
    times = kernels.busy_ns + idle_ns
    types = [_type_that_added_most(one, runs, kernels, times) for one in slow.to_dicts()]
    most = pl.Series(_STATES, dtype=TEXT).gather(slow.select(_STATES).to_numpy().argmax(axis=1))
    return slow.with_columns(state=most, op_type=pl.Series(types, dtype=TEXT))


def _type_that_added_most(
    slow: dict[str, Any], runs: pl.DataFrame, kernels: _KernelTimes, times: Ints
) -> str:
    """Sets a slow run against the most typical run of its block and pass."""
    peers = runs.filter(pass_id=slow["pass_id"], block=slow["block"])
    usual = peers.row(int(peers["excess_ns"].abs().to_numpy().argmin()), named=True)
    own, other = (
        np.bincount(kernels.codes[rows], times[rows], len(kernels.types))
        for rows in (slice(run["first"], run["stop"]) for run in (slow, usual))
    )
    return kernels.types[int((own - other).argmax())]
