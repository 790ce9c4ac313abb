"""torch.nn.functional.scaled_dot_product_attention, on this library's kernels."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from blksp import _numbers
from blksp._operands import SINGLE_OR_HALF, Dtypes, check_dtype, replayed
from blksp.ops._attention_op import Problem, attend, new_seed
from blksp.ops._dense_attention import read_tokens

_BLOCK = 128
_LEAST_SEARCHED_PAIRS = 4 * _BLOCK * _BLOCK  # Fewer take less time than the search.
_WORD = 8  # The bools in an int64.
_ALL_TRUE = 0x0101010101010101
_MASKS = Dtypes(SINGLE_OR_HALF.members | {torch.bool}, f"bool, {SINGLE_OR_HALF.rule}")


def _block_extremes(x: Tensor, axis: int, size: int) -> tuple[Tensor, Tensor]:
    """The least and the most of each run along a negative `axis`. The last may be shorter."""
    extent = x.shape[axis]
    whole = extent // size * size
    parts = []
    if whole > 0:
        parts.append(torch.unflatten(x.narrow(axis, 0, whole), axis, (-1, size)).aminmax(dim=axis))
    if whole < extent:
        parts.append(x.narrow(axis, whole, extent - whole).aminmax(dim=axis, keepdim=True))
    return torch.cat([part[0] for part in parts], axis), torch.cat(
        [part[1] for part in parts], axis
    )


def _has_words(mask: Tensor) -> bool:
    if mask.dtype != torch.bool or is_dynamo_compiling() or mask.stride(-1) != 1:
        return False
    return all(n % _WORD == 0 for n in (mask.shape[-1], mask.storage_offset(), *mask.stride()[:-1]))


def _find_blocks(mask: Tensor, queries: int, keys: int) -> dict[str, Any]:
    """The fields of a Problem that skip hidden blocks, and spare full ones the mask."""
    mask = mask.detach()[tuple(slice(None if stride else 1) for stride in mask.stride())]
    is_bool, per_word = mask.dtype == torch.bool, _WORD if _has_words(mask) else 1
    # Down the rows first, which reads the mask once and in order.
    least, most = _block_extremes(mask.view(torch.int64) if per_word > 1 else mask, -2, _BLOCK)
    most = _block_extremes(most, -1, _BLOCK // per_word)[1]
    fields = {
        "selection": most != (0 if is_bool else -math.inf),
        "selection_block": (_BLOCK, _BLOCK),
    }
    if is_bool:
        least = _block_extremes(least, -1, _BLOCK // per_word)[0]
        full = least == _ALL_TRUE if per_word > 1 else least
        fields["full_blocks"] = full.expand(-1, -1, -(-queries // _BLOCK), -(-keys // _BLOCK))
    return fields


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any) -> Tensor:
    queries, keys = q.shape[2], k.shape[2]
    if mask is not None:
        is_bool = mask.dtype == torch.bool
        options.update({"mask": mask, "mask_allows": True} if is_bool else {"bias": mask})
        if keys > _BLOCK and queries * keys >= _LEAST_SEARCHED_PAIRS and mask.numel() > 0:
            options.update(_find_blocks(mask, queries, keys))
    return attend(Problem(q, k, v, seed=new_seed() if options["dropout"] else None, **options))[0]


def _part(mask: Tensor | None, rows: slice, keys: int) -> Tensor | None:
    if mask is None:
        return None
    return (mask if mask.shape[2] == 1 else mask[:, :, rows])[..., :keys]


def _attend_causally(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any
) -> Tensor:
    """PyTorch aligns the first query with the first key, and the library the last ones."""
    queries, keys = q.shape[2], k.shape[2]
    if queries < keys:
        k, v, mask = k[:, :, :queries], v[:, :, :queries], _part(mask, slice(None), queries)
    if queries <= keys:
        return _attend(q, k, v, mask, causal=True, **options)
    square = _attend(q[:, :, :keys], k, v, _part(mask, slice(keys), keys), causal=True, **options)
    rest = _attend(q[:, :, keys:], k, v, _part(mask, slice(keys, None), keys), **options)
    return torch.cat([square, rest], 2)


def _with_rank(name: str, x: Tensor, rank: int) -> Tensor:
    if x.dim() < 2 and name != "attn_mask":
        raise ValueError(f"{name} has shape {tuple(x.shape)}, but must have at least 2 dimensions")
    return x[(None,) * (rank - x.dim())] if x.dim() < rank else x


def _with_batch(x: Tensor, outer: Sequence[int]) -> Tensor:
    """Joins the axes before the heads."""
    if x.dim() == 4 and x.shape[0] == outer[0]:
        return x
    return x.expand(*outer, -1, -1, -1).flatten(0, -4)


def _with_heads(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> tuple[Tensor, Tensor, Tensor]:
    """k and v get the same heads, of which q has a multiple."""
    heads = q.shape[1] if enable_gqa or q.shape[1] != 1 else max(k.shape[1], v.shape[1])
    for name, x in (("key", k), ("value", v)):
        own = x.shape[1]
        if own != heads and (own == 0 or heads % own if enable_gqa else own != 1):
            raise ValueError(
                f"{name} has {own} heads and query has {heads}, but they must "
                f"{'divide them' if enable_gqa else 'broadcast unless enable_gqa is set'}"
            )
    if k.shape[1] != v.shape[1]:
        k, v = (x.repeat_interleave(heads // x.shape[1], 1) for x in (k, v))
    return q if q.shape[1] == heads else q.expand(-1, heads, -1, -1), k, v


def _read_mask(given: Tensor, shape: Sequence[int]) -> Tensor:
    """`shape` is that of the scores."""
    check_dtype("attn_mask", given, _MASKS)
    mask = _with_rank("attn_mask", given, len(shape))
    if mask.dim() > len(shape) or any(
        own != 1 and own != n for own, n in zip(mask.shape, shape, strict=True)
    ):
        raise ValueError(
            f"attn_mask has shape {tuple(given.shape)}, but must broadcast to {tuple(shape)}"
        )
    is_shared = all(own == 1 for own in mask.shape[:-3])
    return mask.flatten(0, -4) if is_shared else _with_batch(mask, shape[:-3])


def _is_causal_bias(mask: Any) -> bool:
    """torch.nn.attention.bias's is a tensor of arbitrary values. Importing it would take long."""
    return type(mask).__name__ == "CausalBias"


