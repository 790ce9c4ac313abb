"""The library's layouts: one handle for each distinct pattern, and how long it lives.

Plans and device tables belong to handles, so equal layouts from any source share them.
"""

import hashlib
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from ctypes import c_int32

import torch

from blksp import _blocks
from blksp._runtime import abi
from blksp._runtime.library import lib
from blksp._runtime.torch_internals import sizes_only, unobserved

# Handles that nobody refers to are kept within these limits, in case the pattern comes again.
MOST_RECENT_HANDLES = 1024
MOST_RECENT_BYTES = 256 << 20
_BYTES_PER_ENTRY = 64  # Of a block or a line: a rough sum of the host's and the device's tables.


class Handle:
    """Owns a blksp_layout. `key` is a digest of its blocks, then its heads, in every process.

    `number` says the same as an int64, by which compiled code names the layout.
    """

    # torch.compile lets a tensor's sizes vary wherever it finds it, but not a module's ints.
    sizes: torch.Tensor

    def __init__(self, pointer: int) -> None:
        release = weakref.finalize(self, _release, pointer, os.getpid())
        release.atexit = False  # type: ignore[misc]
        self.pointer = pointer
        self.info = info = abi.LayoutInfo.from_address(lib.layout_get_info(pointer))
        self.shape = (info.shape.batch, info.shape.rows, info.shape.columns)
        digest = hashlib.sha256(repr((self.shape, info.shape.block)).encode())
        for name in ("row_offsets", "column_indices"):
            digest.update(self.table(name))
        self.key = digest.hexdigest()[:32] + (str(info.heads) if info.heads else "")
        self.number: int = (int(self.key[:16], 16) >> 2) + info.heads
        size = _blocks.of_sides(info.block_height, info.block_width)
        self.fields = self.shape, size, info.block_count, info.heads, self.number
        self.tensors: dict[Hashable, torch.Tensor] = {}
        lines = info.shape.batch * (info.block_rows + info.block_columns)
        self.bytes: int = _BYTES_PER_ENTRY * (info.block_count + lines)

    def table(self, name: str) -> bytearray:
        """A copy of an array of blksp_layout_info."""
        info = self.info
        lines = {"row_offsets": info.block_rows, "column_offsets": info.block_columns}
        count = info.shape.batch * lines[name] + 1 if name in lines else info.block_count
        return bytearray((c_int32 * count).from_address(getattr(info, name)) if count else b"")


def _release(pointer: int, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must not touch its parent's devices.
        lib.layout_release(pointer)


class Registry:
    def __init__(self) -> None:
        self._alive: weakref.WeakValueDictionary[str, Handle] = weakref.WeakValueDictionary()
        self._numbered: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
        self._recent: OrderedDict[str, tuple[Handle, int]] = OrderedDict()
        self._recent_bytes = 0
        self._pinned: set[Handle] = set()
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.RLock()

    def adopt(self, pointer: int) -> Handle:
        """Takes over a new blksp_layout, and gives the handle of its pattern."""
        new = Handle(pointer)
        with self._lock:
            handle = self._alive.get(new.key)
            if handle is None:
                new.sizes = sizes_only(new.number, new.info.block_count, *new.shape)
                handle = self._alive[new.key] = self._numbered[new.number] = new
            return self.touch(handle)

    def find(self, key: str) -> Handle | None:
        return self._alive.get(key)

    def find_number(self, number: int) -> Handle | None:
        return self._numbered.get(number)

    def touch(self, handle: Handle) -> Handle:
        """Makes it the most recent, at its present size."""
        with self._lock:
            _, counted = self._recent.pop(handle.key, (handle, 0))
            self._recent[handle.key] = handle, handle.bytes
            self._recent_bytes += handle.bytes - counted
            while len(self._recent) > MOST_RECENT_HANDLES or (
                self._recent_bytes > MOST_RECENT_BYTES and len(self._recent) > 1
            ):
                self._recent_bytes -= self._recent.popitem(last=False)[1][1]
        return handle

    def tensor_of(
        self, handle: Handle, name: Hashable, make: Callable[[], torch.Tensor]
    ) -> torch.Tensor:
        """Made once and kept with the handle, so nothing may write it."""
        tensor = handle.tensors.get(name)
        if tensor is None:
            with unobserved():
                tensor = handle.tensors.setdefault(name, make())
            handle.bytes += tensor.nbytes
            self.touch(handle)
        return tensor

    def pin(self, handle: Handle) -> None:
        """Keeps it for good. Compiled code and CUDA graphs do not tell when they are gone."""
        self._pinned.add(handle)


registry = Registry()
os.register_at_fork(after_in_child=registry.renew_lock)
