"""PyTorch's element-wise functions on traced values, each with its derivative."""

from collections.abc import Callable
from typing import Any

import torch

from blksp._functions.values import (
    ALL_INT64,
    BOOL,
    FLOAT,
    INT,
    Bounds,
    Value,
    bounds_of,
    integer_type,
    kind_of,
    refuse,
)

_MOST_MULTIPLICATIONS = 8  # For a whole power of a float.
_WRAPPING = "# + ?", "# - ?", "# * ?"

# By PyTorch's name: the formula of "#", and the share of the gradient, as in Body.emit.
_OF_FLOATS = {
    "exp": ("exp(#)", "@ * $"),
    "exp2": ("exp2(#)", "@ * $ * 0.693147181f"),
    "expm1": ("expm1(#)", "@ * ($ + 1.0f)"),
    "log": ("log(#)", "@ / #"),
    "log2": ("log2(#)", "@ * 1.44269504f / #"),
    "log10": ("log10(#)", "@ * 0.434294482f / #"),
    "log1p": ("log1p(#)", "@ / (# + 1.0f)"),
    "sqrt": ("sqrt(#)", "@ * 0.5f / $"),
    "rsqrt": ("rsqrt(#)", "@ * -0.5f * $ * $ * $"),
    "reciprocal": ("1.0f / #", "-@ * $ * $"),
    "tanh": ("tanh(#)", "@ * (1.0f - $ * $)"),
    "sigmoid": ("1.0f / (1.0f + exp(-#))", "@ * $ * (1.0f - $)"),
    "sin": ("sin(#)", "@ * cos(#)"),
    "cos": ("cos(#)", "-@ * sin(#)"),
    "erf": ("erf(#)", "@ * 1.12837917f * exp(-# * #)"),
}
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "rint"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_LOGIC = {"and": "&", "or": "|", "xor": "^"}
_ROUNDED_FLOATS = {torch.float16: "f16", torch.bfloat16: "bf16"}


def as_float(x: Value) -> Value:
    if x.kind == FLOAT:
        return x
    if x.constant is not None:
        return x.body.constant(float(x.constant))
    return x.body.emit(FLOAT, f"(float){x.text}")


def as_bool(x: Value) -> Value:
    if x.constant is not None:
        return x.body.constant(x.constant != 0)
    return x if x.kind == BOOL else x.body.emit(BOOL, f"{x.text} != 0")


def cast(x: Value, dtype: torch.dtype) -> Value:
    kind, (low, high) = kind_of(dtype), bounds_of(dtype)
    if dtype.is_complex or (kind == FLOAT and dtype.itemsize == 1):
        raise refuse(f"{dtype}")
    if dtype in _ROUNDED_FLOATS:
        x, name = as_float(x), _ROUNDED_FLOATS[dtype]
        return x.body.emit(FLOAT, f"{name}_to_f32(f32_to_{name}({x.text}))", sources=[(x, "@")])
    if kind != INT:
        return as_bool(x) if kind == BOOL else as_float(x)
    if x.kind != FLOAT and low <= x.bounds[0] and x.bounds[1] <= high:
        return x if x.kind == INT else x.body.emit(INT, x.text, x.bounds)
    narrow = f"{'i' if low else 'u'}{8 * dtype.itemsize}"
    return x.body.emit(INT, f"({narrow})(i64){x.text}", (low, high))


def _promoted(a: Value, b: Value) -> tuple[Value, Value]:
    return (as_float(a), as_float(b)) if FLOAT in (a.kind, b.kind) else (a, b)


def _of_integers(formula: str, a: Value, b: Value, bounds: Bounds) -> Value:
    """`formula` has the operands as "#" and "?"."""
    # Only unsigned numbers wrap, as a hash needs: a compiler may assume that signed ones never do.
    wraps = formula in _WRAPPING and (bounds[0] < ALL_INT64[0] or bounds[1] > ALL_INT64[1])
    wide = "u64" if wraps else integer_type(a.bounds, b.bounds, bounds)
    text = formula.replace("#", f"({wide}){a.text}").replace("?", f"({wide}){b.text}")
    return a.body.emit(INT, f"(i64)({text})" if wraps else text, bounds)


def _magnitude(x: Value) -> int:
    return max(-x.bounds[0], x.bounds[1])


