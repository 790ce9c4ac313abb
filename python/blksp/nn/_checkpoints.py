"""Loads a pruned model's state into a model that is dense, or pruned otherwise."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from blksp import _blocks, _dense_layers
from blksp._layout import read_mask
from blksp.nn import _pruning, _replacement
from blksp.nn._coordinates import read_coordinates
from blksp.nn._layer import BlockSparseLinear

State = dict[str, Any]


def load_sparse(model: nn.Module, state_dict: Mapping[str, Any]) -> None:
    """`load_state_dict` that first makes each layer sparse that is so in `state_dict`.

    The model keeps its devices and dtypes. Every key must match, but a tied tensor needs only one
    of its names, as safetensors stores it. A refusal leaves the model as it was. The layers that
    were dense have new weights, so make the optimizer afterwards.
    """
    layers = _replacement.linear_layers(model)
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"state_dict is a {type(state_dict).__name__}, but must be a mapping")
    state: State = OrderedDict(state_dict)
    vars(state)["_metadata"] = getattr(state_dict, "_metadata", None)  # The modules' versions.
    obstacles, replaced = _replacement.obstacles(model), []
    try:
        for layer, names in layers.items():
            new = _layer_for(state, layer, names, obstacles.get(layer))
            if new is not layer:
                replaced.append((layer, new))
                _replacement.put(model, names, new)
        _complete_and_check(state, model)
    except BaseException:
        for layer, _ in replaced:
            _replacement.put(model, layers[layer], layer)
        raise
    for layer, new in replaced:
        _replacement.retire(layer, new)
    model.load_state_dict(state)
    _replacement.turn_off_fused_paths(model)


def _layer_for(state: State, layer: nn.Module, names: list[str], obstacle: str | None) -> nn.Module:
    """The layer itself if it can load its part of the state, and otherwise an empty one."""
    prefixes = [name and name + "." for name in names]
    stored = [(prefix + key) for prefix in prefixes for key in ("pattern", "_extra_state")]
    key = next((key for key in stored if isinstance(state.get(key), Tensor)), None)
    weight = next((state[p + "weight"] for p in prefixes if p + "weight" in state), None)
    if key is None or not isinstance(weight, Tensor) or weight.dim() != 3:
        return layer
    size = _blocks.read(weight.shape[1:], f"the block size of {prefixes[0]}weight")
    if isinstance(layer, BlockSparseLinear) and layer.layout.block_size == size:
        return layer
    if obstacle:
        raise ValueError(f"{names[0] or 'model'} cannot take blocks of {size}, since {obstacle}")
    _pruning.check_unsharded(names[0], layer)
    old: Tensor
    bias: Tensor | None
    if isinstance(layer, BlockSparseLinear):
        old, bias, shape = layer.weight, layer.bias, layer.layout.shape
    else:
        old, bias = _dense_layers.next_weight_and_bias(layer)
        shape = (1, old.shape[0], old.shape[1])
    read = read_coordinates if key.endswith("pattern") else read_mask
    layout = read(key, state[key], size, shape)
    blocks = old.new_empty(layout.compressed_shape)
    new = BlockSparseLinear._in_place_of(layer, layout, blocks, bias)
    _replacement.inherit(new, layer)
    return new


def _complete_and_check(state: State, model: nn.Module) -> None:
    """PyTorch would load the tensors that fit before it refused the rest."""
    sparse = {
        name and name + ".": layer
        for name, layer in model.named_modules(remove_duplicate=False)
        if isinstance(layer, BlockSparseLinear)
    }
    for prefix, layer in sparse.items():
        layer._upgrade_state(state, prefix)
    own = model.state_dict(keep_vars=True)
    tensors = {key: x for key, x in own.items() if isinstance(x, Tensor)}
    given = {_replacement.memory_of(x): state[key] for key, x in tensors.items() if key in state}
    for key, x in tensors.items():
        if key not in state and _replacement.memory_of(x) in given:
            state[key] = given[_replacement.memory_of(x)]
    for fault, keys in (("lacks", own.keys() - state), ("has the unknown", state.keys() - own)):
        if keys:
            listed = ", ".join(sorted(keys)[:5]) + (", ..." if len(keys) > 5 else "")
            raise ValueError(f"state_dict {fault} keys {listed}")

    resizable = {prefix + name for prefix in sparse for name in ("weight", "pattern")}
    for key, x in tensors.items():
        value = state[key]
        if not isinstance(value, Tensor):
            raise TypeError(f"the state of {key} is a {type(value).__name__}, but must be a tensor")
        if x.is_meta or value.is_meta:
            raise ValueError(
                f"{key} or its state is on the meta device, but both must have memory: see to_empty"
            )
        if hasattr(x, "device_mesh") != hasattr(value, "device_mesh"):
            raise ValueError(f"only one of {key} and its state is sharded: load before fully_shard")
        if key not in resizable and not nn.parameter.is_lazy(x) and value.shape != x.shape:
            raise ValueError(
                f"the state of {key} has the shape {tuple(value.shape)}, but must have the "
                f"model's {tuple(x.shape)}"
            )
    for prefix, layer in sparse.items():
        layer._check_state(state, prefix)
