"""Layouts for common kinds of attention. Rows are queries, and columns are keys.

A block is present if the pattern has one of its pairs, and attention then uses the whole block,
unless its own options cut it. `tokens` is one count, or those of the queries and the keys.
`causal`, `window` and `sink_tokens` mean what they do in `blksp.attention`. Give attention the same
`causal`, but no `window` with the last three patterns: it would hide their distant keys again.
"""

from collections.abc import Sequence
from ctypes import byref
from typing import Any

from torch import Tensor

from blksp import _numbers
from blksp._layout import Layout, build, derive, layout_shape, outlined
from blksp._operands import public
from blksp._outlines import Outline
from blksp._runtime import abi
from blksp._runtime.library import lib

__all__ = ["bigbird", "causal", "documents", "longformer", "sliding_window", "strided"]

Tokens = int | Sequence[int]
Integers = Tensor | Sequence[int]


@outlined(
    lambda function, shape, size, *_: Outline(shape, size, int(function == "layout_documents"))
)
def _build_pattern(
    function: str, shape: tuple[int, ...], size: int, options: tuple[int, ...], *arguments: Any
) -> Layout:
    passed = [abi.int32_array(item) if isinstance(item, tuple) else item for item in arguments]
    settings = byref(abi.PatternOptions(0, *options))
    return build(getattr(lib, function), layout_shape(shape, size), *passed, settings)


def _pattern(
    function: str,
    batch: int,
    tokens: Tokens,
    block_size: int,
    options: tuple[bool, int, int],
    *arguments: Any,
) -> Layout:
    counts = _numbers.integers(
        "tokens", tokens if isinstance(tokens, Sequence) else [tokens] * 2, 2
    )
    shape = (_numbers.integer("batch", batch), *counts)
    is_causal, window, sinks = options
    checked = (
        bool(is_causal),
        _numbers.integer("window", window),
        _numbers.integer("sink_tokens", sinks),
    )
    size = _numbers.block_size(block_size, "block_size")
    return derive(_build_pattern, function, shape, size, checked, *arguments)


@public
def causal(tokens: Tokens, block_size: int) -> Layout:
    """The keys up to each query's own."""
    return _pattern("layout_window", 1, tokens, block_size, (True, 0, 0))


@public
def sliding_window(
    tokens: Tokens, block_size: int, window: int, *, causal: bool = False, sink_tokens: int = 0
) -> Layout:
    """The keys fewer than `window` tokens from each query's own, and the first `sink_tokens`."""
    return _pattern("layout_window", 1, tokens, block_size, (causal, window, sink_tokens))


def _read_starts(name: str, starts: Tensor | Sequence[Any]) -> tuple[int, int, tuple[int, ...]]:
    """The batch, the documents in each, and all their starts in a row."""
    listed = starts.tolist() if isinstance(starts, Tensor) else starts
    rows = listed if len(listed) > 0 and isinstance(listed[0], Sequence) else [listed]
    width = len(rows[0])
    if width == 0:
        raise ValueError(f"{name} is empty, but must hold at least the end of the last document")
    flat = [start for row in rows for start in _numbers.integers(f"a row of {name}", row, width)]
    return len(rows), width - 1, tuple(flat)


@public
def documents(
    tokens: Tokens,
    block_size: int,
    query_starts: Tensor | Sequence[Any],
    key_starts: Tensor | Sequence[Any] | None = None,
    *,
    causal: bool = False,
    window: int = 0,
    sink_tokens: int = 0,
) -> Layout:
    """The pairs within each packed document.

    The starts ascend from 0 and close with the last document's end: one row, or one for each
    sequence, and then attention gives each sequence its own matrix.
    """
    batch, count, queries = _read_starts("query_starts", query_starts)
    keys = queries
    if key_starts is not None:
        key_batch, key_count, keys = _read_starts("key_starts", key_starts)
        if (key_batch, key_count) != (batch, count):
            raise ValueError(
                f"key_starts has shape {(key_batch, key_count + 1)}, but must have that of "
                f"query_starts, {(batch, count + 1)}"
            )
    options = causal, window, sink_tokens
    return _pattern("layout_documents", batch, tokens, block_size, options, count, queries, keys)


@public
def longformer(
    tokens: Tokens, block_size: int, window: int, global_tokens: Integers, *, causal: bool = False
) -> Layout:
    """A window, and the rows and columns of the global tokens, which must ascend."""
    keys = _numbers.integers("global_tokens", global_tokens)
    options = causal, window, 0
    return _pattern("layout_longformer", 1, tokens, block_size, options, len(keys), keys)


@public
def bigbird(
    tokens: Tokens,
    block_size: int,
    window: int,
    global_tokens: Integers,
    random_blocks: int,
    *,
    causal: bool = False,
    seed: int = 0,
    batch: int = 1,
) -> Layout:
    """`longformer`, and random blocks in each block row, drawn anew for each of the `batch`."""
    keys = _numbers.integers("global_tokens", global_tokens)
    count = _numbers.integer("random_blocks", random_blocks)
    arguments = len(keys), keys, count, _numbers.integer("seed", seed, 0, 2**64 - 1)
    return _pattern("layout_bigbird", batch, tokens, block_size, (causal, window, 0), *arguments)


@public
def strided(
    tokens: Tokens, block_size: int, window: int, stride: int, *, causal: bool = False
) -> Layout:
    """A window, and the keys whose distance is a multiple of `stride`."""
    step = _numbers.integer("stride", stride, 1)
    return _pattern("layout_strided", 1, tokens, block_size, (causal, window, 0), step)
