"""What DistributedDataParallel and FSDP2 do not know of a layer, and would get wrong in silence.

A wrapper reduces only the weights that it was made with. And the ranks combine blocks by their
place in the weight, which has one meaning only if all have one pattern.

A collective that one rank starts alone hangs. So the ranks compare their patterns only at points
that all of them pass, and a rank that sees a change of its own in between raises an error.
"""

import gc
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from blksp import _pattern_buffers
from blksp._layout import Layout
from blksp._runtime.torch_internals import (
    broadcasts,
    has_values,
    is_held_by_autograd,
    never_compiled_alone,
    reduced_by,
    untraced,
)

_CHANGED = (
    "a BlockSparseLinear's pattern has changed, and training goes wrong if the ranks have "
    "different patterns. To have them compared again, "
)

_wrappers: WeakSet[nn.Module] = WeakSet()
# A wrapper's layers whose patterns it does not broadcast, and the layouts that its ranks agreed on.
_compared: WeakKeyDictionary[nn.Module, tuple[list[Any], list[int]]] = WeakKeyDictionary()
_agreed: WeakKeyDictionary[nn.Module, Layout] = WeakKeyDictionary()  # By a sharded layer's ranks.


@never_compiled_alone
def _watch(module: nn.Module, name: str, child: nn.Module | None) -> None:
    """PyTorch calls it whenever a module gets a child, also one that is only half built."""
    if isinstance(module, DistributedDataParallel) and child is not None:
        _wrappers.add(module)
        if any(layer in _pattern_buffers.layers for layer in child.modules()):
            module.register_forward_pre_hook(_before_forward)
            module.register_forward_hook(_after_forward)
            vars(module)["join_hook"] = _JoinHook(module)


nn.modules.module.register_module_module_registration_hook(_watch)


def retire_wrappers(weight: Tensor) -> None:
    """For a weight that is about to be resized or replaced: its wrappers can train no more."""
    if not (
        distributed.is_available() and distributed.is_initialized() and is_held_by_autograd(weight)
    ):
        return
    # The search is slow. It finds a wrapper that was unpickled, or made before blksp's import.
    for wrapper in _wrappers_of(weight, _wrappers) or _wrappers_of(weight, _search()):
        _wrappers.add(wrapper)
        if _refuse_to_train not in wrapper._forward_pre_hooks.values():
            wrapper.register_forward_pre_hook(_refuse_to_train, prepend=True)


def _search() -> list[Any]:
    """All wrappers, among other objects: each refers to its class."""
    kinds: list[type] = [DistributedDataParallel]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return gc.get_referrers(*kinds)


def _wrappers_of(weight: Tensor, items: Iterable[Any]) -> list[nn.Module]:
    wrappers = (item for item in items if issubclass(type(item), DistributedDataParallel))
    return [item for item in wrappers if any(own is weight for own in reduced_by(item))]


def _refuse_to_train(wrapper: nn.Module, inputs: Any) -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "this DistributedDataParallel was made before a weight was pruned or loaded with "
            "other blocks, and would not reduce its gradient: wrap the model anew"
        )


@untraced
def _before_forward(wrapper: Any, inputs: Any) -> None:
    if torch.is_grad_enabled():
        _compare_replicas(wrapper)
    _pattern_buffers.begin_forward(wrapper)


@untraced
def _after_forward(wrapper: Any, inputs: Any, output: Any) -> None:
    _pattern_buffers.end_forward(wrapper)


class _JoinHook:
    """A wrapper's `join_hook`: a rank that has joined answers only the wrapper's collectives."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = ref(wrapper)  # A cycle would keep a dropped wrapper's reducer alive.

    def __reduce__(self) -> tuple[Any, ...]:
        return _JoinHook, (self._wrapper(),)

    def __call__(self, **options: Any) -> Any:
        wrapper: Any = self._wrapper()
        _compared.pop(wrapper, None)
        _compare_replicas(wrapper)
        return type(wrapper).join_hook(wrapper, **options)


def _compare_replicas(wrapper: Any) -> None:
    """A collective the first time. From then on each rank checks that its patterns have stayed."""
    layers, agreed = _compared.get(wrapper) or (_layers_apart(wrapper), [])
    numbers = [layer._current_layout().number for layer in layers]
    if agreed and numbers != agreed:
        raise RuntimeError(_CHANGED + "wrap the model anew")
    if numbers and not agreed:
        _require_equal("patterns", numbers, [wrapper.process_group], wrapper.device)
    _compared[wrapper] = layers, numbers


def _layers_apart(wrapper: Any) -> list[Any]:
    shared = {*map(id, reduced_by(wrapper))}  # A layer that it ignores is each rank's own.
    return [
        layer
        for name, layer in wrapper.module.named_modules()
        if layer in _pattern_buffers.layers
        and not broadcasts(wrapper, f"{name}.pattern".lstrip("."))
        and all(id(x) in shared for x in layer.parameters() if x is not layer.bias)
    ]


def compare_shards(layer: Any, old: Tensor | None, new: Any) -> None:
    """For each weight that a layer is given. FSDP2 sets a shard and a gathered one in turn."""
    if hasattr(new, "device_mesh"):
        if layer not in _agreed and not hasattr(old, "device_mesh"):
            # The first gather would mix sizes. The patterns may still be loaded until then.
            _require_equal("numbers of blocks", [len(new)], *_ranks_of(new))
    elif hasattr(old, "device_mesh") and _agreed.get(layer) != (layout := layer._current_layout()):
        if layer in _agreed:
            raise RuntimeError(_CHANGED + "call load_state_dict on all ranks")
        _require_equal("patterns", [layout.number], *_ranks_of(old))
        _agreed[layer] = layout


def forget_agreement(layer: nn.Module) -> None:
    """All ranks load their shards, so all compare again, also those whose pattern is as it was."""
    _agreed.pop(layer, None)


def _ranks_of(shard: Any) -> tuple[list[Any], str]:
    return shard.device_mesh.get_all_groups(), shard.device_mesh.device_type


def _require_equal(
    what: str, numbers: Sequence[int], groups: Sequence[Any], device: torch.device | str
) -> None:
    own = [*numbers, *(-number for number in numbers)]
    most = torch.tensor(own, device=device)
    for group in groups:
        distributed.all_reduce(most, distributed.ReduceOp.MAX, group)
    if has_values(most) and most.tolist() != own:
        raise RuntimeError(
            f"the ranks have different {what} in a BlockSparseLinear, but must have the same: "
            "prune equal weights, or load one state on all"
        )
