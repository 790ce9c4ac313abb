"""Which of a model's layers a BlockSparseLinear may stand in for, and the exchange."""

from collections import defaultdict
from collections.abc import Hashable

from torch import Tensor, nn

from blksp import _dense_layers
from blksp._runtime.torch_internals import has_values
from blksp.nn._layer import BlockSparseLinear
from blksp.nn._weight_readers import read_layers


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
    has_memory = not nn.parameter.is_lazy(tensor) and has_values(tensor) and tensor.numel()
    return (tensor.device, tensor.data_ptr()) if has_memory else id(tensor)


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
