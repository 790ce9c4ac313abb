"""Which blocks of a weight stay, and how its parameter and optimizer state follow."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from blksp import _blocks, _numbers
from blksp._blocks import BlockSize
from blksp._layout import Layout
from blksp._runtime.torch_internals import has_values


def read_density(density: float) -> float:
    share = _numbers.real("density", density)
    if not 0 < share <= 1:
        raise ValueError(f"density is {density}, but must be above 0 and at most 1")
    return share


def largest_blocks(
    weight: Tensor, size: BlockSize, density: float, among: Layout | None = None
) -> Layout:
    """The blocks of the largest Frobenius norm. Of equal ones the first stay, on every rank."""
    (rows, columns), (height, width) = weight.shape, _blocks.sides(size)
    padded = nn.functional.pad(weight, (0, -columns % width, 0, -rows % height))
    blocks = padded.unflatten(1, (-1, width)).unflatten(0, (-1, height))
    wide = torch.promote_types(weight.dtype, torch.float32)
    norms = torch.linalg.vector_norm(blocks, dim=(1, 3), dtype=wide).cpu()[None]
    count = max(1, round(density * norms.numel()))
    if among is not None:
        norms[~among.to_mask()] = -1
        count = min(count, among.block_count)
    mask = torch.zeros_like(norms, dtype=torch.bool)
    mask.view(-1)[norms.flatten().argsort(descending=True, stable=True)[:count]] = True
    return Layout.from_mask(mask, size, (1, rows, columns))


def check_unsharded(name: str, layer: nn.Module) -> None:
    """FSDP has fixed the sizes of a module that it manages, even while that is gathered."""
    if getattr(layer, "_is_fsdp_managed_module", False) or not all(
        parameter.is_meta or has_values(parameter) for parameter in layer.parameters()
    ):
        raise ValueError(
            f"{name} is sharded, so its number of blocks is fixed: prune or load before fully_shard"
        )


def check_prunable(name: str, layer: nn.Module, optimizer: Optimizer | None) -> None:
    check_unsharded(name, layer)
    if any(parameter.is_meta for parameter in layer.parameters()):
        raise ValueError(f"{name} is on the meta device, but must have values to be pruned")
    weight = layer._parameters.get("weight")
    if weight is None and (optimizer is not None or "pattern" in layer._buffers):
        raise ValueError(f"the weight of {name} is computed: remove its parametrization first")
    if optimizer is None or weight is None:
        return
    if not isinstance(optimizer, Optimizer) or isinstance(optimizer, torch.optim.LBFGS):
        raise TypeError(
            f"optimizer is a {type(optimizer).__name__}, but must be an Optimizer that keeps each "
            "parameter's state apart"
        )
    held = (parameter for group in optimizer.param_groups for parameter in group["params"])
    if weight.requires_grad and not any(parameter is weight for parameter in held):
        raise ValueError(f"the weight of {name} is trained, but not by this optimizer")
    for key, value in optimizer.state.get(weight, {}).items():
        if not _can_follow(value, weight):
            raise ValueError(
                f"the optimizer's {key!r} for {name} cannot be divided into the weight's blocks"
            )


def _can_follow(state: object, weight: Tensor) -> bool:
    if not isinstance(state, Tensor):
        return not isinstance(state, (list, tuple, dict))
    # Adafactor has a row and a column for each block.
    is_by_block = state.dim() == weight.dim() == 3 and len(state) == len(weight)
    return state.dim() == 0 or state.shape == weight.shape or is_by_block


def carry_state(
    optimizer: Optimizer, old: Tensor, new: Tensor, select: Callable[[Tensor], Tensor]
) -> None:
    """Puts `new` in the place of `old`, with what `select` keeps of each tensor of its state."""
    for group in optimizer.param_groups:
        group["params"][:] = [new if held is old else held for held in group["params"]]
    if old in optimizer.state:
        optimizer.state[new] = {
            key: select(value) if isinstance(value, Tensor) and value.dim() else value
            for key, value in optimizer.state.pop(old).items()
        }


def resize(parameter: Tensor, values: Tensor) -> None:
    """Keeps the object, which optimizers hold, and drops its gradient."""
    parameter.grad = None
    # While an earlier loss lives, autograd expects the old shape. A new dtype makes it forget.
    other = torch.float64 if values.dtype == torch.float32 else torch.float32
    parameter.data = values.new_empty(0, dtype=other)
    parameter.data = values
