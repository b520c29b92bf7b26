"""The rule `affinity_api`: sequences of framework ops for which torch_npu has one fused op."""

import re
from functools import cache
from string import ascii_letters

import numpy as np
import polars as pl
from pydantic import Field, PositiveInt

from stages.advise.device_view import DeviceView
from stages.advise.instances import top_names, wasted_bounds, with_waste
from stages.advise.rule import NPU, NotApplicable, Outcome, Reach, Rule, RuleOptions
from stages.algorithms.arrays import filled, filtered, order_by, taken, with_values
from stages.algorithms.intervals import END, bounds
from stages.algorithms.text_columns import each_distinct
from stages.model.tables.host import OPS

# Each fused op, and the aten ops that it replaces as a regular expression. The first match wins.
REPLACEMENTS = {
    "torch_npu.npu_fusion_attention": (
        "matmul add? mul? (masked_fill_|add)? softmax dropout? matmul"
    ),
    "torch_npu.npu_rotary_mul": "(chunk|slice) neg cat mul? mul? add",
    "torch_npu.npu_rms_norm": "pow? mean? add? rsqrt mul type_as?",
    "torch_npu.npu_swiglu": (
        "(slice|chunk) (silu mul|mul silu|sigmoid mul mul|mul sigmoid mul|mul mul sigmoid)"
    ),
    "torch_npu.npu_geglu": "(slice|chunk) (gelu mul|mul gelu)",
    "torch_npu.npu_scaled_masked_softmax": "softmax mul? (masked_fill_|add)",
    "torch_npu.npu_group_norm_silu": "group_norm silu",
    "torch_npu.npu_add_layer_norm": "add layer_norm",
    "torch_npu.npu_confusion_transpose": (
        "(permute|transpose) contiguous? (reshape|view)"
        "|(reshape|view) contiguous? (permute|transpose)"
    ),
    "torch_npu.fast_gelu": "gelu",
    "optimizer.clip_grad_norm_fused_": "add reciprocal mul",
    "mindspeed.ops.npu_matmul_add": "matmul add",
    "mindspeed.ops.npu_moe_token_permute": "argsort argsort index_select",
    "mindspeed.ops.npu_moe_token_unpermute": "index_select mul (reduce_sum|sum)",
}
_OPTIMIZER = r"^Optimizer\.step#(AdamW|Adam|AdamP|BertAdam|SGD|Adadelta|Lamb|RMSprop(?:TF)?)\.step$"
# The ops inside these are not the user's to rewrite.
_OPAQUE = r"^(autograd::engine::|Optimizer\.)"
_COLUMNS = ("step", "op_id", "thread", "start_ns", "duration_ns")


class AffinityOptions(RuleOptions):
    min_matches: PositiveInt = Field(1, description="A replacement needs this many matches.")


def affinity_api(view: DeviceView, options: AffinityOptions) -> Outcome:
    """Ops and optimizers that have a fused replacement."""
    optimizers = view.ops(_OPTIMIZER, *_COLUMNS, "name")
    if optimizers.is_empty() and not view.names_matching(OPS, "^aten::"):
        raise NotApplicable(view.say("scheduling.affinity_api.no_aten"))
    is_frequent = pl.len().over("name") >= options.min_matches
    found = runs = _runs(view)
    if len(runs):
        found = runs = runs.filter(is_frequent)
    if len(optimizers):
        fused = pl.col("name").cast(pl.String).str.extract(_OPTIMIZER)
        optimizers = optimizers.select(*_COLUMNS, name="torch_npu.optim.NpuFused" + fused)
        found = pl.concat([with_waste(optimizers, pl.col("duration_ns")).filter(is_frequent), runs])
    if found.is_empty():
        return None
    replaced = _replaced_kernels(view, runs)
    view.explain(replaced["kernel_id"])
    # The fused kernel is taken to need as long as the longest that it replaces.
    saved = replaced.filter(pl.col("duration_ns").rank("ordinal", descending=True).over("run") > 1)
    lost = view.lost_to_host(found)
    costs = lost.covered(*wasted_bounds(found))
    if not saved.is_empty():
        lost |= view.lost_computing(saved)
        of_runs = np.bincount(saved["run"], saved["duration_ns"], minlength=runs.height)
        costs[found.height - runs.height :] += of_runs.astype(np.int64)
    return view.finding(
        "scheduling.affinity_api",
        found.with_columns(cost_ns=costs),
        {"names": top_names(found, limit=len(REPLACEMENTS))},
        during="idle",
        lost=lost,
        distinct=("name",),
    )


