"""Attention on compressed tensors, with the heads folded into the batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from blksp import _blocks, _numbers
from blksp._layout import Layout, table
from blksp._layout_tensors import (
    AnyLayout,
    check_unread,
    is_gpu_tensor,
    publish,
    read_grid,
    read_layout,
)
from blksp._operands import (
    SINGLE_OR_HALF,
    Dtypes,
    LayoutCache,
    autocast,
    check_integer_tensor,
    check_lengths_tensor,
    check_output_layout,
    check_rank,
    check_same_dtype,
    compressed,
    fill_cache,
    public,
    public_attention,
)
from blksp._switches import switches
from blksp._tensor import BlksprsTensor, wrap_new
from blksp.ops._attention_op import Problem, attend
from blksp.ops._conversion import without_overhang
from blksp.ops._relative_terms import RelativeTerms, with_relative_terms
from blksp.ops._value_checks import as_selection_mask, read_lengths, read_mask

Operand = tuple[Tensor, AnyLayout]
OptionalOperand = tuple[Tensor | None, AnyLayout | None]

_MASKS = Dtypes(SINGLE_OR_HALF.members | {torch.bool}, "bool, float16, bfloat16, or float32")


_public = public_attention("attention_layout", if_given="sparsity_layout_o")


class _Unread(NamedTuple):
    """A layout tensor that serves as a selection, with the extents of its Layout."""

    mask: Tensor
    grid: tuple[int, ...]
    shape: tuple[int, ...]
    block_size: int


def _leave_unread(given: Tensor, size: int, q: Tensor) -> _Unread:
    check_unread("attention_layout", given, q)
    batch, rows, columns = grid = tuple(given.shape)
    return _Unread(as_selection_mask(given), grid, (batch, rows * size, columns * size), size)


def _check_shape(name: str, layout: Layout | _Unread, shape: tuple[int, ...], rule: str) -> None:
    if layout.shape != shape:
        raise ValueError(
            f"{name} is {layout.grid}, for a matrix of {layout.shape}, but must match {rule}: "
            f"{shape}"
        )


def _read_tokens(name: str, operand: Operand, size: int) -> tuple[Tensor, Layout]:
    x = autocast(operand[0])
    return x, compressed(name, x, f"sparsity_layout_{name}", operand[1], size, SINGLE_OR_HALF)


def _read_pairs(
    kind: str, operand: OptionalOperand, attended: Layout | _Unread, dtypes: Dtypes
) -> Layout | None:
    name, layout_name = f"attention_{kind}", f"sparsity_layout_{kind}"
    x, given = operand
    if x is None and given is None:
        return None
    if x is None or given is None:
        raise ValueError(f"{name} and {layout_name} must be provided together")
    layout = compressed(name, x, layout_name, given, attended.block_size, dtypes)
    _check_shape(layout_name, layout, attended.shape, "attention_layout")
    return layout


def _read_causal_lengths(
    lengths: Tensor | None, attended: Layout | _Unread, q: Tensor
) -> Tensor | None:
    if lengths is None:
        return None
    check_lengths_tensor("causal_lengths", lengths)
    batch, queries, keys = attended.shape
    if lengths.shape[0] != batch:
        raise ValueError(
            f"causal_lengths has shape {tuple(lengths.shape)}, but must have {(batch,)}: one "
            "length for each batch"
        )
    if queries != keys:
        raise ValueError(
            f"there are {queries} queries and {keys} keys, but causal_lengths needs as many of each"
        )
    narrow: Tensor = read_lengths(lengths.to(q.device), queries, switches.validation)
    return narrow


def _publish(cache: dict[str, Any], model: AnyLayout, q: Layout | None, o: Layout | None) -> None:
    if q:
        cache["n_sparse_blocks_q"] = q.block_count
    if o:
        cache["n_sparse_blocks_o"] = o.block_count
        publish(cache, "sparsity_layout_o", model, o)


def _read_problem(
    tokens: tuple[Operand, Operand, Operand],
    attention_layout: AnyLayout,
    size: int,
    scale: float | None,
    mask: OptionalOperand,
    bias: OptionalOperand,
    cache: LayoutCache,
    given_o: AnyLayout | None,
    causal_lengths: Tensor | None,
) -> Problem:
    q, layout_q = _read_tokens("q", tokens[0], size)
    k, layout_k = _read_tokens("k", tokens[1], size)
    v, layout_v = _read_tokens("v", tokens[2], size)
    check_same_dtype("k", k, "q", q)
    check_same_dtype("v", v, "q", q)
    attended: Layout | _Unread
    if given_o is not None and is_gpu_tensor(attention_layout):
        layout, attended = None, _leave_unread(attention_layout, layout_q.compressed_shape[1], q)
    else:
        layout = attended = read_layout("attention_layout", attention_layout, size, q)
    (batch, queries, features), keys = layout_q.shape, layout_k.shape[1]
    _check_shape("sparsity_layout_k", layout_k, (batch, keys, features), "q's batch and features")
    _check_shape("sparsity_layout_v", layout_v, (batch, keys, layout_v.shape[2]), "k's tokens")
    _check_shape("attention_layout", attended, (batch, queries, keys), "the tokens of q and k")
    if given_o is None:
        layout_o = cast(Layout, layout).product(layout_v)
    else:
        layout_o = read_layout("sparsity_layout_o", given_o, size, q)
        check_output_layout("sparsity_layout_o", layout_o, (batch, queries, layout_v.shape[2]))

    hidden, layout_mask = mask[0], _read_pairs("mask", mask, attended, _MASKS)
    if hidden is not None and layout_mask and hidden.dtype != torch.bool:
        hidden = read_mask(without_overhang(hidden.detach(), layout_mask), switches.validation)
    lengths = _read_causal_lengths(causal_lengths, attended, q)
    fill_cache(cache, layout_q, layout_k, layout_v, *([layout] if layout else []), layout_o)
    if cache is not None:
        _publish(cache, attention_layout, layout_q, layout_o)
    return Problem(
        *(q, k, v, layout, layout_q, layout_k, layout_v, layout_o),
        mask=hidden,
        layout_mask=layout_mask,
        bias=bias[0],
        layout_bias=_read_pairs("bias", bias, attended, SINGLE_OR_HALF),
        query_lengths=lengths,
        key_lengths=lengths,
        scale=None if scale is None else _numbers.real("scale", scale),
        causal=lengths is not None,
        selection=attended.mask if isinstance(attended, _Unread) else None,
        selection_block=_blocks.sides(attended.block_size),
    )


@_public
def flash_attention(
    q: Tensor,
    sparsity_layout_q: AnyLayout,
    k: Tensor,
    sparsity_layout_k: AnyLayout,
    v: Tensor,
    sparsity_layout_v: AnyLayout,
    attention_layout: AnyLayout,
    sparsity_block_size: int,
    scale: float | None = None,
    attention_mask: Tensor | None = None,
    sparsity_layout_mask: AnyLayout | None = None,
    attention_bias: Tensor | None = None,
    sparsity_layout_bias: AnyLayout | None = None,
    layout_cache: LayoutCache = None,
    sparsity_layout_o: AnyLayout | None = None,
    causal_lengths: Tensor | None = None,
) -> BlksprsTensor:
    """softmax(scale * q @ k.T + bias) @ v over the blocks of `attention_layout`.

    A true element of the mask hides its pair, and a query without pairs gives 0. The result's
    layout is by default the product of `attention_layout` and v's, and is left in
    `layout_cache["sparsity_layout_o"]`. If it is given, a GPU `attention_layout` is read as a
    selection, and may change at no cost.
    """
    problem = _read_problem(
        ((q, sparsity_layout_q), (k, sparsity_layout_k), (v, sparsity_layout_v)),
        attention_layout,
        sparsity_block_size,
        scale,
        (attention_mask, sparsity_layout_mask),
        (attention_bias, sparsity_layout_bias),
        layout_cache,
        sparsity_layout_o,
        causal_lengths,
    )
    return wrap_new(attend(problem)[0])


def _check_uniqueness_hint(hint: Sequence[bool] | None, terms: int) -> None:
    if hint is None:
        return
    if not isinstance(hint, Sequence) or not all(isinstance(flag, bool) for flag in hint):
        raise TypeError(f"key_relations_are_unique is {hint!r}, but must be a bool for each term")
    if len(hint) != terms:
        raise ValueError(f"key_relations_are_unique has {len(hint)} flags, but must have {terms}")


@_public
def flash_attention_relative_embeddings(
    q: Tensor,
    sparsity_layout_q: AnyLayout,
    k: Tensor,
    sparsity_layout_k: AnyLayout,
    v: Tensor,
    sparsity_layout_v: AnyLayout,
    attention_layout: AnyLayout,
    sparsity_block_size: int,
    query_relations: Tensor,
    key_relations: Tensor,
    relative_embeddings: Tensor,
    relation_bounds: Sequence[Sequence[int]],
    *,
    key_relations_are_unique: Sequence[bool] | None = None,
    causal_lengths: Tensor | None = None,
    query_relation_validity: Tensor | None = None,
    key_relation_validity: Tensor | None = None,
    scale: float | None = None,
    attention_mask: Tensor | None = None,
    sparsity_layout_mask: AnyLayout | None = None,
    layout_cache: LayoutCache = None,
    sparsity_layout_o: AnyLayout | None = None,
) -> BlksprsTensor:
    """`flash_attention` with `blksp.RelativeTerms` for a bias. The hint has no effect."""
    problem = _read_problem(
        ((q, sparsity_layout_q), (k, sparsity_layout_k), (v, sparsity_layout_v)),
        attention_layout,
        sparsity_block_size,
        scale,
        (attention_mask, sparsity_layout_mask),
        (None, None),
        layout_cache,
        sparsity_layout_o,
        causal_lengths,
    )
    validity = query_relation_validity, key_relation_validity
    terms = RelativeTerms(
        query_relations, key_relations, relative_embeddings, relation_bounds, *validity
    )
    problem = with_relative_terms(problem, terms)
    _check_uniqueness_hint(key_relations_are_unique, len(relation_bounds))
    return wrap_new(attend(problem)[0])


@_public
def flash_attention_relative_embedding(
    q: Tensor,
    sparsity_layout_q: AnyLayout,
    k: Tensor,
    sparsity_layout_k: AnyLayout,
    v: Tensor,
    sparsity_layout_v: AnyLayout,
    attention_layout: AnyLayout,
    sparsity_block_size: int,
    query_relations: Tensor,
    key_relations: Tensor,
    relative_embedding: Tensor,
    relation_min: int,
    relation_max: int,
    *,
    key_relations_are_unique: bool = False,
    causal_lengths: Tensor | None = None,
    scale: float | None = None,
    attention_mask: Tensor | None = None,
    sparsity_layout_mask: AnyLayout | None = None,
    layout_cache: LayoutCache = None,
    sparsity_layout_o: AnyLayout | None = None,
) -> BlksprsTensor:
    """The same for one term, whose coordinates are (batch, tokens)."""
    for name, relations in (("query_relations", query_relations), ("key_relations", key_relations)):
        check_integer_tensor(name, relations)
        check_rank(name, relations, 2)
    lowest = _numbers.integer("relation_min", relation_min, -(2**31))
    highest = _numbers.integer("relation_max", relation_max, -(2**31))
    return flash_attention_relative_embeddings(
        *(q, sparsity_layout_q, k, sparsity_layout_k, v, sparsity_layout_v),
        *(attention_layout, sparsity_block_size, query_relations[None], key_relations[None]),
        *(relative_embedding, [(lowest, highest)]),
        key_relations_are_unique=[key_relations_are_unique],
        causal_lengths=causal_lengths,
        scale=scale,
        attention_mask=attention_mask,
        sparsity_layout_mask=sparsity_layout_mask,
        layout_cache=layout_cache,
        sparsity_layout_o=sparsity_layout_o,
    )


def _check_grid(name: str, layout: Layout, expected: tuple[int | None, ...]) -> None:
    pairs = zip(layout.grid, expected, strict=True)
    wanted = tuple(extent if given is None else given for extent, given in pairs)
    if layout.grid != wanted:
        raise ValueError(
            f"{name} has shape {layout.grid}, but must be {wanted} to match the other layouts and "
            "the counts of blocks given"
        )


@public
def flash_attention_build_layout_cache(
    attention_layout: AnyLayout,
    sparsity_layout_q: AnyLayout | None = None,
    sparsity_layout_k: AnyLayout | None = None,
    sparsity_layout_v: AnyLayout | None = None,
    n_seq_blocks_q: int | None = None,
    n_seq_blocks_k: int | None = None,
    n_head_blocks: int | None = None,
    sparsity_layout_o: AnyLayout | None = None,
    n_head_blocks_v: int | None = None,
    layout_cache: LayoutCache = None,
    sparsity_layout_mask: AnyLayout | None = None,
    sparsity_layout_bias: AnyLayout | None = None,
) -> dict[str, Any]:
    """Reads the layouts ahead of their use, and returns the filled cache.

    It also holds `attention_layout` by rows (`key_offsets`, `key_indices`) and by columns
    (`query_offsets`, `query_indices`), as int32.
    """
    layout = read_grid("attention_layout", attention_layout)
    beside = attention_layout if isinstance(attention_layout, Tensor) else None

    def read(kind: str, given: AnyLayout | None, expected: tuple[int | None, ...]) -> Layout | None:
        name = f"sparsity_layout_{kind}"
        if given is None:
            return None
        found = read_layout(name, given, layout.block_size, beside)
        _check_grid(name, found, expected)
        return found

    queries, keys, features, value_features = (
        None if count is None else _numbers.integer(name, count)
        for name, count in (
            ("n_seq_blocks_q", n_seq_blocks_q),
            ("n_seq_blocks_k", n_seq_blocks_k),
            ("n_head_blocks", n_head_blocks),
            ("n_head_blocks_v", n_head_blocks_v),
        )
    )
    _check_grid("attention_layout", layout, (None, queries, keys))
    batch, queries, keys = layout.grid
    q = read("q", sparsity_layout_q, (batch, queries, features))
    k = read("k", sparsity_layout_k, (batch, keys, q.grid[2] if q else features))
    v = read("v", sparsity_layout_v, (batch, keys, value_features))
    o = read("o", sparsity_layout_o, (batch, queries, v.grid[2] if v else value_features))
    mask = read("mask", sparsity_layout_mask, layout.grid)
    bias = read("bias", sparsity_layout_bias, layout.grid)
    o = o or (v and layout.product(v))

    cache = {} if layout_cache is None else layout_cache
    fill_cache(cache, layout, *filter(None, (q, k, v, mask, bias, o)))
    _publish(cache, attention_layout, q, o)
    for key, name in (
        ("key_offsets", "row_offsets"),
        ("key_indices", "column_indices"),
        ("query_offsets", "column_offsets"),
        ("query_indices", "row_indices"),
    ):
        cache[key] = table(layout, name).to("cpu" if beside is None else beside.device)
    return cache
