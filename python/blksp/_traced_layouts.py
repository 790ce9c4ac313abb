"""Layouts in compiled and exported code, where each is a few integers.

torch.compile treats them as it does a tensor's sizes: constants at first, and symbols once they
have changed. An op finds the blocks by the layout's `number`. As that is no tensor on the host, the
compiler can still make CUDA graphs, and records one for each value. A program that is saved also
has the blocks, as text.
"""

import ast
import base64
import operator
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from blksp import _layout
from blksp._layout import RECIPES, Layout, Recipe, from_number
from blksp._runtime.handles import registry
from blksp._runtime.torch_internals import (
    constant_when_traced,
    is_constant,
    is_jit_tracing,
    new_unknown_size,
    sizes_only,
    unobserved,
)

T = TypeVar("T")

# In the template of a recipe's arguments, for those that come from a list of integers.
_LAYOUT, _INTEGER = "<layout>", "<integer>"


def as_data(item: T) -> T:
    """Under torch.compile, gives a layout the integers that may vary. Anything else passes."""
    if not (isinstance(item, Layout) and is_dynamo_compiling()):
        return item
    if item._handle is None:
        number, count, shape = item.number, item.block_count, item.shape
    else:
        _, number, count, batch, rows, columns = item._handle.sizes.shape
        shape = batch, rows, columns
    size, heads = operator.index(item.block_size), operator.index(item.heads)
    traced: Any = Layout(shape, size, count, heads, number, item._handle, item._keeper)
    return traced  # type: ignore[no-any-return]


def encode(layout: Layout | None) -> list[int]:
    if layout is None:
        return []
    return [layout.number, layout.block_count, layout.heads, *layout.shape, layout.block_size]


def _assemble(integers: Sequence[int]) -> Layout:
    number, count, heads, batch, rows, columns, size = integers
    return Layout((batch, rows, columns), size, count, heads, number)


def decode(integers: Sequence[int], saved: str) -> Layout:
    number = integers[0]
    if isinstance(number, torch.SymInt):
        return _assemble(integers)
    if saved and not registry.find_number(number):
        _load(saved)
    return from_number(number)


@constant_when_traced
def _is_saving() -> bool:
    return torch.compiler.is_exporting() or is_jit_tracing()


def save(layouts: Sequence[Layout | None]) -> str:
    """The blocks of those that are constants, if the traced program may leave this process."""
    if not _is_saving():
        return ""
    numbers = [layout.number for layout in layouts if layout and is_constant(layout.number)]
    return " ".join([_as_text(operator.index(number)) for number in numbers])


@constant_when_traced
def _as_text(number: int) -> str:
    with unobserved():
        _, fields = from_number(number).__reduce__()
    return base64.b64encode(zlib.compress(repr(fields).encode())).decode()


def _load(saved: str) -> None:
    for text in saved.split():
        fields = ast.literal_eval(zlib.decompress(base64.b64decode(text)).decode())
        with unobserved():
            registry.pin(_layout._unpickle(*fields).handle)


def derive(recipe: Recipe, arguments: tuple[Any, ...]) -> Layout:
    """`_layout.derive` under a tracer: a constant if the arguments are, and otherwise an op."""
    arguments = tuple([as_data(item) for item in arguments])
    integers: list[int] = []
    template = _take_integers(arguments, integers)
    if recipe.__name__ not in RECIPES or all(is_constant(number) for number in integers):
        constants = tuple([operator.index(number) for number in integers])
        return _assemble([int(x) for x in _derive_now(recipe, template, constants).split()])
    sources = [item for item in arguments if isinstance(item, Layout)]
    keeper = torch.ops.blksp.derive(recipe.__name__, _as_source(template), integers, save(sources))
    _, number, count, found_rows = keeper.shape
    (batch, rows, columns), size, heads = RECIPES[recipe.__name__][1](*arguments)
    if heads is None:
        heads = max([0] + [x.heads for x in sources[:2] if x.heads and x.shape[0] == batch])
    shape = batch, found_rows if rows is None else rows, columns
    return Layout(shape, size, count, heads if heads and batch > 1 else 0, number, None, keeper)


def _take_integers(item: Any, integers: list[Any]) -> Any:
    if isinstance(item, tuple):
        return tuple([_take_integers(part, integers) for part in item])
    if isinstance(item, Layout):
        integers.append(item.number)
        return _LAYOUT
    if isinstance(item, (int, torch.SymInt)) and not isinstance(item, bool):
        if is_constant(item):
            return operator.index(item)
        integers.append(item)
        return _INTEGER
    return item


def _fill(template: Any, integers: list[int], saved: str) -> Any:
    if isinstance(template, tuple):
        return tuple([_fill(part, integers, saved) for part in template])
    if template == _LAYOUT:
        return decode([integers.pop(0)], saved)
    return integers.pop(0) if template == _INTEGER else template


@constant_when_traced
def _as_source(template: tuple[Any, ...]) -> str:
    return repr(template)


_parse = lru_cache(maxsize=256)(ast.literal_eval)


@constant_when_traced
def _derive_now(recipe: Recipe, template: tuple[Any, ...], integers: tuple[int, ...]) -> str:
    """As text, since the compiler cannot use the items of a constant tuple freely."""
    layout = _layout.derive(recipe, *_fill(template, list(integers), ""))
    registry.pin(layout.handle)
    return " ".join(map(str, encode(layout)))


@torch.library.custom_op("blksp::derive", mutates_args=())
def _derive(recipe: str, template: str, integers: Sequence[int], saved_layouts: str) -> Tensor:
    """A tensor without elements, whose sizes tell the result and whose storage keeps it alive."""
    arguments = _fill(_parse(template), list(integers), saved_layouts)
    layout = _layout.derive(RECIPES[recipe][0], *arguments)
    keeper = sizes_only(layout.number, layout.block_count, layout.shape[1], device="cpu")
    vars(keeper.untyped_storage())["blksp_handle"] = layout.handle
    return keeper


@_derive.register_fake
def _derive_fake(*arguments: Any) -> Tensor:
    sizes = [new_unknown_size() for _ in range(3)]
    return torch.empty_strided((0, *sizes), (0, 0, 0, 0), device="cpu")