def _runs(view: DeviceView) -> pl.DataFrame:
    """One row for each match of `REPLACEMENTS` among a thread's outermost aten ops, by start. Each
    op is spelled as one letter, so that one regular expression finds all matches."""
    ops = _outermost(view.ops(f"^aten::|{_OPAQUE}", *_COLUMNS, "name", "kernel_count"))
    spelled = each_distinct(ops["name"], _letters).to_numpy().tobytes().decode()
    matches = [(*one.span(), one.lastindex) for one in _alphabet()[1].finditer(spelled)]
    first, after, which = np.array(matches, np.int64).reshape(-1, 3).T
    threads, (starts, ends) = filled(ops["thread"], -1), bounds(ops)
    # The fused op has to be called too, and is taken to need as long as the run's longest op.
    edges = np.column_stack([first, after]).ravel()
    longest = np.maximum.reduceat(np.append(ends - starts, 0), edges)[::2]
    runs = with_values(
        taken(ops[list(_COLUMNS)], first),
        duration_ns=ends[after - 1] - starts[first],
        name=taken(pl.Series(list(REPLACEMENTS)), which - 1),
        lost_from_ns=np.minimum(starts[first] + longest, ends[after - 1]),
    )
    # A run of views launches nothing, so there is nothing to fuse.
    launched = np.append(0, filled(ops["kernel_count"], 0).cumsum())
    worth = launched[after] > launched[first] if launched[-1] else np.full(len(first), True)
    kept = np.flatnonzero((threads[first] == threads[after - 1]) & worth)
    return taken(runs, kept[order_by(starts[first[kept]], threads[first[kept]])])


def _outermost(ops: pl.DataFrame) -> pl.DataFrame:
    """The ops that end after all earlier ones of their thread, thread by thread."""
    is_outermost = END.cum_max().shift(fill_value=0).over("thread") < END
    return filtered(ops, ops.select(is_outermost).to_series()).sort("thread", maintain_order=True)


def _letters(names: pl.Series) -> pl.Series:
    letters = _alphabet()[0]
    return pl.Series([ord(letters.get(name, ".")) for name in names], dtype=pl.UInt8)


@cache
def _alphabet() -> tuple[dict[str, str], re.Pattern[str]]:
    """A letter for each op, and one expression over letters with a group for each replacement."""
    words = sorted(set(re.findall(r"\w+", " ".join(REPLACEMENTS.values()))))
    letters = {word: ascii_letters[index] for index, word in enumerate(words)}
    groups = (
        re.sub(r"\w+", lambda word: letters[word[0]], text).replace(" ", "").replace("(", "(?:")
        for text in REPLACEMENTS.values()
    )
    # The look-ahead passes over most ops without trying every group.
    expression = re.compile("(?=[^.])(?:" + "|".join(f"({one})" for one in groups) + ")")
    return {f"aten::{word}": letter for word, letter in letters.items()}, expression


def _replaced_kernels(view: DeviceView, runs: pl.DataFrame) -> pl.DataFrame:
    """The kernels that each `run` launched, except its matmuls."""
    if runs.is_empty() or not view.computing:
        return pl.DataFrame(schema=dict.fromkeys(("kernel_id", "duration_ns", "run"), pl.Int64))
    launchers = view.rows(OPS, "op_id", "thread", "start_ns").rename({"start_ns": "asked_ns"})
    kernels = view.compute_kernels("kernel_id", "op_id", "kind", *_COLUMNS[-2:])
    spans = runs.select("thread", run=pl.int_range(pl.len()), from_ns="start_ns", until_ns=END)
    return (
        kernels.filter(pl.col("kind") != "matmul")
        .join(launchers, on="op_id")
        .sort("asked_ns", "kernel_id")
        .join_asof(
            spans, left_on="asked_ns", right_on="from_ns", by="thread", check_sortedness=False
        )
        .filter(pl.col("asked_ns") < pl.col("until_ns"))
    )


AFFINITY_API = Rule(
    affinity_api, (), AffinityOptions, platforms=NPU, on_host=True, reach=Reach.PATTERN
)
