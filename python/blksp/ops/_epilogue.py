"""A product with a bias and an activation in its epilogue."""

from collections.abc import Callable
from ctypes import byref
from functools import partial

import torch
from torch import Tensor

from blksp._layout import Layout
from blksp._runtime import abi
from blksp._runtime.device import Device
from blksp._runtime.primitive import Call, Gradients, Primitive
from blksp._switches import allows_tf32
from blksp.ops._matmul import (
    _matmul,
    matmul_gradient,
    matrix_shape,
    multiply,
    new_product,
)


def _silu_backward(grad: Tensor, z: Tensor) -> Tensor:
    """PyTorch's fused one has no gradient of its own."""
    if not torch.is_grad_enabled():
        return torch.ops.aten.silu_backward(grad, z)  # type: ignore[no-any-return]
    below = z.sigmoid()
    return grad * below * (1 + z * (1 - below))


_BACKWARDS: dict[int, Callable[[Tensor, Tensor], Tensor]] = {
    abi.RELU: partial(torch.ops.aten.threshold_backward, threshold=0),
    abi.GELU: torch.ops.aten.gelu_backward,
    abi.GELU_TANH: partial(torch.ops.aten.gelu_backward, approximate="tanh"),
    abi.SILU: _silu_backward,
}
_CODES = {None: 0, "relu": abi.RELU, "gelu": abi.GELU, "gelu_tanh": abi.GELU_TANH, "silu": abi.SILU}


def read_activation(name: str | None) -> int:
    if name not in list(_CODES):
        raise ValueError(f"activation is {name!r}, but must be one of {list(_CODES)}")
    return _CODES[name]


@Primitive
def _fused_matmul(
    device: Device,
    x: Tensor,
    layout_x: Layout | None,
    y: Tensor,
    layout_y: Layout | None,
    layout_output: Layout | None,
    transpose_x: bool,
    transpose_y: bool,
    bias: Tensor | None,
    activation: int,
    keeps: bool,
) -> tuple[Tensor, Tensor | None]:
    """The result, and with `keeps` its preactivation."""
    left, right = (x, layout_x), (y, layout_y)
    output = new_product(left, right, layout_output, transpose_x, transpose_y, False)
    kept = torch.empty_like(output) if keeps else None
    options = abi.MatmulOptions(
        *(0, transpose_x, transpose_y, allows_tf32(x)),
        bias=device.input(bias),
        activation=activation,
        preactivation=device.output(kept, layout_output),
    )
    multiply(device, left, right, (output, layout_output), byref(options))
    return output, kept


@_fused_matmul.gradient("x", "y", "bias", "later_results")
def _fused_gradient(call: Call, grad: Tensor | None, grad_kept: Tensor | None) -> Gradients:
    if call.activation and grad is not None:
        kept = call.results[0]
        if not call.keeps:  # A program that was traced without gradients.
            operands = call.x, call.layout_x, call.y, call.layout_y, call.layout_output
            transposes = call.transpose_x, call.transpose_y
            kept = _fused_matmul(*operands, *transposes, call.bias, 0, False)[0]
        grad = _BACKWARDS[call.activation](grad, kept)
    if call.keeps and grad_kept is not None:
        grad = grad_kept if grad is None else grad + grad_kept
    assert grad is not None
    found = matmul_gradient(call, grad)
    if "bias" in call.needs:
        ones = grad.new_ones(1, 1, matrix_shape(grad, call.layout_output)[1])
        found["bias"] = _matmul(ones, None, grad, call.layout_output, None, False, False, True)[
            0, 0
        ]
    return found
