"""An operation of the library as PyTorch sees it: a custom op with a gradient.

One definition serves three paths. Tracers and dispatch modes get the custom op `blksp::NAME`, in
which a layout is a list of integers (see `_traced_layouts`). Eager calls skip the dispatcher, which
costs more than a small kernel, and go through an autograd.Function only if they need a gradient.
"""

import inspect
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, get_args, get_origin

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from blksp import _traced_layouts
from blksp._layout import Layout
from blksp._runtime.devices import SHAPES_ONLY, device_for
from blksp._runtime.handles import registry
from blksp._runtime.recorder import current
from blksp._runtime.torch_internals import (
    ignore_subclasses,
    is_dispatcher_watched,
    is_forward_ad_on,
    never_compiled_alone,
    take_saved_tensors,
)
from blksp._tensor import BlksprsTensor

# The arguments of a forward call by name, with `needs`, the names of those that need a gradient,
# and `results`. Of the tensors it has only those that the formula asked to keep.
Call = SimpleNamespace
Gradients = dict[str, Tensor | None]
Formula = Callable[..., Gradients]

PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter, BlksprsTensor})
_RESULTS = {"results": slice(None), "later_results": slice(1, None)}
_SCHEMA_TYPES: dict[Any, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    Layout: "SymInt[]",
    Layout | None: "SymInt[]",
    str: "str",
    bool: "bool",
    int: "int",
    int | torch.SymInt: "SymInt",  # It may change without a compilation.
    float: "float",
    float | None: "float?",
    int | float: "Scalar",
    Sequence[int]: "int[]",
    Sequence[bool]: "bool[]",
}