def add(a: Value, b: Value) -> Value:
    a, b = _promoted(a, b)
    if a.kind == FLOAT:
        return a.body.emit(FLOAT, f"{a.text} + {b.text}", sources=[(a, "@"), (b, "@")])
    if a.kind == b.kind == BOOL:
        return _bitwise("|", a, b)
    return _of_integers("# + ?", a, b, (a.bounds[0] + b.bounds[0], a.bounds[1] + b.bounds[1]))


def sub(a: Value, b: Value) -> Value:
    a, b = _promoted(a, b)
    if a.kind == FLOAT:
        return a.body.emit(FLOAT, f"{a.text} - {b.text}", sources=[(a, "@"), (b, "-@")])
    return _of_integers("# - ?", a, b, (a.bounds[0] - b.bounds[1], a.bounds[1] - b.bounds[0]))


def mul(a: Value, b: Value) -> Value:
    a, b = _promoted(a, b)
    if a.kind == FLOAT:
        sources = [(a, f"@ * {b.text}"), (b, f"@ * {a.text}")]
        return a.body.emit(FLOAT, f"{a.text} * {b.text}", sources=sources)
    if a.kind == b.kind == BOOL:
        return _bitwise("&", a, b)
    corners = [x * y for x in a.bounds for y in b.bounds]
    return _of_integers("# * ?", a, b, (min(corners), max(corners)))


def neg(x: Value) -> Value:
    return mul(x, x.body.constant(-1))


def true_divide(a: Value, b: Value) -> Value:
    a, b = as_float(a), as_float(b)
    # A quotient of positions may be rounded down next, and so must be exact where it is whole.
    if a.has_gradient and b.constant:
        return mul(a, a.body.constant(1 / b.constant))
    sources = [(a, f"@ / {b.text}"), (b, f"-@ * $ / {b.text}")]
    return a.body.emit(FLOAT, f"{a.text} / {b.text}", sources=sources)


def _divide_integers(sign: str, a: Value, b: Value) -> Value:
    """As C does, for "/" or "%". A divisor of 0 gives some number, and no trap."""
    if b.constant == 0:
        raise ZeroDivisionError("a mask or score function divides an integer by 0")
    if a.bounds[0] >= 0 and b.bounds[0] > 0:
        unsigned = "u32" if integer_type(a.bounds, b.bounds) == "int" else "u64"
        most = a.bounds[1] // b.bounds[0] if sign == "/" else b.bounds[1] - 1
        return a.body.emit(INT, f"({unsigned}){a.text} {sign} ({unsigned}){b.text}", (0, most))
    most = _magnitude(a if sign == "/" else b)
    return _of_integers(f"# {sign} (? + (? == 0))", a, b, (-most, most))


def fmod(a: Value, b: Value) -> Value:
    a, b = _promoted(a, b)
    if a.kind != FLOAT:
        return _divide_integers("%", a, b)
    sources = [(a, "@"), (b, f"-@ * trunc({a.text} / {b.text})")]
    return a.body.emit(FLOAT, f"fmod({a.text}, {b.text})", sources=sources)


def _was_rounded_up(rest: Value, b: Value) -> Value:
    """Whether the quotient that left `rest` lies above the floor."""
    return rest.body.emit(BOOL, f"({rest.text} != 0) & (({rest.text} < 0) != ({b.text} < 0))")


def remainder(a: Value, b: Value) -> Value:
    rest = fmod(a, b)
    if rest.kind == INT and rest.bounds[0] >= 0:
        return rest
    result = where(_was_rounded_up(rest, b), add(rest, b), rest)
    if result.kind == INT and b.bounds[0] > 0:
        return a.body.emit(INT, result.text, (0, b.bounds[1] - 1))
    return result


def floor_divide(a: Value, b: Value) -> Value:
    if FLOAT in (a.kind, b.kind):
        return _rounded("rint", true_divide(sub(a, remainder(a, b)), b))
    quotient = _divide_integers("/", a, b)
    if quotient.bounds[0] >= 0:
        return quotient
    return sub(quotient, _was_rounded_up(fmod(a, b), b))


