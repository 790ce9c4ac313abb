"""Spares a repeated call its checks and preparations, which cost more than a small kernel.

Calls with one signature differ only in the addresses and the values of their tensors. The second
is recorded, and the later ones go straight to the library. None may need a gradient.
"""

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

from blksp._layout import Layout
from blksp._runtime.device import Replay
from blksp._runtime.primitive import PLAIN_TYPES
from blksp._runtime.recorder import Recorder, current
from blksp._runtime.torch_internals import (
    is_any_autocast_on,
    is_dispatcher_watched,
    is_forward_ad_on,
    tensor_guards,
)
from blksp._switches import allows_tf32, switches

R = TypeVar("R")
Prepared = Callable[[tuple[Any, ...], dict[str, Any]], R]

MOST_SIGNATURES = 1024

containers: set[type] = set()  # Classes whose attributes are arguments.

_SCALARS = frozenset({bool, int, float, str})
_known: dict[tuple[Any, ...], Replay | bool] = {}  # True if its next call is to be recorded.
_latest: dict[tuple[Any, ...], tuple[Callable[..., bool], bool, Replay]] = {}  # For `run_layer`.


def _forget() -> None:
    _known.clear()
    _latest.clear()


os.register_at_fork(after_in_child=_forget)  # Their devices stay behind.


def _sign(
    items: Iterable[Any], signature: list[Any], tensors: list[Tensor], layouts: list[Layout]
) -> bool:
    for item in items:
        kind = type(item)
        if item is None:
            signature.append(None)
        elif kind in PLAIN_TYPES:
            if item.requires_grad and torch.is_grad_enabled():
                return False
            dtype = item.dtype
            signature += dtype, item.shape, item.stride(), item.device, item.is_neg()
            if dtype is torch.float32:
                signature.append(allows_tf32(item))
            tensors.append(item)
        elif kind in _SCALARS:
            signature += kind, item
        elif kind is Layout:  # A record must not keep it alive, so another may get its address.
            signature += kind, item.number, item.handle.pointer
            layouts.append(item)
        elif kind is tuple or kind in containers:
            parts = item if kind is tuple else vars(item).values()
            signature += kind, len(parts)
            if not _sign(parts, signature, tensors, layouts):
                return False
        else:
            return False
    return True


def run(function: Prepared[R], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> R:
    """function(arguments, keywords), which must not change the library's outputs in place."""
    if current.recorder or is_dispatcher_watched() or is_any_autocast_on() or is_forward_ad_on():
        return function(arguments, keywords)
    signature = [function, *keywords, switches.validation, switches.contiguous]
    tensors: list[Tensor] = []
    layouts: list[Layout] = []
    try:
        is_signed = _sign((*arguments, *keywords.values()), signature, tensors, layouts)
        addresses = [*map(Tensor.data_ptr, tensors)]
    except RuntimeError:  # A sparse or nested tensor, or one of vmap's.
        is_signed = False
    if not (is_signed and tensors):
        return function(arguments, keywords)
    # A record cannot tell arguments of one address apart.
    signature += map(addresses.index, addresses)
    known = _known.get(key := tuple(signature))
    if type(known) is Replay:
        current.replay = known
        result: R | None = known.device.repeat(known, tensors)
        if result is not None:
            return result
    elif known:
        current.recorder = recorder = Recorder(tensors, layouts)
        try:
            result = function(arguments, keywords)
        finally:
            current.recorder = None
        current.replay = recorder.finish(result)
        _known[key] = current.replay or False
        return result
    elif known is None:
        if len(_known) >= MOST_SIGNATURES:
            _forget()
        _known[key] = True
    return function(arguments, keywords)


def run_layer(function: Callable[..., Tensor], layout: Layout, *tensors: Tensor) -> Tensor:
    """function(layout, *tensors), which is `replayed`. No tracer may be active.

    A small layer's kernel takes less time than a signature. So the layout's latest replay is tried
    first, behind the guards of PyTorch's compiler, which check all tensors in one step.
    """
    modes = torch.is_grad_enabled(), is_forward_ad_on(), switches.validation, switches.contiguous
    key = function, layout.number, layout.handle.pointer, len(tensors), modes
    if latest := _latest.get(key):
        are_alike, tf32, replay = latest
        if are_alike(*tensors) and allows_tf32(tensors[0]) == tf32:
            result: Tensor | None = replay.device.repeat(replay, tensors)
            if result is not None:
                return result
    current.replay = None
    result = function(layout, *tensors)
    made = current.replay
    # A record of tensors that shared an address does not serve for others.
    if made and len({position for _, position, _ in made.inputs}) == len(tensors):
        _latest[key] = tensor_guards(tensors), allows_tf32(tensors[0]), made
    return result
