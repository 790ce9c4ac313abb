"""The settings that calls follow: the per-thread switches of `blksp.utils`, and PyTorch's."""

import threading

import torch
from torch import Tensor


class _Switches(threading.local):
    def __init__(self) -> None:
        # Not class attributes, which torch.compile would read in place of this thread's values.
        self.validation = True
        self.contiguous = True


switches = _Switches()


def allows_tf32(x: Tensor) -> bool:
    if x.dtype != torch.float32 or not x.is_cuda:
        return False
    settings = torch.backends.cuda.matmul
    # Once a program has used the newer setting, reading the older one raises an error.
    precision = getattr(settings, "fp32_precision", None)
    return bool(settings.allow_tf32 if precision is None else precision == "tf32")


def enable_validation() -> None:
    """Restores the checks of indices, masks, lengths and contiguity in this thread."""
    switches.validation = True


def disable_validation() -> None:
    """Skips them, and so their waits for the device. Shapes and dtypes are always checked."""
    switches.validation = False


def enable_contiguous() -> None:
    """Lets this thread's calls take strided data, and copy it where they must."""
    switches.contiguous = True


def disable_contiguous() -> None:
    """Makes strided data an error in this thread, while validation is on."""
    switches.contiguous = False
