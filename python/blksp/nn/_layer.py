"""The linear layer with a block-sparse weight."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer

from blksp import _blocks, _dense_layers, _pattern_buffers, _replays
from blksp._blocks import BlockSize
from blksp._layout import Layout, read_mask
from blksp._operands import FLOATS, compressed, replayed
from blksp._runtime.torch_internals import (
    has_values,
    is_dispatcher_watched,
    reshape_result,
)
from blksp._traced_layouts import as_data
from blksp.layouting._from_data import block_mask
from blksp.nn import _pruning, _ranks
from blksp.nn._coordinates import read_coordinates
from blksp.ops import _linear, to_dense, to_sparse


class BlockSparseLinear(nn.Module):
    """nn.Linear with only the blocks of the weight that `layout` has, on ordinary inputs.

    `layout` has the shape (1, out_features, in_features), which need not divide by its block size.
    `weight` is compressed on it, so training keeps the pattern. The buffer `pattern` has the
    block row and the block column of each of its blocks, and `layout` follows whatever is written
    there. A state dict loads into a module of the same shape and block size, whatever its pattern.
    """

    _layout: Layout
    pattern: Tensor
    dense_shape: Tensor  # (out_features, in_features, 0): the pattern does not tell the shape.

    def __init__(
        self,
        layout: Layout,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(layout, Layout):
            raise TypeError(f"layout is a {type(layout).__name__}, but must be a Layout")
        if layout.shape[0] != 1:
            raise ValueError(f"layout has a batch of {layout.shape[0]}, but must have 1")
        _, self.out_features, self.in_features = layout.shape
        self.weight = nn.Parameter(torch.empty(layout.compressed_shape, device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        offset = nn.Parameter(self.weight.new_empty(self.out_features)) if bias else None
        self.register_parameter("bias", offset)
        self._make_buffers(layout, self.weight.device)
        self.reset_parameters()

    @classmethod
    def from_linear(cls, linear: nn.Module, block_size: BlockSize) -> "BlockSparseLinear":
        """A copy of a pruned layer, without the blocks of its weight that are all zeros.

        `linear` is an nn.Linear or transformers' Conv1D, which may be pruned, normalised or
        parametrized. The copy has the weight and the bias that its next call would use.
        """
        size = _blocks.read(block_size)
        weight, bias = _dense_layers.next_weight_and_bias(linear)
        layout = Layout.from_mask(
            block_mask(weight[None], *_blocks.sides(size)), size, (1, *weight.shape)
        )
        return cls._in_place_of(linear, layout, blocks_of(weight, layout), bias)

    @classmethod
    def _in_place_of(
        cls, linear: nn.Module, layout: Layout, blocks: Tensor, bias: Tensor | None
    ) -> "BlockSparseLinear":
        module = cls(layout, bias is not None, "meta", blocks.dtype)
        module.weight = nn.Parameter(blocks, _dense_layers.is_trained(linear, "weight"))
        if bias is not None:
            is_trained = _dense_layers.is_trained(linear, "bias")
            module.bias = nn.Parameter(bias.detach().clone(), is_trained)
        return module

    @property
    def layout(self) -> Layout:
        return self._current_layout(may_wait=True)

    @layout.setter
    def layout(self, layout: Layout) -> None:
        own = self._layout
        if (layout.shape, layout.block_size) != (own.shape, own.block_size):
            raise ValueError(
                f"layout is {layout.shape} in blocks of {layout.block_size}, but must be this "
                f"module's {own.shape} in blocks of {own.block_size}"
            )
        self.pattern = _pattern_buffers.write(self.pattern, layout)
        self._layout = layout

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """As nn.Linear does, for the mean number of inputs that an output has."""
        layout, size = self.layout, self.layout.block_size
        count, height, width = layout.compressed_shape
        inputs = min(self.in_features, count * width / max(layout.grid[1], 1))
        bound = 1 / math.sqrt(inputs) if inputs else 0
        for parameter in self.parameters(recurse=False):
            parameter.uniform_(-bound, bound)
        if _blocks.is_ragged(layout.shape, size) and not self.weight.is_meta:
            weight = self.weight  # Its overhang becomes zeros.
            rows, columns = (
                _pattern_buffers.coordinates(layout).to(weight.device).T[..., None, None]
            )
            within = torch.arange(max(height, width), device=weight.device)
            weight.masked_fill_(rows * height + within[:height, None] >= self.out_features, 0)
            weight.masked_fill_(columns * width + within[:width] >= self.in_features, 0)

    @torch.no_grad()
    def prune(self, density: float, optimizer: Optimizer | None = None) -> None:
        """Drops the blocks of the smallest norm, until `density` of the whole grid is left.

        `weight` stays the same object. Its gradient, and its state in `optimizer`, keep the blocks
        that stay. Call it anywhere but between a forward and its backward.
        """
        density, old = _pruning.read_density(density), self.layout
        _pruning.check_prunable("this layer", self, optimizer)
        new = _pruning.largest_blocks(self.dense_weight(), old.block_size, density, old)
        if new == old:
            return
        weight, grad = self.weight, self.weight.grad
        kept = new.to_mask()[old.to_mask()]
        _ranks.retire_wrappers(weight)
        _pruning.resize(weight, weight[kept])
        weight.grad = None if grad is None else grad[kept]
        if optimizer is not None:
            _pruning.carry_state(optimizer, weight, weight, lambda state: state[kept])
        self.layout = new

    def dense_weight(self) -> Tensor:
        """(out_features, in_features), as nn.Linear has it."""
        layout = self._current_layout()
        return to_dense(self.weight, layout, layout.block_size)[0]

    def forward(self, x: Tensor) -> Tensor:
        layout = self._current_layout()
        if is_dynamo_compiling() or is_dispatcher_watched():
            return _forward(layout, x, self.weight, self.bias, self.pattern, self.dense_shape)
        own: Any = self._parameters
        try:  # As attributes they would take a microsecond each.
            weight, bias = own["weight"], own["bias"]
        except KeyError:  # One is computed, as by a parametrization.
            weight, bias = self.weight, self.bias
        if bias is None:
            return _replays.run_layer(_forward, layout, x, weight)
        return _replays.run_layer(_forward, layout, x, weight, bias)

    def extra_repr(self) -> str:
        return f"{self.layout}, bias={self.bias is not None}"

    def __setattr__(self, name: str, value: Any) -> None:
        """Only with this does FSDP2 set the weight through `register_parameter`."""
        super().__setattr__(name, value)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        old = self._parameters.get(name)
        super().register_parameter(name, param)
        if name == "weight" and param is not None and "pattern" in self._buffers:
            self._move_buffers_to(param)
            _ranks.compare_shards(self, old, param)

    def __getstate__(self) -> Any:
        _pattern_buffers.note_original(self.pattern)
        return super().__getstate__()  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "layout" in vars(self):  # Pickled by release 0.1, without buffers.
            self._make_buffers(vars(self).pop("layout"), next(self.parameters()).device)
        _pattern_buffers.adopt_copy(self.pattern)
        _pattern_buffers.layers.add(self)

    def _current_layout(self, may_wait: bool = False) -> Layout:
        if is_dynamo_compiling():
            _pattern_buffers.update_layers(self.pattern)
            return as_data(self._layout)
        buffers: Any = self._buffers
        pattern, twin = buffers["pattern"], buffers["dense_shape"]
        if has_values(pattern) and not _pattern_buffers.holds(
            pattern, twin, self._layout, may_wait
        ):
            self._layout = self._read("pattern", pattern)
            _pattern_buffers.holds(pattern, twin, self._layout)  # So that the next call is warm.
        return self._layout

    def _read(self, name: str, pattern: Tensor) -> Layout:
        return read_coordinates(name, pattern, self._layout.block_size, self._layout.shape)

    def _make_buffers(self, layout: Layout, device: torch.device) -> None:
        self._layout = layout
        self.register_buffer("pattern", _pattern_buffers.new_buffer(layout, device))
        self.register_buffer("dense_shape", self.pattern.new_empty((*layout.shape[1:], 0)))
        _pattern_buffers.layers.add(self)

    def _move_buffers_to(self, weight: Tensor) -> None:
        if not weight.is_meta and weight.device != self.pattern.device:
            self._make_buffers(self.layout, weight.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "BlockSparseLinear":
        """The pattern survives `to_empty`, and a stay on the meta device."""
        layout, before = self.layout, self.pattern
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if self.pattern is not before:
            self._make_buffers(layout, self.pattern.device)
        return self

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """An alias of the pattern would count as an export, and have each call compare it."""
        super()._save_to_state_dict(state, prefix, keep_vars)
        state[prefix + "pattern"], state[prefix + "dense_shape"] = self.pattern, self.dense_shape

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *others: Any
    ) -> None:
        self._upgrade_state(state, prefix)
        layout = self._check_state(state, prefix)
        assigns = metadata.get("assign_to_params_buffers")
        _ranks.forget_agreement(self)
        if self._is_resized_by(state, prefix):
            _ranks.retire_wrappers(self.weight)
            blocks = self.weight.new_empty(layout.compressed_shape)
            if assigns:
                self.weight = nn.Parameter(blocks, self.weight.requires_grad)
            else:
                _pruning.resize(self.weight, blocks)
        given = state.get(prefix + "pattern")
        if isinstance(given, Tensor) and has_values(given):
            if not (assigns and _pattern_buffers.fits(self.pattern, layout)):
                self.layout = layout
            elif layout != self._layout:
                _pattern_buffers.retire(self.pattern)
            # PyTorch assigns memory of the layer's own, or finds that it has nothing to copy.
            own = _pattern_buffers.new_buffer(layout, given.device) if assigns else self.pattern
            state[prefix + "pattern"] = own
            if isinstance(state.get(prefix + "dense_shape"), Tensor):  # Nobody else may hold it.
                state[prefix + "dense_shape"] = given.new_empty(self.dense_shape.shape)
        super()._load_from_state_dict(state, prefix, metadata, *others)
        self._layout = layout
        if assigns:
            self._move_buffers_to(next(self.parameters()))

    def _upgrade_state(self, state: dict[str, Any], prefix: str) -> None:
        if prefix + "_extra_state" in state:  # Where release 0.1 has the pattern, as a mask.
            mask, layout = state.pop(prefix + "_extra_state"), self._layout
            if not isinstance(mask, Tensor) or has_values(mask):
                layout = read_mask(prefix + "_extra_state", mask, layout.block_size, layout.shape)
            state[prefix + "pattern"] = pattern = _pattern_buffers.new_buffer(layout, mask.device)
            state[prefix + "dense_shape"] = pattern.new_empty(self.dense_shape.shape)

    def _is_resized_by(self, state: dict[str, Any], prefix: str) -> bool:
        own, given = self._parameters.get("weight"), state.get(prefix + "weight")
        return own is not None and isinstance(given, Tensor) and given.shape != own.shape

    def _check_state(self, state: dict[str, Any], prefix: str) -> Layout:
        """Gives its layout. PyTorch would load the tensors that fit before it refused the rest."""
        given = {
            name: state[prefix + name]
            for name in ("pattern", "dense_shape", *self._parameters)
            if isinstance(state.get(prefix + name), Tensor)
        }
        if "dense_shape" in given and given["dense_shape"].shape != self.dense_shape.shape:
            raise ValueError(
                f"the state of {prefix}weight has the shape {tuple(given['dense_shape'].shape[:2])}"
                f", but must have this module's {(self.out_features, self.in_features)}"
            )
        if "pattern" in given and has_values(given["pattern"]):
            layout = self._read(prefix + "pattern", given["pattern"])
        else:
            layout = self.layout
        shapes = {name: x.shape for name, x in self._parameters.items() if x is not None}
        if "pattern" in given and len(given["pattern"]) != layout.block_count:  # It has no values.
            shapes["pattern"] = self.pattern.shape
        if "weight" in given and "weight" in shapes:
            shapes["weight"] = torch.Size(layout.compressed_shape)
        elif layout.block_count != self._layout.block_count:
            raise ValueError(
                f"the state of {prefix}pattern has {layout.block_count} blocks, but without "
                f"{prefix}weight it must have this module's {self._layout.block_count}"
            )
        for name, shape in shapes.items():
            if name in given and given[name].shape != shape:
                raise ValueError(
                    f"the state of {prefix}{name} has the shape {tuple(given[name].shape)}, but "
                    f"must have this module's {tuple(shape)}"
                    + (f" for a pattern of {shape[0]} blocks" if name == "weight" else "")
                )
        if self._is_resized_by(state, prefix):
            _pruning.check_unsharded(prefix + "weight", self)
        return layout


def blocks_of(matrix: Tensor, layout: Layout) -> Tensor:
    """In memory of their own, which `to_sparse` does not promise."""
    return to_sparse(matrix[None], layout, layout.block_size).as_subclass(Tensor).clone()


@replayed
def _forward(
    layout: Layout, x: Tensor, weight: Tensor, bias: Tensor | None = None, *buffers: Tensor
) -> Tensor:
    _, out_features, in_features = layout.shape
    compressed("weight", weight, "layout", layout, layout.block_size, FLOATS, any_block=True)
    if x.dim() == 0 or x.shape[-1] != in_features:
        raise ValueError(f"x has shape {tuple(x.shape)}, but must end in {in_features} features")
    rows = x.reshape(math.prod(x.shape[:-1]), in_features)
    y = _linear.linear(rows, weight, bias, None, layout, None, buffers)
    # An operation in place on a view would drop the hook by which FSDP2 gathers the weight again.
    return y if x.dim() == 2 else reshape_result(y, (*x.shape[:-1], out_features))
