"""What every public function does with its arguments: checks, layouts, autocast and the cache."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from blksp import _blocks, _replays, _speculation
from blksp._blocks import BlockSize
from blksp._layout import Layout
from blksp._layout_tensors import AnyLayout, read_layout
from blksp._runtime import abi
from blksp._runtime.torch_internals import (
    expect,
    ignore_subclasses,
    is_any_autocast_on,
    never_compiled_alone,
)
from blksp._switches import switches
from blksp._traced_layouts import as_data

P = ParamSpec("P")
R = TypeVar("R")

LayoutCache = dict[str, Any] | None


class Dtypes(NamedTuple):
    members: frozenset[torch.dtype]
    rule: str


_SINGLE_OR_HALF = frozenset({torch.float16, torch.bfloat16, torch.float32})
_INDICES = frozenset({torch.int32, torch.int64})
ANY = Dtypes(frozenset(abi.DTYPES), "a float of 16 bits or more, bool, uint8 or a signed integer")
SINGLE_OR_HALF = Dtypes(_SINGLE_OR_HALF, "float16, bfloat16, or float32")
FLOATS = Dtypes(_SINGLE_OR_HALF | {torch.float64}, "float16, bfloat16, or float32, or float64")
BOOL = Dtypes(frozenset({torch.bool}), "bool")
INDICES = Dtypes(_INDICES, "an integer dtype of 32 or 64 bits")
INTEGERS = Dtypes(_INDICES | {torch.uint8, torch.int8, torch.int16}, "an integer dtype")


def _all_arguments(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Collection[Any]:
    return (*arguments, *keywords.values()) if keywords else arguments


def public(
    function: Callable[P, R],
    read_by_host: Callable[..., Collection[Any]] = _all_arguments,
    replays: bool = False,
) -> Callable[P, R]:
    """For the functions that users call. Also accepts `lut`, the older name of `layout_cache`.

    If a layout tensor has changed, the function runs twice: see `_speculation.once`.
    """

    def run(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> R:
        return _speculation.run(function, arguments, keywords, read_by_host(arguments, keywords))

    @wraps(function)
    @never_compiled_alone
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        if "lut" in keywords and "layout_cache" not in keywords:
            keywords["layout_cache"] = keywords.pop("lut")
        with ignore_subclasses():
            if is_dynamo_compiling():
                traced: Any = function
                named = {name: as_data(item) for name, item in keywords.items()}
                return cast(R, traced(*[as_data(item) for item in arguments], **named))
            return _replays.run(run, arguments, keywords) if replays else run(arguments, keywords)

    return call


def replayed(function: Callable[P, R]) -> Callable[P, R]:
    """`public`, for a function whose repeated calls are to be cheap: see `_replays`."""
    return public(function, replays=True)


def public_attention(
    layout: str, if_given: str | None = None, replays: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`public`, for a function that reads a GPU tensor in its parameter `layout` as a selection.

    That tensor is not compared, even if another call has read it. With `if_given`, this holds
    only while that parameter is not None.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        names = list(inspect.signature(function).parameters)

        def read_by_host(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Collection[Any]:
            given = dict(zip(names, arguments, strict=False), **keywords)
            if if_given is None or given.get(if_given) is not None:
                given.pop(layout, None)
            return given.values()

        return public(function, read_by_host, replays)

    return decorate


def check_rank(name: str, tensor: Tensor, rank: int) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}, but must be a tensor")
    if tensor.dim() != rank:
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, but must have exactly {rank} dimensions"
        )


def check_dtype(name: str, tensor: Tensor, dtypes: Dtypes) -> None:
    if tensor.dtype not in dtypes.members:
        raise ValueError(
            f"{name}'s dtype is not supported: this call does not support {tensor.dtype}, only "
            f"{dtypes.rule}"
        )


def check_contiguous(name: str, tensor: Tensor) -> None:
    if not tensor.is_contiguous():
        raise ValueError(f"{name} has strides {tensor.stride()}, but must be contiguous")


def check_tensor(name: str, tensor: Tensor, dtypes: Dtypes, rank: int = 3) -> None:
    if not (isinstance(tensor, Tensor) and tensor.ndim == rank and tensor.dtype in dtypes.members):
        check_rank(name, tensor, rank)
        check_dtype(name, tensor, dtypes)
    if not switches.contiguous and switches.validation:
        check_contiguous(name, tensor)


def check_integer_tensor(name: str, tensor: Tensor) -> None:
    """For lengths and coordinates, where a wrong dtype is a TypeError."""
    if not isinstance(tensor, Tensor) or tensor.dtype not in INTEGERS.members:
        kind = tensor.dtype if isinstance(tensor, Tensor) else f"a {type(tensor).__name__}"
        raise TypeError(f"{name} is {kind}, but must be integral: a tensor of an integer dtype")


def check_lengths_tensor(name: str, lengths: Tensor) -> None:
    check_integer_tensor(name, lengths)
    if lengths.dim() != 1:
        raise ValueError(f"{name} has shape {tuple(lengths.shape)}, but must be one-dimensional")


def check_same_dtype(name: str, tensor: Tensor, model_name: str, model: Tensor) -> None:
    if tensor.dtype != model.dtype:
        raise ValueError(
            f"{model_name} is {model.dtype} and {name} is {tensor.dtype}, but they must have the "
            "same dtype"
        )


def check_divisible(name: str, shape: tuple[int, ...], size: BlockSize) -> None:
    if _blocks.is_ragged(shape, size):
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but its last two extents must be divisible by the "
            f"block size, {size}"
        )


def check_factors(x: Layout, y: Layout) -> None:
    if x.shape[0] != y.shape[0] or x.shape[2] != y.shape[1]:
        raise ValueError(
            f"{'Batch' if x.shape[0] != y.shape[0] else 'Inner'} dimensions must match, but "
            f"sparsity_layout_x is {x.grid} and sparsity_layout_y is {y.grid}, for matrices of "
            f"{x.shape} and {y.shape}"
        )


def check_index_extents(
    name: str, layout: Layout, indexed_name: str, indexed: tuple[int, ...], axis: int
) -> None:
    for other in range(3):
        if other != axis and layout.shape[other] > indexed[other]:
            raise ValueError(
                f"dimension {other} of {name} is {layout.shape[other]}, but must not exceed that "
                f"of {indexed_name}, {indexed[other]}"
            )


def check_output_layout(name: str, layout: Layout, shape: tuple[int, ...]) -> None:
    if layout.shape != shape:
        raise ValueError(
            f"Output sparsity layout shape does not fit: {name} is {layout.grid}, for a matrix of "
            f"{layout.shape}, but the result is {shape}"
        )


def compressed(
    name: str,
    x: Tensor,
    layout_name: str,
    given: AnyLayout,
    block_size: BlockSize,
    dtypes: Dtypes = ANY,
    any_block: bool = False,
) -> Layout:
    """Checks a compressed tensor, and gives its layout."""
    check_tensor(name, x, dtypes)
    layout = read_layout(layout_name, given, block_size, x, any_block=any_block)
    if is_dynamo_compiling():
        expect(x.shape[0] == layout.block_count)
    if x.shape != layout.compressed_shape:
        check_divisible(name, x.shape, layout.block_size)
        raise ValueError(
            f"{name} has shape {tuple(x.shape)}, but must be {layout.compressed_shape} to match "
            f"{layout_name}, which has {layout.block_count} blocks"
        )
    return layout


def dense(
    name: str, x: Tensor, layout_name: str, given: AnyLayout, block_size: BlockSize
) -> Layout:
    """Checks a dense tensor, and gives the layout that is to be laid over it."""
    check_tensor(name, x, ANY)
    layout = read_layout(layout_name, given, block_size, x, any_block=True)
    if x.shape[0] != layout.shape[0]:
        raise ValueError(
            f"the batch dimension of {name} is {x.shape[0]}, but must match that of "
            f"{layout_name}, {layout.shape[0]}"
        )
    if x.shape != layout.shape:
        check_divisible(name, x.shape, layout.block_size)
        raise ValueError(
            f"{name} has shape {tuple(x.shape)}, but must be {layout.shape} to match "
            f"{layout_name}, {layout.grid} in blocks of {layout.block_size}"
        )
    return layout


def autocast(tensor: Tensor) -> Tensor:
    if not (is_dynamo_compiling() or is_any_autocast_on()):
        return tensor
    if not isinstance(tensor, Tensor) or tensor.dtype not in _SINGLE_OR_HALF or tensor.is_meta:
        return tensor
    kind = tensor.device.type
    return tensor.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else tensor


def with_packed_rows(x: Tensor) -> Tensor:
    """The fast kernels need them, and the gradient of a sum, for one, lacks them."""
    strides = x.stride()
    return x if strides[-1] == 1 and strides[-2] != 0 else x.contiguous()


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def fill_cache(cache: LayoutCache, *layouts: Layout) -> None:
    """Has the caller's dict keep the layouts, and so their plans. The last is the result's."""
    if cache is None:
        return
    if not isinstance(cache, dict):
        raise TypeError(f"layout_cache is a {type(cache).__name__}, but must be a dict or None")
    cache["layouts"] = layouts
    cache["n_sparse_blocks"] = layouts[-1].block_count
