"""Tensors that the library cannot reach: each call copies them to its device and back."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from blksp._layout import Layout
from blksp._runtime.device import Device, describe, readable, span_bytes
from blksp._runtime.library import check, create, lib


class StagedDevice(Device):
    def __init__(self) -> None:
        # Without a selector, the library reads the variable itself and names it in errors.
        selector = None if os.environ.get("BLKSP_DEVICE") else b"opencl"
        super().__init__(create(lib.context_create, selector, None))
        self._buffers: list[int] = []
        self._outputs: list[tuple[Tensor, int]] = []

    def input(self, tensor: Tensor | None, layout: Layout | None = None) -> bytes | None:
        if tensor is None:
            return None
        on_host = readable(tensor, layout).cpu()
        buffer = self.input_buffer(on_host, span_bytes(on_host))
        return describe(on_host, buffer, self.layout(layout))

    def output(self, tensor: Tensor | None, layout: Layout | None = None) -> bytes | None:
        if tensor is None:
            return None
        return describe(tensor, self.output_buffer(tensor, tensor.nbytes), self.layout(layout))

    def input_buffer(self, tensor: Tensor, size: int) -> int:
        buffer = self._new_buffer(size)
        check(lib.buffer_write(self.context, buffer, 0, tensor.data_ptr(), size))
        return buffer

    def output_buffer(self, tensor: Tensor, size: int) -> int:
        self._outputs.append((tensor, self._new_buffer(size)))
        return self._buffers[-1]

    def call(self, function: Callable[..., int], *arguments: Any) -> None:
        check(function(self.context, *arguments))
        while self._outputs:
            tensor, buffer = self._outputs.pop()
            on_host = tensor if tensor.is_cpu else torch.empty_like(tensor, device="cpu")
            check(lib.buffer_read(self.context, buffer, 0, on_host.data_ptr(), on_host.nbytes))
            if tensor is not on_host:
                tensor.copy_(on_host)

    def _end(self) -> None:
        self._outputs.clear()
        while self._buffers:
            lib.buffer_release(self._buffers.pop())

    def _new_buffer(self, size: int) -> int:
        self._buffers.append(create(lib.buffer_create, self.context, size))
        return self._buffers[-1]
