"""Attention's scale as a tensor. The library takes a number, so this one goes into q or k."""

from typing import Any

import torch
from torch import Tensor

from blksp._operands import FLOATS, check_dtype


class _Scale(torch.autograd.Function):
    """x * scale in float32, rounded once to `dtype`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.save_for_backward(x, scale)
        product = x * scale
        # PyTorch 2.11's compiler loses the gradient of a result that is an alias.
        return product if product.dtype == dtype else product.to(dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, scale = ctx.saved_tensors
        grad_x = grad_scale = None
        if ctx.needs_input_grad[0]:
            grad_x = (grad * scale).to(x.dtype)
        if ctx.needs_input_grad[1]:
            # Padding has a gradient of 0, but may hold NaN.
            grad_scale = (grad.float() * x.where(grad != 0, 0)).sum().reshape(scale.shape)
        return grad_x, grad_scale, None


def scaled(x: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    check_dtype("scale", scale, FLOATS)
    if scale.numel() != 1:
        raise ValueError(f"scale has shape {tuple(scale.shape)}, but must have one element")
    if scale.device != x.device:
        raise ValueError(
            f"scale is on {scale.device} and the data on {x.device}, but they must be on the same "
            "device"
        )
    # Without a dimension, it would be rounded to the dtype of x.
    factor = scale.float().reshape(1)
    result: Tensor = _Scale.apply(x, factor, dtype)  # type: ignore[no-untyped-call]
    return result
