"""The library's attention as one custom op, for dense and for compressed tensors."""

from collections.abc import Sequence
from ctypes import byref, pointer
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor

from blksp._layout import Layout
from blksp._numbers import MOST_INT32
from blksp._operands import needs_gradient, with_packed_rows
from blksp._runtime import abi
from blksp._runtime.device import Device
from blksp._runtime.library import lib
from blksp._runtime.primitive import Call, Gradients, Primitive
from blksp._runtime.reports import check_bounds
from blksp._speculation import once
from blksp.ops._rearrange import repeated_layout, sum_copies


class Problem(NamedTuple):
    """As in blksp/attention.h. A tensor whose layout is None is dense."""

    q: Tensor
    k: Tensor
    v: Tensor
    layout: Layout | None = None
    layout_q: Layout | None = None
    layout_k: Layout | None = None
    layout_v: Layout | None = None
    layout_o: Layout | None = None
    mask: Tensor | None = None
    layout_mask: Layout | None = None
    bias: Tensor | None = None
    layout_bias: Layout | None = None
    sinks: Tensor | None = None
    query_lengths: Tensor | None = None
    key_lengths: Tensor | None = None
    query_documents: Tensor | None = None
    key_documents: Tensor | None = None
    embeddings: Tensor | None = None
    query_relations: Tensor | None = None
    key_relations: Tensor | None = None
    query_validity: Tensor | None = None
    key_validity: Tensor | None = None
    relation_bounds: Sequence[int] = ()  # The lowest and the highest of each term in turn.
    seed: Tensor | None = None
    scale: float | None = None
    causal: bool = False
    window: int = 0
    sink_tokens: int = 0
    soft_cap: float = 0.0
    dropout: float = 0.0
    per_batch: bool = False
    selection: Tensor | None = None  # Its mask if this is bool, or else its indices.
    selection_block: Sequence[int] = ()
    counts: Tensor | None = None
    key_counts: Tensor | None = None
    page_table: Tensor | None = None
    full_blocks: Tensor | None = None
    mask_allows: bool = False


Fields = Annotated[Any, Problem]
MaybeTensor = Tensor | None

_DIFFERENTIABLE = ("q", "k", "v", "sinks", "embeddings", "bias")
_TENSORS = [name for name, kind in Problem.__annotations__.items() if kind in (Tensor, MaybeTensor)]
_BOUNDS = ("query_lengths", "key_lengths", "query_documents", "key_documents", "page_table")
_DENSE_EXTRAS = (
    "sinks",
    "embeddings",
    *_BOUNDS,
    "query_relations",
    "key_relations",
    "query_validity",
    "key_validity",
    "full_blocks",
)
_OPTIONS = (
    "scale",
    "causal",
    "window",
    "sink_tokens",
    "soft_cap",
    "dropout",
    "per_batch",
    "mask_allows",
)
_get_bounds, _get_extras = attrgetter(*_BOUNDS), attrgetter(*_DENSE_EXTRAS)
_get_options = attrgetter(*_OPTIONS)


def as_int32(counts: Tensor) -> Tensor:
    """With contiguous rows. The library clamps lengths to the tokens, so no int64 may wrap."""
    if counts.dtype == torch.int32 and counts.stride()[-1:] == (1,):
        return counts
    if counts.dtype == torch.int64:
        counts = counts.clamp(-MOST_INT32 - 1, MOST_INT32)
    return counts.to(torch.int32).contiguous()


def new_seed() -> Tensor:
    return once(lambda: torch.randint(2**62, (), device="cpu"))


def new_like(x: Tensor, features: int) -> Tensor:
    """Keeps a dense x's order of heads and tokens, so that joining the heads needs no copy."""
    shape, strides = [*x.shape], x.stride()
    shape[-1] = features
    if len(shape) == 4 and 0 < strides[1] < strides[2]:
        return torch.empty_permuted(shape, (0, 2, 1, 3), dtype=x.dtype, device=x.device)
    return x.new_empty(*shape)


# Filling a struct takes microseconds, and the same few come again.
@lru_cache(maxsize=256)
def _new_selection(*fields: Any) -> Any:
    return pointer(abi.Selection(0, *fields))


