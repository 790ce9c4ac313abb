"""Reductions over rows, and adding a value to each row.

Row values are (m, size, size) with the numbers in column 0, or (m, size, 1), for the m block rows
that hold a block.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from blksp._layout import Layout, call_library, derive
from blksp._layout_tensors import AnyLayout, LayoutForm, in_form_of
from blksp._operands import FLOATS, check_same_dtype, check_tensor, compressed, public
from blksp._runtime.device import Description, Device
from blksp._runtime.library import lib
from blksp._runtime.primitive import Call, Gradients, Primitive
from blksp._runtime.torch_internals import expect
from blksp._tensor import BlksprsTensor, wrap_new
from blksp.ops._conversion import without_overhang


def _reduce(
    device: Device,
    function: Callable[..., int],
    x: Tensor,
    layout: Layout,
    rows: Layout,
    sliced: bool,
) -> Tensor:
    count, height, width = rows.compressed_shape
    values = x.new_empty((count, height, 1 if sliced else width))
    device.call(function, device.input(x, layout), device.output(values, None if sliced else rows))
    return values


def _input_values(device: Device, values: Tensor, rows: Layout) -> Description:
    return device.input(values.contiguous(), None if values.shape[2] == 1 else rows)


@Primitive
def _row_sum(device: Device, x: Tensor, layout: Layout, rows: Layout, sliced: bool) -> Tensor:
    return _reduce(device, lib.row_sum, x, layout, rows, sliced)


@Primitive
def _row_max(device: Device, x: Tensor, layout: Layout, rows: Layout, sliced: bool) -> Tensor:
    return _reduce(device, lib.row_max, x, layout, rows, sliced)


@Primitive
def _row_sum_backward(device: Device, grad: Tensor, layout: Layout, rows: Layout) -> Tensor:
    grad_x = grad.new_empty(layout.compressed_shape)
    values = _input_values(device, grad, rows)
    device.call(lib.row_sum_backward, values, device.output(grad_x, layout))
    return grad_x


@Primitive
def _row_max_backward(
    device: Device, x: Tensor, grad: Tensor, layout: Layout, rows: Layout
) -> Tensor:
    grad_x = x.new_empty(x.shape)
    inputs = device.input(x, layout), _input_values(device, grad, rows)
    device.call(lib.row_max_backward, *inputs, device.output(grad_x, layout))
    return grad_x


@Primitive
def _row_add(
    device: Device,
    x: Tensor,
    y: Tensor,
    layout: Layout,
    rows: Layout,
    sliced: bool,
    subtracts: bool,
) -> Tensor:
    output = x.new_empty(x.shape)
    inputs = device.input(x, layout), _input_values(device, y, rows)
    device.call(lib.row_sub if subtracts else lib.row_add, *inputs, device.output(output, layout))
    return output


@_row_sum.gradient()
def _row_sum_gradient(call: Call, grad: Tensor) -> Gradients:
    return {"x": _row_sum_backward(grad, call.layout, call.rows)}


@_row_max.gradient("x")
def _row_max_gradient(call: Call, grad: Tensor) -> Gradients:
    return {"x": _row_max_backward(call.x, grad, call.layout, call.rows)}


@_row_add.gradient()
def _row_add_gradient(call: Call, grad: Tensor) -> Gradients:
    found: Gradients = {}
    if "x" in call.needs:
        found["x"] = without_overhang(grad, call.layout)
    if "y" in call.needs:
        sums = _row_sum(grad, call.layout, call.rows, call.sliced)
        found["y"] = -sums if call.subtracts else sums
    return found


def _reduce_rows(
    primitive: Primitive, x: Tensor, given: LayoutForm, block_size: int, sliced: bool
) -> tuple[Tensor, LayoutForm]:
    layout = compressed("x", x, "sparsity_layout", given, block_size, FLOATS)
    rows = derive(call_library, "layout_reduce_rows", layout)
    values = primitive(x, layout, rows, bool(sliced))
    return values if sliced else wrap_new(values), in_form_of(given, rows, torch.bool)


@public
def row_wise_sum(
    x: Tensor, sparsity_layout: LayoutForm, sparsity_block_size: int, flag_slice_only: bool = False
) -> tuple[Tensor, LayoutForm]:
    """The sums of the stored elements, padded with 0, and the layout of their block rows."""
    return _reduce_rows(_row_sum, x, sparsity_layout, sparsity_block_size, flag_slice_only)


@public
def row_wise_max(
    x: Tensor, sparsity_layout: LayoutForm, sparsity_block_size: int, flag_slice_only: bool = False
) -> tuple[Tensor, LayoutForm]:
    """The maxima of the stored elements, padded with -inf, and the layout of their block rows."""
    return _reduce_rows(_row_max, x, sparsity_layout, sparsity_block_size, flag_slice_only)


def _add_to_rows(
    x: Tensor, given: AnyLayout, y: Tensor, block_size: int, subtracts: bool
) -> BlksprsTensor:
    layout = compressed("x", x, "sparsity_layout_x", given, block_size, FLOATS)
    check_tensor("y", y, FLOATS)
    check_same_dtype("y", y, "x", x)
    rows = derive(call_library, "layout_reduce_rows", layout)
    if is_dynamo_compiling():
        expect(y.shape[0] == rows.block_count)
    slices = (rows.block_count, rows.block_size, 1)
    if y.shape != slices and y.shape != rows.compressed_shape:
        raise ValueError(
            f"y has shape {tuple(y.shape)}, but must be {rows.compressed_shape} or {slices}: one "
            "entry for each block row of x that holds a block"
        )
    return wrap_new(_row_add(x, y, layout, rows, bool(y.shape[2] == 1), subtracts))


@public
def row_wise_add(
    x: Tensor, sparsity_layout_x: AnyLayout, y: Tensor, sparsity_block_size: int
) -> BlksprsTensor:
    """Adds to each row of x its value in y."""
    return _add_to_rows(x, sparsity_layout_x, y, sparsity_block_size, subtracts=False)


@public
def row_wise_sub(
    x: Tensor, sparsity_layout_x: AnyLayout, y: Tensor, sparsity_block_size: int
) -> BlksprsTensor:
    """Subtracts from each row of x its value in y."""
    return _add_to_rows(x, sparsity_layout_x, y, sparsity_block_size, subtracts=True)
