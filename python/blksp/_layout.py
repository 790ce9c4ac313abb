"""An immutable layout, which every function takes in place of a layout tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from blksp import _numbers
from blksp._outlines import Outline, of_library_call
from blksp._runtime import abi
from blksp._runtime.handles import Handle, registry
from blksp._runtime.library import check, create, lib
from blksp._runtime.torch_internals import constant_when_traced, untraced

Shape = tuple[int, int, int]
Recipe = Callable[..., "Layout"]

MOST_DERIVATIONS = 8192


@dataclass(frozen=True, eq=False)
class Layout:
    """Which blocks of a batch of matrices are present. It belongs to no device.

    Make one with `from_mask`, `from_bsr`, `full` or `blksp.patterns`. `shape` is in elements, and
    need not divide by `block_size`. No result depends on the overhang of an edge block.
    `|`, `&`, `-` and `@` stand for `union`, `intersection`, `difference` and `product`, but not
    every version of torch.compile traces them.
    """

    shape: Shape
    block_size: int
    block_count: int
    heads: int = field(repr=False)  # For attention: the matrices of each sequence, or 0 if unsaid.
    number: int = field(repr=False)  # Its name in compiled code.
    _handle: Handle | None = field(default=None, repr=False)  # None if compiled code made it,
    _keeper: Tensor | None = field(default=None, repr=False)  # and then this may keep it alive.

    @staticmethod
    @untraced
    def from_mask(mask: Tensor, block_size: int, shape: Sequence[int] | None = None) -> Layout:
        """`mask` is (batch, block rows, block columns), of 0 and 1. `shape` is for ragged edges.

        With an axis for the heads after the batch, the two are folded, as by `with_heads`.
        """
        return read_mask("mask", mask, _numbers.block_size(block_size, "block_size"), shape)

    @staticmethod
    @untraced
    def from_bsr(
        row_offsets: Tensor, column_indices: Tensor, shape: Sequence[int], block_size: int
    ) -> Layout:
        """The offsets run on through all batches, and the columns ascend within a row."""
        whole = layout_shape(shape, block_size)
        offsets = _read_int32("row_offsets", row_offsets)
        columns = _read_int32("column_indices", column_indices)
        needed = whole.batch * -(-whole.rows // whole.block) + 1
        if len(offsets) != needed:
            raise ValueError(
                f"row_offsets has {len(offsets)} entries, but must have {needed}: one for each "
                "block row, and the end"
            )
        return build(
            lib.layout_from_bsr, whole, len(columns), offsets.data_ptr(), columns.data_ptr()
        )

    @staticmethod
    def full(shape: Sequence[int], block_size: int) -> Layout:
        extents = _numbers.integers("shape", shape, 3)
        return derive(_full, extents, _numbers.block_size(block_size, "block_size"))

    @staticmethod
    def from_key(key: str) -> Layout:
        """The layout with that `key`, if it is alive."""
        handle = registry.find(key)
        if handle is None:
            raise ValueError(f"key is {key!r}, but must be that of a layout that is alive")
        return _from_handle(handle)

    @property
    def handle(self) -> Handle:
        return self._handle or find_handle(self.number)

    @property
    def key(self) -> str:
        return self.handle.key

    @property
    def grid(self) -> Shape:
        """The shape in blocks, which is that of the mask."""
        batch, rows, columns = self.shape
        return batch, -(-rows // self.block_size), -(-columns // self.block_size)

    @property
    def compressed_shape(self) -> Shape:
        return self.block_count, self.block_size, self.block_size

    @untraced
    def to_mask(self, device: torch.device | str = "cpu") -> Tensor:
        mask = torch.empty(self.grid, dtype=torch.bool, device="cpu")
        check(lib.layout_to_mask(self.handle.pointer, mask.data_ptr(), mask.numel()))
        return mask.to(device)

    @untraced
    def to_bsr(self) -> tuple[Tensor, Tensor]:
        """The arrays that `from_bsr` takes, as int32 on the CPU."""
        return table(self, "row_offsets"), table(self, "column_indices")

    def is_row_striped(self) -> bool:
        """Whether each block row is full or empty."""
        return _is_row_striped(operator.index(self.number))

    def with_heads(self, heads: int) -> Layout:
        """An equal layout whose batch attention reads as sequences of `heads` matrices each.

        1 gives a matrix to each sequence, and the batch gives one to each head.
        """
        count = _numbers.integer("heads", heads)
        return (
            self if count == self.heads else derive(call_library, "layout_with_heads", self, count)
        )

    def transpose(self) -> Layout:
        return derive(call_library, "layout_transpose", self)

    def adapt(self, block_size: int) -> Layout:
        """The blocks of another size that meet one of these, whatever they hold."""
        size = _numbers.block_size(block_size, "block_size")
        return derive(call_library, "layout_adapt", self, size)

    def union(self, other: Layout) -> Layout:
        return self._combine("layout_union", other)

    def intersection(self, other: Layout) -> Layout:
        return self._combine("layout_intersection", other)

    def difference(self, other: Layout) -> Layout:
        return self._combine("layout_difference", other)

    def product(self, other: Layout) -> Layout:
        return self._combine("layout_product", other, abi.PRODUCT_EXACT)

    __or__, __and__, __sub__, __matmul__ = union, intersection, difference, product

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self.number - self.heads == other.number - other.heads

    def __hash__(self) -> int:
        return self.number - self.heads

    def __deepcopy__(self, memo: dict[int, Any]) -> Layout:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        offsets, columns = self.to_bsr()
        return _unpickle, (
            offsets.tolist(),
            columns.tolist(),
            self.shape,
            self.block_size,
            self.heads,
        )

    def _combine(self, function: str, other: object, *options: int) -> Layout:
        if not isinstance(other, Layout):
            raise TypeError(f"the other operand is a {type(other).__name__}, but must be a Layout")
        return derive(call_library, function, self, other, *options)


def _unpickle(
    offsets: list[int], columns: list[int], shape: Shape, block_size: int, heads: int = 0
) -> Layout:
    arrays = [torch.tensor(array, dtype=torch.int32, device="cpu") for array in (offsets, columns)]
    return Layout.from_bsr(arrays[0], arrays[1], shape, block_size).with_heads(heads)


@constant_when_traced
def _is_row_striped(number: int) -> bool:
    return bool(lib.layout_is_row_striped(find_handle(number).pointer))


def _from_handle(handle: Handle) -> Layout:
    return Layout(*handle.fields, handle)


def from_number(number: int) -> Layout:
    return _from_handle(find_handle(number))


def adopt(pointer: int) -> Layout:
    return _from_handle(registry.adopt(pointer))


def build(function: Callable[..., int], *arguments: Any) -> Layout:
    """Calls a function of the library that makes a layout."""
    passed = [item.handle.pointer if isinstance(item, Layout) else item for item in arguments]
    return adopt(create(function, *passed))


def layout_shape(shape: Sequence[int], block_size: int) -> abi.LayoutShape:
    size = _numbers.block_size(block_size, "block_size")
    return abi.LayoutShape(*_numbers.integers("shape", shape, 3), size)


def table(layout: Layout, name: str) -> Tensor:
    """An array of blksp_layout_info."""
    data = layout.handle.table(name)
    if not data:
        return torch.empty(0, dtype=torch.int32, device="cpu")
    return torch.frombuffer(data, dtype=torch.int32)


def _read_int32(name: str, array: Tensor) -> Tensor:
    if not isinstance(array, Tensor) or array.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} is {array!r}, but must be a tensor of int32 or int64")
    if array.dim() != 1:
        raise ValueError(f"{name} has shape {tuple(array.shape)}, but must be one-dimensional")
    on_host = array.cpu()
    narrow = on_host.to(torch.int32).contiguous()
    if not torch.equal(narrow, on_host):
        raise ValueError(f"{name} holds {on_host[narrow != on_host][0]}, but must fit in int32")
    return narrow


def check_mask(name: str, mask: Tensor) -> None:
    """For a layout tensor of three dimensions, or of four with the heads."""
    if not isinstance(mask, Tensor):
        raise TypeError(f"{name} is a {type(mask).__name__}, but must be a tensor or a Layout")
    if mask.dim() not in (3, 4):
        raise ValueError(f"{name} has shape {tuple(mask.shape)}, but needs exactly 3 dimensions")
    if mask.dtype.is_complex:
        raise ValueError(f"{name} has the complex dtype {mask.dtype}, but must be real")


def read_mask(name: str, mask: Tensor, size: int, shape: Sequence[int] | None = None) -> Layout:
    """Waits for the mask's device."""
    check_mask(name, mask)
    if mask.dim() == 4:
        folded = (shape[0] * shape[1], *shape[2:]) if shape and len(shape) == 4 else shape
        return read_mask(name, mask.flatten(0, 1), size, folded).with_heads(mask.shape[1])
    if mask.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            f"{name} must be read on the host, which a CUDA graph cannot capture: pass a Layout, "
            "or a tensor that an earlier call has seen as it is now"
        )
    batch, rows, columns = mask.shape
    whole = layout_shape((batch, rows * size, columns * size) if shape is None else shape, size)
    if (whole.batch, -(-whole.rows // size), -(-whole.columns // size)) != mask.shape:
        raise ValueError(
            f"shape is {shape}, but in blocks of {size} it must give that of {name}, "
            f"{tuple(mask.shape)}"
        )
    on_host = mask.detach().cpu()
    bits = on_host.to(torch.bool).contiguous()
    if on_host.dtype != torch.bool and not torch.equal(bits.to(on_host.dtype), on_host):
        value = on_host[bits.to(on_host.dtype) != on_host][0].item()
        raise ValueError(f"{name} holds {value}, but each value must be either 0 or 1")
    return build(lib.layout_from_mask, whole, bits.data_ptr())


_derived: dict[tuple[Any, ...], int] = {}
_origins: dict[int, tuple[Any, ...]] = {}
RECIPES: dict[str, tuple[Recipe, Callable[..., Outline]]] = {}


def derive(recipe: Recipe, *arguments: Any) -> Layout:
    """recipe(*arguments), remembered while the result lives.

    The arguments are layouts, None, strings, integers and tuples of integers. torch.compile takes
    the result of a recipe that is not `outlined` as a constant, and so compiles for each.
    """
    if is_dynamo_compiling():
        return _derive_traced(recipe, arguments)
    name = (recipe, *[item.number if isinstance(item, Layout) else item for item in arguments])
    try:
        number = _derived.get(name, -1)
    except TypeError:  # A tracer's symbols have no hash.
        return _derive_traced(recipe, arguments)
    if handle := registry.find_number(number):
        return _from_handle(registry.touch(handle))
    layout = recipe(*arguments)
    if len(_derived) >= MOST_DERIVATIONS:
        _derived.clear()
        _origins.clear()
    _derived[name] = layout.number
    loose = [
        replace(x, _handle=None, _keeper=None) if isinstance(x, Layout) else x for x in arguments
    ]
    _origins.setdefault(layout.number, (recipe, *loose))
    return layout


def _derive_traced(recipe: Recipe, arguments: tuple[Any, ...]) -> Layout:
    from blksp import _traced_layouts  # Which imports this module.

    return _traced_layouts.derive(recipe, arguments)


def find_handle(number: int) -> Handle:
    """Compiled code holds no layout that varies, so one that it derived may have to be remade."""
    if handle := registry.find_number(number):
        return handle
    if origin := _origins.pop(number, None):
        return derive(*origin).handle
    raise RuntimeError(
        "a Layout that compiled code needs is gone: keep a reference to each that you pass, until "
        "the backward has run"
    )


def outlined(outline: Callable[..., Outline]) -> Callable[[Recipe], Recipe]:
    """Lets compiled code run a recipe. `outline` takes its arguments, and tells of its result."""

    def register(recipe: Recipe) -> Recipe:
        RECIPES[recipe.__name__] = recipe, outline
        return recipe

    return register


@outlined(of_library_call)
def call_library(function: str, *arguments: Any) -> Layout:
    """The recipe for a function that takes layouts, integers, and tuples of int64."""
    passed = [abi.int64_array(item) if isinstance(item, tuple) else item for item in arguments]
    return build(getattr(lib, function), *passed)


@outlined(Outline)
def _full(shape: Shape, size: int) -> Layout:
    return build(lib.layout_full, layout_shape(shape, size))


def on_whole_blocks(layout: Layout, size: int) -> Layout:
    """The same mask with blocks of `size`, and no ragged edge."""
    batch, rows, columns = layout.grid
    return with_shape(layout, (batch, rows * size, columns * size), size)


def with_shape(layout: Layout, shape: Shape, size: int) -> Layout:
    """The same mask, for a shape and a block size that give the same grid."""
    if (shape, size) == (layout.shape, layout.block_size):
        return layout
    return derive(_reshape, layout, shape, size)


@outlined(lambda layout, shape, size: Outline(shape, size))
def _reshape(layout: Layout, shape: Shape, size: int) -> Layout:
    info = layout.handle.info
    arrays = info.block_count, info.row_offsets, info.column_indices
    return build(lib.layout_from_bsr, layout_shape(shape, size), *arrays).with_heads(layout.heads)
