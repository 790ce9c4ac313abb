"""All that the package uses of PyTorch's private interface."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree

P = ParamSpec("P")
R = TypeVar("R")

# Without it, each attribute of a tensor subclass costs a round through __torch_function__.
ignore_subclasses: Callable[[], Any] = torch._C.DisableTorchFunctionSubclass

is_any_autocast_on: Callable[[], bool] = getattr(torch._C, "_is_any_autocast_enabled", lambda: True)

_use_count: Callable[[torch.Tensor], int] = torch.Tensor._use_count  # type: ignore[attr-defined]
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
is_jit_tracing: Callable[[], bool] = torch._C._is_tracing
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks

# The flattened tensors in one, without a step in Python for each.
concatenate: Callable[[Sequence[torch.Tensor]], torch.Tensor] = torch._utils._flatten_dense_tensors

assert_async: Callable[[torch.Tensor, str], None] = torch._assert_async

is_marked_unwritten: Callable[[torch.Tensor], bool] = torch._C._is_cow_tensor  # type: ignore[attr-defined]

# map_instances(kind, function, nested containers)
map_instances: Callable[..., Any] = _pytree.tree_map_only

current_stream: Callable[[int], int] = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda index: torch.cuda.current_stream(index).cuda_stream,
)
current_device: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
is_stream_capturing: Callable[[], bool] = torch.cuda.graphs._cuda_isCurrentStreamCapturing  # type: ignore[attr-defined]

# Takes a shape, strides and a dtype. Inductor's code allocates so, without the dispatcher.
empty_on_current_device: Callable[..., torch.Tensor] = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]


def is_dispatcher_watched() -> bool:
    """Whether a tracer or a dispatch mode needs to see each operation."""
    return _count_dispatch_modes() > 0 or is_jit_tracing()


def are_saved_tensors_watched() -> bool:
    return _saved_tensor_hooks(True) is not None


def take_saved_tensors(ctx: Any) -> list[Any]:
    """A backward's context lets go of them, unless the graph is retained."""
    saved = list(ctx.saved_tensors)
    if not is_dynamo_compiling():
        ctx.maybe_clear_saved_tensors()
    return saved


class unobserved:
    """A context that hides the package's bookkeeping from modes and subclasses."""

    def __enter__(self) -> None:
        self._guards: Any = torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch()
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *error: object) -> None:
        for guard in self._guards:
            guard.__exit__(*error)


def has_values(tensor: torch.Tensor) -> bool:
    """A meta tensor has none, and nor has a tracer's stand-in."""
    return not tensor.is_meta and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def mark_unwritten(tensor: torch.Tensor) -> None:
    """Marks its storage until anything asks for a pointer through which to write.

    The mark is copy-on-write. The clone is gone at once, so a write neither copies nor moves the
    data. Memory that PyTorch does not own cannot be marked.
    """
    with unobserved(), suppress(RuntimeError):
        torch._lazy_clone(tensor)


def active_ddp_module() -> torch.nn.Module | None:
    """The DistributedDataParallel whose forward is running."""
    return getattr(torch.nn.parallel.DistributedDataParallel, "_active_ddp_module", None)


def reduced_by(wrapper: torch.nn.Module) -> Sequence[torch.Tensor]:
    """The parameters with which a DistributedDataParallel was made."""
    return getattr(wrapper, "_module_parameters", ())


def broadcasts(wrapper: Any, name: str) -> bool:
    """Whether a DistributedDataParallel sends its module's buffer to all ranks in each step."""
    return bool(wrapper.broadcast_buffers) and name not in wrapper.parameters_to_ignore


def is_held_by_autograd(parameter: torch.Tensor) -> bool:
    """As it is by a DistributedDataParallel that reduces it, and by a live graph."""
    return _use_count(parameter) > 1


def count_holders(tensor: torch.Tensor) -> tuple[int, int, int]:
    """The references to its Python object, to its C++ object and to its storage."""
    of_storage = torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)
    return sys.getrefcount(tensor), _use_count(tensor), of_storage


