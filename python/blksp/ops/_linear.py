"""The linear layer, whose input, weight and result are each dense or compressed."""

from collections.abc import Sequence
from ctypes import byref

import torch
from torch import Tensor

from blksp._layout import Layout
from blksp._operands import FLOATS, autocast, check_same_dtype, check_tensor
from blksp._pattern_buffers import check_compiled
from blksp._runtime import abi
from blksp._runtime.device import Device
from blksp._runtime.library import lib
from blksp._runtime.primitive import Call, Gradients, Primitive
from blksp._switches import allows_tf32
from blksp.ops._matmul import with_a_packed_axis

_OPTIONS = {flag: byref(abi.LinearOptions(0, flag)) for flag in (False, True)}


@Primitive
def _linear(
    device: Device,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    layout_x: Layout | None,
    layout_weight: Layout | None,
    layout_y: Layout | None,
    pattern: Tensor | None,
    twin: Tensor | None,
) -> Tensor:
    """A tensor without a layout is a dense matrix, of rank 2.

    The last two are a layer's buffers, which traced code checks against `layout_weight` as it runs.
    """
    if pattern is not None and twin is not None and layout_weight and device.computes:
        check_compiled(pattern, twin, layout_weight)
    features = layout_weight.shape[1] if layout_weight else weight.shape[0]
    y = x.new_empty(layout_y.compressed_shape if layout_y else (x.shape[0], features))
    device.call(
        lib.linear,
        device.input(with_a_packed_axis(x), layout_x),
        device.input(with_a_packed_axis(weight), layout_weight),
        device.input(bias),
        device.output(y, layout_y),
        _OPTIONS[allows_tf32(x)],
    )
    return y


@Primitive
def _linear_backward(
    device: Device,
    grad_y: Tensor,
    x: Tensor,
    weight: Tensor,
    layout_x: Layout | None,
    layout_weight: Layout | None,
    layout_y: Layout | None,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    features = layout_weight.shape[1] if layout_weight else weight.shape[0]
    grad_x, grad_weight, grad_bias = (
        x.new_empty(shape) if is_needed else None
        for shape, is_needed in zip((x.shape, weight.shape, (features,)), wanted, strict=True)
    )
    device.call(
        lib.linear_backward,
        device.input(with_a_packed_axis(x), layout_x),
        device.input(with_a_packed_axis(weight), layout_weight),
        device.input(with_a_packed_axis(grad_y), layout_y),
        0.0,
        device.output(grad_x, layout_x),
        device.output(grad_weight, layout_weight),
        device.output(grad_bias),
        _OPTIONS[allows_tf32(x)],
    )
    return grad_x, grad_weight, grad_bias


@_linear.gradient("x", "weight")
def _linear_gradient(call: Call, grad: Tensor) -> Gradients:
    names = ("x", "weight", "bias")
    layouts = call.layout_x, call.layout_weight, call.layout_y
    needs = [name in call.needs for name in names]
    found = _linear_backward(grad, call.x, call.weight, *layouts, needs)
    return dict(zip(names, found, strict=True))


@_linear_backward.gradient("grad_y", "x", "weight")
def _linear_backward_gradient(
    call: Call, of_x: Tensor | None, of_weight: Tensor | None, of_bias: Tensor | None
) -> Gradients:
    """The backward gave grad_y @ weight, grad_y.T @ x and the sum of grad_y's rows."""
    layouts = call.layout_x, call.layout_weight, call.layout_y
    found: Gradients = {}
    wanted = [
        "x" in call.needs and of_weight is not None,
        "weight" in call.needs and of_x is not None,
        False,
    ]
    if any(wanted):
        x = call.x if of_x is None else of_x
        weight = call.weight if of_weight is None else of_weight
        results = _linear_backward(call.grad_y, x, weight, *layouts, wanted)
        found = {name: results[i] for i, name in enumerate(("x", "weight")) if wanted[i]}
    if "grad_y" in call.needs:
        pairs = [(of_x, call.weight), (call.x, of_weight)]
        pairs = [(x, weight) for x, weight in pairs if x is not None and weight is not None]
        first, *others = pairs or [(torch.zeros_like(call.x), call.weight)]
        total = _linear(*first, of_bias, *layouts, None, None)
        found["grad_y"] = sum(
            (_linear(*pair, None, *layouts, None, None) for pair in others), total
        )
    return found


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    layout_x: Layout | None,
    layout_weight: Layout | None,
    layout_y: Layout | None,
    buffers: Sequence[Tensor] = (),
) -> Tensor:
    """x @ weight.T + bias, under autocast. The caller has checked x and the weight."""
    x, weight = autocast(x), autocast(weight)
    check_same_dtype("the weight", weight, "x", x)
    if bias is not None:
        bias = autocast(bias)
        check_tensor("bias", bias, FLOATS, rank=1)
        check_same_dtype("bias", bias, "x", x)
    y: Tensor = _linear(
        x, weight, bias, layout_x, layout_weight, layout_y, *(buffers or (None, None))
    )
    return y
