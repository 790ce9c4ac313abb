"""The binding's declarations, against the C headers."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from blksp._runtime import abi

INCLUDE = Path(__file__).parents[2] / "include"
SCALARS = {
    "void": None,
    "bool": ctypes.c_bool,
    "double": ctypes.c_double,
    "int": ctypes.c_int,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
    "blksp_status": ctypes.c_int,
    "blksp_product_rule": ctypes.c_int,
    "blksp_layout_shape": abi.LayoutShape,
}


def ctype_of(declaration):
    return ctypes.c_void_p if re.search(r"[*[]", declaration) else SCALARS[declaration.split()[0]]


def test_the_functions():
    headers = "".join(path.read_text() for path in INCLUDE.glob("blksp/*.h"))
    pattern = r"\nBLKSP_API ([^(;]+?)blksp_(\w+)\(([^)]*)\);"
    declared = {name: (result, rest) for result, name, rest in re.findall(pattern, headers)}
    for name, types in abi.FUNCTIONS.items():
        result, parameters = declared[name]
        expected = [ctype_of(item) for item in (result, *parameters.split(","))]
        bound = [ctypes.c_void_p if kind is ctypes.c_char_p else kind for kind in types]
        assert bound == (expected[:1] if parameters == "void" else expected), name


def facts():
    """Pairs of a C expression and the value that the binding assumes."""
    for name, struct in vars(abi).items():
        if hasattr(struct, "_fields_") and struct.__name__ == name:
            c_name = "blksp" + re.sub("([A-Z])", r"_\1", name).lower()
            yield f"sizeof({c_name})", ctypes.sizeof(struct)
            for field, kind in struct._fields_:
                yield f"offsetof({c_name}, {field})", getattr(struct, field).offset
                yield f"sizeof((({c_name} *)0)->{field})", ctypes.sizeof(kind)
    yield "sizeof(blksp_tensor)", abi.COMPRESSED_TENSOR.size
    yield "sizeof(blksp_tensor)", abi.DENSE_TENSOR.size
    packed = abi.DENSE_TENSOR.pack(*range(1, 14))
    for number, field in enumerate(["buffer", "offset", "dtype", "rank", "layout", "shape"], 1):
        yield f"offsetof(blksp_tensor, {field})", packed.index(number)
    yield "offsetof(blksp_tensor, strides)", packed.index(10)
    for dtype, code in abi.DTYPES.items():
        short = str(dtype)[6:].replace("uint", "u").replace("int", "i").replace("float", "f")
        yield f"BLKSP_{short.upper()}", code
    for name in ("INVALID_ARGUMENT", "UNSUPPORTED", "NO_DEVICE", "HOST_MEMORY", "DEVICE_MEMORY"):
        yield f"BLKSP_ERROR_{name}", getattr(abi, name)
    for name in ("OK", "PRODUCT_EXACT", "PRODUCT_FAST", "PRODUCT_OUTER", "MAX_RELATIVE_TERMS"):
        yield f"BLKSP_{name}", getattr(abi, name)
    for name in ("RELU", "GELU", "GELU_TANH", "SILU", "UNGATED", "STACKED", "INTERLEAVED"):
        yield f"BLKSP_{name}", getattr(abi, name)


@pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler")
def test_the_structs_and_constants():
    lines = [f'_Static_assert({what} == {value}, "{what}");' for what, value in facts()]
    source = "\n".join(["#include <blksp/blksp.h>", *lines])
    command = ["cc", "-std=c11", "-fsyntax-only", f"-I{INCLUDE}", "-xc", "-"]
    compiled = subprocess.run(command, input=source, text=True, capture_output=True)
    assert compiled.returncode == 0, compiled.stderr
