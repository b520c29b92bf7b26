"""What launched each event of a device, by a timeline's flows and connection ids."""

import polars as pl

from pipeline.spilled import Spilled
from stages.formats.row_storage import Storage
from stages.formats.trace_json.events import Families
from stages.load.host_events import holding_ops
from stages.load.vendor_spellings import known_ids
from stages.model.steps import step_at
from stages.model.task_roles import copy_or_wait

LAUNCH = ("launch_ns", "op_id", "step")
_PLACE = ("start_ns", "pid", "tid")


class Launches:
    """Finds the CANN call and the framework op that launched each event of a device."""

    def __init__(
        self, found: Families, ops: Spilled, steps: pl.DataFrame, storage: Storage
    ) -> None:
        self._steps, self._storage = steps, storage
        flows = _flows(found.pop("flow_starts"), found.pop("flow_ends"), storage)
        self._from_calls = flows.select(*_PLACE, "from_ns")
        flows = _flows(found.pop("op_flow_starts"), found.pop("op_flow_ends"), storage)
        # The flow leaves its op at the op's start.
        threads, times_ns = flows.read("thread", "from_ns")
        op_ids = holding_ops(ops, ["op", "step"], threads, times_ns, storage)
        holders = pl.DataFrame([op_ids, ops.read("step")["step"].gather(op_ids)])
        self._from_ops = flows.select(*_PLACE, "from_ns").with_columns(storage.keep(holders))
        self._calls = storage.by_key(
            _first_calls, (found["calls"].select("connection", "start_ns"), pl.col("connection"))
        )

    def added_to(self, events: pl.DataFrame) -> pl.DataFrame:
        """Add `LAUNCH`. The time is the call's; else, as at level 0, that of a flow's start."""
        rows = events.with_columns(known_ids("connection"))
        rows = pl.concat(
            [
                rows,
                self._storage.matched(rows, self._calls, ["connection"]),
                self._storage.matched(rows, self._from_calls, _PLACE).rename(
                    {"from_ns": "flow_ns"}
                ),
                self._storage.matched(rows, self._from_ops, _PLACE),
            ],
            how="horizontal",
        )
        times = ("call_ns", "flow_ns", "from_ns")
        rows = rows.with_columns(launch_ns=pl.coalesce(times)).drop(times)
        return rows.with_columns(pl.col("step").fill_null(step_at(rows["launch_ns"], self._steps)))


def _flows(starts: Spilled, ends: Spilled, storage: Storage) -> Spilled:
    """Where each flow ends, in file order, with the `thread` and time (`from_ns`) of its start.

    Of several starts with one id, the first counts.
    """

    def paired(starts: pl.DataFrame, ends: pl.DataFrame) -> pl.DataFrame:
        starts = starts.select("id", thread="tid", from_ns="start_ns").unique("id", keep="first")
        return ends.join(starts, "id", maintain_order="left").drop("id")

    by_id = pl.col("id").reinterpret(signed=True)
    flows = storage.by_key(paired, (starts, by_id), (ends.with_row_numbers("row"), by_id))
    return storage.in_file_order(flows, "row").select(*_PLACE, "thread", "from_ns")


def _first_calls(calls: pl.DataFrame) -> pl.DataFrame:
    calls = calls.select(known_ids("connection"), call_ns="start_ns")
    return calls.drop_nulls().group_by("connection").min()


def without_graph_launches(events: pl.DataFrame, *identity: str | pl.Series) -> pl.DataFrame:
    """Clear the launch of replayed events: the call that they name built their graph."""
    in_graph = events.select(known_ids("model_id")).to_series().is_not_null()
    if not in_graph.any():
        return events
    repeats = pl.struct("pid", "model_id", "connection", *identity).is_duplicated()
    is_replayed = repeats & in_graph & pl.col("connection").is_not_null()
    return events.with_columns(pl.when(~is_replayed).then(pl.col(LAUNCH)).name.keep())


def with_copy_owners(tasks: pl.DataFrame) -> pl.DataFrame:
    """Give all copies of one call the `op_id` of the first, which alone has a flow from the op."""
    is_copy = copy_or_wait(tasks["task_type"]).eq_missing("copy")
    copies = tasks.select("connection", "op_id").filter(is_copy)
    owners = copies.drop_nulls().unique("connection", keep="first")
    found = copies.drop("op_id").join(owners, "connection", "left", maintain_order="left")
    op_ids = copies["op_id"].fill_null(found["op_id"])
    return tasks.with_columns(tasks["op_id"].scatter(is_copy.arg_true(), op_ids))


def with_collective_launch(tasks: pl.DataFrame, collectives: pl.DataFrame) -> pl.DataFrame:
    """Give a collective's tasks its launch. They have its connection id, but no flow."""
    owners = collectives.drop_nulls("connection").unique("connection", keep="first")
    owners = owners.select("connection", *LAUNCH, in_collective=True)
    rows = tasks.join(owners, "connection", "left", maintain_order="left")
    return rows.with_columns(
        *(pl.coalesce(name, f"{name}_right") for name in LAUNCH),
        pl.col("in_collective").fill_null(False),
    ).drop(f"{name}_right" for name in LAUNCH)
