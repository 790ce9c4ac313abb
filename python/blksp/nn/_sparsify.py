"""Magnitude pruning of a model's linear layers."""

import warnings
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from blksp import _blocks, _dense_layers
from blksp.nn import _pruning, _replacement
from blksp.nn._layer import BlockSparseLinear, blocks_of

Include = str | Iterable[str] | Callable[[str, nn.Module], bool] | None


def sparsify(
    model: nn.Module,
    block_size: _blocks.BlockSize,
    density: float,
    include: Include = None,
    *,
    optimizer: Optimizer | None = None,
) -> list[str]:
    """Keeps the share `density` of each linear layer's blocks: those of the largest norm.

    In place, each nn.Linear and Conv1D becomes a BlockSparseLinear, and one that is already is
    pruned further. `include` limits that to names that match a shell pattern, such as "*.mlp.*",
    or one of several, or to layers for which `include(name, layer)` is true. An `optimizer` that
    exists must be passed: it goes on with the state of the blocks that stay.

    Returns the names of the pruned layers. A layer is left as it is if its weight is tied or read
    by another module, or if it has hooks or a forward of its own.
    """
    size, density = _blocks.read(block_size), _pruning.read_density(density)
    layers = _included(_replacement.linear_layers(model), include)
    obstacles, tied = _replacement.obstacles(model), _replacement.tied_layers(model)
    left = []
    for layer, (name, *_) in list(layers.items()):
        is_sparse = isinstance(layer, BlockSparseLinear)
        if layer in (tied if is_sparse else obstacles):
            left.append(f"{name or 'model'} ({obstacles[layer]})")
            del layers[layer]
            continue
        _pruning.check_prunable(name or "model", layer, optimizer)
        if not isinstance(layer, BlockSparseLinear):
            _dense_layers.next_weight_and_bias(layer)  # Any refusal comes before any change.
        elif layer.layout.block_size != size:
            raise ValueError(
                f"block_size is {size}, but {name or 'model'} has blocks of "
                f"{layer.layout.block_size}"
            )
    if not layers or (left and include is not None):
        message = f"sparsify leaves {', '.join(left)}" if left else "sparsify found no linear layer"
        warnings.warn(message, stacklevel=2)

    pruned = [names[0] for names in layers.values()]
    for layer, names in layers.items():
        if isinstance(layer, BlockSparseLinear):
            layer.prune(density, optimizer)
        else:
            new = _pruned_copy(layer, size, density, optimizer)
            _replacement.put(model, names, new)
            _replacement.retire(layer, new)
    _replacement.turn_off_fused_paths(model)
    return pruned


def _included(layers: dict[nn.Module, list[str]], include: Include) -> dict[nn.Module, list[str]]:
    if include is None:
        return layers
    if callable(include):
        return {m: names for m, names in layers.items() if any(include(n, m) for n in names)}
    chosen = set()
    is_one = isinstance(include, str) or not isinstance(include, Iterable)
    patterns: Iterable[object] = [include] if is_one else include
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"include has {pattern!r}, but must be name patterns or a function")
        found = {m for m, names in layers.items() if any(fnmatchcase(n, pattern) for n in names)}
        if not found:
            raise ValueError(f"include has {pattern!r}, which matches no linear layer's whole name")
        chosen |= found
    return {layer: names for layer, names in layers.items() if layer in chosen}


@torch.no_grad()
def _pruned_copy(
    linear: nn.Module, size: _blocks.BlockSize, density: float, optimizer: Optimizer | None
) -> BlockSparseLinear:
    weight, bias = _dense_layers.next_weight_and_bias(linear)
    layout = _pruning.largest_blocks(weight, size, density)
    layer = BlockSparseLinear._in_place_of(linear, layout, blocks_of(weight, layout), bias)
    _replacement.inherit(layer, linear)

    def select(x: Tensor) -> Tensor:
        return blocks_of(x.t() if _dense_layers.is_transposed(linear) else x, layout)

    if (old := linear._parameters.get("weight")) is not None:
        layer.weight.grad = None if old.grad is None else select(old.grad)
        if optimizer is not None:
            _pruning.carry_state(optimizer, old, layer.weight, select)
    return layer
