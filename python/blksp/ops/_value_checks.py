"""Checks that read a tensor's values. They are custom ops, so that compiled code makes them too."""

import torch
from torch import Tensor

from blksp._runtime.device import Device
from blksp._runtime.primitive import Primitive
from blksp.ops._attention_op import as_int32


@Primitive
def read_mask(device: Device, mask: Tensor, validates: bool) -> Tensor:
    """A copy as bool."""
    bits = mask.to(torch.bool, memory_format=torch.contiguous_format, copy=True)
    if validates and device.can_read_values and (wrong := mask[bits != mask]).numel():
        raise ValueError(
            f"attention_mask holds {wrong[0].item()}, but each value must be either 0 or 1"
        )
    return bits


def as_selection_mask(layout: Tensor) -> Tensor:
    """Of a layout tensor, which unlike a Selection may be overwritten before the backward."""
    if not torch.is_grad_enabled():
        return layout.bool()
    copy: Tensor = read_mask(layout.detach(), False)  # torch.compile would drop a plain clone.
    return copy


@Primitive
def read_lengths(device: Device, lengths: Tensor, tokens: int, validates: bool) -> Tensor:
    """A copy as int32."""
    if validates and device.can_read_values:
        for length in lengths.tolist():
            if not 0 <= length <= tokens:
                raise ValueError(
                    f"causal_lengths holds {length}, but must be between zero and {tokens}"
                )
    narrow = as_int32(lengths)
    return narrow.clone() if narrow is lengths else narrow
