"""Gather and scatter. An index is a dense coordinate along `dim`."""

from collections.abc import Callable

from torch import Tensor

from blksp import _numbers
from blksp._layout import Layout
from blksp._layout_tensors import AnyLayout, read_layout
from blksp._operands import (
    ANY,
    FLOATS,
    INDICES,
    Dtypes,
    LayoutCache,
    check_index_extents,
    compressed,
    fill_cache,
    public,
)
from blksp._runtime.device import Device
from blksp._runtime.library import lib
from blksp._runtime.primitive import Call, Gradients, Primitive
from blksp._runtime.reports import call_indexed
from blksp._switches import switches
from blksp._tensor import BlksprsTensor, wrap_new

_SUMMABLE = Dtypes(FLOATS.members | INDICES.members, "a float of 16 bits or more, int32 or int64")


def _move(
    device: Device,
    function: Callable[..., int],
    src: tuple[Tensor, Layout],
    axis: int,
    idx: tuple[Tensor, Layout],
    target: Layout,
    validates: bool,
) -> Tensor:
    y = src[0].new_empty(target.compressed_shape)
    arguments = device.input(*src), axis, device.input(*idx), device.output(y, target)
    call_indexed(device, "idx", validates, function, arguments)
    return y


@Primitive
def _gather(
    device: Device,
    src: Tensor,
    idx: Tensor,
    source: Layout,
    target: Layout,
    axis: int,
    winners_only: bool,
    validates: bool,
) -> Tensor:
    """With `winners_only`, the elements that would lose a scatter become 0."""
    function = lib.scatter_backward if winners_only else lib.gather
    return _move(device, function, (src, source), axis, (idx, target), target, validates)


@Primitive
def _scatter(
    device: Device,
    src: Tensor,
    idx: Tensor,
    source: Layout,
    target: Layout,
    axis: int,
    winners_only: bool,
    validates: bool,
) -> Tensor:
    """Elements with one target are added, unless `winners_only`."""
    function = lib.scatter if winners_only else lib.scatter_sum
    return _move(device, function, (src, source), axis, (idx, source), target, validates)


def _reverse(primitive: Primitive, call: Call, grad: Tensor) -> Gradients:
    layouts = call.target, call.source
    return {"src": primitive(grad, call.idx, *layouts, call.axis, call.winners_only, False)}


@_gather.gradient("idx")
def _gather_gradient(call: Call, grad: Tensor) -> Gradients:
    return _reverse(_scatter, call, grad)


@_scatter.gradient("idx")
def _scatter_gradient(call: Call, grad: Tensor) -> Gradients:
    return _reverse(_gather, call, grad)


@public
def gather(
    src: Tensor,
    sparsity_layout_src: AnyLayout,
    dim: int,
    idx: Tensor,
    sparsity_layout_idx: AnyLayout,
    sparsity_block_size: int,
    layout_cache: LayoutCache = None,
) -> BlksprsTensor:
    """torch.gather, onto the layout of `idx`. An absent block of `src` reads as 0."""
    size, axis = sparsity_block_size, _numbers.axis(dim)
    source = compressed("src", src, "sparsity_layout_src", sparsity_layout_src, size)
    target = compressed("idx", idx, "sparsity_layout_idx", sparsity_layout_idx, size, INDICES)
    check_index_extents("idx", target, "the source", source.shape, axis)
    fill_cache(layout_cache, source, target)
    return wrap_new(_gather(src, idx, source, target, axis, False, switches.validation))


@public
def scatter_reduce(
    src: Tensor,
    sparsity_layout_src: AnyLayout,
    dim: int,
    idx: Tensor,
    sparsity_layout_tgt: AnyLayout,
    sparsity_block_size: int,
    reduce_op: str = "sum",
    layout_cache: LayoutCache = None,
) -> BlksprsTensor:
    """Scatters into zeros on the target layout. `idx` has the layout of `src`.

    Elements with one target are added for "sum". For "none", the last along `dim` wins.
    """
    if reduce_op not in ("sum", "none"):
        raise ValueError(f"reduce_op {reduce_op!r} is not supported: it must be 'sum' or 'none'")
    size, axis, sums = sparsity_block_size, _numbers.axis(dim), reduce_op == "sum"
    dtypes = _SUMMABLE if sums else ANY
    source = compressed("src", src, "sparsity_layout_src", sparsity_layout_src, size, dtypes)
    compressed("idx", idx, "sparsity_layout_src", source, size, INDICES)
    target = read_layout("sparsity_layout_tgt", sparsity_layout_tgt, size, src)
    check_index_extents("idx", source, "the Target sparsity layout", target.shape, axis)
    fill_cache(layout_cache, source, target)
    return wrap_new(_scatter(src, idx, source, target, axis, not sums, switches.validation))


@public
def scatter(
    src: Tensor,
    sparsity_layout_src: AnyLayout,
    dim: int,
    idx: Tensor,
    sparsity_layout_tgt: AnyLayout,
    sparsity_block_size: int,
    layout_cache: LayoutCache = None,
) -> BlksprsTensor:
    """`scatter_reduce` with "none"."""
    size = sparsity_block_size
    return scatter_reduce(
        src, sparsity_layout_src, dim, idx, sparsity_layout_tgt, size, "none", layout_cache
    )
