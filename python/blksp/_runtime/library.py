"""Loads libblksp, and turns its statuses into exceptions."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from blksp._runtime import abi

_EXCEPTIONS: dict[int, type[Exception]] = {
    abi.INVALID_ARGUMENT: ValueError,
    abi.UNSUPPORTED: NotImplementedError,
    abi.HOST_MEMORY: MemoryError,
    abi.DEVICE_MEMORY: torch.OutOfMemoryError,
}


def _find_library() -> str:
    if chosen := os.environ.get("BLKSP_LIBRARY"):
        return chosen
    # An editable installation spreads the package over two folders.
    for folder in sys.modules["blksp"].__path__:
        if (path := Path(folder, "libblksp.so")).exists():
            return str(path)
    raise ImportError(
        "libblksp.so is not in the blksp package: install it with `pip install .`, or set "
        "BLKSP_LIBRARY to the path of a library that you have built"
    )


def _bind() -> SimpleNamespace:
    path = _find_library()
    library = ctypes.CDLL(path)
    library.blksp_version.restype = ctypes.c_char_p
    version = library.blksp_version().decode()
    if version.rpartition(".")[0] != abi.RELEASE:
        raise ImportError(f"{path} is of release {version}, but this package needs {abi.RELEASE}")
    functions = {name: getattr(library, f"blksp_{name}") for name in abi.FUNCTIONS}
    for name, (result, *parameters) in abi.FUNCTIONS.items():
        functions[name].restype, functions[name].argtypes = result, parameters
    return SimpleNamespace(**functions)


lib = _bind()


class EarlierCallError(ValueError):
    """A fault that the device found after its own call had returned. It is raised only once."""


def check(status: int) -> None:
    if status != abi.OK:
        raise _EXCEPTIONS.get(status, RuntimeError)(lib.last_error().decode(errors="replace"))


def create(function: Callable[..., int], *arguments: Any) -> int:
    """Calls a function whose last parameter receives a new handle, and returns that."""
    handle = ctypes.c_void_p()
    check(function(*arguments, ctypes.byref(handle)))
    return handle.value or 0


@cache
def load_pytorchs_nvrtc() -> None:
    """The library asks for NVRTC by name, and so gets one that is in the process already."""
    if torch.version.cuda is None:
        return
    major = torch.version.cuda.split(".")[0]
    packages = str(Path(torch.__file__).parent.parent)
    in_wheels = (f"nvidia/cu{major}/lib", "nvidia/cuda_nvrtc/lib", "torch/lib")
    folders = [Path(root, folder) for root in (packages, *sys.path) for folder in in_wheels]
    for folder in (*folders, Path(sys.prefix, "lib")):
        if (path := folder / f"libnvrtc.so.{major}").exists():
            ctypes.CDLL(str(path))
            return
