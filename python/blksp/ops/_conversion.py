"""Between dense and compressed storage, and between block sizes."""

import struct

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from blksp import _numbers
from blksp._layout import Layout
from blksp._layout_tensors import AnyLayout, LayoutForm, in_form_of, read_grid, read_layout
from blksp._operands import LayoutCache, compressed, dense, fill_cache, public
from blksp._runtime.device import Device
from blksp._runtime.library import lib
from blksp._runtime.primitive import Call, Gradients, Primitive
from blksp._tensor import BlksprsTensor, wrap_new
from blksp.layouting._from_data import adapted_layout


@Primitive
def _to_sparse(device: Device, x: Tensor, layout: Layout) -> Tensor:
    y = x.new_empty(layout.compressed_shape)
    device.call(lib.to_sparse, device.input(x), device.output(y, layout))
    return y


@Primitive
def _to_dense(device: Device, x: Tensor, layout: Layout, fill: int | float) -> Tensor:
    result = y = x.new_empty(layout.shape)
    if not device.computes:
        return result
    if fill != 0:  # PyTorch's own rules of conversion, and its RuntimeError for an overflow.
        fill = torch.full((2,), fill, dtype=x.dtype, device="cpu").tolist()[0]
    if x.dtype == torch.int64 and abs(fill) > 2**53:  # No double holds it, but its bits fit one.
        x, y = x.view(torch.float64), y.view(torch.float64)
        (fill,) = struct.unpack("d", struct.pack("q", fill))
    device.call(lib.to_dense, device.input(x, layout), float(fill), device.output(y))
    return result


@Primitive
def _adapt_layout(device: Device, x: Tensor, source: Layout, target: Layout) -> Tensor:
    y = x.new_empty(target.compressed_shape)
    device.call(lib.adapt_layout, device.input(x, source), device.output(y, target))
    return y


def without_overhang(x: Tensor, layout: Layout) -> Tensor:
    """x with 0 in its overhang, for code that would pass it on. It is x itself if there is none."""
    _, rows, columns = layout.shape
    if rows % layout.block_size or columns % layout.block_size:
        x = _adapt_layout(x, layout, layout)
    return x


@_to_sparse.gradient()
def _to_sparse_gradient(call: Call, grad: Tensor) -> Gradients:
    return {"x": _to_dense(grad, call.layout, 0)}


@_to_dense.gradient()
def _to_dense_gradient(call: Call, grad: Tensor) -> Gradients:
    return {"x": _to_sparse(grad, call.layout)}


@_adapt_layout.gradient()
def _adapt_layout_gradient(call: Call, grad: Tensor) -> Gradients:
    return {"x": _adapt_layout(grad, call.target, call.source)}


@public
def to_sparse(
    x: Tensor,
    sparsity_layout: AnyLayout,
    sparsity_block_size: int,
    layout_cache: LayoutCache = None,
) -> BlksprsTensor:
    """Copies the present blocks out of the dense x, (batch, rows, columns)."""
    layout = dense("x", x, "sparsity_layout", sparsity_layout, sparsity_block_size)
    fill_cache(layout_cache, layout)
    if not is_dynamo_compiling() and layout.shape == layout.compressed_shape:
        return BlksprsTensor.wrap(x.contiguous())
    return wrap_new(_to_sparse(x, layout))


@public
def to_dense(
    x: Tensor,
    sparsity_layout: AnyLayout,
    sparsity_block_size: int,
    fill_value: float = 0,
    layout_cache: LayoutCache = None,
) -> Tensor:
    """The dense form of x, with `fill_value` in the absent blocks."""
    layout = compressed("x", x, "sparsity_layout", sparsity_layout, sparsity_block_size)
    fill = fill_value.item() if hasattr(fill_value, "item") else fill_value
    if not isinstance(fill, int):
        fill = _numbers.real("fill_value", fill)
    fill_cache(layout_cache, layout)
    if not is_dynamo_compiling() and layout.shape == layout.compressed_shape:
        return x.contiguous().view(layout.shape)
    y: Tensor = _to_dense(x, layout, fill)
    return y


@public
def is_row_striped_layout(sparsity_layout: AnyLayout, layout_cache: LayoutCache = None) -> bool:
    """Whether each block row is full or empty."""
    layout = read_grid("sparsity_layout", sparsity_layout)
    fill_cache(layout_cache, layout)
    return layout.is_row_striped()


def _check_striped(given: AnyLayout, block_size: int) -> None:
    layout = read_layout("sparsity_layout", given, block_size, None)
    if not layout.is_row_striped():
        raise ValueError(
            "sparsity_layout has a partly filled block row, but must be row-striped: each block "
            "row full or empty"
        )


@public
def to_sparse_row_striped(
    x: Tensor,
    sparsity_layout: AnyLayout,
    sparsity_block_size: int,
    layout_cache: LayoutCache = None,
) -> BlksprsTensor:
    """`to_sparse` for a layout that must be row-striped."""
    _check_striped(sparsity_layout, sparsity_block_size)
    return to_sparse(x, sparsity_layout, sparsity_block_size, layout_cache)


@public
def to_dense_row_striped(
    x: Tensor,
    sparsity_layout: AnyLayout,
    sparsity_block_size: int,
    fill_value: float = 0,
    layout_cache: LayoutCache = None,
) -> Tensor:
    """`to_dense` for a layout that must be row-striped."""
    _check_striped(sparsity_layout, sparsity_block_size)
    return to_dense(x, sparsity_layout, sparsity_block_size, fill_value, layout_cache)


@public
def adapt_layout(
    x: Tensor,
    sparsity_layout_from: LayoutForm,
    sparsity_block_size_from: int,
    sparsity_block_size_to: int,
    sparsity_layout_to: LayoutForm | None = None,
) -> tuple[BlksprsTensor, LayoutForm]:
    """The same matrix in other blocks, and their layout.

    The default target has the blocks that hold anything but zeros, so it waits for the device, and
    stored zeros may get no gradient. `Layout.adapt` gives one that depends on no data.
    """
    source = compressed(
        "x", x, "sparsity_layout_from", sparsity_layout_from, sparsity_block_size_from
    )
    size = _numbers.block_size(sparsity_block_size_to, "sparsity_block_size_to")
    if sparsity_layout_to is None:
        target = adapted_layout(x, source, size, isinstance(sparsity_layout_from, Layout))
        sparsity_layout_to = in_form_of(sparsity_layout_from, target, torch.bool)
    else:
        target = read_layout("sparsity_layout_to", sparsity_layout_to, size, x)
        grid = (source.shape[0], -(-source.shape[1] // size), -(-source.shape[2] // size))
        if target.grid != grid:
            raise ValueError(
                f"Target sparsity layout does not fit: sparsity_layout_to has shape {target.grid}, "
                f"but must have {grid}"
            )
        if type(sparsity_layout_to) is not Tensor:  # A returned layout is never a subclass.
            sparsity_layout_to = in_form_of(sparsity_layout_to, target)
    if not is_dynamo_compiling() and target == source:
        return BlksprsTensor.wrap(without_overhang(x, source).contiguous()), sparsity_layout_to
    return wrap_new(_adapt_layout(x, source, target)), sparsity_layout_to
