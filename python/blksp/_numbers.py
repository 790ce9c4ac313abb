"""Checks of scalar arguments. ctypes would wrap an integer that is too large without a word."""

import operator
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from torch import SymInt, Tensor

BLOCK_SIZES = (4, 8, 16, 32, 64, 128, 256, 512, 1024)
MOST_INT32 = 2**31 - 1


def _is_integer(value: object) -> bool:
    return isinstance(value, (int, Integral, SymInt)) and not isinstance(value, bool)


def _index(value: Any) -> Any:
    """operator.index would make a constant of a length that the compiler lets vary."""
    return value if type(value) is int or isinstance(value, SymInt) else operator.index(value)


def integer(name: str, value: Any, least: int = 0, most: int = MOST_INT32) -> int:
    if not (type(value) is int or _is_integer(value)):
        raise TypeError(f"{name} is {value!r}, but must be an integer")
    number: int = value if type(value) is int else _index(value)
    if not least <= number <= most:
        kind = {0: "a non-negative integer, ", 1: "a positive integer, "}.get(least, "")
        raise ValueError(f"{name} is {number}, but must be {kind}from {least} to {most}")
    return number


def integers(name: str, values: Any, length: int | None = None, least: int = 0) -> tuple[int, ...]:
    """Takes a sequence or a tensor."""
    listed = values.tolist() if isinstance(values, Tensor) else values
    if not isinstance(listed, Iterable):
        raise TypeError(f"{name} is {values!r}, but must be a sequence of integers")
    items = tuple(listed)
    if length is not None and len(items) != length:
        raise ValueError(f"{name} has {len(items)} values, but must have exactly {length}")
    for item in items:
        if not _is_integer(item):
            raise TypeError(f"{name} holds {item!r}, but must contain integers")
        if not least <= item <= MOST_INT32:
            kind = {0: "non-negative ", 1: "positive "}.get(least, "")
            raise ValueError(
                f"{name} holds {item}, but must contain {kind}integers, "
                f"from {least} to {MOST_INT32}"
            )
    return tuple([item if type(item) is int else _index(item) for item in items])


def real(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, int, Real)):
        raise TypeError(f"{name} is {value!r}, but {name} must be a real number")
    return float(value)


def block_size(value: Any, name: str = "sparsity_block_size") -> int:
    if not (type(value) is int or _is_integer(value)):
        raise TypeError(f"{name} is {value!r}, but must be an integer")
    size = operator.index(value)
    if size not in BLOCK_SIZES:
        raise ValueError(f"{name} is {size}, but must be a power of 2, at least 4 and at most 1024")
    return size


def axis(dim: Any) -> int:
    """From 0 to 2."""
    if not _is_integer(dim):
        raise TypeError(f"dim is {dim!r}, but must be an integer")
    if not -3 <= dim <= 2:
        raise IndexError(f"dim is {dim}, which is out of range: it must be from -3 to 2")
    return operator.index(dim) % 3