def div(a: Value, b: Value, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return true_divide(a, b)
    if rounding_mode == "floor":
        return floor_divide(a, b)
    if rounding_mode != "trunc":
        raise refuse(f"the rounding mode {rounding_mode!r}")
    if FLOAT in (a.kind, b.kind):
        return _rounded("rint", true_divide(sub(a, fmod(a, b)), b))
    return _divide_integers("/", a, b)


def power(a: Value, b: Value) -> Value:
    are_integers, exponent = FLOAT not in (a.kind, b.kind), b.constant
    most = 63 if are_integers else _MOST_MULTIPLICATIONS
    if exponent is not None and 0 <= exponent <= most and exponent == int(exponent):
        result = a.body.constant(1 if are_integers else 1.0)
        for _ in range(int(exponent)):
            result = mul(result, a)
        return result
    if are_integers and a.constant == 2:
        one, zero = a.body.constant(1), a.body.constant(0)
        return where(_compare("<", b, zero), zero, shift_left(one, b))
    if are_integers:
        raise refuse("a power of integers, unless its base is 2 or its exponent from 0 to 63")
    a, b = as_float(a), as_float(b)
    of_base = f"{b.text} == 0 ? 0.0f : @ * {b.text} * pow({a.text}, {b.text} - 1.0f)"
    of_exponent = f"{a.text} == 0 && {b.text} >= 0 ? 0.0f : @ * $ * log({a.text})"
    sources = [(a, of_base), (b, of_exponent)]
    return a.body.emit(FLOAT, f"pow({a.text}, {b.text})", sources=sources)


def _compare(sign: str, a: Value, b: Value) -> Value:
    a, b = _promoted(a, b)
    return a.body.emit(BOOL, f"{a.text} {sign} {b.text}")


def _require_integers(what: str, *operands: Value) -> None:
    if any(x.kind == FLOAT for x in operands):
        raise refuse(f"{what} on a float")


def _bitwise(sign: str, a: Value, b: Value) -> Value:
    _require_integers(sign, a, b)
    if a.kind == b.kind == BOOL:
        return a.body.emit(BOOL, f"{a.text} {sign} {b.text}")
    limit = 1
    while limit < max(-a.bounds[0], -b.bounds[0], a.bounds[1] + 1, b.bounds[1] + 1):
        limit *= 2
    is_signed = min(a.bounds[0], b.bounds[0]) < 0
    return _of_integers(f"# {sign} ?", a, b, (-limit if is_signed else 0, limit - 1))


def invert(x: Value) -> Value:
    return _bitwise("^", x, x.body.constant(True if x.kind == BOOL else -1))


def shift_left(a: Value, b: Value) -> Value:
    _require_integers("<<", a, b)
    if b.constant is not None and 0 <= b.constant < 63:
        return mul(a, a.body.constant(2 ** int(b.constant)))
    return a.body.emit(INT, f"(u64){b.text} < 64 ? (i64)((u64){a.text} << {b.text}) : 0", ALL_INT64)


def shift_right(a: Value, b: Value) -> Value:
    _require_integers(">>", a, b)
    most = 31 if integer_type(a.bounds) == "int" else 63
    count = f"((u64){b.text} < {most} ? (int){b.text} : {most})"
    return a.body.emit(INT, f"{a.text} >> {count}", (min(a.bounds[0], 0), max(a.bounds[1], 0)))


def where(condition: Value, a: Value, b: Value) -> Value:
    test, (a, b) = as_bool(condition).text, _promoted(a, b)
    bounds = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
    sources = [(a, f"{test} ? @ : 0.0f"), (b, f"{test} ? 0.0f : @")]
    return a.body.emit(max(a.kind, b.kind), f"{test} ? {a.text} : {b.text}", bounds, sources)


def _masked_fill(x: Value, mask: Value, value: Value) -> Value:
    """Unlike `where`, it keeps the type of `x`."""
    if value.kind > x.kind:
        value = cast(value, torch.bool if x.kind == BOOL else torch.int64)
    return where(mask, value, x)


def _extreme(sign: str, a: Value, b: Value, tie: float) -> Value:
    """`b` if `a sign b` or it is NaN, else `a`. Of a tie's gradient `a` gets the share `tie`."""
    a, b = _promoted(a, b)
    pick = max if sign == "<" else min
    bounds = pick(a.bounds[0], b.bounds[0]), pick(a.bounds[1], b.bounds[1])
    test, equal = f"{a.text} {sign} {b.text}", f"{a.text} == {b.text}"
    sources = [
        (a, f"{equal} ? @ * {tie}f : {test} ? 0.0f : @"),
        (b, f"{equal} ? @ * {1 - tie}f : {test} ? @ : 0.0f"),
    ]
    chosen = f"({test}) | ({b.text} != {b.text}) ? {b.text} : {a.text}"
    return a.body.emit(max(a.kind, b.kind), chosen, bounds, sources)


def clamp(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    x = x if min is None else _extreme("<", x, min, 1.0)
    return x if max is None else _extreme(">", x, max, 1.0)


def relu(x: Value, *, inplace: bool = False) -> Value:
    if inplace:
        raise refuse("relu in place")
    return _extreme("<", x, x.body.constant(0), 0.0)


def absolute(x: Value) -> Value:
    if x.kind != FLOAT:
        wide = f"({integer_type((0, _magnitude(x)))}){x.text}"
        return x.body.emit(INT, f"{x.text} < 0 ? -{wide} : {wide}", (0, _magnitude(x)))
    share = f"{x.text} > 0 ? @ : {x.text} < 0 ? -@ : 0.0f"
    return x.body.emit(FLOAT, f"fabs({x.text})", sources=[(x, share)])


def sign(x: Value) -> Value:
    result = x.body.emit(INT, f"({x.text} > 0) - ({x.text} < 0)", (-1, 1))
    return as_float(result) if x.kind == FLOAT else result


def _rounded(function: str, x: Value) -> Value:
    return x.body.emit(FLOAT, f"{function}({x.text})") if x.kind == FLOAT else x


def _of_float(name: str, x: Value) -> Value:
    x = as_float(x)
    formula, share = _OF_FLOATS[name]
    return x.body.emit(
        FLOAT, formula.replace("#", x.text), sources=[(x, share.replace("#", x.text))]
    )


def _scaled(operation: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda a, b, *, alpha=None: operation(a, b if alpha is None else mul(b, alpha))


def _given(function: Callable[..., Value], first: Any) -> Callable[..., Value]:
    return lambda *operands: function(first, *operands)


def _logical(sign: str, a: Value, b: Value) -> Value:
    return _bitwise(sign, as_bool(a), as_bool(b))


# By PyTorch's names, with operators as without their underscores.
OPERATIONS: dict[str, Callable[..., Value]] = {
    **{name: _given(_of_float, name) for name in _OF_FLOATS},
    **{name: _given(_rounded, function) for name, function in _ROUNDINGS.items()},
    **{name: _given(_compare, sign) for name, sign in _COMPARISONS.items()},
    **{name: _given(_bitwise, sign) for name, sign in _LOGIC.items()},
    **{f"bitwise_{name}": _given(_bitwise, sign) for name, sign in _LOGIC.items()},
    **{f"logical_{name}": _given(_logical, sign) for name, sign in _LOGIC.items()},
    **dict.fromkeys(("sub", "subtract"), _scaled(sub)),
    **dict.fromkeys(("mul", "multiply"), mul),
    **dict.fromkeys(("div", "divide"), div),
    **dict.fromkeys(("truediv", "true_divide"), true_divide),
    **dict.fromkeys(("floordiv", "floor_divide"), floor_divide),
    **dict.fromkeys(("mod", "remainder"), remainder),
    **dict.fromkeys(("neg", "negative"), neg),
    **dict.fromkeys(("abs", "absolute"), absolute),
    **dict.fromkeys(("clamp", "clip"), clamp),
    **dict.fromkeys(("invert", "bitwise_not"), invert),
    **dict.fromkeys(("lshift", "bitwise_left_shift"), shift_left),
    **dict.fromkeys(("rshift", "bitwise_right_shift"), shift_right),
    **dict.fromkeys(("max", "maximum"), lambda a, b: _extreme("<", a, b, 0.5)),
    **dict.fromkeys(("min", "minimum"), lambda a, b: _extreme(">", a, b, 0.5)),
    **dict.fromkeys(("pos", "clone", "contiguous"), lambda x: x),
    "add": _scaled(add),
    "fmod": fmod,
    "pow": power,
    "square": lambda x: mul(x, x),
    "sign": sign,
    "relu": relu,
    "clamp_min": lambda x, min: clamp(x, min=min),
    "clamp_max": lambda x, max: clamp(x, max=max),
    "logical_not": lambda x: invert(as_bool(x)),
    "isnan": lambda x: _compare("!=", x, x),
    "where": where,
    "masked_fill": _masked_fill,
    "detach": lambda x: x.body.emit(x.kind, x.text, x.bounds),
}