def tensor_guards(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Tells whether as many others differ only in address and values, and autocast is as it was."""
    guards: Any = torch._C._dynamo.guards.TensorGuards
    check: Callable[..., bool] = guards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    return check


def reshape_result(result: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A view that autograd takes for a new tensor. Nothing else may hold `result`."""
    reshaped: torch.Tensor = torch.ops.aten._unsafe_view.default(result, shape)
    return reshaped


def is_forward_ad_on() -> bool:
    return forward_ad._current_level >= 0


def state_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Changes with each edit that PyTorch records, and with an assignment to `.data`."""
    version = None if tensor.is_inference() else tensor._version
    return version, tensor.data_ptr(), tensor.shape, tensor.stride()


def never_compiled_alone(function: Callable[P, R]) -> Callable[P, R]:
    """torch.compile may inline the function. Where it cannot, the whole call runs eagerly.

    Otherwise a graph break within it would have its frames compiled again for each caller.
    """
    try:
        frames: Any = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    except (AttributeError, TypeError):
        return untraced(function)
    return function


def untraced(function: Callable[P, R]) -> Callable[P, R]:
    """A graph break. Unlike torch.compiler.disable, it does not load the compiler on import."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        if is_dynamo_compiling():
            disabled: Callable[P, R] = torch.compiler.disable(function)
            return disabled(*arguments, **keywords)
        return function(*arguments, **keywords)

    return call


def constant_when_traced(function: Callable[P, R]) -> Callable[P, R]:
    """torch.compiler.assume_constant_result, which would load the compiler on import."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def sizes_only(*sizes: int, device: str = "meta") -> torch.Tensor:
    """A tensor of the shape (0, *sizes), whose product may be beyond an int64."""
    with unobserved(), torch.inference_mode(False):
        return torch.empty_strided((0, *sizes), (0,) * (1 + len(sizes)), device=device)


def new_unknown_size() -> Any:
    """For a fake kernel. The public `new_dynamic_size` breaks the graph unless `fullgraph`."""
    shape_env: Any = torch.library.get_ctx()._shape_env
    size = shape_env.create_unbacked_symint()
    torch.fx.experimental.symbolic_shapes._constrain_range_for_size(size)
    return size


def is_constant(number: int | torch.SymInt) -> bool:
    """Whether it is no symbol of the compiler's. Like the next, it loads the compiler."""
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return has_static_value(number)


def expect(condition: bool) -> None:
    """If the compiler cannot decide the condition, its code assumes it and checks it as it runs."""
    from torch.fx.experimental.symbolic_shapes import guard_or_true

    if guard_or_true(condition):
        torch._check(condition)


def as_constant(number: float) -> float:
    """torch.compile then compiles again for another value, and does not make it a symbol."""
    if not is_dynamo_compiling():
        return number
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(number)


def register_container(
    kind: type,
    flatten: Callable[[Any], tuple[list[tuple[str, Any]], Any]],
    unflatten: Callable[[Any, Any], Any],
) -> None:
    """Makes `kind` a pytree. `flatten` gives its attributes by name, and a context."""

    def flatten_with_keys(item: Any) -> tuple[list[tuple[Any, Any]], Any]:
        named, context = flatten(item)
        return [(_pytree.GetAttrKey(name), leaf) for name, leaf in named], context

    def flatten_leaves(item: Any) -> tuple[list[Any], Any]:
        named, context = flatten(item)
        return [leaf for _, leaf in named], context

    _pytree.register_pytree_node(
        kind,
        flatten_leaves,
        unflatten,
        serialized_type_name=f"blksp.{kind.__name__}",
        flatten_with_keys_fn=flatten_with_keys,
    )


def admit_to_compiled_graphs(subclass: type[torch.Tensor]) -> None:
    """Since PyTorch 2.11, a graph's first run refuses any tensor whose type is not in this list."""
    runtime = sys.modules.get("torch._functorch._aot_autograd.runtime_wrappers")
    for module in (proxy_tensor, runtime):  # The second takes its list from the first on import.
        if module and (known := getattr(module, "HANDLED_TYPES", None)):
            vars(module)["HANDLED_TYPES"] = (*known, subclass)
