"""Layouts in blksprs' form, as tensors of 0 and 1: reading, recognising and returning them."""

import threading
import weakref
from collections.abc import Container, Iterable
from typing import Any, TypeGuard, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from blksp import _blocks, _numbers
from blksp._blocks import BlockSize
from blksp._layout import Layout, check_mask, on_whole_blocks, read_mask
from blksp._runtime import abi, comparison
from blksp._runtime.handles import registry
from blksp._runtime.torch_internals import has_values, state_of, unobserved, untraced
from blksp._switches import switches

AnyLayout = Tensor | Layout
# A function returns a layout in the form in which it got one.
LayoutForm = TypeVar("LayoutForm", Tensor, Layout)

_ANY_BLOCK_SIZE = 4


class Known:
    """What a GPU tensor held. A recorded edit changes `state`, and any other needs a comparison."""

    def __init__(self, tensor: Tensor, layout: Layout, snapshot: Tensor) -> None:
        self.state = state_of(tensor)
        self.key = layout.key
        self.by_block_size = {layout.block_size: layout}
        self.device, self.is_contiguous = tensor.device, tensor.is_contiguous()
        self.records_edits = not tensor.is_inference()
        self.belongs_to_graph = comparison.is_capturing(tensor)
        self.pair = (tensor.data, snapshot) if has_values(tensor) else None
        # Removes this entry before the tensor's id can be reused.
        number, known = id(tensor), _known
        self.watcher = weakref.ref(tensor, lambda _: known.pop(number, None))

    def layout(self, size: BlockSize) -> Layout:
        if size not in self.by_block_size:
            other = next(iter(self.by_block_size.values()))
            self.by_block_size[size] = on_whole_blocks(other, size)
        return self.by_block_size[size]


class _Confirmed(threading.local):
    tensors: set[Known] | None = None  # Those that the running call need not compare, or no more.


confirmed = _Confirmed()
_known: dict[int, Known] = {}
_read_by_graphs: set[Known] = set()  # A graph does not tell when it is gone.


def _remember(tensor: Tensor, layout: Layout, snapshot: Tensor) -> Known | None:
    # PyTorch cannot compare its rarer dtypes with others.
    if not ((comparison.is_on_gpu(tensor) or tensor.is_meta) and tensor.dtype in abi.DTYPES):
        return None
    known = _known[id(tensor)] = Known(tensor, layout, snapshot)
    return known


def _read(name: str, tensor: Tensor, size: int) -> Layout:
    layout = read_mask(name, tensor, size)
    if comparison.is_on_gpu(tensor) and has_values(tensor):
        with unobserved():
            known = _remember(tensor, layout, tensor.detach().clone())
        if known and confirmed.tensors is not None:
            confirmed.tensors.add(known)
    return layout


def _recall(item: Any) -> Known | None:
    known = _known.get(id(item))
    return known if known and known.state == state_of(item) else None


def recall_all(items: Iterable[Any]) -> set[Known]:
    """The layout tensors of one device that have had no recorded edit since they were read."""
    found: set[Known] = set()
    device = None
    for item in items:
        if id(item) in _known and _known[id(item)] not in found and (known := _recall(item)):
            device = device or known.device
            if known.device == device:
                found.add(known)
    return found


def start_comparison(
    tensors: Iterable[Known], vouched_keys: Container[str] = ()
) -> comparison.Comparison | None:
    """None if there is nothing to wait for. Under capture, the graph compares them all instead."""
    pairs = {known: known.pair for known in tensors if known.pair}
    if pairs and comparison.is_capturing(next(iter(pairs.values()))[0]):
        comparison.assert_in_graph(list(pairs.values()))
        # Holding a tensor that a graph has made would keep that graph's memory pool for good.
        _read_by_graphs.update(known for known in pairs if not known.belongs_to_graph)
        for known in pairs:
            registry.pin(next(iter(known.by_block_size.values())).handle)
        return None
    doubtful = [
        pair
        for known, pair in pairs.items()
        if not (known.records_edits and known.key in vouched_keys)
    ]
    return comparison.Comparison(doubtful) if doubtful else None


def _is_current(known: Known) -> bool:
    if confirmed.tensors is None or known not in confirmed.tensors:
        compared = start_comparison([known])
        if compared and not compared.wait():
            return False
        if confirmed.tensors is not None:
            confirmed.tensors.add(known)
    return True