def _describe_selection(device: Device, problem: Problem, blocks: Tensor) -> Any:
    described = device.input(blocks)
    indices, mask = (None, described) if blocks.dtype == torch.bool else (described, None)
    counts, key_counts = device.input(problem.counts), device.input(problem.key_counts)
    return _new_selection(*problem.selection_block, indices, mask, counts, key_counts)


def describe_inputs(device: Device, problem: Problem) -> abi.AttentionTensors:
    tensors = abi.AttentionTensors()
    tensors.q = device.input(with_packed_rows(problem.q), problem.layout_q)
    tensors.k = device.input(with_packed_rows(problem.k), problem.layout_k)
    tensors.v = device.input(with_packed_rows(problem.v), problem.layout_v)
    if problem.layout:
        tensors.layout = device.layout(problem.layout)
    if problem.mask is not None:
        tensors.mask = device.input(problem.mask, problem.layout_mask)
    if problem.bias is not None:
        tensors.bias = device.input(problem.bias, problem.layout_bias)
    for name, tensor in zip(_DENSE_EXTRAS, _get_extras(problem), strict=True):
        if tensor is not None:
            setattr(tensors, name, device.input(tensor))
    if problem.selection is not None:
        tensors.selection = _describe_selection(device, problem, problem.selection)
    if problem.seed is not None and device.computes:
        if device.is_capturing:
            raise RuntimeError("dropout in a CUDA graph would repeat one mask, so it must be 0")
        tensors.seed = int(problem.seed)
    return tensors


@lru_cache(maxsize=256)
def _new_options(deterministic: bool, bounds: tuple[int, ...], *values: Any) -> Any:
    named = dict(zip(_OPTIONS, values, strict=True))
    scale = named.pop("scale")
    options = abi.AttentionOptions(
        has_scale=scale is not None,
        scale=scale or 0.0,
        relative_terms=len(bounds) // 2,
        relative_bounds=bounds,
        deterministic=deterministic,
        **named,
    )
    return byref(options)


def options_of(problem: Problem, deterministic: bool) -> Any:
    return _new_options(deterministic, tuple(problem.relation_bounds), *_get_options(problem))


def _batch_and_heads(problem: Problem) -> tuple[int, int]:
    if problem.layout_q:
        return 1, problem.layout_q.shape[0]
    return problem.q.shape[0], problem.q.shape[1]


def _bias_sharing(problem: Problem, bias: Tensor) -> tuple[int, int]:
    """Its extents along the batch and the heads, as the library has read them."""
    layout = problem.layout_bias
    if layout is None and bias.dim() == 4:
        return bias.shape[0], bias.shape[1]
    count = layout.shape[0] if layout else bias.shape[0]
    batch, heads = _batch_and_heads(problem)
    if count == batch * heads:
        return batch, heads
    own = layout.heads if layout and layout.heads else 1 if problem.per_batch else count
    return count // own, own


