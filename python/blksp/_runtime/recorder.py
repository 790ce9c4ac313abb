"""Notes what a call asks of its device, so that it can be made again on other tensors."""

import threading
from collections.abc import Callable, Sequence
from ctypes import addressof, c_void_p, create_string_buffer
from operator import itemgetter
from typing import Any

from torch import Tensor

from blksp._layout import Layout
from blksp._runtime.device import Description, Device, Replay, readable, span_bytes

# These answer the same in each call. Any other question to the device may be about values.
_CONSTANT = frozenset({"bounds_report", "computes", "waits"})


class _Current(threading.local):
    recorder: "Recorder | None" = None
    replay: Replay | None = None  # The one that the latest call took or made.


current = _Current()


class Recorder:
    """Stands between the operations of one call and their device."""

    def __init__(self, tensors: Sequence[Tensor], layouts: Sequence[Layout]) -> None:
        self._addresses = [tensor.data_ptr() for tensor in tensors]
        self._unread = list(self._addresses)
        self._handles = [layout.handle for layout in layouts]
        self._inputs: list[tuple[c_void_p, int, int]] = []
        self._outputs: list[tuple[c_void_p, Tensor]] = []
        self._calls: list[tuple[Callable[..., int], tuple[Any, ...]]] = []
        self._repeats = 0 not in self._addresses  # Empty tensors cannot be told apart.

    def run(self, device: Device, operation: Callable[..., Any], *arguments: Any) -> Any:
        self._device = device
        # Others go through a copy on the host, which has strides of its own.
        is_in_place = arguments[0].is_cpu or not device.waits
        self._repeats &= device.computes and is_in_place and not device.is_capturing
        return operation(self, *arguments)

    def __getattr__(self, name: str) -> Any:
        self._repeats &= name in _CONSTANT
        return getattr(self._device, name)

    def input(self, tensor: Tensor | None, layout: Layout | None = None) -> Description:
        if tensor is not None and self._repeats:
            tensor = readable(tensor, layout)
            self._repeats = tensor.data_ptr() in self._addresses  # Or PyTorch has computed it.
        described = self._device.input(tensor, layout)
        if tensor is None or not self._repeats:
            return described
        address, field = tensor.data_ptr(), self._keep(described, layout)
        self._inputs.append((field, self._addresses.index(address), span_bytes(tensor)))
        if address in self._unread:
            self._unread.remove(address)
        return addressof(field)

    def output(self, tensor: Tensor | None, layout: Layout | None = None) -> Description:
        described = self._device.output(tensor, layout)
        if tensor is None or not self._repeats:
            return described
        self._outputs.append((self._keep(described, layout), tensor))
        return addressof(self._outputs[-1][0])

    def layout(self, layout: Layout | None) -> int | None:
        # Any other may have been read from a tensor, and nothing keeps it alive.
        self._repeats &= layout is None or layout.handle in self._handles
        return self._device.layout(layout)

    def call(self, function: Callable[..., int], *arguments: Any) -> None:
        self._calls.append((function, arguments))
        self._device.call(function, *arguments)

    def finish(self, result: Any) -> Replay | None:
        """None unless the call was one of the library's and no more: from arguments to results."""
        if not self._repeats or self._unread or len(self._calls) != 1:
            return None
        tensors = [tensor for _, tensor in self._outputs]
        wholes = [(x.data_ptr(), x.nbytes) for x in tensors]
        positions = []
        for x in result if isinstance(result, tuple) else (result,):
            if not (isinstance(x, Tensor) and x.numel() and (x.data_ptr(), x.nbytes) in wholes):
                return None
            positions.append(wholes.index((x.data_ptr(), x.nbytes)))
            tensors[positions[-1]] = x  # It may be a view of another shape.
        outputs = [
            (field, x.nbytes, tuple(x.shape), x.stride(), x.dtype, type(x))
            for (field, _), x in zip(self._outputs, tensors, strict=True)
        ]
        pick = itemgetter(*positions)
        return Replay(self._device, *self._calls[0], self._inputs, outputs, pick)

    def _keep(self, described: Any, layout: Layout | None) -> c_void_p:
        """The first field of a copy of a blksp_tensor, which is its buffer."""
        self.layout(layout)
        return c_void_p.from_buffer(create_string_buffer(described))
