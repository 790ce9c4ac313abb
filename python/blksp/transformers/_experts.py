"""The function that transformers' expert layers call."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import activations

from blksp.ops._experts import experts
from blksp.ops._grouped_matmul import grouped_matmul

_FUSED_ACTIVATIONS: dict[type, str] = {
    nn.SiLU: "silu",
    nn.ReLU: "relu",
    activations.SiLUActivation: "silu",
    activations.GELUActivation: "gelu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
}

Projection = tuple[Tensor, Tensor | None]  # Weights of (experts, outputs, inputs), and biases.


def _projection(module: Any, name: str) -> Projection:
    weight = getattr(module, name)
    bias = getattr(module, f"{name}_bias") if module.has_bias else None
    return weight.mT if module.is_transposed else weight, bias


def _has_norm(module: Any) -> bool:
    return getattr(module, "has_post_expert_norm", False)


def _fused_activation(module: Any) -> str | None:
    """None if the model has code of its own between or after the two products."""
    has_own_gate = module.has_gate and not (
        module.is_concatenated
        and getattr(module._apply_gate, "__name__", None) == "_default_apply_gate"
    )
    if has_own_gate or _has_norm(module):
        return None
    return _FUSED_ACTIVATIONS.get(type(module.act_fn))


def _by_grouped_products(
    module: Any, x: Tensor, first: Projection, second: Projection, index: Tensor, weights: Tensor
) -> Tensor:
    count = len(first[0])
    is_skipped = (index < 0) | (index >= count)
    chosen, order = index.masked_fill(is_skipped, count).flatten().sort(stable=True)
    ends = torch.searchsorted(
        chosen, torch.arange(count, device=x.device), right=True, out_int32=True
    )
    chosen = chosen.clamp_max(count - 1)  # Skipped rows come last, and their weight becomes 0.

    def project(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        product = grouped_matmul(rows.to(weight.dtype), weight.mT, ends)
        return product if bias is None else product + bias[chosen]

    z = project(x[order // index.shape[1]], *first)
    y = project(module._apply_gate(z) if module.has_gate else module.act_fn(z), *second)
    if _has_norm(module):
        y = module._apply_post_expert_norm(y, chosen)
    by_token: Tensor = torch.empty_like(y).index_copy_(0, order, y).unflatten(0, index.shape)
    return (by_token * weights.masked_fill(is_skipped, 0)[..., None]).sum(1)


def forward(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """As `ExpertsInterface` calls it."""
    first = _projection(module, "gate_up_proj" if module.has_gate else "up_proj")
    second = _projection(module, "down_proj")
    x, routing = hidden_states.to(first[0].dtype), (top_k_index, top_k_weights)
    if activation := _fused_activation(module):
        y = experts(
            x, first[0], second[0], *routing, activation, module.has_gate, first[1], second[1]
        )
    else:
        y = _by_grouped_products(module, x, first, second, *routing)
    return y.to(hidden_states.dtype)
