"""CUDA tensors, used in place on PyTorch's current stream and with its allocator."""

from collections.abc import Callable
from ctypes import byref, c_int32, c_void_p
from typing import Any

import torch
from torch import Tensor

from blksp._layout import Layout
from blksp._runtime import abi
from blksp._runtime.device import Device, describe, readable, span_bytes
from blksp._runtime.handles import registry
from blksp._runtime.library import check, create, lib
from blksp._runtime.reports import check_bounds
from blksp._runtime.torch_internals import (
    current_device,
    current_stream,
    empty_on_current_device,
    is_stream_capturing,
)

MOST_BUFFERS = 8192


class CudaDevice(Device):
    waits = False

    def __init__(self, device: torch.device) -> None:
        super().__init__(create(lib.cuda_context_create, device.index, None))
        self._device = device
        self._index = device.index
        self._stream = 0
        # A wrapped buffer is just an address and a size, and PyTorch's allocator repeats those.
        self._buffers: dict[tuple[int, int], int] = {}
        self._dense: dict[tuple[Any, ...], bytes] = {}  # Descriptions, which repeat likewise.
        # Copies and scratch must not return to the allocator before their kernels are enqueued.
        self._in_use: list[Tensor] = []
        self._allocation_error: BaseException | None = None
        self._bounds_report: int | None = None
        self._bounds_found = c_int32()
        self._allocator = abi.Allocator(
            None, abi.Allocate(self._allocate), abi.Release(lambda user, buffer: None)
        )
        check(lib.context_set_allocator(self.context, byref(self._allocator)))

    def input(self, tensor: Tensor | None, layout: Layout | None = None) -> bytes | None:
        if tensor is None:
            return None
        tensor = readable(tensor, layout)
        self._in_use.append(tensor)
        if layout is not None:
            return describe(tensor, self.input_buffer(tensor, tensor.nbytes), self.layout(layout))
        view = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
        described = self._dense.get(view)
        if described is None:
            described = describe(tensor, self.input_buffer(tensor, span_bytes(tensor)), None)
            self._dense[view] = described
        return described

    output = input

    def input_buffer(self, tensor: Tensor, size: int) -> int:
        place = tensor.data_ptr(), size
        buffer = self._buffers.get(place)
        if buffer is None:
            buffer = self._buffers[place] = create(lib.cuda_buffer_wrap, self.context, *place)
        return buffer

    output_buffer = input_buffer

    def layout(self, layout: Layout | None) -> int | None:
        if layout is None:
            return None
        if self.is_capturing:
            registry.pin(layout.handle)
        return layout.handle.pointer

    def call(self, function: Callable[..., int], *arguments: Any) -> None:
        status = function(self.context, *arguments)
        if status == abi.OK:
            return
        if status == abi.DEVICE_MEMORY and not (self._allocation_error or self.is_capturing):
            # Tables and kernels take memory from the driver, and PyTorch may hold all of it.
            torch.cuda.empty_cache()
            status = function(self.context, *arguments)
        if self._allocation_error:
            raise self._allocation_error
        check(status)

    def bounds_report(self) -> int | None:
        """It lies in pinned memory, so that looking at it costs nothing."""
        if self._bounds_report is None and not self.is_capturing:
            self._record = torch.empty(
                abi.REPORT_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True
            )
            address = self._record.data_ptr()
            buffer = create(lib.cuda_buffer_wrap, self.context, address, abi.REPORT_BYTES)
            self._bounds_report = create(lib.index_report_wrap, self.context, buffer)
            self._bounds_found = c_int32.from_address(address)
        return self._bounds_report

    def _new_tensor(
        self,
        model: Tensor | None,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: torch.dtype,
    ) -> Tensor:
        if current_device() == self._index:
            return empty_on_current_device(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=self._device)

    def _begin(self) -> None:
        stream = current_stream(self._index)
        if stream != self._stream:
            check(lib.cuda_set_stream(self.context, stream))
            self._stream = stream
        # The default stream cannot be captured.
        is_capturing = stream != 0 and is_stream_capturing()
        if is_capturing != self.is_capturing:
            check(lib.context_hold_plans(self.context, is_capturing))
            self.is_capturing = is_capturing
        if self._bounds_found.value and self._bounds_report and not is_capturing:
            torch.cuda.synchronize(self._device)  # Other streams may report the same fault.
            check_bounds(self, self._bounds_report)

    def _end(self) -> None:
        self._in_use.clear()
        self._allocation_error = None
        if len(self._buffers) > MOST_BUFFERS or len(self._dense) > MOST_BUFFERS:
            self._dense.clear()
            while self._buffers:
                lib.buffer_release(self._buffers.popitem()[1])

    def _allocate(self, user: int | None, context: int, size: int, out: int) -> int:
        try:
            scratch = self._new_tensor(None, (size,), (1,), torch.uint8)
            self._in_use.append(scratch)
            c_void_p.from_address(out).value = self.input_buffer(scratch, size)
        except BaseException as error:  # It cannot pass through C, so `call` raises it.
            self._allocation_error = error
            return abi.DEVICE_MEMORY
        return abi.OK
