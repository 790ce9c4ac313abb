"""Compressed storage in plain PyTorch, and Torch BSR's product."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..workload import Setup


def random_mask(setup: Setup, *grid: int, density: float = 1, diagonal: bool = False) -> Tensor:
    """`grid` is the batch, and the rows and columns of blocks."""
    batch, rows, columns = grid
    small = min(batch, 2), min(rows, 4), min(columns, 4)
    mask = torch.rand(setup.size(grid, small), device=setup.device) < density
    if diagonal or setup.small:  # A small grid could come out empty.
        mask.diagonal(dim1=1, dim2=2).fill_(True)
    return mask


def random_blocks(
    setup: Setup, mask: Tensor, size: int, dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    return setup.randn(int(mask.sum()), size, size, dtype=dtype)


def expand(blocks: Tensor, mask: Tensor) -> Tensor:
    grid = blocks.new_zeros(*mask.shape, *blocks.shape[1:])
    grid[mask] = blocks
    return grid.transpose(2, 3).flatten(3).flatten(1, 2)


def compress(dense: Tensor, mask: Tensor) -> Tensor:
    _, rows, columns = mask.shape
    size = dense.shape[1] // rows
    return dense.view(-1, rows, size, columns, size).transpose(2, 3)[mask]


def bsr_product(matrix: Tensor, size: int) -> Callable[[Tensor], Tensor]:
    """Multiplies by the blocks of `matrix` that are not all zeros."""
    sparse = matrix.to_sparse_bsr((size, size))
    if not matrix.is_cuda:
        return partial(torch.matmul, sparse)
    from torch.sparse._triton_ops import bsr_dense_mm

    return partial(bsr_dense_mm, sparse)
