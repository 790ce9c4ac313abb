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
from blksp.ops._rearrange import repeated_layout
from blksp.ops._relative_terms import RelativeTerms, with_relative_terms

_BOOL = Dtypes(frozenset({torch.bool}), "bool")


def _read_layout_tensor(name: str, given: Tensor, size: int, q: Tensor, k: Tensor) -> Layout:
    """Its last blocks may reach past the tokens."""
    layout = read_layout(name, given, size, q, may_have_heads=True)
    tokens = _numbers.integers("the tokens", (q.shape[2], k.shape[2]))
    grid = tuple([-(-count // size) for count in tokens])
    if name == "layout" and layout.grid[1:] != grid:
        rows, columns = (n if own == 1 else 1 for own, n in zip(layout.grid[1:], grid, strict=True))
        layout = repeated_layout(layout, (1, rows, columns), None)
    if layout.grid[1:] != grid:
        raise ValueError(
            f"{name} has shape {tuple(given.shape)}, but {tokens[0]} queries and {tokens[1]} keys "
            f"in blocks of {size} need {grid[0]} block rows and {grid[1]} block columns"
        )
    if given.dim() == 4 and given.shape[0] not in (1, q.shape[0]):
        raise ValueError(
            f"{name} has a batch of {given.shape[0]}, but it must be 1 or q's, {q.shape[0]}"
        )
    layout = with_shape(layout, (layout.shape[0], tokens[0], tokens[1]), size)
    return layout if given.dim() == 4 else layout.with_heads(0)


def _read_pair_layout(
    name: str, given: AnyLayout, block_size: int | None, q: Tensor, k: Tensor, per_head: bool
) -> Layout:
    if isinstance(given, Layout):
        layout = given if block_size is None else read_layout(name, given, block_size, q)
    elif block_size is None:
        raise ValueError(f"{name} is a tensor, so block_size must be given")
    else:
        layout = _read_layout_tensor(name, given, block_size, q, k)
    is_by_head = per_head and not layout.heads and layout.shape[0] == q.shape[1]
    return layout.with_heads(layout.shape[0]) if is_by_head else layout


def _read_pairs(
    name: str, x: Tensor | None, layout: Layout | None, dtypes: Dtypes, heads: int | None
) -> Tensor | None:
    """`heads` is given if a first axis of that extent is meant for them."""
    if x is None:
        if layout:
            raise ValueError(f"{name} and {name}_layout must be provided together")
        return None
    if layout:
        compressed(name, x, f"{name}_layout", layout, layout.block_size, dtypes)
        return x
    is_tensor = isinstance(x, Tensor)
    if is_tensor and (x.dim() < 3 or (x.dim() == 3 and x.shape[0] == heads)):
        x = x[(None,) * (4 - x.dim())]
    check_tensor(name, x, dtypes, rank=3 if is_tensor and x.dim() == 3 else 4)
    return x


def _with_batch(x: Tensor, batch: int) -> Tensor:
    return x.expand(batch, -1, -1, -1) if x.shape[0] == 1 and batch != 1 else x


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
    per_batch: bool | None = None,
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
    needed only with layout tensors. `return_lse` adds the logarithm of each softmax's denominator.

    `layout`, `mask` and `bias` each broadcast from (batch, heads or key heads, queries, keys), and
    q, k and v from a batch of 1. `mask` and `bias` are dense, or compressed on their layouts. With
    three dimensions there is one matrix, one for each head, one for each sequence (`per_batch`), or
    one for each head of each sequence. If the batch equals the heads, `per_batch` must say which.
    """
    q, k, v = autocast(q), autocast(k), autocast(v)
    for name, x in (("q", q), ("k", k), ("v", v)):
        check_tensor(name, x, SINGLE_OR_HALF, rank=4)
        check_same_dtype(name, x, "q", q)
    batch = k.shape[0] if q.shape[0] == 1 else q.shape[0]
    q, k, v = _with_batch(q, batch), _with_batch(k, batch), _with_batch(v, batch)
    per_head = per_batch is not None and not per_batch
    heads = q.shape[1] if per_head else None
    named: Sequence[tuple[str, AnyLayout | None]] = (
        ("layout", layout),
        ("mask_layout", mask_layout),
        ("bias_layout", bias_layout),
    )
    attended, layout_mask, layout_bias = (
        None if given is None else _read_pair_layout(name, given, block_size, q, k, per_head)
        for name, given in named
    )
    if sinks is not None:
        check_tensor("sinks", sinks, SINGLE_OR_HALF, rank=1)
    share = _numbers.real("dropout", dropout)
    problem = Problem(
        *(q, k, v, attended),
        mask=_read_pairs("mask", mask, layout_mask, _BOOL, heads),
        layout_mask=layout_mask,
        bias=_read_pairs("bias", bias, layout_bias, SINGLE_OR_HALF, heads),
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