def _ends_at_last_key(bias: Any, is_causal: bool, queries: int, keys: int) -> bool:
    if is_causal:
        raise ValueError(
            "attn_mask is a CausalBias and is_causal is set, but a call takes only one"
        )
    if bias.variant.name == "UPPER_LEFT" or bias.seq_len_q == bias.seq_len_kv:
        return False
    if (bias.seq_len_q, bias.seq_len_kv) != (queries, keys):
        raise ValueError(
            f"attn_mask was made for {bias.seq_len_q} queries and {bias.seq_len_kv} keys, but "
            f"there are {queries} and {keys}"
        )
    return True


@replayed
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As in PyTorch: true in `attn_mask` attends, and `is_causal` starts at the first key.

    Blocks of 128 by 128 that the mask hides wholly, by false or by -infinity, are found on the
    device and skipped. Dropout draws other numbers than PyTorch's does.
    """
    given_rank = max(query.dim(), key.dim(), value.dim())
    named = {"query": query, "key": key, "value": value}
    q, k, v = (_with_rank(name, x, max(given_rank, 4)) for name, x in named.items())
    outer = q.shape[:-3]
    if not outer == k.shape[:-3] == v.shape[:-3]:
        outer = torch.broadcast_shapes(outer, k.shape[:-3], v.shape[:-3])
    q = read_tokens("query", _with_batch(q, outer))
    k, v = (
        read_tokens("key", _with_batch(k, outer), q),
        read_tokens("value", _with_batch(v, outer), q),
    )
    q, k, v = _with_heads(q, k, v, enable_gqa)
    if k.shape[2] != v.shape[2]:
        raise ValueError(f"key has {k.shape[2]} tokens and value {v.shape[2]}, but they must agree")
    share = _numbers.real("dropout_p", dropout_p)
    if not 0 <= share <= 1:
        raise ValueError(f"dropout_p is {share}, but must be from 0 to 1")
    options: dict[str, Any] = {
        "scale": None if scale is None else _numbers.real("scale", scale),
        "dropout": 0.0 if share == 1 else share,
    }
    mask = None
    if _is_causal_bias(attn_mask):
        if _ends_at_last_key(attn_mask, is_causal, q.shape[2], k.shape[2]):
            options["causal"] = True
        else:
            is_causal = True
    elif attn_mask is not None:
        mask = _read_mask(attn_mask, (*outer, *q.shape[1:3], k.shape[2]))
    o = (_attend_causally if is_causal else _attend)(q, k, v, mask, **options)
    o = o * 0 if share == 1 else o
    return o if given_rank == 4 else o.reshape((*outer, *o.shape[1:])[-given_rank:])
