"""A layer's pattern is a buffer, which anyone may write, and a `Layout`, which must follow it.

The buffer has the coordinates of the blocks, since a mask would grow with the whole grid. They are
binary digits, since a moving average of a model's buffers would truncate integers to other blocks.

A warm layer must not wait for a comparison, and collectives leave the version counter as it is.
So a GPU buffer is marked after each comparison, and compared again when it has lost the mark.

A pointer that was exported earlier writes without asking. So a buffer is not marked while anything
else holds it, as an export does. Its `twin`, the layer's empty buffer, goes wherever it goes, and
so tells how many holders are usual.

A bare address has no holder, and whoever had write access may have kept one. So only a private
buffer, whose mark nothing else has ever taken, goes unchecked. The device checks any other.
"""

import operator
import threading
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, nn

from blksp._layout import Layout
from blksp._runtime import comparison
from blksp._runtime.handles import registry
from blksp._runtime.torch_internals import (
    active_ddp_module,
    constant_when_traced,
    count_holders,
    has_values,
    is_marked_unwritten,
    mark_unwritten,
    unobserved,
)

# Modules with a buffer `pattern`, whose property `layout` follows it.
layers: WeakSet[nn.Module] = WeakSet()

Claim = tuple[Tensor, Layout, bool]  # True if something else holds the buffer.

_UNSEEN = (
    "blksp: a layer's pattern was written through an address that was taken earlier: read "
    "layer.layout after such a write"
)

_lock = threading.Lock()
_read_by_graphs: list[Tensor] = []  # Replaced buffers. A graph does not tell when it is gone.
# The buffers, by their ids, that were compared together in a wrapper's running forward.
_batches: WeakKeyDictionary[nn.Module, dict[int, Claim]] = WeakKeyDictionary()


