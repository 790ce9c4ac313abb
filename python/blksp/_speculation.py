"""Runs a call on the patterns that its GPU layout tensors held before, while they are compared.

The operation is enqueued behind the comparison, so the GPU has work while the host waits for the
verdict. If a tensor has changed, the call's result or error is dropped and it runs again.
"""

import threading
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from torch.compiler import is_dynamo_compiling

from blksp._layout_tensors import Known, confirmed, recall_all, start_comparison
from blksp._runtime.library import EarlierCallError
from blksp._runtime.torch_internals import are_saved_tensors_watched, is_dispatcher_watched

R = TypeVar("R")

MOST_PATTERNS_OF_A_CACHE = 1024


class _Effects(threading.local):
    made: list[Any] | None = None  # By `once`, in a speculative run.
    owed: list[Any] | None = None  # To the run that repeats it.


_effects = _Effects()


def once(function: Callable[..., R], *arguments: Any) -> R:
    """For a side effect that does not depend on layouts: a repeated call gets the first result."""
    if is_dynamo_compiling():
        return function(*arguments)
    if _effects.owed:
        earlier: R = _effects.owed.pop(0)
        return earlier
    # It may be the user's code, whose own calls are no part of this one.
    made, tensors = _effects.made, confirmed.tensors
    _effects.made = confirmed.tensors = None
    try:
        result = function(*arguments)
    finally:
        _effects.made, confirmed.tensors = made, tensors
    if made is not None:
        made.append(result)
    return result


def run(
    function: Callable[..., R],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    items: Collection[Any],
) -> R:
    """Makes the call, with one comparison for all the layout tensors among `items`."""
    if confirmed.tensors is not None:  # One public function has called another.
        return function(*arguments, **keywords)
    confirmed.tensors = tensors = recall_all(items)
    try:
        for item in items:
            if isinstance(item, dict):
                return _run_with_cache(function, arguments, keywords, tensors, item)
        if not tensors:
            return function(*arguments, **keywords)
        return _speculate(function, arguments, keywords, tensors)
    finally:
        confirmed.tensors = None


def _run_with_cache(
    function: Callable[..., R],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    tensors: set[Known],
    cache: dict[str, Any],
) -> R:
    """A cache vouches for the patterns that it has seen. It is never filled speculatively."""
    seen = cache.get("patterns", ())
    comparison = start_comparison(tensors, seen) if tensors else None
    if comparison and not comparison.wait():
        tensors.clear()
    result = function(*arguments, **keywords)
    if new := {known.key for known in tensors if known.key not in seen}:
        cache["patterns"] = new.union(seen) if len(seen) < MOST_PATTERNS_OF_A_CACHE else new
    return result


def _speculate(
    function: Callable[..., R],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    tensors: set[Known],
) -> R:
    comparison = start_comparison(tensors)
    # Tracers would record both runs, and activation checkpointing would count both.
    if comparison is None or is_dispatcher_watched() or are_saved_tensors_watched():
        if comparison and not comparison.wait():
            tensors.clear()
        return function(*arguments, **keywords)
    made = _effects.made = []
    try:
        try:
            result = function(*arguments, **keywords)
        except Exception as error:
            if isinstance(error, EarlierCallError) or comparison.wait():
                raise
        else:
            if comparison.wait():
                return result
            del result  # The second run may need its memory.
        tensors.clear()  # Each is now compared as it is read.
        _effects.made, _effects.owed = None, made
        return function(*arguments, **keywords)
    finally:
        _effects.made = _effects.owed = None
