"""The library's product with its gradient, and blksprs' form of it, on compressed tensors."""

from ctypes import byref
from itertools import product
from typing import Any

from torch import Tensor

from blksp._layout import Layout, Shape
from blksp._layout_tensors import AnyLayout, read_layout
from blksp._operands import (
    FLOATS,
    LayoutCache,
    autocast,
    check_factors,
    check_output_layout,
    check_same_dtype,
    compressed,
    fill_cache,
    public,
)
from blksp._runtime import abi
from blksp._runtime.device import Device
from blksp._runtime.library import lib
from blksp._runtime.primitive import Call, Gradients, Primitive
from blksp._switches import allows_tf32
from blksp._tensor import BlksprsTensor, wrap_new

Operand = tuple[Tensor, Layout | None]

# By transpose_a, transpose_b, allow_tf32 and sum_batches.
_OPTIONS = {
    flags: byref(abi.MatmulOptions(0, *flags)) for flags in product((False, True), repeat=4)
}


def with_a_packed_axis(x: Tensor) -> Tensor:
    """The fast kernels need one, which the gradient of a sum, for one, lacks."""
    return x if 1 in x.stride()[-2:] and 0 not in x.stride() else x.contiguous()


def matrix_shape(x: Tensor, layout: Layout | None, transpose: bool = False) -> Shape:
    batch, rows, columns = layout.shape if layout else x.shape
    return (batch, columns, rows) if transpose else (batch, rows, columns)


def new_product(
    x: Operand, y: Operand, layout: Layout | None, transpose_x: bool, transpose_y: bool, sums: bool
) -> Tensor:
    if layout:
        return x[0].new_empty(layout.compressed_shape)
    left, right = matrix_shape(*x, transpose_x), matrix_shape(*y, transpose_y)
    batch = right[0] if left[0] == 1 else left[0]
    return x[0].new_empty((1 if sums else batch, left[1], right[2]))


def multiply(device: Device, x: Operand, y: Operand, output: Operand, options: Any) -> None:
    device.call(
        lib.matmul,
        1.0,
        device.input(x[0] if x[1] else with_a_packed_axis(x[0]), x[1]),
        device.input(y[0] if y[1] else with_a_packed_axis(y[0]), y[1]),
        0.0,
        device.output(*output),
        options,
    )


@Primitive
def _matmul(
    device: Device,
    x: Tensor,
    layout_x: Layout | None,
    y: Tensor,
    layout_y: Layout | None,
    layout_output: Layout | None,
    transpose_x: bool,
    transpose_y: bool,
    sum_batches: bool,
) -> Tensor:
    """A tensor without a layout is dense, of rank 3."""
    left, right = (x, layout_x), (y, layout_y)
    output = new_product(left, right, layout_output, transpose_x, transpose_y, sum_batches)
    options = _OPTIONS[transpose_x, transpose_y, allows_tf32(x), sum_batches]
    multiply(device, left, right, (output, layout_output), options)
    return output


def _product_like(
    model: Operand, x: Operand, y: Operand, transpose_x: bool, transpose_y: bool
) -> Tensor:
    """x @ y in the storage of `model`, and summed or broadcast to its batch."""
    sums = matrix_shape(*model)[0] == 1 and (matrix_shape(*x)[0] != 1 or matrix_shape(*y)[0] != 1)
    result: Tensor = _matmul(*x, *y, model[1], transpose_x, transpose_y, bool(sums))
    return result if result.shape == model[0].shape else result.expand_as(model[0])


@_matmul.gradient("x", "y")
def matmul_gradient(call: Call, grad: Tensor) -> Gradients:
    x, y, g = (call.x, call.layout_x), (call.y, call.layout_y), (grad, call.layout_output)
    found: Gradients = {}
    if "x" in call.needs and call.transpose_x:
        found["x"] = _product_like(x, y, g, call.transpose_y, True)
    elif "x" in call.needs:
        found["x"] = _product_like(x, g, y, False, not call.transpose_y)
    if "y" in call.needs and call.transpose_y:
        found["y"] = _product_like(y, g, x, True, call.transpose_x)
    elif "y" in call.needs:
        found["y"] = _product_like(y, x, g, not call.transpose_x, False)
    return found


@public
def matmul(
    x: Tensor,
    sparsity_layout_x: AnyLayout,
    y: Tensor,
    sparsity_layout_y: AnyLayout,
    sparsity_layout_output: AnyLayout,
    sparsity_block_size: int,
    layout_cache: LayoutCache = None,
) -> BlksprsTensor:
    """The blocks of x @ y that `sparsity_layout_output` has."""
    x, y = autocast(x), autocast(y)
    left = compressed("x", x, "sparsity_layout_x", sparsity_layout_x, sparsity_block_size, FLOATS)
    right = compressed("y", y, "sparsity_layout_y", sparsity_layout_y, sparsity_block_size, FLOATS)
    output = read_layout("sparsity_layout_output", sparsity_layout_output, sparsity_block_size, x)
    check_same_dtype("y", y, "x", x)
    check_factors(left, right)
    check_output_layout("sparsity_layout_output", output, (*left.shape[:2], right.shape[2]))
    fill_cache(layout_cache, left, right, output)
    return wrap_new(_matmul(x, left, y, right, output, False, False, False))
