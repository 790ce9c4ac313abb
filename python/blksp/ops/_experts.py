"""A mixture-of-experts layer, from the router's choices to the weighted sum."""

from collections.abc import Sequence
from ctypes import byref
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor

from blksp._operands import (
    FLOATS,
    INDICES,
    autocast,
    check_dtype,
    check_rank,
    check_same_dtype,
    needs_gradient,
    replayed,
    with_packed_rows,
)
from blksp._runtime import abi
from blksp._runtime.device import Description, Device
from blksp._runtime.library import lib
from blksp._runtime.primitive import Call, Gradients, Primitive
from blksp._switches import allows_tf32
from blksp.ops._epilogue import read_activation
from blksp.ops._matmul import with_a_packed_axis


class Layer(NamedTuple):
    """The tensors are in the order of blksp_experts_tensors."""

    x: Tensor
    w_in: Tensor
    w_out: Tensor
    bias_in: Tensor | None
    bias_out: Tensor | None
    top_k_weights: Tensor
    top_k_index: Tensor
    activation: int
    gating: int
    keeps: bool


_TENSORS = Layer._fields[:7]
_DIFFERENTIABLE = Layer._fields[:6]
_Found = Tensor | None


def _describe(device: Device, layer: Layer, preactivation: Description) -> tuple[Any, Any]:
    matrices = with_packed_rows(layer.x), *map(with_a_packed_axis, layer[1:3])
    tensors = abi.ExpertsTensors(0, *map(device.input, (*matrices, *layer[3:7])), preactivation)
    options = abi.ExpertsOptions(0, layer.activation, layer.gating, allows_tf32(layer.x))
    return byref(tensors), byref(options)


@Primitive
def _experts(device: Device, *fields: Annotated[Any, Layer]) -> tuple[Tensor, Tensor | None]:
    """The result, and with `keeps` the preactivation."""
    layer = Layer(*fields)
    y, kept = layer.x.new_empty(layer.x.shape), None
    if layer.keeps:
        parts = 1 if layer.gating == abi.UNGATED else 2
        kept = y.new_empty(parts, layer.top_k_index.numel(), layer.w_out.shape[2])
    tensors, options = _describe(device, layer, device.output(kept))
    device.call(lib.experts, tensors, device.output(y), options)
    return y, kept


def _gradient_of(x: Tensor, is_wanted: bool) -> _Found:
    """A weight's gradient has its order, as PyTorch wants it. The others are row-major."""
    if not is_wanted:
        return None
    return torch.empty_like(x) if x.dim() == 3 else x.new_empty(x.shape)


@Primitive
def _experts_backward(
    device: Device,
    grad_y: Tensor,
    kept: Tensor,
    wanted: Sequence[bool],
    *fields: Annotated[Any, Layer],
) -> tuple[_Found, _Found, _Found, _Found, Tensor]:
    """The gradients of w_out, the biases and the routing weights, and that of `kept`."""
    found: Any = (*map(_gradient_of, fields[2:6], wanted), kept.new_empty(kept.shape))
    tensors, options = _describe(device, Layer(*fields), device.input(kept.contiguous()))
    gradients = abi.ExpertsGradients(0, None, None, *map(device.output, found))
    given = device.input(with_packed_rows(grad_y))
    device.call(lib.experts_backward, tensors, given, 0.0, byref(gradients), options)
    return found  # type: ignore[no-any-return]


@Primitive
def _experts_input_backward(
    device: Device, grad_kept: Tensor, wanted: Sequence[bool], *fields: Annotated[Any, Layer]
) -> tuple[_Found, _Found]:
    """The gradients of x and w_in."""
    grad_x, grad_w_in = map(_gradient_of, fields, wanted)
    tensors, options = _describe(device, Layer(*fields), device.input(None))
    given, outputs = device.input(grad_kept.contiguous()), map(device.output, (grad_x, grad_w_in))
    device.call(lib.experts_input_backward, tensors, given, 0.0, *outputs, options)
    return grad_x, grad_w_in


