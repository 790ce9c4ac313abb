"""Transposing, repeating, splitting and merging. Each returns its result and that one's layout."""

from collections.abc import Sequence

import torch
from torch import Tensor

from blksp import _numbers
from blksp._blocks import BlockSize
from blksp._layout import Layout, call_library, derive
from blksp._layout_tensors import AnyLayout, LayoutForm, in_form_of, publish, read_layout
from blksp._operands import LayoutCache, check_output_layout, compressed, fill_cache, public
from blksp._runtime import abi
from blksp._runtime.device import Device
from blksp._runtime.library import lib
from blksp._runtime.primitive import Call, Gradients, Primitive
from blksp._tensor import BlksprsTensor, wrap_new


@Primitive
def _transpose(device: Device, x: Tensor, source: Layout, target: Layout) -> Tensor:
    y = x.new_empty(target.compressed_shape)
    device.call(lib.transpose, device.input(x, source), device.output(y, target))
    return y


@Primitive
def _repeat(
    device: Device, x: Tensor, source: Layout, target: Layout, repeats: Sequence[int], sums: bool
) -> Tensor:
    """Three counts tile the axes, and one interleaves. With `sums` it is the gradient of that."""
    y = x.new_empty(target.compressed_shape)
    if len(repeats) == 1:
        function = lib.repeat_interleave_backward if sums else lib.repeat_interleave
        counts = repeats[0]
    else:
        function = lib.repeat_backward if sums else lib.repeat
        counts = abi.int64_array(repeats)
    device.call(function, device.input(x, source), counts, device.output(y, target))
    return y


@Primitive
def _split(
    device: Device, x: Tensor, source: Layout, target: Layout, axis: int, parts: int, merges: bool
) -> Tensor:
    y = x.new_empty(target.compressed_shape)
    function = lib.merge if merges else lib.split
    device.call(function, device.input(x, source), axis, parts, device.output(y, target))
    return y


@_transpose.gradient()
def _transpose_gradient(call: Call, grad: Tensor) -> Gradients:
    return {"x": _transpose(grad, call.target, call.source)}


@_repeat.gradient()
def _repeat_gradient(call: Call, grad: Tensor) -> Gradients:
    return {"x": _repeat(grad, call.target, call.source, call.repeats, not call.sums)}


@_split.gradient()
def _split_gradient(call: Call, grad: Tensor) -> Gradients:
    return {"x": _split(grad, call.target, call.source, call.axis, call.parts, not call.merges)}


def repeated_layout(layout: Layout, repeats: tuple[int, ...], within: Layout | None) -> Layout:
    """`repeats` has three counts to tile, or one to interleave."""
    if len(repeats) == 1:
        return derive(call_library, "layout_repeat_interleave", layout, repeats[0], within)
    return derive(call_library, "layout_repeat", layout, repeats, within)


def sum_copies(x: Tensor, layout: Layout, repeats: tuple[int, ...]) -> Tensor:
    """Adds up the copies in an x on the repeated form of `layout`."""
    sums: Tensor = _repeat(x, repeated_layout(layout, repeats, None), layout, repeats, True)
    return sums


@public
def transpose(
    x: Tensor,
    sparsity_layout: LayoutForm,
    sparsity_block_size: BlockSize,
    layout_cache: LayoutCache = None,
) -> tuple[BlksprsTensor, LayoutForm]:
    """y[b, j, i] = x[b, i, j]."""
    source = compressed(
        "x", x, "sparsity_layout", sparsity_layout, sparsity_block_size, any_block=True
    )
    target = source.transpose()
    fill_cache(layout_cache, source, target)
    return wrap_new(_transpose(x, source, target)), in_form_of(sparsity_layout, target)


