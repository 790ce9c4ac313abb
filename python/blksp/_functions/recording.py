"""Runs a function on stand-ins for its scalars, and records what it does with them.

The stand-ins are real tensors, so torch.compile can follow all this. They lie on the meta device,
so whatever escapes the recording has no values that could be captured by mistake.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from blksp._functions.arithmetic import OPERATIONS, cast
from blksp._functions.values import INT, Body, Value, refuse
from blksp._runtime.torch_internals import constant_when_traced

_DTYPES = torch.bool, torch.int64, torch.float32  # By kind.
_CASTS = {
    "bool": torch.bool,
    "int": torch.int32,
    "long": torch.int64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "float": torch.float32,
    "double": torch.float64,
}
_FILLS = {"zeros": 0, "ones": 1, "full": None, "tensor": None}
_OF_NUMBERS = ("tensor", "scalar_tensor", "as_tensor")
_OPERANDS = ("condition", "input", "other", "exponent")  # Keywords, in the order of their places.
_PLAIN_KEYWORDS = ("rounding_mode", "inplace")
_QUERIES = ("__get__", "size", "dim", "__hash__", "is_floating_point")
_CONVERSIONS = ("__bool__", "__index__", "__int__", "__float__", "item", "tolist")
_FORMS = (torch.Size, torch.dtype, torch.device)

# Those of the module torch that a recording sees.
TORCH_FUNCTIONS = frozenset({*OPERATIONS, *_OF_NUMBERS, *(f"{kind}_like" for kind in _FILLS)})


class _Part(NamedTuple):
    """A captured tensor that has only its first indices yet."""

    tensor: Tensor
    indices: Sequence[Value]


class _Name(NamedTuple):
    text: str  # As in OPERATIONS.
    is_reflected: bool = False
    is_in_place: bool = False


@constant_when_traced
def _spell(function: Any) -> tuple[str, bool, bool]:
    name = function.__name__
    if name in _QUERIES or name in _CONVERSIONS:
        return name, False, False
    if function is Tensor.where:
        return name, True, False  # Its condition comes second.
    bare = name.strip("_")
    is_operator = name.startswith("__") or name == "rsub"
    if is_operator and bare not in OPERATIONS and bare[1:] in OPERATIONS and bare[0] in "ri":
        return bare[1:], bare[0] == "r", bare[0] == "i"
    return (
        (bare, False, name == f"{bare}_")
        if bare in (*OPERATIONS, "getitem")
        else (name, False, False)
    )


def _is_of_scalars(name: str, operands: Sequence[Any]) -> bool:
    """Such a result would otherwise take a launch, and a place among the few tensors."""
    if name == "getitem":
        index = operands[1] if isinstance(operands[1], tuple) else (operands[1],)
        return len(index) == operands[0].dim() and all(type(item) is int for item in index)
    if name in _OF_NUMBERS:
        return isinstance(operands[0], (bool, int, float))
    return name in OPERATIONS and all(x.dim() == 0 for x in operands if isinstance(x, Tensor))


class _Recording(TorchFunctionMode):
    """What is done to whole tensors runs as usual, and its result may be captured in turn."""

    def __init__(self, body: Body) -> None:
        super().__init__()
        self.body = body
        self.meanings: dict[Tensor, Value | _Part] = {}

    def stand_in(self, meaning: Value | _Part) -> Tensor:
        if isinstance(meaning, Value):
            tensor = torch.empty((), dtype=_DTYPES[meaning.kind], device="meta")
        else:
            shape = meaning.tensor.shape[len(meaning.indices) :]
            tensor = torch.empty(shape, dtype=meaning.tensor.dtype, device="meta")
        self.meanings[tensor] = meaning
        return tensor

    def read(self, operand: Any) -> Value:
        if not isinstance(operand, Tensor):
            return self.body.constant(operand)
        meaning = self.meanings.get(operand)
        if isinstance(meaning, Value):
            return meaning
        if meaning is not None or operand.dim() > 0:
            raise refuse("a tensor with dimensions as an operand: give it an index for each")
        return self.body.read(operand, ())

    def _is_traced(self, item: Any) -> bool:
        if isinstance(item, (tuple, list)):
            return any(self._is_traced(part) for part in item)
        return isinstance(item, Tensor) and item in self.meanings

    def _index(self, tensor: Tensor, index: Any) -> Value | _Part:
        meaning = self.meanings.get(tensor)
        tensor, indices = meaning if isinstance(meaning, _Part) else (tensor, ())
        for item in index if isinstance(index, tuple) else (index,):
            if item is None or item is Ellipsis or isinstance(item, slice):
                raise refuse(f"{item!r} beside a computed index")
            indices = (*indices, self.read(item))
            if indices[-1].kind != INT:
                raise refuse("an index that is no integer")
        if len(indices) > tensor.dim():
            raise IndexError(f"{len(indices)} indices for a tensor of shape {tuple(tensor.shape)}")
        is_whole = len(indices) == tensor.dim()
        return self.body.read(tensor, indices) if is_whole else _Part(tensor, indices)

    def _fill(self, name: str, kind: str, rest: Sequence[Any], keywords: dict[str, Any]) -> Value:
        """new_ones, full_like and so on. The first of `rest` is the model."""
        has_size = name.startswith("new_") and kind != "tensor"
        if has_size and (rest[1] if len(rest) > 1 else keywords["size"]) not in ((), []):
            raise refuse(f"{name} for a tensor with dimensions")
        number = _FILLS[kind]
        if number is None:
            number = keywords.get("fill_value", keywords.get("data", rest[-1]))
        return cast(self.read(number), keywords.get("dtype") or rest[0].dtype)

    def _convert(self, operands: Sequence[Any]) -> Value:
        value = self.read(operands[0])
        for target in operands[1:]:
            if isinstance(target, (Tensor, torch.dtype)):
                value = cast(value, target.dtype if isinstance(target, Tensor) else target)
        return value

    def _call(self, name: str, operands: Sequence[Any], keywords: dict[str, Any]) -> Value | _Part:
        if name in OPERATIONS:
            given = [*operands, *[keywords[key] for key in _OPERANDS if key in keywords]]
            named = {
                key: x if x is None or key in _PLAIN_KEYWORDS else self.read(x)
                for key, x in keywords.items()
                if key not in _OPERANDS
            }
            values = [None if x is None else self.read(x) for x in given]
            try:
                return OPERATIONS[name](*values, **named)
            except TypeError:
                form = ", ".join(["x"] * len(given) + [f"{key}=..." for key in named])
                raise refuse(f"{name}({form})") from None
        if name == "getitem":
            return self._index(operands[0], operands[1])
        if name in _CASTS:
            return cast(self.read(operands[0]), _CASTS[name])
        is_cast = name == "type" and isinstance(operands[-1], torch.dtype)
        if is_cast or name in ("to", "type_as", *_OF_NUMBERS):
            return self._convert([*operands, *keywords.values()])
        if (kind := name.replace("new_", "").replace("_like", "")) in _FILLS and kind != name:
            return self._fill(name, kind, operands, keywords)
        if name in _CONVERSIONS:
            raise refuse(
                "its arguments as Python's numbers, as if, and, or, not, min, max, math and the "
                "index of a list do: use torch.where, &, |, ~ and tensors"
            )
        raise refuse(name)

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        name, operands = _Name(*_spell(function)), [*arguments, *keywords.values()]
        if name.text in _QUERIES:
            answer = function(*arguments, **keywords)
            if name.text == "__get__" and not isinstance(answer, _FORMS):
                self.body.depends_on_values = True
            is_device = isinstance(answer, torch.device) and self._is_traced(operands)
            return self.body.device if is_device else answer
        if not self._is_traced(operands) and not _is_of_scalars(name.text, operands):
            self.body.depends_on_values = True
            return function(*arguments, **keywords)
        if name.is_reflected:
            arguments = (arguments[1], arguments[0], *arguments[2:])
        meaning = self._call(name.text, arguments, keywords)
        if not name.is_in_place:
            return self.stand_in(meaning)
        if arguments[0] not in self.meanings:
            raise refuse(f"{name.text} in place on a captured tensor")
        self.meanings[arguments[0]] = meaning
        return arguments[0]


def record(body: Body, function: Callable[..., Any], arguments: Sequence[Value]) -> Value:
    recording = _Recording(body)
    stand_ins = [recording.stand_in(value) for value in arguments]
    with recording:
        result = function(*stand_ins)
    return recording.read(result)
