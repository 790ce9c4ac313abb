"""The weight and the bias with which a dense linear layer computes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from blksp._operands import FLOATS, check_tensor

# Forward pre-hooks that compute `weight` or `bias`, which is stale between calls.
_REPARAMETRIZATIONS = (BasePruningMethod, SpectralNorm, WeightNorm)


def _linear_class(layer: nn.Module) -> type[nn.Module] | None:
    if isinstance(layer, nn.Linear):
        return nn.Linear
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", None)
    return conv1d if conv1d is not None and isinstance(layer, conv1d) else None


def is_linear(layer: nn.Module) -> bool:
    return _linear_class(layer) is not None


def has_known_forward(layer: nn.Module) -> bool:
    """Only the forward tells what a weight means, so a subclass may not have its own."""
    base = _linear_class(layer)
    return base is not None and type(layer).forward is base.forward


def is_transposed(layer: nn.Module) -> bool:
    if not has_known_forward(layer):
        kind = type(layer)
        raise TypeError(
            f"linear is a {kind.__module__}.{kind.__name__}, but must have the forward of "
            "torch.nn.Linear or of transformers' Conv1D"
        )
    return not isinstance(layer, nn.Linear)


def has_hooks(layer: nn.Module) -> bool:
    """Whether a call runs any but those that compute its weight and bias."""
    others = layer._forward_hooks or layer._backward_hooks or layer._backward_pre_hooks
    before = layer._forward_pre_hooks.values()
    return bool(others) or not all(isinstance(hook, _REPARAMETRIZATIONS) for hook in before)


def weight_and_bias(layer: nn.Module) -> tuple[Tensor, Tensor | None]:
    """Computes them as a call of the layer does. The weight is (out_features, in_features)."""
    transposed = is_transposed(layer)
    for hook in layer._forward_pre_hooks.values():
        if isinstance(hook, _REPARAMETRIZATIONS):
            hook(layer, ())
        else:
            _check_not_computed_by(hook, layer)
    weight, bias = layer.weight, layer.bias
    return weight.t() if transposed else weight, bias  # type: ignore[operator, return-value]


def next_weight_and_bias(layer: nn.Module) -> tuple[Tensor, Tensor | None]:
    """Those of its next call, checked, without a change to the layer."""
    with torch.no_grad(), _left_unchanged(layer):
        weight, bias = weight_and_bias(layer)
    check_tensor("linear.weight", weight, FLOATS, rank=2)
    return weight.detach(), bias


def _check_not_computed_by(unknown_hook: object, layer: nn.Module) -> None:
    computed = [
        hook._tensor_name if isinstance(hook, BasePruningMethod) else hook.name
        for hook in layer._forward_pre_hooks.values()
        if isinstance(hook, _REPARAMETRIZATIONS)
    ]
    for name in ("weight", "bias"):
        if name not in computed and isinstance(layer.__dict__.get(name), Tensor):
            raise TypeError(
                f"linear.{name} is no parameter, and may be stale until the hook {unknown_hook} "
                "has run: compute it with torch.nn.utils.parametrize instead"
            )


def is_trained(layer: nn.Module, name: str) -> bool:
    """Whether `name` or a parameter behind it, such as `weight_orig`, needs a gradient."""
    return any(
        parameter.requires_grad and path.removeprefix("parametrizations.").startswith(name)
        for path, parameter in layer.named_parameters()
    )


@contextmanager
def _left_unchanged(layer: nn.Module) -> Iterator[None]:
    """Takes back what `weight_and_bias` does, such as a step of spectral norm's iteration."""
    modules = layer.modules() if isinstance(layer, nn.Module) else ()
    before = [(module, dict(vars(module))) for module in modules]
    try:
        for module, _ in before:
            buffers = module._buffers.items()
            module._buffers = {name: x if x is None else x.clone() for name, x in buffers}
        yield
    finally:
        for module, attributes in before:
            vars(module).update(attributes)
