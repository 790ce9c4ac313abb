"""Choosing attention's blocks from q and k, on their device."""

from collections.abc import Sequence
from ctypes import byref

import torch
from torch import Tensor

from blksp import _numbers
from blksp._operands import public
from blksp._runtime import abi
from blksp._runtime.device import Device
from blksp._runtime.library import lib
from blksp._runtime.primitive import Primitive
from blksp._selection import Selection, read_block
from blksp.ops._dense_attention import read_counts, read_tokens, with_batch


@Primitive
def _select_blocks(
    device: Device,
    q: Tensor,
    k: Tensor,
    key_lengths: Tensor | None,
    block: Sequence[int],
    top: int,
    mass: float,
    sinks: int,
    local: int,
    causal: bool,
    per_group: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    rows, columns = -(-q.shape[2] // block[0]), -(-k.shape[2] // block[1])
    lists = q.shape[0], (k if per_group else q).shape[1], rows
    indices = q.new_empty(
        *lists, torch.sym_min(top, columns) if top else columns, dtype=torch.int32
    )
    counts = indices.new_empty(*lists)
    options = abi.SelectOptions(
        *(0, *block, top, mass, sinks, local, causal, per_group),
        has_scale=scale is not None,
        scale=scale or 0.0,
        key_lengths=device.input(key_lengths),
    )
    results = device.output(indices), device.output(counts)
    device.call(lib.select_blocks, device.input(q), device.input(k), *results, byref(options))
    return indices, counts


def _read_mass(mass: float) -> float:
    share = _numbers.real("mass", mass)
    if not 0 < share <= 1:
        raise ValueError(f"mass is {share}, but must be above 0 and at most 1")
    return share


@public
def select_blocks(
    q: Tensor,
    k: Tensor,
    block: Sequence[int] = (64, 64),
    top: int | None = None,
    *,
    mass: float | None = None,
    causal: bool = False,
    local: int = 0,
    sinks: int = 0,
    per_group: bool = False,
    scale: float | None = None,
    key_lengths: Tensor | None = None,
) -> Selection:
    """The best key blocks of each query block, by the scaled product of their means.

    q and k are as for `attention`. A row keeps its first `sinks` and its `local` nearest blocks,
    and then the best others, until it has `top` in all or they hold `mass` of the row's softmax.
    Ties go to the lower block. Blocks that `causal` or `key_lengths` hide are never chosen, but
    `attention` needs these options too. `per_group` gives one list to the heads of each key head.

    The result's `indices` ascend and end in -1, and its `counts` say how many each row has. Without
    `top` they have room for all key blocks. No gradient passes through the choice.
    """
    q = read_tokens("q", q)
    k = read_tokens("k", k, q)
    if top is None and mass is None:
        raise ValueError("top or mass must be given")
    sides = read_block(block)
    indices, counts = _select_blocks(
        with_batch(q.detach(), k.shape[0]),
        k.detach(),
        read_counts("key_lengths", key_lengths, 1),
        sides,
        0 if top is None else _numbers.integer("top", top, 1),
        0.0 if mass is None else _read_mass(mass),
        _numbers.integer("sinks", sinks),
        _numbers.integer("local", local),
        bool(causal),
        bool(per_group),
        None if scale is None else _numbers.real("scale", scale),
    )
    return Selection(indices, sides, counts)
