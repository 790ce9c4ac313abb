"""Attention on ordinary tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from blksp import _numbers
from blksp._layout import Layout, with_shape
from blksp._layout_tensors import AnyLayout, read_layout
from blksp._operands import (
    SINGLE_OR_HALF,
    Dtypes,
    autocast,
    check_integer_tensor,
    check_same_dtype,
    check_tensor,
    compressed,
    public,
)
from blksp._speculation import once
from blksp.ops._attention_op import Problem, as_int32, attend
from blksp.ops._relative_terms import RelativeTerms, with_relative_terms

_BOOL = Dtypes(frozenset({torch.bool}), "bool")


def _read_pair_layout(
    name: str, given: AnyLayout, block_size: int | None, q: Tensor, k: Tensor
) -> Layout:
    """A layout tensor's last blocks may reach past the tokens."""
    if isinstance(given, Layout):
        return given if block_size is None else read_layout(name, given, block_size, q)
    if block_size is None:
        raise ValueError(f"{name} is a tensor, so block_size must be given")
    layout = read_layout(name, given, block_size, q)
    tokens = _numbers.integers("the tokens", (q.shape[2], k.shape[2]))
    grid = tuple([-(-count // block_size) for count in tokens])
    if layout.grid[1:] != grid:
        raise ValueError(
            f"{name} has shape {layout.grid}, but {tokens[0]} queries and {tokens[1]} keys in "
            f"blocks of {block_size} need {grid[0]} block rows and {grid[1]} block columns"
        )
    return with_shape(layout, (layout.shape[0], tokens[0], tokens[1]), block_size)


def _read_pairs(
    name: str, x: Tensor | None, layout: Layout | None, dtypes: Dtypes
) -> Tensor | None:
    if x is None:
        if layout:
            raise ValueError(f"{name} and {name}_layout must be provided together")
        return None
    if layout:
        compressed(name, x, f"{name}_layout", layout, layout.block_size, dtypes)
        return x
    stack = x[None] if isinstance(x, Tensor) and x.dim() == 2 else x
    check_tensor(name, stack, dtypes)
    return stack


def _read_counts(name: str, counts: Tensor | None, rank: int) -> Tensor | None:
    if counts is None:
        return None
    check_integer_tensor(name, counts)
    return as_int32(counts[None] if counts.dim() == rank - 1 else counts)


@public
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layout: AnyLayout | None = None,
    block_size: int | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: int = 0,
    sink_tokens: int = 0,
    soft_cap: float = 0.0,
    dropout: float = 0.0,
    mask: Tensor | None = None,
    mask_layout: AnyLayout | None = None,
    bias: Tensor | None = None,
    bias_layout: AnyLayout | None = None,
    per_batch: bool = False,
    sinks: Tensor | None = None,
    query_lengths: Tensor | None = None,
    key_lengths: Tensor | None = None,
    query_documents: Tensor | None = None,
    key_documents: Tensor | None = None,
    relative: RelativeTerms | None = None,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Flash attention on (batch, heads, tokens, features), over the blocks of `layout` or all.

    The options are those of docs/attention.md. Unlike in PyTorch's attention, a true element of
    `mask` hides its pair, and `causal` aligns the last query with the last key. `block_size` is
    needed only with layout tensors. `mask` and `bias` are dense, or compressed on their layouts.
    They and `layout` have one matrix, one for each head (each batch with `per_batch`), or one for
    each head of each batch. `return_lse` adds the logarithm of each softmax's denominator.
    """
    q, k, v = autocast(q), autocast(k), autocast(v)
    for name, x in (("q", q), ("k", k), ("v", v)):
        check_tensor(name, x, SINGLE_OR_HALF, rank=4)
        check_same_dtype(name, x, "q", q)
    named: Sequence[tuple[str, AnyLayout | None]] = (
        ("layout", layout),
        ("mask_layout", mask_layout),
        ("bias_layout", bias_layout),
    )
    attended, layout_mask, layout_bias = (
        None if given is None else _read_pair_layout(name, given, block_size, q, k)
        for name, given in named
    )
    if sinks is not None:
        check_tensor("sinks", sinks, SINGLE_OR_HALF, rank=1)
    share = _numbers.real("dropout", dropout)
    problem = Problem(
        *(q, k, v, attended),
        mask=_read_pairs("mask", mask, layout_mask, _BOOL),
        layout_mask=layout_mask,
        bias=_read_pairs("bias", bias, layout_bias, SINGLE_OR_HALF),
        layout_bias=layout_bias,
        sinks=None if sinks is None else sinks.float(),
        query_lengths=_read_counts("query_lengths", query_lengths, 1),
        key_lengths=_read_counts("key_lengths", key_lengths, 1),
        query_documents=_read_counts("query_documents", query_documents, 2),
        key_documents=_read_counts("key_documents", key_documents, 2),
        seed=once(lambda: torch.randint(2**62, (), device="cpu")) if share else None,
        scale=None if scale is None else _numbers.real("scale", scale),
        causal=bool(causal),
        window=_numbers.integer("window", window),
        sink_tokens=_numbers.integer("sink_tokens", sink_tokens),
        soft_cap=_numbers.real("soft_cap", soft_cap),
        dropout=share,
        per_batch=bool(per_batch),
    )
    o, lse = attend(problem if relative is None else with_relative_terms(problem, relative))
    return (o, lse) if return_lse else o
