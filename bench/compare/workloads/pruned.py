"""Pruned linear layers, which take turns so that their weights come from memory, not from cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from torch import Tensor
from torch.nn import functional

import blksp

from ..workload import Call, Setup, Workload
from ._blocks import bsr_product, expand, random_blocks, random_mask

BLOCK = 64


@dataclass
class Layers:
    x: Tensor
    weights: list[tuple[Tensor, Tensor]]  # The blocks and their mask

    def in_turn(self, layers: Sequence[Callable[[Tensor], Tensor]]) -> Call:
        for layer in layers:  # Each may have a plan to make.
            layer(self.x)
        return lambda draw: layers[draw % len(layers)](self.x)

    def dense_weights(self) -> Iterator[Tensor]:
        return (expand(blocks, mask)[0] for blocks, mask in self.weights)


def build(setup: Setup, tokens: int, density: float) -> Layers:
    grid = 1, 14336 // BLOCK, 4096 // BLOCK
    masks = [random_mask(setup, *grid, density=density) for _ in range(4)] * setup.size(3, 1)
    x = setup.randn(setup.size(tokens, min(tokens, 16)), BLOCK * masks[0].shape[2])
    return Layers(x, [(random_blocks(setup, mask, BLOCK), mask) for mask in masks])


def with_blksp(p: Layers) -> Call:
    layers = []
    for blocks, mask in p.weights:
        layout = blksp.Layout.from_mask(mask, BLOCK)
        layer = blksp.nn.BlockSparseLinear(layout, False, blocks.device, blocks.dtype)
        layer.requires_grad_(False).weight.copy_(blocks)
        layers.append(layer)
    return p.in_turn(layers)


def with_dense(p: Layers) -> Call:
    return p.in_turn([partial(functional.linear, weight=weight) for weight in p.dense_weights()])


def with_torch_bsr(p: Layers) -> Call:
    def as_layer(weight: Tensor) -> Callable[[Tensor], Tensor]:
        multiply = bsr_product(weight, BLOCK)
        return lambda x: multiply(x.T).T

    return p.in_turn([as_layer(weight) for weight in p.dense_weights()])


def workloads(setup: Setup) -> Iterator[Workload[Layers]]:
    peers = {"blksp": with_blksp, "dense": with_dense, "torch-bsr": with_torch_bsr}
    for tokens, percent in product((1, 16, 64, 256, 4096), (25, 50)):
        name = f"pruned-t{tokens}-d{percent}"
        yield Workload(name, partial(build, setup, tokens, percent / 100), peers)