def _repeat_either_way(
    x: Tensor,
    given: LayoutForm,
    repeats: tuple[int, ...],
    block_size: int,
    given_output: AnyLayout | None,
    cache: LayoutCache,
) -> tuple[BlksprsTensor, LayoutForm]:
    source = compressed("x", x, "sparsity_layout_x", given, block_size)
    within = None
    if given_output is not None:
        within = read_layout("sparsity_layout_output", given_output, block_size, x)
        factors = (*repeats, 1, 1)
        shape = tuple([extent * factors[axis] for axis, extent in enumerate(source.shape)])
        check_output_layout("sparsity_layout_output", within, shape)
    target = repeated_layout(source, repeats, within)
    fill_cache(cache, source, target)
    if cache is not None:
        publish(cache, "sparsity_layout_o", given, target)
    y = wrap_new(_repeat(x, source, target, repeats, False))
    return y, in_form_of(given, target, torch.bool if within else None)


@public
def repeat(
    x: Tensor,
    sparsity_layout_x: LayoutForm,
    repeats: Sequence[int],
    sparsity_block_size: int,
    sparsity_layout_output: AnyLayout | None = None,
    layout_cache: LayoutCache = None,
) -> tuple[BlksprsTensor, LayoutForm]:
    """Tiles the three axes, and keeps the blocks that `sparsity_layout_output` has too."""
    counts = _numbers.integers("repeats", repeats, 3)
    return _repeat_either_way(
        x, sparsity_layout_x, counts, sparsity_block_size, sparsity_layout_output, layout_cache
    )


@public
def repeat_interleave(
    x: Tensor,
    sparsity_layout_x: LayoutForm,
    repeats: int,
    sparsity_block_size: int,
    sparsity_layout_output: AnyLayout | None = None,
    layout_cache: LayoutCache = None,
) -> tuple[BlksprsTensor, LayoutForm]:
    """y[b] = x[b // repeats], and otherwise like `repeat`."""
    counts = _numbers.integers("repeats", (_numbers.integer("repeats", repeats, -(2**63)),))
    return _repeat_either_way(
        x, sparsity_layout_x, counts, sparsity_block_size, sparsity_layout_output, layout_cache
    )


def _split_or_merge(
    x: Tensor,
    given: LayoutForm,
    partitions: int,
    dim: int,
    block_size: int,
    cache: LayoutCache,
    merges: bool,
) -> tuple[BlksprsTensor, LayoutForm]:
    source = compressed("x", x, "sparsity_layout", given, block_size)
    axis, parts = _numbers.axis(dim), _numbers.integer("partitions", partitions, 1)
    divided = 0 if merges else axis
    # A layout tensor cannot describe parts that end within a block.
    extent = (source.shape if isinstance(given, Layout) else source.grid)[divided]
    if extent % parts:
        raise ValueError(
            f"dimension {divided} of sparsity_layout is {extent}, but must be divisible by "
            f"partitions, {parts}"
        )
    target = derive(call_library, "layout_merge" if merges else "layout_split", source, axis, parts)
    fill_cache(cache, source, target)
    return wrap_new(_split(x, source, target, axis, parts, merges)), in_form_of(given, target)


@public
def split(
    x: Tensor,
    sparsity_layout: LayoutForm,
    partitions: int,
    dim: int,
    sparsity_block_size: int,
    layout_cache: LayoutCache = None,
) -> tuple[BlksprsTensor, LayoutForm]:
    """Cuts each matrix along `dim`. Part p of matrix b becomes matrix b * partitions + p."""
    return _split_or_merge(
        x, sparsity_layout, partitions, dim, sparsity_block_size, layout_cache, merges=False
    )


@public
def merge(
    x: Tensor,
    sparsity_layout: LayoutForm,
    partitions: int,
    dim: int,
    sparsity_block_size: int,
    layout_cache: LayoutCache = None,
) -> tuple[BlksprsTensor, LayoutForm]:
    """The inverse of `split`."""
    return _split_or_merge(
        x, sparsity_layout, partitions, dim, sparsity_block_size, layout_cache, merges=True
    )
