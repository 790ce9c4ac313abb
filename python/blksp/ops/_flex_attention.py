"""torch.nn.attention.flex_attention's two functions, on this library's kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from blksp import _numbers
from blksp._functions.tracing import trace
from blksp._operands import replayed
from blksp._runtime.torch_internals import never_compiled_alone
from blksp.ops._attention_op import as_int32
from blksp.ops._dense_attention import read_tokens, with_batch
from blksp.ops._flex_op import Functions, find_listed_blocks, find_mask_blocks, flex_attend

if TYPE_CHECKING:  # Importing it loads PyTorch's compiler.
    from torch.nn.attention.flex_attention import BlockMask

_LEAST_SIDE, _MOST_SIDE = 4, 1024
_NO_BLOCKS = 1 << 30  # The size of the one block that PyTorch lets stand for any tokens.


def _sides(size: int | Sequence[int]) -> tuple[int, int]:
    height, width = size if isinstance(size, (tuple, list)) else (size, size)
    return _numbers.integer("BLOCK_SIZE", height, 1), _numbers.integer("BLOCK_SIZE", width, 1)


def _own_side(side: int) -> int:
    """The largest block of a selection that divides it."""
    own = min(side & -side, _MOST_SIDE)
    if own < _LEAST_SIDE:
        raise ValueError(f"block_mask has blocks of {side}, but needs multiples of {_LEAST_SIDE}")
    return own


@replayed
def _listed(columns: int, *lists: Tensor) -> Any:
    """The mask of the blocks that any list has. With full lists, a pair: that and theirs."""
    if len(lists) == 2:
        return find_listed_blocks(*map(as_int32, lists), None, None, columns)[0]
    return find_listed_blocks(*map(as_int32, lists), columns)


def _in_own_blocks(grid: Tensor, sides: Sequence[int], tokens: Sequence[int]) -> Tensor:
    for axis, side, extent in zip((-2, -1), sides, tokens, strict=True):
        if (own := _own_side(side)) != side:
            grid = grid.index_select(axis, torch.arange(0, extent, own, device=grid.device) // side)
    return grid


def _read_block_mask(
    mask: BlockMask, heads: int, tokens: tuple[int, int]
) -> tuple[Tensor | None, Tensor | None, Sequence[int]]:
    """The blocks to visit, the full ones among them, and their sides."""
    sides = _sides(mask.BLOCK_SIZE)
    if sides == (_NO_BLOCKS, _NO_BLOCKS):
        return None, None, ()
    if tuple(mask.seq_lengths) != tokens:
        raise ValueError(
            f"block_mask was made for {mask.seq_lengths[0]} queries and {mask.seq_lengths[1]} "
            f"keys, but there are {tokens[0]} and {tokens[1]}"
        )
    columns, partial = -(-tokens[1] // sides[1]), (mask.kv_indices, mask.kv_num_blocks)
    if mask.full_kv_indices is None or mask.full_kv_num_blocks is None:
        blocks, full = _listed(columns, *partial), None
    else:
        blocks, full = _listed(columns, *partial, mask.full_kv_indices, mask.full_kv_num_blocks)
        full = _in_own_blocks(full, sides, tokens)
    # A selection would share fewer among neighbouring heads, but mask_mod made them for others.
    if blocks.shape[1] != 1 and blocks.shape[1] != heads:
        raise ValueError(
            f"block_mask was made for {blocks.shape[1]} heads, but must have 1 or query's {heads}"
        )
    return _in_own_blocks(blocks, sides, tokens), full, (_own_side(sides[0]), _own_side(sides[1]))


def _require_equal_heads(query: Tensor, key: Tensor) -> None:
    if query.shape[1] != key.shape[1]:
        raise ValueError(
            f"query has {query.shape[1]} heads and key has {key.shape[1]}, but they must have as "
            "many unless enable_gqa is set"
        )


@replayed
def _attend(*arguments: Any) -> Any:
    """The op's arguments, without the tensors that the functions do not have."""
    return flex_attend(*arguments[:7], *Functions(*arguments[7:]))


@never_compiled_alone
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any] | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: dict[str, Any] | None = None,
    *,
    return_aux: Any = None,
) -> Any:
    """PyTorch's `flex_attention`, with no need of `torch.compile`. See docs/flex-attention.md.

    `score_mod` and the mask's `mask_mod` are traced on stand-ins. Kernels are compiled again only
    if they compute something else: a captured tensor may change, but a captured number is part of
    the kernel. `kernel_options` tune PyTorch's kernels, and have no effect here.
    """
    q = read_tokens("query", query)
    k, v = read_tokens("key", key, q), read_tokens("value", value, q)
    if not enable_gqa:
        _require_equal_heads(q, k)
    if return_aux is not None and return_lse:
        raise ValueError("return_lse and return_aux are both given, but a call takes only one")
    if return_aux is not None and return_aux.max_scores:
        raise NotImplementedError("return_aux.max_scores is not supported")
    heads, tokens = q.shape[1], (q.shape[2], k.shape[2])
    visited = (
        (None, None, ()) if block_mask is None else _read_block_mask(block_mask, heads, tokens)
    )
    mask_mod = None if block_mask is None else block_mask.mask_mod
    source, tensors = trace(mask_mod, score_mod, q.device, (*q.shape[:2], *tokens))
    o, lse = _attend(
        *(q, with_batch(k, q.shape[0]), with_batch(v, q.shape[0]), *visited),
        None if scale is None else _numbers.real("scale", scale),
        *source,
        *tensors,
    )
    if return_aux is not None:
        from torch.nn.attention.flex_attention import AuxOutput

        return o, AuxOutput(lse=lse if return_aux.lse else None)
    return (o, lse) if return_lse else o


def _as_lists(grid: Tensor) -> tuple[Tensor, Tensor]:
    order = grid.to(torch.uint8).argsort(dim=-1, descending=True, stable=True)
    return grid.sum(-1, dtype=torch.int32), order.to(torch.int32)


@never_compiled_alone
def create_block_mask(
    mask_mod: Callable[..., Any],
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: torch.device | str | int | None = None,
    BLOCK_SIZE: int | tuple[int, int] = 128,
) -> BlockMask:
    """PyTorch's `create_block_mask`, in memory for the blocks alone. It does not wait."""
    from torch.nn.attention.flex_attention import BlockMask

    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    model, sides = torch.empty(0, device=device), _sides(BLOCK_SIZE)
    given = {
        "B": 1 if B is None else B,
        "H": 1 if H is None else H,
        "Q_LEN": Q_LEN,
        "KV_LEN": KV_LEN,
    }
    extents = [_numbers.integer(name, extent, 0) for name, extent in given.items()]
    source, tensors = trace(mask_mod, None, model.device, extents)
    functions = Functions(source.mask or "return true;", "", "", "", *tensors)
    blocks, full = find_mask_blocks(model, extents, sides, *functions)
    # To PyTorch, a block that reaches past the tokens is not full.
    full[:, :, Q_LEN // sides[0] :] = False
    full[..., KV_LEN // sides[1] :] = False
    return BlockMask.from_kv_blocks(
        *_as_lists(blocks & ~full),
        *_as_lists(full),
        BLOCK_SIZE=sides,
        mask_mod=mask_mod,
        seq_lengths=(Q_LEN, KV_LEN),
    )
