"""What the workloads of attention share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor
from torch.nn import functional

from ..workload import Setup, compiled

T = TypeVar("T")
HEAD_SIZE = 128


@dataclass
class Operands:
    """Each is (batch, heads, tokens, features)."""

    q: Tensor
    k: Tensor
    v: Tensor

    @property
    def leaves(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.q, self.k, self.v

    def tokens_first(self) -> list[Tensor]:
        return [x.transpose(1, 2) for x in self.leaves]


def flex_attention(q: Tensor, tune: bool) -> Callable[..., Any]:
    """Compiled on a GPU, and eager on a CPU."""
    from torch.nn.attention.flex_attention import flex_attention

    if not q.is_cuda:
        return flex_attention
    return compiled(flex_attention, "max-autotune-no-cudagraphs" if tune else None)


def reference(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
    operands = q.float(), k.float(), v.float()
    return functional.scaled_dot_product_attention(*operands, mask, enable_gqa=True).to(q.dtype)


def if_small(setup: Setup, prepare: T) -> dict[str, T]:
    """At full size, a mask with an element for each pair would take tens of gigabytes."""
    return {"reference": prepare} if setup.small else {}
