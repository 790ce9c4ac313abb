"""A SwiGLU expert layer, with another routing in each call."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import blksp

from ..timing import LOOP, ONCE
from ..workload import Call, Setup, Workload, compiled, training


class Shape(NamedTuple):
    tokens: int
    features: int
    hidden: int
    experts: int
    top: int


@dataclass
class Layer:
    leaves: tuple[Tensor, Tensor, Tensor]  # x, w_in and w_out, as blksp.experts takes them
    routings: list[tuple[Tensor, Tensor]]  # The choices and their weights


def build(setup: Setup, shape: Shape) -> Layer:
    tokens, features, hidden, experts, top = setup.size(shape, Shape(32, 128, 64, 8, 2))
    x = setup.randn(tokens, features)
    w_in = setup.randn(experts, 2 * hidden, features).mul_(0.02)
    w_out = setup.randn(experts, features, hidden).mul_(0.02)
    # A trained router favours some experts.
    favour = setup.randn(experts, dtype=torch.float32) / 2
    logits = favour + setup.randn(setup.size(LOOP, ONCE).draws, tokens, experts, dtype=favour.dtype)
    best = (draw.softmax(-1).topk(top) for draw in logits)
    return Layer((x, w_in, w_out), [(index, weights) for weights, index in best])


def with_blksp(p: Layer) -> Call:
    return lambda draw: blksp.experts(*p.leaves, *p.routings[draw])


def grouped_layer(x: Tensor, w_in: Tensor, w_out: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    owners, slots = index.flatten().sort()
    numbers = torch.arange(len(w_in), device=x.device)
    ends = torch.searchsorted(owners, numbers, right=True, out_int32=True)
    z = torch._grouped_mm(x[slots // index.shape[1]], w_in.mT, ends)
    gate, value = z.chunk(2, dim=1)
    rows = torch._grouped_mm(functional.silu(gate) * value, w_out.mT, ends)
    by_token = rows[slots.argsort()].unflatten(0, index.shape)
    return torch.sum(by_token * weights.to(x.dtype).unsqueeze(2), dim=1)


def with_grouped_mm(p: Layer, compiles: bool = False) -> Call:
    layer = compiled(grouped_layer) if compiles else grouped_layer
    return lambda draw: layer(*p.leaves, *p.routings[draw])


def with_sonicmoe(p: Layer) -> Call:
    from sonicmoe import moe_general_routing_inputs
    from sonicmoe.enums import ActivationType

    x, w_in, w_out = p.leaves
    tokens, top = p.routings[0][0].shape
    token_of_slot = torch.arange(tokens * top, dtype=torch.int32, device=x.device) // top

    def call(draw: int) -> Any:
        index, weights = p.routings[draw]
        y, _ = moe_general_routing_inputs(
            x,
            router_scores=weights.flatten(),
            token_indices=token_of_slot,
            expert_indices=index.int().flatten(),
            w1=w_in.movedim(0, 2),
            b1=None,
            w2=w_out.movedim(0, 2),
            b2=None,
            E=len(w_in),
            stream_id=torch.cuda.current_stream().cuda_stream,
            activation_type=ActivationType.SWIGLU,
            is_inference_mode_enabled=not torch.is_grad_enabled(),
            concat_layout=True,  # By default it takes the gate's rows as interleaved.
        )
        return y

    return call


FINE = Shape(16384, features=2048, hidden=768, experts=128, top=8)
COARSE = Shape(8192, features=4096, hidden=14336, experts=8, top=2)


def workloads(setup: Setup) -> Iterator[Workload[Layer]]:
    def make(name: str, shape: Shape) -> Workload[Layer]:
        return Workload(
            f"experts-{name}",
            partial(build, setup, shape),
            {
                "blksp": with_blksp,
                "grouped_mm": with_grouped_mm,
                "grouped_mm-compiled": partial(with_grouped_mm, compiles=True),
                "sonicmoe": with_sonicmoe,
            },
        )

    for workload in (make("fine", FINE), make("coarse", COARSE)):
        yield from (workload, training(workload))
    yield make("decode", FINE._replace(tokens=32))
