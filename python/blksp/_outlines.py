"""What the compiler knows of a derived layout before it exists: all but its blocks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from blksp._layout import Layout


class Outline(NamedTuple):
    shape: tuple[Any, ...]  # Its rows are None if they depend on the blocks.
    block_size: int
    heads: int | None = None  # By default those of a source with the same batch.


def _with(layout: Layout, axis: int, extent: int) -> Outline:
    shape = [extent if other == axis else own for other, own in enumerate(layout.shape)]
    return Outline(tuple(shape), layout.block_size)


def _transpose(layout: Layout) -> Outline:
    batch, rows, columns = layout.shape
    return Outline((batch, columns, rows), layout.block_size)


def _pair(a: Layout, b: Layout, rule: int = 0) -> Outline:
    batch = b.shape[0] if a.shape[0] == 1 else a.shape[0]
    return Outline((batch, a.shape[1], b.shape[2]), a.block_size)


def _repeat(layout: Layout, repeats: tuple[int, ...], within: Layout | None) -> Outline:
    shape = [extent * repeats[axis] for axis, extent in enumerate(layout.shape)]
    return Outline(tuple(shape), layout.block_size)


def _move(layout: Layout, source: int, target: int, parts: int) -> Outline:
    shape = list(layout.shape)
    shape[source] = shape[source] // parts
    shape[target] = shape[target] * parts
    return Outline(tuple(shape), layout.block_size)


_OF_LIBRARY_CALLS: dict[str, Callable[..., Outline]] = {
    "layout_adapt": lambda layout, size: Outline(layout.shape, size),
    "layout_difference": _pair,
    "layout_intersection": _pair,
    "layout_linear": lambda layout, features, has_bias: _with(layout, 2, features),
    "layout_merge": lambda layout, axis, parts: _move(layout, 0, axis, parts),
    "layout_product": _pair,
    "layout_reduce_rows": lambda layout: _with(layout, 2, layout.block_size),
    "layout_repeat": _repeat,
    "layout_repeat_interleave": lambda layout, count, _: _with(layout, 0, layout.shape[0] * count),
    "layout_split": lambda layout, axis, parts: _move(layout, axis, 0, parts),
    "layout_transpose": _transpose,
    "layout_union": _pair,
    "layout_with_heads": lambda layout, heads: Outline(layout.shape, layout.block_size, heads),
}


def of_library_call(function: str, *arguments: Any) -> Outline:
    return _OF_LIBRARY_CALLS[function](*arguments)
