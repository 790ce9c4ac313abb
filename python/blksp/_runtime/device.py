"""What an operation needs of a device: a way to describe its tensors, and a call to make."""

import threading
import warnings
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from blksp._layout import Layout
from blksp._runtime import abi
from blksp._runtime.library import create, lib

R = TypeVar("R")

Description = bytes | int | None  # A blksp_tensor, or its address.


class Replay(NamedTuple):
    """A call of the library, whose tensors are described in memory that can be rewritten."""

    device: "Device"
    function: Callable[..., int]
    arguments: tuple[Any, ...]
    inputs: list[tuple[c_void_p, int, int]]  # A description's buffer, which tensor, its bytes.
    outputs: list[tuple[c_void_p, int, tuple[int, ...], tuple[int, ...], torch.dtype, type]]
    pick: Callable[[list[Tensor]], Any]  # The result, from the outputs.


class Device:
    """A context of the library. One thread at a time runs an operation on it, through `run`.

    Without a context it serves fake and meta tensors: results are allocated, but not computed.
    """

    is_capturing = False  # Into a CUDA graph, where nothing may wait for the device.
    waits = True  # For the results of each call.

    def __init__(self, context: int = 0) -> None:
        self.context = context
        self.computes = context != 0
        self._lock = threading.RLock()
        self._report = 0
        self._notice: bytes | None = None

    @property
    def can_read_values(self) -> bool:
        return self.computes and not self.is_capturing

    def run(self, operation: Callable[..., R], arguments: Sequence[Any] = ()) -> R:
        """Calls operation(self, *arguments), which alone may use the other methods."""
        with self._lock:
            try:
                self._begin()
                result = operation(self, *arguments)
            finally:
                self._end()
            # Any first plan may fail a self-test, and the slower tier would otherwise go unseen.
            notice = lib.context_notice(self.context) if self.computes else None
            if notice and notice != self._notice:
                self._notice = notice
                warnings.warn(f"blksp: {notice.decode(errors='replace')}", stacklevel=2)
        return result

    def repeat(self, replay: Replay, tensors: Sequence[Tensor]) -> Any:
        """Makes the call on these tensors. Under capture it gives None: layouts must be pinned."""
        _, function, arguments, inputs, outputs, pick = replay
        with self._lock:
            try:
                self._begin()
                if self.is_capturing:
                    return None
                for field, position, size in inputs:
                    field.value = self.input_buffer(tensors[position], size)
                made = []
                for field, size, shape, strides, dtype, kind in outputs:
                    tensor = self._new_tensor(tensors[0], shape, strides, dtype)
                    field.value = self.output_buffer(tensor, size)
                    if kind is not Tensor:
                        tensor.__class__ = kind
                    made.append(tensor)
                self.call(function, *arguments)
            finally:
                self._end()
        return pick(made)

    def input(self, tensor: Tensor | None, layout: Layout | None = None) -> Description:
        """The blksp_tensor of a tensor that is compressed on `layout`, or else dense."""
        return None

    def output(self, tensor: Tensor | None, layout: Layout | None = None) -> Description:
        """The same for a new tensor without gaps, which the next `call` fills."""
        return None

    def input_buffer(self, tensor: Tensor, size: int) -> int:
        """A blksp_buffer of so many bytes from the tensor's first element on."""
        return 0

    def output_buffer(self, tensor: Tensor, size: int) -> int:
        return 0

    def layout(self, layout: Layout | None) -> int | None:
        return layout.handle.pointer if layout and self.computes else None

    def call(self, function: Callable[..., int], *arguments: Any) -> None:
        """Calls a function of the library whose first parameter is the context."""

    def index_report(self) -> int:
        if not self._report:
            self._report = create(lib.index_report_create, self.context)
        return self._report

    def bounds_report(self) -> int | None:
        """For lengths and ends. A device that does not wait reads it before each operation."""
        return self.index_report() if self.computes else None

    def _new_tensor(
        self, model: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
    ) -> Tensor:
        return model.new_empty_strided(shape, strides, dtype=dtype)

    def _begin(self) -> None:
        """Prepares for an operation."""

    def _end(self) -> None:
        """Lets go of what an operation used, also after a failure."""


def readable(tensor: Tensor, layout: Layout | None) -> Tensor:
    """The tensor, or a copy if the library could not read its memory as it is."""
    if tensor.is_neg():
        tensor = tensor.resolve_neg()
    return tensor if layout is None else tensor.contiguous()


def describe(tensor: Tensor, buffer: int, layout: int | None) -> bytes:
    """The blksp_tensor of data at the start of a buffer."""
    dtype = abi.DTYPES[tensor.dtype]
    if layout:
        return abi.COMPRESSED_TENSOR.pack(buffer, 0, dtype, 0, layout)
    unused = (0,) * (abi.MAX_RANK - tensor.ndim)
    return abi.DENSE_TENSOR.pack(
        buffer, 0, dtype, tensor.ndim, 0, *tensor.shape, *unused, *tensor.stride(), *unused
    )


def span_bytes(tensor: Tensor) -> int:
    """From a tensor's first element to the end of its last."""
    if tensor.is_contiguous():
        return tensor.nbytes
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return (1 + sum((extent - 1) * stride for extent, stride in steps)) * tensor.itemsize