def _bias_repeats(problem: Problem, bias: Tensor) -> list[tuple[int, ...]]:
    """The repeats, for the heads and then for the batch, that give a matrix to each slice."""
    (batch, heads), own = _batch_and_heads(problem), _bias_sharing(problem, bias)
    both = [(heads // own[1] if own[1] else 1,), (batch // own[0] if own[0] else 1, 1, 1)]
    return [repeats for repeats in both if repeats[0] != 1]


@Primitive
def _attention(device: Device, *fields: Fields) -> tuple[Tensor, Tensor]:
    problem = Problem(*fields)
    q = problem.q
    if problem.layout_o:
        o = q.new_empty(problem.layout_o.compressed_shape)
        lse = q.new_empty(problem.layout_o.shape[:2], dtype=torch.float32)
    else:
        o = new_like(q, problem.v.shape[-1])
        lse = q.new_empty(*q.shape[:-1], dtype=torch.float32)
    tensors = describe_inputs(device, problem)
    tensors.o, tensors.lse = device.output(o, problem.layout_o), device.output(lse)
    report = None
    for bounds in _get_bounds(problem):
        if bounds is not None:
            tensors.report = report = device.bounds_report()
    device.call(lib.attention, byref(tensors), options_of(problem, False))
    if report and device.waits:
        check_bounds(device, report)
    return o, lse


def _new_gradient(problem: Problem, name: str, layout_grad_bias: Layout | None) -> Tensor:
    x: Tensor = getattr(problem, name)
    if name != "bias":
        return new_like(x, x.shape[-1])
    if layout_grad_bias:
        return x.new_empty(layout_grad_bias.compressed_shape)
    return x.new_empty((*problem.q.shape[:3], problem.k.shape[2]))


@Primitive
def _attention_backward(
    device: Device,
    o: Tensor,
    lse: Tensor,
    grad_o: Tensor,
    grad_lse: Tensor | None,
    needs: Sequence[bool],
    layout_grad_bias: Layout | None,
    *fields: Fields,
) -> tuple[MaybeTensor, MaybeTensor, MaybeTensor, MaybeTensor, MaybeTensor, MaybeTensor]:
    """The gradients of _DIFFERENTIABLE. That of the bias has a matrix for each slice."""
    problem = Problem(*fields)
    q, k, v, sinks, embeddings, bias = (
        _new_gradient(problem, name, layout_grad_bias) if is_needed else None
        for name, is_needed in zip(_DIFFERENTIABLE, needs, strict=True)
    )
    tensors = describe_inputs(device, problem)
    tensors.o, tensors.lse = device.input(o, problem.layout_o), device.input(lse)
    gradients = abi.AttentionGradients(
        o=device.input(with_packed_rows(grad_o), problem.layout_o),
        lse=device.input(grad_lse),
        q=device.output(q, problem.layout_q),
        k=device.output(k, problem.layout_k),
        v=device.output(v, problem.layout_v),
        sinks=device.output(sinks),
        embeddings=device.output(embeddings),
        bias=device.output(bias, layout_grad_bias),
    )
    options = options_of(problem, torch.are_deterministic_algorithms_enabled())
    device.call(lib.attention_backward, byref(tensors), byref(gradients), options)
    return q, k, v, sinks, embeddings, bias


def _sum_over_sharers(grad: Tensor, problem: Problem, bias: Tensor) -> Tensor:
    batch, heads = _bias_sharing(problem, bias)
    grouped = torch.unflatten(grad, 1, (heads, grad.shape[1] // heads if heads else 1))
    return grouped.sum_to_size(batch, heads, 1, *bias.shape[-2:]).reshape(bias.shape)


@_attention.gradient("results", *_TENSORS)
def _attention_gradient(call: Call, grad_o: Tensor | None, grad_lse: Tensor | None) -> Gradients:
    problem = Problem(*[getattr(call, name) for name in Problem._fields])
    o, lse = call.results
    needs = [name in call.needs for name in _DIFFERENTIABLE]
    layout = problem.layout_bias if "bias" in call.needs else None
    repeated = []
    if layout:
        for repeats in _bias_repeats(problem, call.bias):
            repeated.append((layout, repeats))
            layout = repeated_layout(layout, repeats, None)
    given = torch.zeros_like(o) if grad_o is None else grad_o
    results = _attention_backward(o, lse, given, grad_lse, needs, layout, *problem)
    found = dict(zip(_DIFFERENTIABLE, results, strict=True))
    if "bias" in call.needs and layout is None:
        found["bias"] = _sum_over_sharers(found["bias"], problem, call.bias)
    for source, repeats in reversed(repeated):
        found["bias"] = sum_copies(found["bias"], source, repeats)
    return found


def attend(problem: Problem) -> tuple[Tensor, Tensor]:
    """The result, and the logarithm of each softmax's denominator."""
    if problem.page_table is not None and needs_gradient(
        *[getattr(problem, name) for name in _DIFFERENTIABLE]
    ):
        raise NotImplementedError(
            "attention with a page_table has no gradient, but an input requires one: call it "
            "under torch.no_grad(), or detach the inputs"
        )
    o, lse = _attention(*problem)
    return o, lse
