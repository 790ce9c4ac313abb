"""Which of a model's layers a BlockSparseLinear may stand in for, and the exchange."""

import weakref
from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakTensorKeyDictionary

from blksp import _dense_layers
from blksp._runtime.torch_internals import has_values, is_marked_unwritten
from blksp.nn import _ranks
from blksp.nn._layer import BlockSparseLinear
from blksp.nn._weight_readers import read_layers

_successors = WeakTensorKeyDictionary()  # For each replaced weight, a weak reference to the new.


def linear_layers(model: nn.Module) -> dict[nn.Module, list[str]]:
    """The dense and the sparse ones, each with all its names."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    if isinstance(model, nn.parallel.DistributedDataParallel):
        raise TypeError(
            "model is a DistributedDataParallel, which would not reduce the new weights' "
            "gradients: pass model.module, and wrap that anew"
        )
    layers = defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, BlockSparseLinear) or _dense_layers.is_linear(module):
            layers[module].append(name)
    return dict(layers)


def memory_of(tensor: Tensor) -> Hashable:
    """Equal for tied tensors."""
    if nn.parameter.is_lazy(tensor) or not (has_values(tensor) and tensor.numel()):
        return id(tensor)
    if is_marked_unwritten(tensor):  # A pattern, for which a look at the address counts as a write.
        return tensor.untyped_storage(), tensor.storage_offset()
    return tensor.device, tensor.data_ptr()


def tied_layers(model: nn.Module) -> set[nn.Module]:
    """The modules whose weight another one holds too."""
    holders = defaultdict(list)
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            holders[memory_of(parameter)].append((module, name))
    tied = {m for held in holders.values() if len(held) > 1 for m, name in held if name != "bias"}
    # A parametrized weight lies in a submodule.
    return {layer for layer in linear_layers(model) if not tied.isdisjoint(layer.modules())}


def obstacles(model: nn.Module) -> dict[nn.Module, str]:
    """The linear layers whose replacement would change more than their own weight, and why."""
    readers, tied, found = read_layers(model), tied_layers(model), {}
    for layer in linear_layers(model):
        if layer is model:
            found[layer] = "it is the model itself: put it in an nn.Sequential"
        elif layer in tied:
            found[layer] = "its weight is tied"
        elif layer in readers:
            found[layer] = f"{readers[layer]} reads its weight"
        elif _dense_layers.has_hooks(layer):
            found[layer] = "it has hooks"
        elif "forward" in vars(layer) or not (
            type(layer) is BlockSparseLinear or _dense_layers.has_known_forward(layer)
        ):
            found[layer] = "it has a forward of its own"
    return found


def inherit(new: nn.Module, old: nn.Module) -> None:
    """The bias stays the same object, since it may be tied, or be in an optimizer."""
    new.train(old.training)
    if "bias" in old._parameters:
        new.bias = old.bias


def put(model: nn.Module, names: list[str], layer: nn.Module) -> None:
    for name in names:
        parent, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(parent), attribute, layer)


def retire(old: nn.Module, new: nn.Module) -> None:
    """Whatever still trains `old` in the place of `new` fails from now on."""
    _watch_optimizers()
    for parameter in old.parameters():
        if parameter is not new.bias:
            _ranks.retire_wrappers(parameter)
            _successors[parameter] = weakref.ref(new.weight)


@cache
def _watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_check_optimizer)


def _check_optimizer(optimizer: Optimizer, *_: Any) -> None:
    if is_dynamo_compiling() or not _successors:
        return
    held = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    for old, successor in list(_successors.items()):
        new = successor()
        is_left_out = id(old) in held and id(new) not in held
        # The old layer may still be trained in another model.
        if is_left_out and not _has_gradient(old) and _has_gradient(new):
            raise RuntimeError(
                "this optimizer has a weight that a sparse one has replaced, and would not train "
                "the new one: pass it to sparsify, or make it afterwards"
            )


def _has_gradient(weight: Tensor | None) -> bool:
    return weight is not None and weight.grad is not None and bool(weight.grad.any())


def turn_off_fused_paths(model: nn.Module) -> None:
    """In inference, PyTorch's encoders pass their layers' weights to one dense kernel."""
    for module in model.modules():
        if isinstance(module, (nn.TransformerEncoder, nn.TransformerEncoderLayer)) and any(
            isinstance(layer, BlockSparseLinear) for layer in module.modules()
        ):
            if isinstance(module, nn.TransformerEncoder):
                module.use_nested_tensor = False
            else:
                module.activation_relu_or_gelu = 0  # Only the fused path reads it.
