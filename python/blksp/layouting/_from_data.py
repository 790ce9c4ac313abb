"""Layouts that follow from what a tensor holds."""

from collections.abc import Sequence
from ctypes import byref, c_void_p

import torch
from torch import Tensor

from blksp import _blocks, _numbers
from blksp._blocks import BlockSize
from blksp._layout import Layout, adopt, block_value, layout_shape, on_whole_blocks
from blksp._layout_tensors import AnyLayout, LayoutForm, in_form_of, to_tensor
from blksp._operands import (
    ANY,
    INTEGERS,
    check_divisible,
    check_index_extents,
    check_tensor,
    compressed,
    public,
)
from blksp._runtime.device import Device
from blksp._runtime.devices import device_for
from blksp._runtime.library import lib
from blksp._runtime.primitive import Primitive
from blksp._runtime.reports import call_indexed
from blksp._runtime.torch_internals import untraced
from blksp._switches import switches


@Primitive
def block_mask(device: Device, x: Tensor, height: int, width: int) -> Tensor:
    mask = x.new_empty(_blocks.grid(x.shape, (height, width)), dtype=torch.bool)
    device.call(lib.block_mask, device.input(x), block_value((height, width)), device.output(mask))
    return mask


def _check_readable(device: Device, name: str) -> None:
    if not device.can_read_values:
        raise RuntimeError(
            f"this layout depends on the values of {name}, which cannot be read from a meta "
            "tensor or during the capture of a CUDA graph"
        )


def target_size(source: AnyLayout, size: BlockSize) -> BlockSize:
    """The result has the form of `source`, and only a Layout has blocks of any shape."""
    read = _blocks.read if isinstance(source, Layout) else _numbers.block_size
    return read(size, "sparsity_block_size_to")


@untraced
def adapted_layout(x: Tensor, source: Layout, size: BlockSize, may_be_ragged: bool) -> Layout:
    def find(device: Device) -> Layout:
        _check_readable(device, "x")
        found = c_void_p()
        device.call(
            lib.layout_from_compressed, device.input(x, source), block_value(size), byref(found)
        )
        return adopt(found.value or 0)

    layout = device_for(x.device).run(find)
    return layout if may_be_ragged else on_whole_blocks(layout, size)


@untraced
def _distribution_layout(
    indices: Tensor, layout: Layout, axis: int, shape: tuple[int, ...]
) -> Layout:
    def find(device: Device) -> Layout:
        _check_readable(device, "indices")
        found = c_void_p()
        arguments = layout_shape(shape, layout.block_size), axis, device.input(indices, layout)
        try:
            call_indexed(
                device,
                "indices",
                switches.validation,
                lib.layout_from_index,
                arguments,
                byref(found),
            )
        except BaseException:
            lib.layout_release(found)
            raise
        return adopt(found.value or 0)

    return device_for(indices.device).run(find)


def _check_dense(x: Tensor, block_size: int) -> int:
    check_tensor("x", x, ANY)
    size = _numbers.block_size(block_size)
    check_divisible("x", x.shape, size)
    return size


@public
def build_sparsity_layout(x: Tensor, sparsity_block_size: int) -> Tensor:
    """The blocks of the dense x that hold anything but zeros. NaN counts, and -0.0 does not."""
    size = _check_dense(x, sparsity_block_size)
    mask: Tensor = block_mask(x.detach(), size, size)
    return mask


@public
def build_sparsity_layout_full(x: Tensor, sparsity_block_size: int) -> Tensor:
    """Every block of the dense x."""
    size = _check_dense(x, sparsity_block_size)
    return to_tensor(Layout.full(x.shape, size), x.device)


@public
def build_sparsity_layout_adaption(
    x: Tensor,
    sparsity_layout_from: LayoutForm,
    sparsity_block_size_from: BlockSize,
    sparsity_block_size_to: BlockSize,
) -> LayoutForm:
    """The blocks of the other size in which the compressed x holds anything but zeros."""
    source = compressed(
        "x",
        x,
        "sparsity_layout_from",
        sparsity_layout_from,
        sparsity_block_size_from,
        any_block=True,
    )
    size = target_size(sparsity_layout_from, sparsity_block_size_to)
    target = adapted_layout(x, source, size, isinstance(sparsity_layout_from, Layout))
    return in_form_of(sparsity_layout_from, target, torch.bool)


@public
def build_distribution_layout(
    indices: Tensor,
    sparsity_layout_indices: LayoutForm,
    dim: int,
    size_target: Sequence[int],
    sparsity_block_size: int,
) -> LayoutForm:
    """The blocks of a matrix of shape `size_target` that the compressed indices point into."""
    given, axis = sparsity_layout_indices, _numbers.axis(dim)
    layout = compressed(
        "indices", indices, "sparsity_layout_indices", given, sparsity_block_size, INTEGERS
    )
    shape = _numbers.integers("size_target", size_target, 3)
    if not isinstance(given, Layout):
        check_divisible("size_target", shape, layout.block_size)
    check_index_extents("indices", layout, "size_target", shape, axis)
    return in_form_of(given, _distribution_layout(indices, layout, axis, shape), torch.bool)
