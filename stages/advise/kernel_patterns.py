"""Sequences of NPU kernels that one op replaces, or that need not run. Data, and its matching."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from string import ascii_letters

import numpy as np
import polars as pl

from pipeline.run_cache import cached_for_run
from stages.algorithms.arrays import Ints, is_one_of, places
from stages.analyze.layers.op_type_sequence import type_codes

# The words of a pattern, each with the op types that it stands for. A type may end in a version or
# in D, as ConcatD and SoftmaxV2 do. Any other kernel of kind `matmul` is `mm`, and one of kind
# `attention` is `attention`.
WORDS = {
    "add": "Adds?|Axpy",
    "sub": "Subs?",
    "mul": "Muls?",
    "div": "(Real)?Divs?",
    "neg": "Neg",
    "power": "Pows?|PowTensorScalar|Square",
    "sqrt": "Sqrt",
    "rsqrt": "Rsqrt",
    "reciprocal": "Reciprocal",
    "mean": "(Reduce)?Mean",
    "sum": "ReduceSum",
    "cos": "Cos",
    "sin": "Sin",
    "tanh": "Tanh",
    "erf": "Erf",
    "sigmoid": "Sigmoid",
    "silu": "Swish|Silu",
    "gelu": "(Fast)?Gelu",
    "softmax": "(ScaledMasked)?Softmax",
    "dropout": "Drop[Oo]ut(DoMask)?",
    "select": "MaskedFill|Select",
    "fill": "OnesLike|ZerosLike|Fills?",
    "triangle": "Tri[ul]",
    "compare": "LogicalNot|(Not)?Equal|Less|Greater",
    "cast": "Cast",
    "slice": "(Strided)?Slice|AsStrided|SplitV?|TensorMove",
    "transpose": "Transpose",
    "broadcast": "BroadcastTo|Expand|Tile|RepeatInterleave",
    "concat": "Concat|Pack",
    "bmm": "BatchMat[Mm]ul",
}
_PHRASES = {
    # An op first copies an input that is a view, and casts one of another type.
    "copies": "((cast|slice|transpose){0,4})",
    "matmul": "(mm|bmm)",
    "over_root": "(rsqrt copies mul|sqrt (reciprocal copies mul|copies div)|power copies mul)",
}
_MATRIX_WORDS = ("mm", "bmm", "attention")
# `taken` is a kernel that an earlier pattern matched, and `other` one that no word stands for.
_LETTERS = dict(zip((*WORDS, "mm", "attention", "taken", "other"), ascii_letters, strict=False))


@dataclass(frozen=True)
class Pattern:
    kernels: str
    """A regular expression over words and phrases."""
    removes: tuple[str, ...] = ()
    """The words whose kernels need not run at all. If there are none, one fused kernel replaces
    all of a match but its matrix kernels."""
    only_if_per_layer: bool = False
    """It is waste only in every layer, and not once in a pass."""


# In the order in which they take kernels. Each name is a finding's cause, and has its messages.
PATTERNS = {
    "layer_norm": Pattern(
        "cast? mean sub (power|mul) mean sub? add sub? over_root (cast? mul cast? add?)?"
    ),
    # Llama scales by the weight, and Gemma by one plus the weight.
    "rms_norm": Pattern(
        "cast? (power|mul) (mean|sum (mul|div)) add over_root (cast{0,2} add? mul)? cast?"
    ),
    # x * cos + rotate_half(x) * sin; or each half on its own, and then both joined.
    "rotary": Pattern(
        "(copies mul)? copies neg copies concat copies mul (copies mul)? cast{0,2} add"
        "|copies mul copies mul sub copies mul copies mul add concat"
    ),
    # The gate and the value come from one matmul each, or from the halves of one.
    "swiglu": Pattern("matmul copies (silu|sigmoid copies mul) cast? matmul? copies mul matmul"),
    "geglu": Pattern("matmul copies gelu matmul? copies mul matmul"),
    # With tanh, with erf, and as x * sigmoid(1.702 x).
    "gelu": Pattern(
        "mul (power|mul){1,4} add mul tanh add mul|mul (div|mul) erf add mul"
        "|matmul mul sigmoid mul matmul"
    ),
    "causal_mask": Pattern(
        "(fill cast?)? triangle (cast|compare){0,3} "
        "(slice|transpose|broadcast|select|add){0,6} (attention|softmax)",
        removes=("fill", "triangle", "cast", "compare"),
        only_if_per_layer=True,
    ),
    "rotary_tables": Pattern(
        "cos mul? cast? sin mul? cast?",
        removes=("cos", "sin", "mul", "cast"),
        only_if_per_layer=True,
    ),
    "attention": Pattern(
        "bmm (mul|div|add|tanh|select|cast|slice|taken){0,10} softmax "
        "(cast|dropout|slice|transpose|broadcast){0,6} bmm"
    ),
    "repeated_heads": Pattern(
        "broadcast (slice|transpose)? broadcast (slice|transpose|cast|taken){0,10} attention",
        removes=("broadcast",),
    ),
    "attention_transposes": Pattern(
        "(transpose (transpose|slice|cast|concat|taken){0,32})? attention (slice|cast)? transpose"
        "|transpose (transpose|slice|cast|concat|taken){0,32} attention",
        removes=("transpose",),
    ),
}


def matches(kernels: pl.DataFrame, min_matches: int) -> Iterator[tuple[str, Ints, Ints]]:
    """For each pattern that is found: its name, the rows of the kernels that it replaces or
    removes, and the number of the match that each is in. No kernel is given twice.

    `kernels` are in the order in which each stream ran them. Each is spelled as one letter, so that
    a pattern is one search through one string.
    """
    letters = _spelled(kernels)
    attentions = _count(letters, "attention") or _count(letters, "softmax")
    for name, pattern in PATTERNS.items():
        firsts, lengths = _search(letters, pattern.kernels)
        if len(firsts) < min_matches:
            continue
        # Up to half of the attention kernels may be those of backward passes.
        if pattern.only_if_per_layer and not 0 < 0.4 * attentions <= len(firsts):
            continue
        rows = np.repeat(firsts, lengths) + places(lengths)
        words = pattern.removes or [word for word in WORDS if word not in _MATRIX_WORDS]
        is_member = np.isin(letters[rows], [ord(_LETTERS[word]) for word in words])
        letters[rows[is_member]] = ord(_LETTERS["taken"])
        yield name, rows[is_member], np.repeat(np.arange(len(firsts)), lengths)[is_member]


def _count(letters: Ints, word: str) -> int:
    return int(np.count_nonzero(letters == ord(_LETTERS[word])))


def _spelled(kernels: pl.DataFrame) -> Ints:
    codes, types = type_codes(kernels)
    letters = _letters_of_types(types)[codes]
    for kind, word in (("matmul", "mm"), ("attention", "attention")):
        letters[(letters == 0) & is_one_of(kernels["kind"], kind)] = ord(_LETTERS[word])
    letters[letters == 0] = ord(_LETTERS["other"])
    return letters


@cached_for_run
def _letters_of_types(types: tuple[str, ...]) -> Ints:
    choices = (
        pl.when(pl.first().str.contains(rf"^({spellings})(V\d)?D?$")).then(ord(_LETTERS[word]))
        for word, spellings in WORDS.items()
    )
    frame = pl.Series(types, dtype=pl.String).to_frame()
    return frame.select(pl.coalesce(*choices, 0).cast(pl.UInt8)).to_series().to_numpy()


@cache
def _expression(text: str) -> str:
    def spelled(word: re.Match[str]) -> str:
        return _expression(_PHRASES[word[0]]) if word[0] in _PHRASES else _LETTERS[word[0]]

    return re.sub("[a-z_]+", spelled, text).replace(" ", "")


def _marks(text: str, expression: str) -> str:
    return str(pl.Series([text]).str.replace_all(expression, "<$0>").item())


# The ranks of a job mostly run the same kernels, and a short search is all compiling.
_SHORT = 1 << 13
_cached_marks = cached_for_run(_marks)


def _search(letters: Ints, kernels: str) -> tuple[Ints, Ints]:
    """The first row and the length of each match. polars gives no places, so it brackets them."""
    expression = _expression(kernels).replace("(", "(?:")
    text = letters.tobytes().decode()
    marked = (_cached_marks if len(text) <= _SHORT else _marks)(text, expression)
    codes = np.frombuffer(marked.encode(), np.uint8)
    opens, closes = (np.flatnonzero(codes == ord(bracket)) for bracket in "<>")
    return opens - 2 * np.arange(len(opens)), closes - opens - 1
