"""Finds the layers whose `weight` a module uses itself, and so expects to be a dense matrix.

No input is at hand to run the model, so this reads the bytecode of its methods. In doubt, a
layer counts as read.
"""

import dis
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType

from torch import nn

# What a compressed weight answers as the dense one would.
_SAME_WHEN_COMPRESSED = {"dtype", "device", "is_cuda", "is_meta", "requires_grad"}

# These have run before anything is pruned.
_INITIALIZER = re.compile(r"(^|_)init(ialize)?(_|$)|reset_parameters|__setstate__")

# They read weights only for their fused path, which `_replacement` turns off.
_FUSED = (nn.TransformerEncoder.forward, nn.TransformerEncoderLayer.forward)

_CONTAINERS = (nn.ModuleDict, nn.ModuleList, nn.Sequential)
_WALKS = {"children", "modules", "named_children", "named_modules"}


@dataclass
class _Reads:
    owners: set[str] = field(default_factory=set)  # The x of each `.x.weight`.
    names: set[str] = field(default_factory=set)  # Each attribute that the code mentions.
    has_unknown_owner: bool = False  # As in `layer.weight` or `self.layers[0].weight`.
    walks: bool = False  # That owner may be any submodule.

    def may_reach(self, name: str, is_child: bool) -> bool:
        is_within_reach = is_child or self.walks or name in self.names
        return name in self.owners or (self.has_unknown_owner and is_within_reach)


def read_layers(model: nn.Module) -> dict[nn.Module, str]:
    """The submodules whose weight another module may read, each with that one's class."""
    reads = {kind: _reads_of(kind) for kind in {type(module) for module in model.modules()}}
    found: dict[nn.Module, str] = {}
    for module in model.modules():
        below = list(_descendants(module))
        children = [child for child, _, depth in below if depth == 1]
        for child in children:
            if reads[type(child)].has_unknown_owner:  # It may be handed a sibling.
                found |= dict.fromkeys(children, type(child).__name__)
        for layer, name, depth in below:
            if reads[type(module)].may_reach(name, depth == 1):
                found[layer] = type(module).__name__
    return found


def _descendants(
    module: nn.Module, name: str = "", depth: int = 0
) -> Iterator[tuple[nn.Module, str, int]]:
    """An item of a container goes by its own name and by the container's."""
    for key, child in module._modules.items():
        if child is not None:
            is_item = depth > 0 and isinstance(module, _CONTAINERS)
            place = (name, depth) if is_item else (key, depth + 1)
            yield child, *place
            if is_item:
                yield child, key, depth + 1
            yield from _descendants(child, *place)


def _reads_of(kind: type) -> _Reads:
    """Starts from the classes that have a forward, and follows the functions that they name."""
    classes = [vars(base) for base in kind.__mro__ if base not in (nn.Module, object)]
    own = [members for members in classes if "forward" in members] + classes[:1]
    pending = [item for members in own for item in members.items()]
    reads = _Reads()
    seen: set[object] = set(_FUSED)
    while pending:
        name, member = pending.pop()
        function = _function_of(member)
        if function is None or function in seen or _INITIALIZER.search(name):
            continue
        seen.add(function)
        codes = list(_with_nested(function.__code__))
        names = {name for code in codes for name in code.co_names}
        reads.names |= names
        for owner in (owner for code in codes for owner in _owners(code)):
            if owner is None:
                reads.has_unknown_owner = True
                reads.walks |= bool(names & _WALKS)
            else:
                reads.owners.add(owner)
        for scope in (*classes, function.__globals__):
            pending += [(name, scope[name]) for name in names if name in scope]
    return reads


def _function_of(member: object) -> FunctionType | None:
    if isinstance(member, property):
        member = member.fget
    if isinstance(member, (FunctionType, staticmethod, classmethod)):
        member = inspect.unwrap(member)  # type: ignore[arg-type]
    return member if isinstance(member, FunctionType) else None


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _owners(code: CodeType) -> Iterator[str | None]:
    """For each use of another object's weight, the attribute that holds the object, if any."""
    if "weight" not in (*code.co_names, *code.co_consts):
        return
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    attributes = [s.argval if s.opname in ("LOAD_ATTR", "LOAD_METHOD") else None for s in steps]
    for at, step in enumerate(steps):
        if step.opname == "LOAD_CONST" and step.argval == "weight" and "getattr" in code.co_names:
            yield None
        if attributes[at] != "weight" or attributes[at + 1] in _SAME_WHEN_COMPRESSED:
            continue
        start = at
        while attributes[start]:
            start -= 1
        if steps[start - 1].argval == "isinstance" and not attributes[at + 1]:
            continue
        variable = steps[start].argval  # Python 3.13 names two variables in one step.
        is_self = "self" in (variable[-1:] if isinstance(variable, tuple) else (variable,))
        if step.is_jump_target:  # (a if condition else b).weight
            yield None
        elif start < at - 1 or not is_self:
            yield attributes[at - 1]
