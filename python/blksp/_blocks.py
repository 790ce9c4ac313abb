"""Blocks of any shape. A block size is n for n x n, and otherwise (rows, columns)."""

from typing import Any

from blksp import _numbers

BlockSize = int | tuple[int, int]

LONGEST_SIDE = 32  # Of a block that is not standard: a square power of 2 from 4 up.


def of_sides(rows: int, columns: int) -> BlockSize:
    return rows if rows == columns else (rows, columns)


def sides(size: BlockSize) -> tuple[int, int]:
    return size if isinstance(size, tuple) else (size, size)


def is_standard(size: BlockSize) -> bool:
    return not isinstance(size, tuple) and size in _numbers.BLOCK_SIZES


def exists(size: BlockSize) -> bool:
    return is_standard(size) or 1 <= min(sides(size)) <= max(sides(size)) <= LONGEST_SIDE


def read(value: Any, name: str = "block_size") -> BlockSize:
    pair = value if isinstance(value, (tuple, list)) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} is {value}, but must be an integer or (rows, columns)")
    rows, columns = [_numbers.constant(name, side) for side in pair]
    size = of_sides(rows, columns)
    if not exists(size):
        raise ValueError(
            f"{name} is {size}, but must be a power of 2 from 4 to 1024, or have sides from 1 to "
            f"{LONGEST_SIDE}"
        )
    return size


def standard(name: str, size: BlockSize) -> int:
    """For an operation that takes no other blocks. `name` is the layout that has them."""
    if not is_standard(size):
        raise ValueError(
            f"{name} has blocks of {size}, but this operation needs a square power of 2 from 4 to "
            "1024: adapt_layout changes a tensor's blocks"
        )
    return sides(size)[0]


def grid(shape: tuple[int, ...], size: BlockSize) -> tuple[int, int, int]:
    """The shape in blocks, with the ragged ones."""
    (batch, rows, columns), (height, width) = shape, sides(size)
    return batch, (rows + height - 1) // height, (columns + width - 1) // width


def is_ragged(shape: tuple[int, ...], size: BlockSize) -> bool:
    height, width = sides(size)
    return bool(shape[-2] % height or shape[-1] % width)
