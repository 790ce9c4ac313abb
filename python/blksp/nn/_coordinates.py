"""Reads a layer's pattern: the block row and the block column of each of its weight's blocks."""

import torch
from torch import Tensor

from blksp import _blocks
from blksp._blocks import BlockSize
from blksp._layout import Layout, Shape
from blksp._runtime import comparison


def read_coordinates(name: str, pattern: Tensor, size: BlockSize, shape: Shape) -> Layout:
    """Waits for the pattern's device."""
    if pattern.dim() != 3 or pattern.shape[1] != 2 or pattern.shape[2] > 31:
        raise ValueError(
            f"{name} has the shape {tuple(pattern.shape)}, but must be (blocks, 2, digits): "
            "the block row and the block column of each, in binary"
        )
    if pattern.dtype != torch.bool:
        raise TypeError(f"{name} has the dtype {pattern.dtype}, but must have bool")
    if comparison.is_capturing(pattern):
        raise RuntimeError(
            f"{name} must be read on the host, which a CUDA graph cannot capture: call the layer "
            "once before"
        )
    _, height, width = _blocks.grid(shape, size)
    blocks = torch.zeros(pattern.shape[:2], dtype=torch.int64, device="cpu")
    for place, digits in enumerate(pattern.cpu().unbind(2)):
        blocks.add_(digits, alpha=1 << place)
    rows, columns = blocks.unbind(1)

    def describe(index: int) -> str:
        return f"{name}[{index}] is {blocks[index].tolist()}"

    outside = (rows >= height) | (columns >= width)
    if outside.any():
        raise ValueError(
            f"{describe(int(outside.nonzero()[0]))}, but must lie in the {height} x {width} grid "
            f"of {shape[1:]} in blocks of {size}"
        )
    steps = (rows * width + columns).diff()
    if (steps <= 0).any():
        last = int((steps <= 0).nonzero()[0])
        rule = "ascend by row, then by column" if steps[last] else "not repeat"
        raise ValueError(
            f"{describe(last + 1)} after {blocks[last].tolist()}, but blocks must {rule}"
        )
    offsets = torch.bincount(rows + 1, minlength=height + 1).cumsum(0)
    return Layout.from_bsr(offsets, columns, shape, size)
