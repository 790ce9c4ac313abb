"""Whether GPU tensors still hold what the host has read from them.

The tests replace `is_on_gpu` and `is_capturing`, so that CPU tensors take the same paths.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from blksp._runtime.torch_internals import (
    assert_async,
    concatenate,
    current_stream,
    is_stream_capturing,
    unobserved,
)

Pair = tuple[Tensor, Tensor]  # A tensor, and the values that it should hold.


def is_on_gpu(tensor: Tensor) -> bool:
    """Any other is read in each call, which copies all its operands and waits anyway."""
    return tensor.is_cuda


def is_capturing(tensor: Tensor) -> bool:
    # The default stream cannot be captured, and costs no question to the driver.
    return tensor.is_cuda and current_stream(tensor.get_device()) != 0 and is_stream_capturing()


def _are_equal(pairs: Sequence[Pair]) -> Tensor:
    found, expected = pairs[0] if len(pairs) == 1 else map(concatenate, zip(*pairs, strict=True))
    return torch.eq(found, expected).all()


class Comparison:
    """Compares pairs of one device, in the order of its current stream."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self._done = None
        with unobserved():
            verdict = _are_equal(pairs)
            self._verdict = verdict.to("cpu", non_blocking=verdict.is_cuda)  # Into pinned memory.
            if verdict.is_cuda:
                self._done = torch.cuda.current_stream(verdict.get_device()).record_event()

    def wait(self) -> bool:
        """Whether all were equal. Work that was enqueued later goes on."""
        if self._done is not None:
            self._done.synchronize()
        with unobserved():
            return bool(self._verdict)


def assert_on_device(pairs: Sequence[Pair], message: str) -> None:
    """Does not wait. If a pair differs, no later work on the device gives a result."""
    with unobserved():
        assert_async(_are_equal(pairs), message)


def assert_in_graph(pairs: Sequence[Pair]) -> None:
    """Has each replay of the graph under capture compare the pairs, which must outlive it."""
    fault = "a layout tensor or a layer's pattern has changed since this CUDA graph was captured"
    assert_on_device(pairs, "blksp: " + fault)
