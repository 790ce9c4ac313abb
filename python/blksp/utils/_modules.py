"""PyTorch's modules and functions, applied to compressed tensors."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from blksp._dense_layers import weight_and_bias
from blksp._layout import Layout, call_library, derive, outlined
from blksp._layout_tensors import AnyLayout, LayoutForm, in_form_of
from blksp._operands import (
    FLOATS,
    LayoutCache,
    check_divisible,
    check_tensor,
    compressed,
    fill_cache,
    public,
)
from blksp._outlines import Outline
from blksp._speculation import once
from blksp._tensor import BlksprsTensor, wrap_new
from blksp.ops import _linear, to_dense, to_sparse
from blksp.ops._conversion import without_overhang


@public
def apply_torch_linear_cached(
    x: Tensor,
    sparsity_layout: LayoutForm,
    sparsity_block_size: int,
    linear: nn.Module,
    bias: Tensor | None = None,
    layout_cache: LayoutCache = None,
) -> tuple[BlksprsTensor, LayoutForm]:
    """`apply_torch_linear` with a cache, which holds layouts and never the parameters."""
    source = compressed("x", x, "sparsity_layout", sparsity_layout, sparsity_block_size, FLOATS)
    weight, own_bias = once(weight_and_bias, linear)
    offset = own_bias if bias is None else bias
    check_tensor("linear.weight", weight, FLOATS, rank=2)
    if not isinstance(sparsity_layout, Layout):
        check_divisible("linear.weight", weight.shape, source.block_size)
    if weight.shape[1] != source.shape[2]:
        raise ValueError(
            f"linear has {weight.shape[1]} input features, but must have one for each of the "
            f"{source.shape[2]} columns of x"
        )
    target = derive(call_library, "layout_linear", source, weight.shape[0], offset is not None)
    fill_cache(layout_cache, source, target)
    y = _linear.linear(x, weight, offset, source, None, target)
    return wrap_new(y), in_form_of(sparsity_layout, target, torch.bool)


@public
def apply_torch_linear(
    x: Tensor,
    sparsity_layout: LayoutForm,
    sparsity_block_size: int,
    linear: nn.Module,
    bias: Tensor | None = None,
) -> tuple[BlksprsTensor, LayoutForm]:
    """linear(x) and its layout: full with a bias, and otherwise the block rows that x fills.

    `linear` is an nn.Linear or transformers' Conv1D, which may be pruned, normalised or
    parametrized. Its other hooks are not run. `bias` replaces the module's.
    """
    return apply_torch_linear_cached(x, sparsity_layout, sparsity_block_size, linear, bias)


@outlined(lambda layout: Outline((1, None, layout.shape[2]), layout.block_size))
def _stacked_rows(layout: Layout) -> Layout:
    if layout.block_count > 0:
        return call_library("layout_without_empty_rows", layout)
    batch, block_rows, _ = layout.grid
    shape = (1, batch * block_rows * layout.block_size, layout.shape[2])
    everything = Layout.full(shape, layout.block_size)
    return everything.difference(everything)


@public
def _stack_rows(x: Tensor, given: AnyLayout, block_size: int) -> tuple[Tensor, Layout, Layout]:
    source = compressed("x", x, "sparsity_layout", given, block_size)
    layout = derive(_stacked_rows, source)  # In which the overhang of a last block row is rows.
    return to_dense(without_overhang(x, source), layout, block_size), layout, source


def apply_function_applicable_row_wise(
    x: Tensor,
    sparsity_layout: AnyLayout,
    sparsity_block_size: int,
    function: Callable[[Tensor], Tensor],
) -> BlksprsTensor:
    """Calls `function` once, on the block rows that hold a block, as one dense matrix.

    Absent blocks count as zeros, and what the function gives there is dropped.
    """
    if not callable(function):
        raise TypeError(f"function is a {type(function).__name__}, but must be callable")
    rows, layout, source = _stack_rows(x, sparsity_layout, sparsity_block_size)
    y = function(rows)
    if not isinstance(y, Tensor):
        raise TypeError(f"function returned a {type(y).__name__}, but must return a Tensor")
    if y.shape != layout.shape:
        raise ValueError(
            f"function's output shape is {tuple(y.shape)}, but must be its input's, {layout.shape}"
        )
    if y.device != rows.device:
        raise ValueError(
            f"function's output is on {y.device} and its input on {rows.device}, but they must be "
            "on the same device"
        )
    return BlksprsTensor.wrap(without_overhang(to_sparse(y, layout, sparsity_block_size), source))


def apply_torch_normalisation(
    x: Tensor, sparsity_layout: AnyLayout, sparsity_block_size: int, normalisation: nn.Module
) -> BlksprsTensor:
    """Absent blocks count as zeros, so this equals the dense result only on a striped layout."""
    return apply_function_applicable_row_wise(
        x, sparsity_layout, sparsity_block_size, normalisation
    )


def apply_torch_dropout(
    x: Tensor, sparsity_layout: AnyLayout, sparsity_block_size: int, dropout: nn.Module
) -> BlksprsTensor:
    return apply_function_applicable_row_wise(x, sparsity_layout, sparsity_block_size, dropout)
