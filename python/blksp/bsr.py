"""To and from the block sparse row formats of PyTorch and SciPy.

Blocks that a Layout cannot have, such as 48 x 48, are cut into smaller ones as they come in.
"""

import math
from typing import Any

import torch
from torch import Tensor

from blksp import _blocks
from blksp._blocks import BlockSize
from blksp._layout import Layout, Shape
from blksp._layout_tensors import AnyLayout
from blksp._operands import check_divisible, compressed, public
from blksp._tensor import BlksprsTensor

__all__ = ["from_scipy_bsr", "from_torch_bsr", "to_scipy_bsr", "to_torch_bsr"]


def _read_compressed(x: Tensor, given: AnyLayout, block_size: BlockSize) -> tuple[Tensor, Layout]:
    layout = compressed("x", x, "sparsity_layout", given, block_size, any_block=True)
    check_divisible("sparsity_layout", layout.shape, layout.block_size)
    return x.as_subclass(Tensor).contiguous(), layout


def _piece_of(height: int, width: int) -> tuple[int, int]:
    """A standard block if one suits the matrix units, and otherwise the largest that divides."""
    square = math.gcd(height, width, 1024)
    if square >= 16:
        return square, square
    lengths = range(1, _blocks.LONGEST_SIDE + 1)
    return max(n for n in lengths if height % n == 0), max(n for n in lengths if width % n == 0)


def _from_arrays(
    values: Tensor, offsets: Tensor, columns: Tensor, shape: Shape
) -> tuple[BlksprsTensor, Layout]:
    count, height, width = values.shape
    if _blocks.exists(_blocks.of_sides(height, width)):
        layout = Layout.from_bsr(offsets, columns, shape, (height, width))
        return BlksprsTensor.wrap(values.contiguous()), layout
    # Through a layout of single elements, which checks the arrays.
    grid = Layout.from_bsr(offsets, columns, _blocks.grid(shape, (height, width)), 1)
    offsets, columns = (array.long() for array in grid.to_bsr())
    piece = _piece_of(height, width)
    down, across = height // piece[0], width // piece[1]
    # A strip is a row of a block's pieces. The stable sort keeps those of a new row in order.
    rows = torch.repeat_interleave(offsets.diff())[:, None] * down + torch.arange(
        down, device="cpu"
    )
    order = rows.flatten().argsort(stable=True)
    strips = values.reshape(count * down, piece[0], across, piece[1]).transpose(1, 2)
    columns = columns[order // down, None] * across + torch.arange(across, device="cpu")
    ends = offsets.diff().repeat_interleave(down).cumsum(0) * across
    layout = Layout.from_bsr(torch.cat([offsets[:1], ends]), columns.flatten(), shape, piece)
    return BlksprsTensor.wrap(strips[order.to(values.device)].flatten(0, 1).contiguous()), layout


@public
def to_torch_bsr(x: Tensor, sparsity_layout: AnyLayout, sparsity_block_size: BlockSize) -> Tensor:
    """A tensor of layout torch.sparse_bsr on x's memory. It has a batch axis unless that is 1."""
    values, layout = _read_compressed(x, sparsity_layout, sparsity_block_size)
    offsets, columns = layout.to_bsr()
    batch, block_rows, _ = layout.grid
    shape: tuple[int, ...] = layout.shape[1:]
    if batch != 1:
        count = layout.block_count // max(batch, 1)
        starts = torch.arange(batch, device="cpu")[:, None] * block_rows
        offsets = offsets[starts + torch.arange(block_rows + 1, device="cpu")]
        offsets = offsets - offsets[:, :1]
        if (offsets[:, -1] != count).any():
            raise ValueError(
                f"the matrices have {offsets[:, -1].tolist()} blocks, but a batched BSR tensor "
                "must have as many in each"
            )
        shape, columns = layout.shape, columns.view(batch, count)
        values = values.unflatten(0, (batch, count))
    arrays = offsets.to(x.device), columns.to(x.device), values
    return torch.sparse_bsr_tensor(*arrays, shape, device=x.device, check_invariants=False)


@public
def from_torch_bsr(matrix: Tensor) -> tuple[BlksprsTensor, Layout]:
    """The blocks, on the matrix's memory if they are row-major and stay whole.

    Batch axes are folded into one.
    """
    if not isinstance(matrix, Tensor) or matrix.layout != torch.sparse_bsr or matrix.dense_dim():
        raise TypeError("matrix must be a tensor of layout torch.sparse_bsr, without dense axes")
    values = matrix.values()
    count, height, width = values.shape[-3:]
    batch = matrix.shape[:-2].numel()
    each = matrix.crow_indices().cpu().reshape(batch, matrix.shape[-2] // height + 1)
    ends = each[:, 1:] + count * torch.arange(batch, device="cpu")[:, None]
    offsets = torch.cat([ends.new_zeros(1), ends.flatten()])
    shape = batch, matrix.shape[-2], matrix.shape[-1]
    values = values.reshape(batch * count, height, width)
    return _from_arrays(values, offsets, matrix.col_indices().flatten(), shape)


@public
def to_scipy_bsr(x: Tensor, sparsity_layout: AnyLayout, sparsity_block_size: BlockSize) -> Any:
    """A copy of one matrix as a scipy.sparse.bsr_array. 16-bit floats become float32."""
    from scipy.sparse import bsr_array

    values, layout = _read_compressed(x, sparsity_layout, sparsity_block_size)
    if layout.shape[0] != 1:
        raise ValueError(f"sparsity_layout has a batch of {layout.shape[0]}, but must have 1")
    dtype = torch.float32 if values.is_floating_point() and values.itemsize == 2 else values.dtype
    data = values.detach().to("cpu", dtype, copy=True).numpy()
    offsets, columns = layout.to_bsr()
    return bsr_array((data, columns.numpy(), offsets.numpy()), shape=layout.shape[1:])


@public
def from_scipy_bsr(matrix: Any, device: torch.device | str = "cpu") -> tuple[BlksprsTensor, Layout]:
    """A copy of a BSR array or matrix. Its blocks may be in any order, and repeats are added."""
    if getattr(matrix, "format", None) != "bsr":
        raise TypeError(f"matrix is a {type(matrix).__name__}, but must be in SciPy's BSR format")
    ordered = matrix.copy()
    ordered.sum_duplicates()
    offsets, columns = torch.from_numpy(ordered.indptr), torch.from_numpy(ordered.indices)
    values = torch.from_numpy(ordered.data).to(device)
    return _from_arrays(values, offsets, columns, (1, *matrix.shape))
