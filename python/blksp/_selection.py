"""Selections: the blocks that attention visits, as tensors that the host never reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from blksp import _numbers, _replays
from blksp._operands import BOOL, INDICES, Dtypes, check_dtype, check_rank
from blksp._runtime.torch_internals import register_container

_TENSORS = ("indices", "counts", "key_counts", "mask")


@dataclass(eq=False)
class Selection:
    """The key blocks of each query block. Its tensors may hold other values in every call.

    `indices` is int32 or int64, (batch or 1, heads or key heads or 1, query blocks, K), in any
    order. An entry that is no key block, such as -1, is skipped, and a repeat counts once.
    `block` is (queries, keys): powers of two from 4 to 1024, or 1 query for a list for each token.

    With `counts`, which has the first axes of `indices`, only so many entries of a row count.
    `key_counts` says for each key block how many of its keys are real.
    """

    indices: Tensor | None
    block: Sequence[int] = (64, 64)
    counts: Tensor | None = None
    key_counts: Tensor | None = None
    mask: Tensor | None = None  # In the place of `indices`.

    def __post_init__(self) -> None:
        self.block = read_block(self.block)
        if self.mask is None:
            rank = _check_blocks("indices", self.indices, INDICES)
        elif self.indices is None and self.counts is None:
            rank = _check_blocks("mask", self.mask, BOOL)
        else:
            raise ValueError("a selection with a mask must have neither indices nor counts")
        if self.counts is not None:
            check_rank("counts", self.counts, rank - 1)
            check_dtype("counts", self.counts, INDICES)
        if self.key_counts is not None:
            check_rank("key_counts", self.key_counts, 1)
            check_dtype("key_counts", self.key_counts, INDICES)

    @staticmethod
    def from_mask(
        mask: Tensor, block: Sequence[int] = (64, 64), key_counts: Tensor | None = None
    ) -> Selection:
        """`mask` is bool, (batch or 1, heads or key heads or 1, query blocks, key blocks)."""
        return Selection(None, block, None, key_counts, mask)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Selection:
        tensors, context = _flatten(self)
        moved = [tensor.to(device=device, non_blocking=non_blocking) for _, tensor in tensors]
        return _unflatten(moved, context)


def read_block(block: Any) -> tuple[int, int]:
    if not isinstance(block, (tuple, list)) or len(block) != 2:
        raise TypeError(f"block is {block!r}, but must be a pair: (queries, keys)")
    queries, keys = block
    if type(queries) is not int or queries != 1:
        queries = _numbers.block_size(queries, "block[0], unless it is 1,")
    return queries, _numbers.block_size(keys, "block[1]")


def _check_blocks(name: str, blocks: Any, dtypes: Dtypes) -> int:
    """Gives the rank. At 3, one axis stands for the batch and the heads, as in a layout tensor."""
    rank = 3 if getattr(blocks, "ndim", 4) == 3 else 4
    check_rank(name, blocks, rank)
    check_dtype(name, blocks, dtypes)
    return rank


def _flatten(selection: Selection) -> tuple[list[tuple[str, Tensor]], Any]:
    named = [(name, x) for name in _TENSORS if (x := getattr(selection, name)) is not None]
    return named, [*selection.block, *[name for name, _ in named]]  # torch.export saves it as JSON.


def _unflatten(tensors: Iterable[Any], context: Any) -> Selection:
    """Without the checks, since a pytree's leaves may be anything."""
    selection = object.__new__(Selection)
    selection.block = tuple(context[:2])
    given = dict(zip(context[2:], tensors, strict=True))
    for name in _TENSORS:
        setattr(selection, name, given.get(name))
    return selection


register_container(Selection, _flatten, _unflatten)
_replays.containers.add(Selection)