@_experts.gradient(*_TENSORS, "later_results")
def _experts_gradient(call: Call, grad: Tensor, _: Tensor | None) -> Gradients:
    layer = Layer(*(getattr(call, name) for name in Layer._fields))
    # A program that was traced without gradients has kept nothing.
    kept = call.results.pop() if layer.keeps else _experts(*layer._replace(keeps=True))[-1]
    wanted = [name in call.needs for name in _DIFFERENTIABLE]
    *later, grad_kept = _experts_backward(grad, kept, wanted[2:], *layer)
    del kept  # Freed before the largest gradient is allocated.
    first = (None, None)
    if any(wanted[:2]):
        first = _experts_input_backward(grad_kept, wanted[:2], *layer)
    return dict(zip(_DIFFERENTIABLE, (*first, *later), strict=True))


def _check(layer: Layer) -> None:
    for name in _TENSORS:
        tensor = getattr(layer, name)
        if tensor is not None or not name.startswith("bias"):
            check_rank(name, tensor, 3 if name.startswith("w_") else 2)
    check_dtype("x", layer.x, FLOATS)
    check_dtype("top_k_weights", layer.top_k_weights, FLOATS)
    check_dtype("top_k_index", layer.top_k_index, INDICES)
    (tokens, width), (count, _, hidden) = layer.x.shape, layer.w_out.shape
    rows = hidden if layer.gating == abi.UNGATED else 2 * hidden
    choices = tokens, layer.top_k_index.shape[1]
    shapes = (count, rows, width), (count, width, hidden), (count, rows), (count, width)
    for name, shape in zip(_TENSORS[1:], (*shapes, choices, choices), strict=True):
        tensor = getattr(layer, name)
        if tensor is not None and tensor.shape != shape:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)}, but must be {shape}: x is "
                f"{(tokens, width)}, and w_out has {count} experts of {hidden} hidden values, "
                f"{'ungated' if layer.gating == abi.UNGATED else 'gated'}"
            )
        if tensor is not None and not name.startswith("top_k"):
            check_same_dtype(name, tensor, "x", layer.x)


@replayed
def experts(
    x: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    top_k_index: Tensor,
    top_k_weights: Tensor,
    activation: str | None = "silu",
    gated: bool = True,
    bias_in: Tensor | None = None,
    bias_out: Tensor | None = None,
    *,
    interleaved: bool = False,
) -> Tensor:
    """Each token's sum, over its K choices e, of weight * (w_out[e] @ hidden + bias_out[e]).

    x is (T, d), w_in (E, 2n, d), w_out (E, d, n), and the two `top_k` tensors (T, K). With
    z = w_in[e] @ x + bias_in[e], the hidden values are activation(z[:n]) * z[n:], or with
    `interleaved` activation(z[0::2]) * z[1::2]. Without `gated`, w_in has n rows and they are
    activation(z). `activation` is "silu", "gelu", "gelu_tanh", "relu" or None.

    A choice outside 0 to E - 1 is skipped. The host never reads the choices, no token is dropped,
    and results repeat bit for bit. The backward keeps only z beside the arguments.
    """
    if interleaved and not gated:
        raise ValueError("interleaved is True, but without gated there is nothing to interleave")
    biases = [None if bias is None else autocast(bias) for bias in (bias_in, bias_out)]
    layer = Layer(
        *(autocast(x), autocast(w_in), autocast(w_out), biases[0], biases[1]),
        *(top_k_weights, top_k_index, read_activation(activation)),
        abi.INTERLEAVED if interleaved else abi.STACKED if gated else abi.UNGATED,
        False,
    )
    _check(layer)
    if top_k_weights.dtype != layer.x.dtype:
        top_k_weights = top_k_weights.to(torch.promote_types(layer.x.dtype, torch.float32))
    fields: list[Any] = list(layer)  # PyTorch 2.8 cannot trace a slice of a NamedTuple.
    keeps = needs_gradient(*fields[:6])
    result: Tensor = _experts(*fields[:5], top_k_weights, *fields[6:9], keeps)[0]
    return result
