"""All that a function can read besides its arguments, so that equal functions are traced once.

Its code names the variables and globals, and the attributes that it takes of them. Each must be
plain data, a tensor, a function without state, or a function that can be described in turn.
"""

import builtins
import dis
from collections.abc import Hashable, Iterator
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from blksp._functions.recording import TORCH_FUNCTIONS
from blksp._runtime.primitive import PLAIN_TYPES

_MOST_PARTS = 1000  # More would take longer than a trace. It also ends a recursion.
_ATOMS = frozenset({type(None), bool, int, float, str, range, torch.dtype, torch.device})
_SEQUENCES = frozenset({tuple, list, torch.Size})
_DATA = _ATOMS | _SEQUENCES | PLAIN_TYPES | {dict}
_BUILTINS = "abs all any bool divmod enumerate float int len max min pow range reversed sum zip"
_STATELESS = frozenset(id(getattr(builtins, name)) for name in _BUILTINS.split())


class Captures(NamedTuple):
    key: Hashable  # It says all but the tensors' values.
    tensors: list[Tensor]


class _Path(NamedTuple):
    is_global: bool
    name: str
    attributes: list[str]


def find_captures(*functions: Any) -> Captures | None:
    """None if the functions may depend on anything else."""
    parts: list[Any] = []
    tensors: list[Tensor] = []
    try:
        _describe(functions, parts, tensors)
    except (AttributeError, LookupError, RuntimeError, ValueError):  # Also for an unbound name.
        return None
    identities = [*map(id, tensors)]
    return Captures((*parts, *map(identities.index, identities)), tensors)


def _describe(item: Any, parts: list[Any], tensors: list[Tensor]) -> None:
    kind = type(item)
    parts.append(kind)
    inner: Any = ()
    if kind in _ATOMS:
        parts.append(item)
    elif kind in PLAIN_TYPES:
        parts += item.dtype, item.shape, item.device, item.requires_grad
        tensors.append(item)
        inner = vars(item).items()
    elif kind in _SEQUENCES or kind is dict:
        inner = item.items() if kind is dict else item
    elif kind is partial:
        inner = item.func, item.args, item.keywords
    elif _is_stateless(item):
        parts.append(item)
    elif kind is FunctionType or kind is MethodType:
        parts.append(item.__code__)
        inner = [item.__defaults__, item.__kwdefaults__, *vars(item).items(), *_read_by(item)]
    else:
        raise LookupError(kind)
    parts.append(len(inner))
    for part in inner:
        if len(parts) > _MOST_PARTS:
            raise LookupError(kind)
        _describe(part, parts, tensors)


def _is_stateless(item: Any) -> bool:
    if type(item) not in (BuiltinFunctionType, FunctionType, type):
        return False
    module = item.__module__ or ""
    if module.partition(".")[0] == "torch":
        return item.__name__ in TORCH_FUNCTIONS or item in (torch.finfo, torch.iinfo)
    return module in ("math", "_operator") or id(item) in _STATELESS


def _read_by(function: Any) -> Iterator[Any]:
    code, bound = function.__code__, type(function) is MethodType
    variables = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for is_global, name, attributes in _paths(code, bound):
        if is_global:
            scope = function.__globals__
            item = scope[name] if name in scope else function.__builtins__[name]
        else:
            item = variables[name].cell_contents if name in variables else function.__self__
        for attribute in attributes:
            if type(item) in _DATA:
                break
            if isinstance(getattr(type(item), attribute, None), property):
                raise LookupError(attribute)
            item = getattr(item, attribute)
        yield item


@lru_cache(maxsize=1024)
def _paths(code: CodeType, is_method: bool) -> list[_Path]:
    if is_method and not code.co_argcount:
        raise LookupError("self")
    variables = {*code.co_freevars, *code.co_varnames[:is_method]}
    paths, codes = [], [code]
    for own in codes:
        codes += [x for x in own.co_consts if isinstance(x, CodeType)]
        attributes: list[str] = []
        for step in dis.get_instructions(own):
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                attributes.append(step.argval)
                continue
            if step.opname in ("IMPORT_NAME", "LOAD_NAME"):
                raise LookupError(step.argval)
            attributes, is_global = [], step.opname == "LOAD_GLOBAL"
            if is_global or "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF":
                # Since Python 3.13, one step may load two variables.
                for name in step.argval if isinstance(step.argval, tuple) else (step.argval,):
                    attributes = []
                    if is_global or name in variables:
                        paths.append(_Path(is_global, name, attributes))
    return paths