class Primitive:
    """Wraps `function(device, ...)`, which allocates its results and has `device` fill them.

    Its annotations give the op's schema. Its first argument after `device` is a tensor. A last
    parameter `*name: Annotated[Any, Fields]` stands for those of the NamedTuple `Fields`. A result
    may be None, which the custom op gives as an empty tensor. A `seed` tensor stays on the host.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = function.__name__.lstrip("_")
        signature = inspect.signature(function)
        types = {name: _SCHEMA_TYPES[kind] for name, kind in _parameters(signature).items()}
        self._names = list(types)
        self._tensors = [i for i, kind in enumerate(types.values()) if kind.startswith("Tensor")]
        self._layouts = [i for i, kind in enumerate(types.values()) if kind == "SymInt[]"]
        self._beside_first = [i for i in self._tensors[1:] if self._names[i] != "seed"]
        self._formula: Formula | None = None
        self._kept: list[int] = []
        self._results = slice(0)

        self._apply = self._make_autograd_function().apply
        parameters = ", ".join(f"{kind} {name}" for name, kind in types.items())
        result = signature.return_annotation
        results = ", ".join(["Tensor"] * (len(get_args(result)) if get_origin(result) else 1))
        self._register(f"({parameters}, str saved_layouts) -> ({results})")
        self._op = getattr(torch.ops.blksp, self._name).default

    def gradient(self, *keep: str) -> Callable[[Formula], Formula]:
        """Decorates `formula(call, *gradients)`. `keep` names tensor arguments, or results.

        "results" keeps them all, and "later_results" all but the first.
        """

        def register(formula: Formula) -> Formula:
            self._formula = formula
            self._kept = [self._names.index(name) for name in keep if name not in _RESULTS]
            self._results = next((_RESULTS[name] for name in keep if name in _RESULTS), slice(0))
            return formula

        return register

    def __call__(self, *arguments: Any) -> Any:
        if is_dynamo_compiling() or is_dispatcher_watched():
            return self._dispatch(arguments)
        needs_gradient = False
        for position in self._tensors:
            tensor = arguments[position]
            if tensor is not None:
                if type(tensor) not in PLAIN_TYPES:
                    return self._dispatch(arguments)
                needs_gradient = needs_gradient or tensor.requires_grad
        # The Function refuses forward-mode tangents, which would otherwise vanish.
        if (needs_gradient and torch.is_grad_enabled()) or is_forward_ad_on():
            return self._apply(*arguments)
        return self._compute(arguments)

    def _compute(self, arguments: Sequence[Any]) -> Any:
        device = device_for(self._common_device(arguments))
        if recorder := current.recorder:
            return device.run(recorder.run, (self._function, *arguments))
        return device.run(self._function, arguments)

    def _common_device(self, arguments: Sequence[Any]) -> torch.device:
        device: torch.device = arguments[0].device
        for position in self._beside_first:
            tensor = arguments[position]
            if tensor is not None and tensor.device != device:
                raise ValueError(
                    f"{self._names[position]} is on {tensor.device} and {self._names[0]} on "
                    f"{device}, but they must be on the same device"
                )
        return device

    def _dispatch(self, arguments: Sequence[Any]) -> Any:
        encoded = list(arguments)
        for position in self._layouts:
            encoded[position] = _traced_layouts.encode(arguments[position])
        saved = _traced_layouts.save([arguments[position] for position in self._layouts])
        return self._op(*encoded, saved)

    def _with_layouts(self, arguments: Sequence[Any]) -> list[Any]:
        *decoded, saved = arguments
        for position in self._layouts:
            integers = arguments[position]
            decoded[position] = _traced_layouts.decode(integers, saved) if integers else None
        return decoded

    def _register(self, schema: str) -> None:
        def compute(*arguments: Any) -> Any:
            with ignore_subclasses():
                return _without_none(self._compute(self._with_layouts(arguments)), arguments[0])

        def trace(*arguments: Any) -> Any:
            decoded = self._with_layouts(arguments)
            for layout in filter(None, (decoded[position] for position in self._layouts)):
                if not isinstance(layout.number, torch.SymInt):
                    registry.pin(layout.handle)
            with ignore_subclasses():
                return _without_none(self._function(SHAPES_ONLY, *decoded), arguments[0])

        def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            self._save(ctx, self._with_layouts(inputs), output)

        def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
            return (*self._backward(ctx, *gradients), None)

        op = torch.library.custom_op(
            f"blksp::{self._name}", compute, mutates_args=(), schema=schema
        )
        op.register_fake(trace)
        op.register_autograd(backward, setup_context=setup_context)

    def _make_autograd_function(self) -> Any:
        def forward(ctx: Any, *arguments: Any) -> Any:
            results = self._compute(arguments)
            self._save(ctx, arguments, results)
            return results

        def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
            return self._backward(ctx, *gradients)  # Compiled autograd takes no bound method.

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        name = "Blksp" + self._name.title().replace("_", "")
        return type(name, (torch.autograd.Function,), methods)

    def _save(self, ctx: Any, arguments: Sequence[Any], results: Any) -> None:
        kept = [arguments[position] for position in self._kept]
        kept += (results if isinstance(results, tuple) else (results,))[self._results]
        ctx.save_for_backward(*kept)
        ctx.set_materialize_grads(False)
        ctx.constants = list(arguments)
        for position in self._tensors:
            ctx.constants[position] = None

    @never_compiled_alone
    def _backward(self, ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if self._formula is None:
            raise RuntimeError(f"blksp::{self._name} has no gradient: it is a gradient itself")
        if all(gradient is None for gradient in gradients):
            return (None,) * len(self._names)
        values, kept = list(ctx.constants), take_saved_tensors(ctx)
        for position, tensor in zip(self._kept, kept, strict=False):
            values[position] = tensor
        needs = {self._names[i] for i in self._tensors if ctx.needs_input_grad[i]}
        arguments = dict(zip(self._names, values, strict=True))
        call = Call(**arguments, needs=needs, results=kept[len(self._kept) :])
        del kept  # The formula may free a result early.
        with ignore_subclasses():
            found = self._formula(call, *gradients)
        return tuple(found.get(name) if name in needs else None for name in self._names)


def _parameters(signature: inspect.Signature) -> dict[str, Any]:
    parameters = {}
    for parameter in list(signature.parameters.values())[1:]:
        if parameter.kind is parameter.VAR_POSITIONAL:
            parameters.update(get_args(parameter.annotation)[1].__annotations__)
        else:
            parameters[parameter.name] = parameter.annotation
    return parameters


def _without_none(results: Any, model: Tensor) -> Any:
    if not isinstance(results, tuple):
        return results
    return tuple(model.new_empty(0) if result is None else result for result in results)
