"""What a workload is, and its forms with a backward."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch._functorch import config as functorch_config

from .timing import LOOP, Method

T = TypeVar("T")
Problem = TypeVar("Problem")

# Takes the number of a draw, which picks the indices or the routing. Gives a tensor or a tuple.
Call = Callable[[int], Any]


@dataclass(frozen=True)
class Setup:
    device: torch.device
    small: bool

    def size(self, full: T, small: T) -> T:
        return small if self.small else full

    def randn(self, *shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.randn(shape, dtype=dtype, device=self.device)


@dataclass(frozen=True)
class Workload(Generic[Problem]):
    """`build` makes the inputs. From those, each of `peers` prepares its call, off the clock."""

    name: str
    build: Callable[[], Problem]
    peers: Mapping[str, Callable[[Problem], Call]]  # blksp is the first.
    method: Method = LOOP
    unchecked: tuple[str, ...] = ()  # The peers that compute something else.
    has_backward: bool = False


@dataclass(frozen=True)
class Converted:
    """A call whose result is stored otherwise than blksp's. Only the check converts it."""

    call: Call
    convert: Callable[[Tensor], Tensor]

    def __call__(self, draw: int) -> Any:
        return self.call(draw)


def compiled(function: Callable[..., T], mode: str | None = None) -> Callable[..., T]:
    # Earlier workloads would count towards the recompile limit.
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)


def training(workload: Workload[Problem]) -> Workload[Problem]:
    """The forward and the backward, for the gradients of the problem's `leaves`."""
    return _with_backward(workload, "-train", _both_passes)


def backward(workload: Workload[Problem]) -> Workload[Problem]:
    """The backward alone."""
    return _with_backward(workload, "-bwd", _backward_pass)


def _with_backward(
    workload: Workload[Problem], ending: str, passes: Callable[[Call, tuple[Tensor, ...]], Call]
) -> Workload[Problem]:
    def prepare(forward: Callable[[Problem], Call], problem: Any) -> Call:
        return passes(forward(problem), tuple(x.requires_grad_() for x in problem.leaves))

    peers = {name: partial(prepare, forward) for name, forward in workload.peers.items()}
    return replace(workload, name=workload.name + ending, peers=peers, has_backward=True)


def _both_passes(forward: Call, leaves: tuple[Tensor, ...]) -> Call:
    gradient = _gradient_for(forward(0))

    def call(draw: int) -> tuple[Tensor, ...]:
        output = forward(draw)
        return output, *torch.autograd.grad(output, leaves, gradient)

    return call


def _backward_pass(forward: Call, leaves: tuple[Tensor, ...]) -> Call:
    # Otherwise a compiled backward overwrites what the forward saved, and can run only once.
    with functorch_config.patch(donated_buffer=False):
        output = forward(0)
    gradient = _gradient_for(output)
    return lambda _: torch.autograd.grad(output, leaves, gradient, retain_graph=True)


def _gradient_for(output: Tensor) -> Tensor:
    """The same values for every peer, in the strides of its own output."""
    generator = torch.Generator(output.device).manual_seed(1)
    values = torch.randn(output.shape, generator=generator, device=output.device)
    return torch.empty_like(output.detach().as_subclass(Tensor)).copy_(values)