def read_layout(
    name: str,
    given: AnyLayout,
    block_size: BlockSize,
    data: Tensor | None,
    may_have_heads: bool = False,
    any_block: bool = False,
) -> Layout:
    """A layout tensor must be on the device of `data`, if there is any.

    Its blocks are standard, and so must those of a Layout be without `any_block`.
    """
    if isinstance(given, Layout):
        if type(block_size) is not int or given.block_size != block_size:
            _check_block_size(name, given, block_size)
        if not any_block:
            _blocks.standard(name, given.block_size)
        return given
    if not may_have_heads and getattr(given, "ndim", 3) == 4:
        raise _has_heads(name, given)
    # The short way, for a tensor that has passed the checks of the long one before.
    if not is_dynamo_compiling() and type(block_size) is int:
        known = _known.get(id(given))
        if (
            known is not None
            and known in (confirmed.tensors or ())
            and known.is_contiguous
            and (data is None or data.device == known.device)
            and block_size in known.by_block_size
        ):
            return known.by_block_size[block_size]
    return _from_tensor(name, given, _numbers.block_size(block_size), data)


def read_grid(name: str, given: AnyLayout) -> Layout:
    """For the functions that take no block size."""
    return given if isinstance(given, Layout) else read_layout(name, given, _ANY_BLOCK_SIZE, None)


def _check_block_size(name: str, layout: Layout, block_size: BlockSize) -> None:
    if layout.block_size != _blocks.read(block_size, "sparsity_block_size"):
        raise ValueError(
            f"{name} has blocks of {layout.block_size}, but the block size given is {block_size}"
        )


@untraced
def _from_tensor(name: str, tensor: Tensor, size: int, data: Tensor | None) -> Layout:
    known = _recall(tensor)
    layout = known.layout(size) if known and _is_current(known) else _read(name, tensor, size)
    _check_place(name, tensor, data)
    return layout


def _has_heads(name: str, tensor: Tensor) -> ValueError:
    return ValueError(f"{name} has shape {tuple(tensor.shape)}, but needs exactly 3 dimensions")


def _check_place(name: str, tensor: Tensor, data: Tensor | None) -> None:
    if data is not None and data.device != tensor.device:
        raise ValueError(
            f"{name} is on {tensor.device} and the data on {data.device}, but they must be on the "
            "same device"
        )
    if not tensor.is_contiguous() and switches.validation:
        raise ValueError(f"{name} has strides {tensor.stride()}, but must be contiguous")


def is_gpu_tensor(given: object) -> TypeGuard[Tensor]:
    return isinstance(given, Tensor) and comparison.is_on_gpu(given)


def check_unread(name: str, tensor: Tensor, data: Tensor, may_have_heads: bool = False) -> None:
    """The checks of `read_layout` that need no values."""
    if not may_have_heads and tensor.ndim == 4:
        raise _has_heads(name, tensor)
    check_mask(name, tensor)
    _check_place(name, tensor, data)


def shared_mask(layout: Layout, device: torch.device, dtype: torch.dtype = torch.bool) -> Tensor:
    """The layout's own copy of its mask, which nothing may write."""
    return registry.tensor_of(
        layout.handle, ("mask", device, dtype), lambda: layout.to_mask().to(dtype).to(device)
    )


@untraced
def to_tensor(layout: Layout, device: torch.device, dtype: torch.dtype = torch.bool) -> Tensor:
    """A new tensor, which later calls need not read."""
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False):  # So that it has a version.
            return to_tensor(layout, device, dtype)
    master = shared_mask(layout, device, dtype)
    if comparison.is_capturing(master):
        registry.pin(layout.handle)
    tensor = master.clone()
    _remember(tensor, on_whole_blocks(layout, layout.block_size), master)
    return tensor


def publish(cache: dict[str, Any], key: str, model: AnyLayout, layout: Layout) -> None:
    """Has cache[key] hold `layout` in the form of `model`, unless it still does. It never waits."""
    if isinstance(model, Layout):
        cache[key] = layout
        return
    held = _recall(cache.get(key))
    if not (held and held.device == model.device and held.layout(layout.block_size) == layout):
        cache[key] = to_tensor(layout, model.device)


def in_form_of(model: LayoutForm, layout: Layout, dtype: torch.dtype | None = None) -> LayoutForm:
    """`layout` itself if `model` is a Layout, or else as a tensor like `model`."""
    if isinstance(model, Layout):
        return layout
    return to_tensor(layout, model.device, dtype or model.dtype)