def new_buffer(layout: Layout, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # So that it can be written in any mode.
        buffer = torch.empty(_shape(layout), dtype=torch.bool, device=device)
    _fill(buffer, layout)
    _make_private(buffer)
    return buffer


def note_original(buffer: Tensor) -> None:
    """Before a layer is copied. Notes stay with a storage, and so tell it from its copies."""
    if has_values(buffer):
        vars(buffer.untyped_storage()).setdefault("blksp_layouts", {})


def adopt_copy(buffer: Tensor) -> None:
    if has_values(buffer) and not hasattr(buffer.untyped_storage(), "blksp_layouts"):
        _make_private(buffer)


def _make_private(buffer: Tensor) -> None:
    if has_values(buffer) and comparison.is_on_gpu(buffer):
        mark_unwritten(buffer)
        vars(buffer.untyped_storage()).update(blksp_private=True, blksp_layouts={})


def _is_private(buffer: Tensor) -> bool:
    return is_marked_unwritten(buffer) and hasattr(buffer.untyped_storage(), "blksp_private")


def _fill(buffer: Tensor, layout: Layout) -> None:
    if has_values(buffer):
        is_private = _is_private(buffer)
        buffer.copy_(_digits(layout))
        if is_private:
            _make_private(buffer)


def write(buffer: Tensor, layout: Layout) -> Tensor:
    """The buffer with `layout` in it, or a new one for another number of blocks.

    Either way, a CUDA graph that compares the old one sees a change.
    """
    if fits(buffer, layout):
        _fill(buffer, layout)
        return buffer
    new = new_buffer(layout, buffer.device)
    retire(buffer)
    return new


def retire(buffer: Tensor) -> None:
    """For a buffer that is being replaced: a CUDA graph that compares it fails from now on."""
    if has_values(buffer) and hasattr(buffer.untyped_storage(), "blksp_captured"):
        compared = buffer if buffer.numel() else _stand_ins(buffer)[0]
        _read_by_graphs.append(compared.data.logical_not_())


def _stand_ins(buffer: Tensor) -> comparison.Pair:
    """Two equal flags, which a graph compares in the place of a buffer without blocks."""
    notes: dict[str, comparison.Pair] = vars(buffer.untyped_storage())
    if "blksp_stand_ins" not in notes:
        with unobserved(), torch.inference_mode(False):
            flags = buffer.new_zeros(2)
            notes["blksp_stand_ins"] = flags[0], flags[1]
    return notes["blksp_stand_ins"]


def holds(buffer: Tensor, twin: Tensor, layout: Layout, may_wait: bool = False) -> bool:
    """Whether the buffer has the blocks of `layout`.

    If it shows no sign of a write, the device asserts that, unless `may_wait`. So does a graph.
    """
    notes = vars(buffer.untyped_storage())
    if comparison.is_capturing(buffer) and fits(buffer, layout):
        registry.pin(layout.handle)
        notes["blksp_captured"] = True
        pair = (buffer, _expected(layout, buffer.device)) if buffer.numel() else _stand_ins(buffer)
        comparison.assert_in_graph([pair])
        return True
    last = _last_layout(buffer, notes)
    if (last is layout or last == layout) and is_marked_unwritten(buffer):
        if "blksp_private" in notes:
            return True
        if not may_wait:
            claim = _running_batch().get(id(buffer))
            if claim is None or claim[1] != layout:
                comparison.assert_on_device([(buffer, _expected(layout, buffer.device))], _UNSEEN)
            return True
    if not fits(buffer, layout):
        return False
    if not layout.block_count:  # No memory to mark, and nothing to compare.
        _stand_ins(buffer)  # Made under capture, they would be filled again in each replay.
        return True
    is_held = _is_held(buffer, twin)
    own, others = (buffer, layout, is_held), [] if is_held else _broadcast_with(buffer)
    if others and _confirm([own, *others]):
        _running_batch().update((id(claim[0]), claim) for claim in others)
        return True
    return _confirm([own])


def begin_forward(wrapper: nn.Module) -> None:
    _batches[wrapper] = {}


def _running_batch() -> dict[int, Claim]:
    wrapper = active_ddp_module()
    return {} if wrapper is None else _batches.get(wrapper, {})


def end_forward(wrapper: nn.Module) -> None:
    """One check for a whole batch, which a kept address may have written since its comparison."""
    pairs: dict[torch.device, list[comparison.Pair]] = {}
    for buffer, layout, _ in _batches.pop(wrapper, {}).values():
        last = _last_layout(buffer, vars(buffer.untyped_storage()))
        if last == layout and is_marked_unwritten(buffer):
            pairs.setdefault(buffer.device, []).append((buffer, _expected(layout, buffer.device)))
    for of_device in pairs.values():
        comparison.assert_on_device(of_device, _UNSEEN)


@constant_when_traced
def update_layers(buffer: Tensor) -> None:
    """For compiled code, which has the buffer but cannot name its layer without a guard on it."""
    for layer in list(layers):
        if layer.pattern is buffer:
            _ = layer.layout


def check_compiled(buffer: Tensor, twin: Tensor, layout: Layout) -> None:
    if not holds(buffer, twin, layout):
        update_layers(buffer)
        raise RuntimeError(
            "a layer's pattern was overwritten after this code had been compiled for it: call "
            "again, or change patterns with load_state_dict. An exported program keeps its own"
        )


def _shape(layout: Layout) -> tuple[int, int, int]:
    return layout.block_count, 2, max(layout.grid).bit_length()


def fits(buffer: Tensor, layout: Layout) -> bool:
    return buffer.shape == _shape(layout) and buffer.dtype == torch.bool


def _digits(layout: Layout) -> Tensor:
    with unobserved():
        blocks = coordinates(layout)
        return torch.stack([(blocks >> place & 1).bool() for place in range(_shape(layout)[2])], 2)


def coordinates(layout: Layout) -> Tensor:
    with unobserved():
        offsets, columns = layout.to_bsr()
        return torch.stack([torch.repeat_interleave(offsets.diff()), columns], 1)


def _expected(layout: Layout, device: torch.device) -> Tensor:
    """The layout's own copy of its buffer, which nothing may write."""
    return registry.tensor_of(layout.handle, ("digits", device), lambda: _digits(layout).to(device))


def _place(buffer: Tensor) -> tuple[Any, ...]:
    return buffer.storage_offset(), buffer.shape, buffer.stride()


def _last_layout(buffer: Tensor, notes: dict[str, Any]) -> Layout | None:
    """It is noted on the storage, as the mark is, since layers may share one."""
    layouts: dict[Any, Layout] | None = notes.get("blksp_layouts")
    return layouts.get(_place(buffer)) if layouts else None


def _is_held(buffer: Tensor, twin: Tensor) -> bool:
    return any(map(operator.gt, count_holders(buffer), count_holders(twin)))


def _broadcast_with(buffer: Tensor) -> list[Claim]:
    """DistributedDataParallel writes all buffers before each forward. One wait serves them all."""
    model = active_ddp_module() if comparison.is_on_gpu(buffer) else None
    claims: list[Claim] = []
    layer: Any
    for layer in filter(layers.__contains__, model.modules() if model is not None else ()):
        other, twin = layer.pattern, layer.dense_shape
        if (
            other is not buffer
            and other.device == buffer.device
            and not is_marked_unwritten(other)
            and not _is_held(other, twin)
            and (layout := _last_layout(other, vars(other.untyped_storage())))
        ):
            claims.append((other, layout, False))
    return claims


def _confirm(claims: Sequence[Claim]) -> bool:
    pairs = [(buffer, _expected(layout, buffer.device)) for buffer, layout, _ in claims]
    if not comparison.Comparison(pairs).wait():
        return False
    if comparison.is_on_gpu(claims[0][0]):
        with _lock:
            for buffer, layout, is_held in claims:
                notes = vars(buffer.untyped_storage())
                if not is_marked_unwritten(buffer):
                    notes.pop("blksp_layouts", None)
                    notes.pop("blksp_private", None)
                    if not is_held:
                        mark_unwritten(buffer)
                notes.setdefault("blksp_layouts", {})[_place(buffer)] = layout
    return True
