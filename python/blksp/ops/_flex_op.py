"""Attention with mask and score functions, and the searches for its blocks, as custom ops."""

from collections.abc import Sequence
from ctypes import byref, pointer
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor

from blksp._operands import with_packed_rows
from blksp._runtime import abi
from blksp._runtime.device import Device
from blksp._runtime.library import lib
from blksp._runtime.primitive import Call, Gradients, Primitive
from blksp.ops._attention_op import (
    MaybeTensor,
    Problem,
    describe_inputs,
    new_like,
    options_of,
)


class Functions(NamedTuple):
    """As in blksp/attention_functions.h. An empty text stands for none."""

    mask: str
    score: str
    derivative: str
    gradients: str
    tensor0: Tensor | None = None
    tensor1: Tensor | None = None
    tensor2: Tensor | None = None
    tensor3: Tensor | None = None
    tensor4: Tensor | None = None
    tensor5: Tensor | None = None
    tensor6: Tensor | None = None
    tensor7: Tensor | None = None


Fields = Annotated[Any, Functions]

_TEXTS = len(Functions._fields) - abi.MAX_FUNCTION_TENSORS
_DIFFERENTIABLE = ("q", "k", "v", *Functions._fields[_TEXTS:])


def _describe_functions(device: Device, fields: Sequence[Any]) -> Any:
    texts = [text.encode() or None for text in fields[:_TEXTS]]
    tensors = tuple(device.input(x) for x in fields[_TEXTS:])
    return pointer(abi.AttentionFunctions(0, *texts, tensors))


@Primitive
def _flex_attention(
    device: Device,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    blocks: Tensor | None,
    full_blocks: Tensor | None,
    block: Sequence[int],
    scale: float | None,
    *fields: Fields,
) -> tuple[Tensor, Tensor]:
    problem = Problem(
        q, k, v, scale=scale, selection=blocks, selection_block=block, full_blocks=full_blocks
    )
    o, lse = new_like(q, v.shape[-1]), q.new_empty(*q.shape[:-1], dtype=torch.float32)
    tensors = describe_inputs(device, problem)
    tensors.functions = _describe_functions(device, fields)
    tensors.o, tensors.lse = device.output(o), device.output(lse)
    device.call(lib.attention, byref(tensors), options_of(problem, False))
    return o, lse


@Primitive
def _flex_attention_backward(
    device: Device,
    o: Tensor,
    lse: Tensor,
    grad_o: Tensor,
    grad_lse: Tensor | None,
    needs: Sequence[bool],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    blocks: Tensor | None,
    full_blocks: Tensor | None,
    block: Sequence[int],
    scale: float | None,
    *fields: Fields,
) -> tuple[
    MaybeTensor,
    MaybeTensor,
    MaybeTensor,
    MaybeTensor,
    MaybeTensor,
    MaybeTensor,
    MaybeTensor,
    MaybeTensor,
    MaybeTensor,
    MaybeTensor,
    MaybeTensor,
]:
    """The gradients of _DIFFERENTIABLE."""
    problem = Problem(
        q, k, v, scale=scale, selection=blocks, selection_block=block, full_blocks=full_blocks
    )
    own = [
        new_like(x, x.shape[-1]) if need else None
        for x, need in zip((q, k, v), needs, strict=False)
    ]
    captured = zip(fields[_TEXTS:], needs[len(own) :], strict=True)
    others = [x.new_empty(x.shape) if need else None for x, need in captured]
    tensors = describe_inputs(device, problem)
    tensors.functions = _describe_functions(device, fields)
    tensors.o, tensors.lse = device.input(o), device.input(lse)
    gradients = abi.AttentionGradients(
        0,
        device.input(with_packed_rows(grad_o)),
        device.input(grad_lse),
        *[device.output(x) for x in own],
        tensors=tuple(device.output(x) for x in others),
    )
    options = options_of(problem, torch.are_deterministic_algorithms_enabled())
    device.call(lib.attention_backward, byref(tensors), byref(gradients), options)
    results: Any = (*own, *others)
    return results  # type: ignore[no-any-return]


@_flex_attention.gradient("results", "blocks", "full_blocks", *_DIFFERENTIABLE)
def _flex_attention_gradient(
    call: Call, grad_o: Tensor | None, grad_lse: Tensor | None
) -> Gradients:
    o, lse = call.results
    results = _flex_attention_backward(
        *(o, lse, torch.zeros_like(o) if grad_o is None else grad_o, grad_lse),
        [name in call.needs for name in _DIFFERENTIABLE],
        *(call.q, call.k, call.v, call.blocks, call.full_blocks, call.block, call.scale),
        *[getattr(call, name) for name in Functions._fields],
    )
    return dict(zip(_DIFFERENTIABLE, results, strict=True))


@Primitive
def _mask_blocks(
    device: Device, model: Tensor, extents: Sequence[int], block: Sequence[int], *fields: Fields
) -> tuple[Tensor, Tensor]:
    """`model` gives the device, and `extents` the batch, heads, queries and keys."""
    batch, heads, queries, keys = extents
    grid = batch, heads, -(-queries // block[0]), -(-keys // block[1])
    blocks, full = (model.new_empty(grid, dtype=torch.bool) for _ in range(2))
    functions = _describe_functions(device, fields)
    results = device.output(blocks), device.output(full)
    device.call(lib.mask_blocks, functions, queries, keys, *block, *results)
    return blocks, full


@Primitive
def _listed_blocks(
    device: Device,
    kv_indices: Tensor,
    kv_num_blocks: Tensor,
    full_kv_indices: Tensor | None,
    full_kv_num_blocks: Tensor | None,
    columns: int | torch.SymInt,
) -> tuple[Tensor, MaybeTensor]:
    lists = kv_indices, kv_num_blocks, full_kv_indices, full_kv_num_blocks
    grid: list[Any] = [1, 1, 1, columns]
    shapes = [x.shape[:-1] for x in lists[::2] if x is not None]
    for shape in (*shapes, *(x.shape for x in lists[1::2] if x is not None)):
        for axis, extent in zip((2, 1, 0), reversed(shape), strict=False):
            if extent != 1:  # The lists broadcast.
                grid[axis] = extent
    blocks = kv_indices.new_empty(grid, dtype=torch.bool)
    full = None if full_kv_indices is None else blocks.new_empty(grid)
    device.call(lib.listed_blocks, *map(device.input, lists), *map(device.output, (blocks, full)))
    return blocks, full


flex_attend, find_mask_blocks, find_listed_blocks = _flex_attention, _mask_blocks, _listed_blocks
