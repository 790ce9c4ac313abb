"""Attention on ordinary tensors."""

from typing import Any, NamedTuple

from torch import Tensor

from blksp import _numbers
from blksp._layout import Layout, with_shape
from blksp._layout_tensors import AnyLayout, check_unread, is_gpu_tensor, read_layout
from blksp._operands import (
    BOOL,
    SINGLE_OR_HALF,
    Dtypes,
    autocast,
    check_integer_tensor,
    check_rank,
    check_same_dtype,
    check_tensor,
    compressed,
    public_attention,
)
from blksp._selection import Selection
from blksp.ops._attention_op import Problem, as_int32, attend, new_seed
from blksp.ops._rearrange import repeated_layout
from blksp.ops._relative_terms import RelativeTerms, with_relative_terms
from blksp.ops._tensor_scale import scaled
from blksp.ops._value_checks import as_selection_mask


class _Pairs(NamedTuple):
    """What a layout tensor must fit."""

    q: Tensor
    keys: int
    block_size: int | None
    heads: int | None  # Given if a first axis of that extent is meant for them.


def _check_grid(name: str, given: Tensor, size: int, pairs: _Pairs) -> tuple[int, int]:
    """Gives the grid, whose last blocks may reach past the tokens."""
    batch, _, queries, _ = pairs.q.shape
    grid = -(-queries // size), -(-pairs.keys // size)
    for own, needed in zip(given.shape[-2:], grid, strict=True):
        if own != needed and (own != 1 or name != "layout"):
            raise ValueError(
                f"{name} has shape {tuple(given.shape)}, but {queries} queries and {pairs.keys} "
                f"keys in blocks of {size} need {grid[0]} block rows and {grid[1]} block columns"
            )
    if given.dim() == 4 and given.shape[0] != 1 and given.shape[0] != batch:
        raise ValueError(
            f"{name} has a batch of {given.shape[0]}, but it must be 1 or q's, {batch}"
        )
    return grid


def _read_block_size(name: str, pairs: _Pairs) -> int:
    if pairs.block_size is None:
        raise ValueError(f"{name} is a tensor, so block_size must be given")
    return _numbers.block_size(pairs.block_size, "block_size")


def _read_layout_tensor(name: str, given: Tensor, pairs: _Pairs) -> Layout:
    size = _read_block_size(name, pairs)
    layout = read_layout(name, given, size, pairs.q, may_have_heads=True)
    tokens = _numbers.integers("the tokens", (pairs.q.shape[2], pairs.keys))
    grid = _numbers.integers("the grid", _check_grid(name, given, size, pairs))
    if layout.grid[1:] != grid:
        rows, columns = (n if own == 1 else 1 for own, n in zip(layout.grid[1:], grid, strict=True))
        layout = repeated_layout(layout, (1, rows, columns), None)
    layout = with_shape(layout, (layout.shape[0], tokens[0], tokens[1]), size)
    return layout if given.dim() == 4 else layout.with_heads(0)


def _read_pair_layout(name: str, given: AnyLayout | None, pairs: _Pairs) -> Layout | None:
    if given is None:
        return None
    if not isinstance(given, Layout):
        layout = _read_layout_tensor(name, given, pairs)
    elif pairs.block_size is None:
        layout = given
    else:
        layout = read_layout(name, given, _read_block_size(name, pairs), pairs.q)
    is_by_head = layout.shape[0] == pairs.heads and not layout.heads
    return layout.with_heads(layout.shape[0]) if is_by_head else layout


def _layout_as_selection(given: Tensor, pairs: _Pairs) -> Selection:
    size = _read_block_size("layout", pairs)
    check_unread("layout", given, pairs.q, may_have_heads=True)
    _check_grid("layout", given, size, pairs)
    return Selection.from_mask(as_selection_mask(given), (size, size))


def _selection_fields(selection: Selection, heads: int | None) -> dict[str, Any]:
    blocks = selection.indices if selection.mask is None else selection.mask
    counts = selection.counts
    if blocks is not None and blocks.dim() == 3 and blocks.shape[0] == heads:
        blocks, counts = blocks[None], None if counts is None else counts[None]
    return {
        "selection": blocks,
        "selection_block": selection.block,
        "counts": counts,
        "key_counts": selection.key_counts,
    }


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


def read_tokens(name: str, x: Tensor, q: Tensor | None = None) -> Tensor:
    x = autocast(x)
    check_tensor(name, x, SINGLE_OR_HALF, rank=4)
    if x.is_nested:
        raise NotImplementedError(f"{name} is a nested tensor, which attention does not support")
    if q is not None:
        check_same_dtype(name, x, "q", q)
    return x


def with_batch(x: Tensor, batch: int) -> Tensor:
    return x.expand(batch, -1, -1, -1) if x.shape[0] == 1 and batch != 1 else x


def read_counts(name: str, counts: Tensor | None, rank: int) -> Tensor | None:
    if counts is None:
        return None
    check_integer_tensor(name, counts)
    return as_int32(counts[None] if counts.dim() == rank - 1 else counts)


@public_attention("layout", replays=True)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layout: AnyLayout | Selection | None = None,
    block_size: int | None = None,
    *,
    scale: float | Tensor | None = None,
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
    page_table: Tensor | None = None,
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

    `scale` may be a tensor of one element on q's device, which gets a gradient. It is multiplied
    into q in float32, or into k if there are relative terms, and the product is rounded once.

    Lengths are (batch), or for left padding (batch, 2): the first valid token, and the end.

    `layout` may be a `Selection`, and a layout tensor on a GPU is read as one: no call waits.

    With `page_table`, (batch, pages of a sequence), k and v are pools of (pages, key heads, page
    size, features), `key_lengths` says how much of each sequence is filled, and there is no
    gradient. q may then have a batch of 1, in which `query_documents` starts each sequence.
    """
    uncast_q, uncast_k = q, k
    q = read_tokens("q", q)
    k, v = read_tokens("k", k, q), read_tokens("v", v, q)
    if isinstance(scale, Tensor):
        if relative is None:
            q = scaled(uncast_q, scale, q.dtype)
        else:  # Those terms read q, and are unscaled.
            k = scaled(uncast_k, scale, k.dtype)
        scale = 1.0
    if page_table is None:
        batch, _, keys, _ = k.shape
        if not q.shape[0] == v.shape[0] == batch:
            q = with_batch(q, batch)
            k, v = with_batch(k, q.shape[0]), with_batch(v, q.shape[0])
    else:
        check_integer_tensor("page_table", page_table)
        check_rank("page_table", page_table, 2)
        page_table, keys = as_int32(page_table), page_table.shape[1] * k.shape[2]
    heads = None if per_batch is None or per_batch else q.shape[1]
    pairs = _Pairs(q, keys, block_size, heads)
    if isinstance(layout, Selection):
        # It may also be meant for a compressed mask or bias.
        if (
            block_size is not None
            and mask_layout is None
            and bias_layout is None
            and layout.block != (block_size, block_size)
        ):
            raise ValueError(
                f"layout has blocks of {layout.block}, but the block size given is {block_size}"
            )
        visited = _selection_fields(layout, heads)
    elif is_gpu_tensor(layout):
        visited = _selection_fields(_layout_as_selection(layout, pairs), heads)
    else:
        visited = {"layout": _read_pair_layout("layout", layout, pairs)}
    layout_mask = _read_pair_layout("mask_layout", mask_layout, pairs)
    layout_bias = _read_pair_layout("bias_layout", bias_layout, pairs)
    if sinks is not None:
        check_tensor("sinks", sinks, SINGLE_OR_HALF, rank=1)
    share = _numbers.real("dropout", dropout)
    problem = Problem(
        q,
        k,
        v,
        **visited,
        mask=_read_pairs("mask", mask, layout_mask, BOOL, heads),
        layout_mask=layout_mask,
        bias=_read_pairs("bias", bias, layout_bias, SINGLE_OR_HALF, heads),
        layout_bias=layout_bias,
        sinks=None if sinks is None else sinks.float(),
        query_lengths=read_counts("query_lengths", query_lengths, 1),
        key_lengths=read_counts("key_lengths", key_lengths, 1),
        query_documents=read_counts("query_documents", query_documents, 2),
        key_documents=read_counts("key_documents", key_documents, 2),
        seed=new_seed() if share else None,
        scale=None if scale is None else _numbers.real("scale", scale),
        causal=bool(causal),
        window=_numbers.integer("window", window),
        sink_tokens=_numbers.integer("sink_tokens", sink_tokens),
        soft_cap=_numbers.real("soft_cap", soft_cap),
        dropout=share,
        per_batch=bool(per_batch),
        page_table=page_table,
    )
    try:
        o, lse = attend(problem if relative is None else with_relative_terms(problem, relative))
    except ValueError as error:
        if is_gpu_tensor(layout):  # The library knows it by another name than the caller.
            error.args = (str(error).replace("selection.mask", "layout"),)
        raise
    return (o, lse) if return_lse else o
